"""Places with an age: the steps since their value could first be computed.

A model is read on a short clip, as seen from one step in the middle. Only what has age 0 is computed. Every other
frame is that same place with another age, so moves need no rule of their own. An age under 0 is in the future.
"""

import numpy as np

from ....graph.building.builder import Places

_UNIT, _BIAS = 2**40, 2**20
TIMELESS = 2**21
"""The age of a constant, or of an input with no frames. It is older than any other."""


class TooShortError(Exception):
    """A longer clip may show the pattern that this one does not. It says what is wrong if none does."""


def is_timed(places: Places) -> np.ndarray:
    """Tell which places have an age."""
    return places >= _UNIT


def ages_of(places: Places) -> np.ndarray:
    """Give each place's age."""
    return np.where(is_timed(places), places // _UNIT - _BIAS, TIMELESS)


def ageless(places: Places) -> Places:
    """Give the builder's own places."""
    return places % _UNIT


def with_age(places: Places, ages: np.ndarray | int) -> Places:
    """Give the builder's places an age."""
    return places + (np.asarray(ages, np.int64) + _BIAS) * _UNIT


def older(places: Places, steps: np.ndarray | int) -> Places:
    """Add to the ages of those places that have one."""
    return places + is_timed(places) * (np.asarray(steps, np.int64) * _UNIT)


def row_ages(ages: np.ndarray, axis: int) -> np.ndarray:
    """A row can be computed once its newest value is there."""
    return np.moveaxis(ages, axis, 0).reshape(ages.shape[axis], -1).min(axis=1)


def time_axis(ages: np.ndarray, least_ages: int) -> int | None:
    """Find the axis whose rows have the most different ages, unless those are too few to be a clip."""
    counts = [len(set(row_ages(ages, axis).tolist()) - {TIMELESS}) for axis in range(ages.ndim)]
    return int(np.argmax(counts)) if max(counts, default=0) >= least_ages else None


def along(rows: np.ndarray, axis: int, rank: int) -> np.ndarray:
    """Shape a value for each row so that it broadcasts along `axis`."""
    return rows.reshape(-1, *[1] * (rank - 1 - axis))
