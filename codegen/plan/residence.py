"""Chooses the constant arrays that are worth most in RAM, on a part whose flash is slow."""

from collections import Counter, OrderedDict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .reading import Read

Frame = Sequence[Sequence[Read]]
"""What each layer of one width reads, in the order of their calls."""

NARROWER_WEIGHT = 0.01
"""The widest width is the nearest to its deadline, so the others only settle ties."""
MOST_SIZE_STEPS = 1 << 16
REREAD = 1.5
"""An array is fetched again and again if a frame fetches this many times its size."""


@dataclass(frozen=True)
class SpareRam:
    """The most bytes that may move, and the cache through which the rest is read."""

    size: int
    line_bytes: int
    cache_bytes: int


def choose_for_ram(
    arrays: Mapping[str, np.ndarray], frames: Sequence[Frame], spare: SpareRam, alignment: int
) -> frozenset[str]:
    """Choose the arrays that together spare a frame most reads of flash. `frames` has the widest width first."""
    sizes = {name: -(-each.nbytes // alignment) for name, each in arrays.items()}

    def fetched(moved: Collection[str]) -> dict[str, float]:
        total = dict.fromkeys(arrays, 0.0)
        for index, frame in enumerate(frames):
            for name, size in fetched_bytes(arrays, frame, spare, moved).items():
                total[name] += size * (NARROWER_WEIGHT if index else 1)
        return total

    # Moving part of a set that overflows the cache may let the rest stay there, so those go in turns.
    moved, room, choices = set[str](), spare.size // alignment, list[frozenset[str]]()
    while True:
        worth = fetched(moved)
        best = best_filling(worth, sizes, room)
        choices.append(frozenset((*moved, *best)))
        reread = [name for name in best if worth[name] > REREAD * arrays[name].nbytes]
        if not reread:
            return min(dict.fromkeys(choices), key=lambda choice: sum(fetched(choice).values()))
        reread.sort(key=lambda name: -worth[name] / sizes[name])
        for name in reread[: 1 + len(reread) // 4]:
            moved.add(name)
            room -= sizes[name]


def fetched_bytes(
    arrays: Mapping[str, np.ndarray], frame: Frame, spare: SpareRam, moved: Collection[str] = ()
) -> Counter[str]:
    """Estimate the bytes of each array that one frame fetches from flash. The cache starts empty."""
    fetched, cached, held = Counter[str](), OrderedDict[str, int](), 0
    for layer in frame:
        spans = [(each, _span(each, arrays[each.array], spare)) for each in layer if each.array not in moved]
        overflows = sum(span for _, span in spans) > spare.cache_bytes
        for read, span in spans:
            if overflows:
                fetched[read.array] += max(span, round(read.loads * arrays[read.array].itemsize))
            elif read.array not in cached:
                fetched[read.array] += span
            held += span - cached.pop(read.array, 0)
            cached[read.array] = span
            while held > spare.cache_bytes:
                held -= cached.popitem(last=False)[1]
    return fetched


def _span(read: Read, values: np.ndarray, spare: SpareRam) -> int:
    """A few look-ups in a large table fetch only a line each."""
    return round(min(read.share * values.nbytes, read.loads * spare.line_bytes))


def best_filling(worth: Mapping[str, float], sizes: Mapping[str, int], room: int) -> list[str]:
    """Solve the knapsack problem. Taking the densest first would leave much room empty beside large matrices."""
    names = [name for name in worth if worth[name] > 0 and sizes[name] <= room]
    if sum(sizes[name] for name in names) <= room:
        return names
    step = -(-room // MOST_SIZE_STEPS)
    steps = {name: -(-sizes[name] // step) for name in names}
    best, is_taken = np.zeros(room // step + 1), {}
    for name in (each for each in names if steps[each] < len(best)):
        with_it = best[: len(best) - steps[name]] + worth[name]
        is_taken[name] = with_it > best[steps[name] :]
        np.maximum(best[steps[name] :], with_it, out=best[steps[name] :])
    chosen, left = [], len(best) - 1
    for name in reversed(is_taken):
        if left >= steps[name] and is_taken[name][left - steps[name]]:
            chosen.append(name)
            left -= steps[name]
    return chosen
