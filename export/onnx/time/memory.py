"""The states that hold what a step reads of earlier ones, and the values that they start from."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ....graph.building.arithmetic import pointwise
from ....graph.building.builder import Builder, Places
from ....graph.ir import State, Tensor
from .ages import TooShortError, ageless, ages_of, is_timed

STAND_IN = "an earlier turn"
"""The name of a tensor that stands for what a loop computed in another step."""

Curve = Callable[[np.ndarray], np.ndarray]
CURVES: dict[str, Curve] = {"itself": lambda x: x, "inverse": lambda x: 1 / x, "rest's inverse": lambda x: 1 / (1 - x)}
"""Through one of these, a count, a running mean's weights or a decay is `next = gain * last + offset`."""


class Rows(NamedTuple):
    """What a node reads of one operand in one step."""

    places: Places
    sample: np.ndarray


class Memory:
    """`finish` gives the states, once every value that they take in has been computed."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._states: list[tuple[Tensor, Callable[[], Places]]] = []
        self._flags: dict[int, Places] = {}
        self._gated: dict[tuple[int, bytes, bytes], Places] = {}
        self.starts: dict[str, np.ndarray] = {}
        self.aliases: dict[int, int] = {}
        """From a place that stands for an earlier turn of a loop, to that of the present turn."""
        self.is_all_in_ports = True
        """Whether the model's own inputs supply all that comes before its first frame."""
        self.unsettled = 0

    def state(self, start: np.ndarray, following: Callable[[], Places]) -> Places:
        """Add a state, whose next value `following` will give."""
        past = Tensor(f"past{len(self._states)}", start.shape)
        self._states.append((past, following))
        self.starts[past.name] = start.astype(np.float32)
        return self._builder.place(past)

    def note_start(self, places: Places) -> None:
        """Take note of what stands where an earlier frame would."""
        self.is_all_in_ports &= not self._builder.is_constant(places)

    def from_step(self, first_step: int, values: Places, before: np.ndarray) -> Places:
        """Give `before` in the steps before the first, in which what a look-ahead feeds is not yet real."""
        if first_step <= 0:
            return values
        if (key := (first_step, values.tobytes(), before.tobytes())) not in self._gated:
            start = self._builder.constant(before.ravel()[0] if np.ptp(before) == 0 else before)
            self._gated[key] = pointwise(self._builder, "select", self._has_reached(first_step), values, start)
        return self._gated[key]

    def present(self, now: Rows, earlier: Sequence[Rows], step: int) -> Places:
        """Give the builder's places for what a node reads in `step`. `earlier` is what it read before, newest first."""
        places, result = now.places.ravel(), ageless(now.places).flatten()
        is_from_stream = is_timed(places)
        before, samples = (np.reshape([each[part] for each in earlier], (len(earlier), places.size)) for part in (0, 1))
        if not is_from_stream.all() and earlier:
            own = ~is_from_stream
            result[own] = self._progression(places[own], np.vstack([now.sample.ravel(), samples])[:, own], step)
        ages, before, samples = ages_of(places)[is_from_stream], before[:, is_from_stream], samples[:, is_from_stream]
        is_real = is_timed(before)
        if (is_real & (ages_of(before) != ages + np.arange(1, len(before) + 1)[:, None])).any():
            raise TooShortError("it does not treat every frame alike")
        if not is_real.all():
            self.note_start(before[~is_real])
        sources, which = np.unique(result[is_from_stream], return_inverse=True)
        first_steps, starts = _beginnings(which, len(sources), ages, is_real, samples, step)
        depths, found = np.zeros(len(sources), int), np.empty(len(ages), np.int64)
        np.maximum.at(depths, which, ages)
        for first_step, depth in np.unique(np.stack([first_steps, depths], 1), axis=0).tolist():
            members = np.flatnonzero((first_steps == first_step) & (depths == depth))
            frames = self._frames(
                sources[members], first_step, starts[: max(depth, 1), members], depth, ages.min() == 0
            )
            is_member = np.isin(which, members)
            found[is_member] = frames[ages[is_member], np.searchsorted(members, which[is_member])]
        result[is_from_stream] = found
        return result.reshape(now.places.shape)

    def finish(self) -> list[State]:
        """Compute each state's next value."""
        builder, states = self._builder, list[State]()
        # A line that waits for its first step adds a counter, so the list may grow.
        for past, following in self._states:
            builder.label = past.name
            new = builder.emit("reshape", [builder.tensor(following())], past.shape, f"{past.name}_next")
            states.append(State(past, new))
        return states

    def _frames(self, source: Places, first_step: int, starts: np.ndarray, depth: int, is_read_now: bool) -> Places:
        """By age, from 0."""
        newest = self.from_step(first_step, source, starts[0]) if is_read_now and self._is_made(source) else source
        if not depth:
            return newest[None]
        # Until its first step a line takes in its start, so it can have only one.
        starts = np.broadcast_to(starts[:1] if first_step > 0 else starts, (depth, len(source)))

        def following() -> Places:
            present = np.array([self.aliases.get(each, each) for each in source.tolist()]) if self.aliases else source
            if not self._is_made(present):
                raise TooShortError("it does not treat every frame alike")
            return np.vstack([self.from_step(first_step, present, starts[0]), past[:-1]])

        past = self.state(starts, following)
        return np.vstack([newest, past])

    def _is_made(self, places: Places) -> bool:
        return all(self._builder.source_of(place).name != STAND_IN for place in (places.min(), places.max()))

    def _has_reached(self, step: int) -> Places:
        """One from that step on, and zero before it."""
        if step not in self._flags:
            builder = self._builder
            count = self.state(np.zeros(1), lambda: pointwise(builder, "minimum", counted, builder.constant(step)))
            counted = pointwise(builder, "add", count, builder.constant(1))
            self._flags[step] = pointwise(builder, "relu", pointwise(builder, "sub", count, builder.constant(step - 1)))
        return self._flags[step]

    def _progression(self, places: Places, history: np.ndarray, step: int) -> Places:
        """A constant that differs from frame to frame becomes a state. `history` is newest first."""
        differs = ~np.isclose(history, history[0], rtol=1e-6, atol=0, equal_nan=True).all(axis=1)
        if not differs[:3].any():
            self.unsettled = max(self.unsettled, step + 1 - int(differs.argmax())) if differs.any() else self.unsettled
            return places
        series, which = np.unique(history[::-1].astype(np.float64), axis=1, return_inverse=True)
        builder, self.is_all_in_ports = self._builder, False
        for name, curve in CURVES.items():
            with np.errstate(all="ignore"):
                if (fit := _recurrence(curve(series), step + 1 - len(series))) is None:
                    continue
            gain, offset = map(builder.constant, fit[1:])
            value = last = self.state(fit[0], lambda: following)  # noqa: B023 (the loop ends here)
            scaled = last if (fit[1] == 1).all() else pointwise(builder, "mul", last, gain)
            following = pointwise(builder, "add", scaled, offset)
            value = value if name == "itself" else pointwise(builder, "div", builder.constant(1), value)
            return (pointwise(builder, "sub", builder.constant(1), value) if name == "rest's inverse" else value)[which]
        raise TooShortError("it has a constant for each frame, which is neither a count nor a decay")


def _beginnings(
    which: np.ndarray, count: int, ages: np.ndarray, is_real: np.ndarray, samples: np.ndarray, step: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each source its first real step, and what stood for it in the steps before, latest first."""
    first_steps, starts = np.zeros(count, int), np.zeros((max(ages.max(initial=0), 1), count), np.float32)
    back, read = np.nonzero(~is_real)
    missing_steps = step - 1 - back - ages[read]
    np.maximum.at(first_steps, which[read], missing_steps + 1)
    gaps = first_steps[which[read]] - 1 - missing_steps
    is_kept = gaps < len(starts)
    starts[gaps[is_kept], which[read][is_kept]] = samples[back, read][is_kept]
    return first_steps, starts


def _recurrence(series: np.ndarray, steps_before: int) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Each column's value `steps_before` its first, and its gain and offset. None if no such rule holds."""
    if len(series) < 4 or not np.isfinite(series).all():
        return None
    moves = np.diff(series, axis=0)
    gain = np.nan_to_num((moves[1:] * moves[:-1]).sum(axis=0) / np.square(moves[:-1]).sum(axis=0), nan=1)
    gain = np.where(np.abs(gain - 1) < 1e-4, 1, gain)
    offset = _snapped((series[1:] - gain * series[:-1]).mean(axis=0))
    if not np.allclose(gain * series[:-1] + offset, series[1:], rtol=1e-4, atol=1e-7):
        return None
    first = series[0]
    for _ in range(steps_before):
        first = (first - offset) / gain
    return _snapped(first), gain, offset


def _snapped(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values - values.round()) < 1e-4 * np.abs(values), values.round(), values)
