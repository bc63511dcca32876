"""Recognises a list of places in a tensor as one reshape, slice and transpose of it."""

import math
from typing import NamedTuple

import numpy as np

from ..ir import Node

MOST_AXES = 4
"""TFLM slices and broadcasts no more."""


class View(NamedTuple):
    """Give the tensor the shape `whole`, take `size` values from `begin` by `step`, and put the axes in `order`."""

    whole: tuple[int, ...]
    begin: tuple[int, ...]
    step: tuple[int, ...]
    size: tuple[int, ...]
    order: tuple[int, ...]


def find_view(places: np.ndarray, source_size: int) -> View | None:
    """Find the reshape, slice and transpose that give `places`.

    None if `places` repeat, or follow no fixed strides.
    """
    loops = _loops(places)
    if loops is None or len(loops) > MOST_AXES or any(stride == 0 for _, stride in loops):
        return None
    outermost_first = sorted(range(len(loops)), key=lambda index: -abs(loops[index][1]))
    axes, block = [], source_size
    for index in outermost_first:
        count, stride = loops[index]
        unit = 1 if index == outermost_first[-1] else math.gcd(stride, block)
        length, begin, step = block // unit, int(places[0]) % block // unit, stride // unit
        if not 0 <= begin + step * (count - 1) < length:
            return None
        axes.append((length, begin, step, count))
        block = unit
    whole, begins, steps, size = zip(*axes, strict=True)
    return View(whole, begins, steps, size, tuple(map(outermost_first.index, range(len(loops)))))


def slice_bounds(node: Node) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give a slice's begin, end and step, as TFLite and ONNX spell them."""
    begin, step = np.array(node.attributes["begin"]), np.array(node.attributes["step"])
    end = begin + step * node.output.shape
    # A negative end counts from the back, so one before the first value must be spelt that way.
    return begin, np.where(end < 0, -np.array(node.inputs[0].shape) - 1, end), step


def _loops(places: np.ndarray) -> list[tuple[int, int]] | None:
    """The count and stride of each nested loop that visits `places`, outermost first."""
    loops: list[tuple[int, int]] = []
    while len(places) > 1:
        steps = places[1:] - places[:-1]
        is_jump = steps != steps[0]
        first = int(is_jump.argmax())
        count = first + 1 if is_jump[first] else len(places)
        # Every jump must lie between two runs of the loop.
        if len(places) % count or np.count_nonzero(is_jump) != np.count_nonzero(is_jump[count - 1 :: count]):
            return None
        loops.insert(0, (count, int(steps[0])))
        places = places[::count]
    return loops or [(1, 1)]
