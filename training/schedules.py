"""Searches for the width of each step of a diffusion sampler, and for the number of steps."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..audio.front_ends.blocks import Block, Walk

Schedule = tuple[float, ...]
"""A width for each step, from the noisiest on."""

# The paper does not spell C1 to C6 out. These fit its costs and scores: each has a third at each width.
THIRDS = {"C1": (0, 2, 1), "C2": (0, 1, 2), "C3": (1, 0, 2), "C4": (1, 2, 0), "C5": (2, 0, 1), "C6": (2, 1, 0)}
FEWER_STEPS = (2 / 3, 1 / 2, 1 / 3, 1 / 5, 1 / 8)
WIDE_TAILS = (1, 2, 4)
KEPT_PREFIXES = 96


class Trajectories:
    """Samples the same blocks under many schedules. A schedule starts where its longest known prefix ended."""

    def __init__(self) -> None:
        self._blocks = defaultdict[int, _Prefixes](_Prefixes)

    def walk(self, schedule: Schedule) -> Walk:
        """It must be given the same blocks in the same order as every other walk."""
        numbers = itertools.count()
        return lambda block: self._blocks[next(numbers)].walked(block, schedule)


class _Prefixes:
    """One block's estimates, by the number of steps and the widths so far."""

    def __init__(self) -> None:
        self._after = functools.lru_cache(KEPT_PREFIXES)(self._computed)

    def walked(self, block: Block, schedule: Schedule) -> np.ndarray:
        self._block = block
        return self._after(len(schedule), schedule)

    def _computed(self, count: int, prefix: Schedule) -> np.ndarray:
        return self._block.step(self._after(count, prefix[:-1]), len(prefix) - 1) if prefix else self._block.start()


class Trial(NamedTuple):
    """A schedule, with its cost and its quality."""

    schedule: Schedule
    macs: int
    quality: float


class Search:
    """`call_macs` is the cost of one call at each width. `quality` is higher for better."""

    def __init__(self, call_macs: Mapping[float, int], quality: Callable[[Schedule], float]) -> None:
        self._call_macs, self._quality = call_macs, quality
        self.widths = sorted(call_macs, reverse=True)
        self.trials: dict[Schedule, Trial] = {}

    def macs(self, schedule: Schedule) -> int:
        return 2 * sum(self._call_macs[width] for width in schedule)

    def trial(self, schedule: Schedule) -> Trial:
        if schedule not in self.trials:
            self.trials[schedule] = Trial(schedule, self.macs(schedule), self._quality(schedule))
        return self.trials[schedule]

    def greedy(self, steps: int, least: float) -> list[Trial]:
        """The paper's Algorithm 1, in which each narrower width takes a growing tail: all that it accepts."""
        accepted = [self.trial((self.widths[0],) * steps)]
        if accepted[0].quality < least:
            return []
        reach = steps
        for width in self.widths[1:]:
            taken = 0
            while taken < reach:
                trial = self.trial(accepted[-1].schedule[: steps - taken - 1] + (width,) * (taken + 1))
                if trial.quality < least:
                    break
                accepted, taken = [*accepted, trial], taken + 1
            reach = taken
        return accepted

    def thirds(self, steps: int) -> dict[str, Trial]:
        if len(self.widths) != 3:
            return {}
        return {
            name: self.trial(tuple(self.widths[order[3 * at // steps]] for at in range(steps)))
            for name, order in THIRDS.items()
        }

    def with_fewer_steps(self, steps: int, least: float) -> None:
        for count in (steps, *_fewer(steps)):
            if not self.greedy(count, least):
                return
            self._wide_last(count, least)

    def _wide_last(self, steps: int, least: float) -> None:
        """The paper's search narrows the last steps, but in some networks those matter most."""
        for wide in self.widths[:-1]:
            for tail in (each for each in WIDE_TAILS if each < steps):
                if self.trial((self.widths[-1],) * (steps - tail) + (wide,) * tail).quality >= least:
                    break

    def within(self, steps: int, budget: float) -> Trial | None:
        """The best schedule that costs no more. Each number of steps spends the budget in a few ways."""
        for count in (steps, *_fewer(steps)):
            for schedule in self._spending(count, budget):
                self.trial(schedule)
        return max(
            (each for each in self.trials.values() if each.macs <= budget), key=lambda each: each.quality, default=None
        )

    def _spending(self, steps: int, budget: float) -> Iterator[Schedule]:
        """For each pair of widths, as many steps of the wider as fit, first or last."""
        for wide, narrow in itertools.combinations_with_replacement(self.widths, 2):
            options = ((wide,) * count + (narrow,) * (steps - count) for count in range(steps, -1, -1))
            if schedule := next((each for each in options if self.macs(each) <= budget), None):
                yield from (schedule, schedule[::-1])


def _fewer(steps: int) -> list[int]:
    return sorted({count for share in FEWER_STEPS if 1 < (count := round(steps * share)) < steps}, reverse=True)
