"""Builds a float step graph in which moving data costs nothing until an op needs it.

Every value of every tensor has a number, its place. An array of places stands for the array of those values, so numpy
can reshape, slice, scatter and transpose it. Only when an op reads it does it become the few nodes that gather it.
"""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...core.errors import InputError
from ...core.limits import MOST_NODES
from ..ir import Node, Shape, Tensor
from .strides import MOST_AXES, View, find_view

Places = np.ndarray
Split = tuple[Places, int, np.ndarray]
"""Places, an axis, and where to cut it."""

ZERO = 0
"""The place of a constant zero, so that padding places with zeros pads their values with zeros."""
CONSTANT = -1
MOST_JOINED = 10
"""TFLM concatenates no more at once."""
LONGEST_WEAVE = 16
LONGEST_RAGGED_WEAVE = 4


class Builder:
    """Collects a graph's nodes, and makes a move only when an op needs it."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.label = ""
        """Names the tensors that are made next."""
        self._names: Counter[str] = Counter()
        self._sources: list[Tensor] = []
        self._starts = np.array([ZERO])
        self._owners = np.array([], int)
        self._gathered: dict[tuple[Shape, bytes], Tensor] = {}
        self._constants: dict[tuple[Shape, bytes], Tensor] = {}
        self._reshapes: dict[tuple[Tensor, Shape], Tensor] = {}
        self.constant(0)

    def place(self, tensor: Tensor) -> Places:
        start, owner = self._starts[-1], len(self._sources) if tensor.data is None else CONSTANT
        self._sources.append(tensor)
        self._starts, self._owners = np.append(self._starts, start + tensor.size), np.append(self._owners, owner)
        return np.arange(start, start + tensor.size).reshape(tensor.shape)

    def constant(self, values: ArrayLike) -> Places:
        return self.place(Tensor.constant("", np.asarray(values, np.float32)))

    def weights(self, values: np.ndarray) -> Tensor:
        """Equal weights are one tensor, so that they are stored once."""
        data = np.array(values, np.float32, order="C")
        if (key := (data.shape, _digest(data))) not in self._constants:
            self._constants[key] = Tensor.constant(self.new_name("weights"), data)
        return self._constants[key]

    def new_name(self, role: str) -> str:
        """It does not depend on other layers, so the widths of a model agree on it."""
        name = f"{self.label}#{role}"
        self._names[name] += 1
        return name + (str(self._names[name]) if self._names[name] > 1 else "")

    def emit(self, op: str, inputs: list[Tensor], shape: Shape, name: str = "", **attributes: Any) -> Tensor:
        if len(self.nodes) >= MOST_NODES:
            raise InputError(f"at '{self.label}', the model passes the limit of {MOST_NODES} operators")
        self.nodes.append(Node(op, inputs, Tensor(name or self.new_name(op), shape), attributes))
        return self.nodes[-1].output

    def compute(self, op: str, inputs: list[Tensor], shape: Shape, **attributes: Any) -> Places:
        return self.place(self.emit(op, inputs, shape, **attributes))

    @property
    def place_count(self) -> int:
        return int(self._starts[-1])

    def source_of(self, place: int) -> Tensor:
        return self._sources[self.source_index(place)]

    def sole_source(self, places: Places) -> Tensor | None:
        """The computed tensor whose values `places` holds once each, in any order."""
        index = int(self.source_index(places.min()))
        source = self._sources[index]
        is_whole = np.array_equal(np.sort(places, axis=None) - self._starts[index], np.arange(source.size))
        return source if is_whole and source.data is None else None

    def is_constant(self, places: Places) -> bool:
        return bool((self._owner(places) == CONSTANT).all())

    def tensor(self, places: Places, shape: Shape | None = None) -> Tensor:
        """The values at `places`, as one tensor of their shape or of `shape`."""
        shape = places.shape if shape is None else shape
        if self.is_constant(places):
            return self.weights(self.values(places).reshape(shape))
        key = shape, _digest(places)
        if key not in self._gathered:
            found = self._view(places)
            self._gathered[key] = self._reshaped(self._viewed(*found) if found else self._joined(places), shape)
        return self._gathered[key]

    def source_index(self, places: Any) -> Any:
        return self._starts.searchsorted(places, side="right") - 1

    def _owner(self, places: Places) -> np.ndarray:
        return self._owners[self.source_index(places)]

    def values(self, places: Places) -> np.ndarray:
        indices, values = self.source_index(places), np.empty(places.shape, np.float32)
        for index in np.unique(indices):
            own = indices == index
            values[own] = self._sources[index].values.ravel()[places[own] - self._starts[index]]
        return values

    def _view(self, places: Places) -> tuple[Tensor, View] | None:
        first, last = self.source_index([places.min(), places.max()])
        source = self._sources[first]
        view = find_view(places.ravel() - self._starts[first], source.size) if first == last else None
        return (source, view) if view else None

    def _reshaped(self, tensor: Tensor, shape: Shape) -> Tensor:
        if tensor.shape != shape and (tensor, shape) not in self._reshapes:
            self._reshapes[tensor, shape] = self.emit("reshape", [tensor], shape)
        return self._reshapes.get((tensor, shape), tensor)

    def _viewed(self, tensor: Tensor, view: View) -> Tensor:
        if view.size != view.whole or min(view.step) < 0:
            whole = self._reshaped(tensor, view.whole)
            tensor = self.emit("slice", [whole], view.size, begin=view.begin, step=view.step)
        if list(view.order) != sorted(view.order):
            shape = tuple(view.size[axis] for axis in view.order)
            tensor = self.emit("transpose", [self._reshaped(tensor, view.size)], shape, order=view.order)
        return tensor

    def _joined(self, places: Places) -> Tensor:
        places, axis, cuts = self._trimmed(*self._best_split(places))
        together = len(cuts) // MOST_JOINED + 1
        cuts = cuts[together - 1 :: together]
        is_folded = places.ndim > MOST_AXES

        def shape(part: Places) -> Shape:
            folded = math.prod(part.shape[:axis]), part.shape[axis], math.prod(part.shape[axis + 1 :])
            return folded if is_folded else part.shape

        parts = [self.tensor(part, shape(part)) for part in np.split(places, cuts, axis)]
        return self.emit("concat", parts, shape(places), axis=1 if is_folded else axis)

    def _trimmed(self, places: Places, axis: int, cuts: np.ndarray) -> Split:
        """Many parts may be a weave with ragged ends. Then the ends are cut off, and the rest is one join."""
        for period in range(2, LONGEST_RAGGED_WEAVE + 1) if len(cuts) > MOST_JOINED else ():
            ends = np.array([cuts[1], cuts[-2] - (cuts[-2] - cuts[1]) % period])
            if len(self._best_split(np.split(places, ends, axis)[1])[2]) < period:
                return places, axis, ends
        return places, axis, cuts

    def _best_split(self, places: Places) -> Split:
        """The fewest parts that need no further split, or else the fewest parts."""
        owners = self._owner(places)
        is_mixed = np.ptp(owners) > 0

        def splits(array: Places, axis: int) -> Iterator[Split]:
            if is_mixed:
                yield array, axis, _changes(owners.reshape(array.shape), axis)
            else:
                yield array, axis, np.arange(1, array.shape[axis])
                yield array, axis, _changes(np.diff(array, axis=axis), axis) + 1

        def is_simple(part: Places) -> bool:
            return np.ptp(self._owner(part)) == 0 if is_mixed else part.size == 1 or self._view(part) is not None

        plain = [split for axis in range(places.ndim) for split in splits(places, axis) if len(split[2])]
        woven = [split for woven, axis in _weaves(places) for split in splits(woven, axis) if len(split[2])]
        for array, axis, cuts in sorted(plain + woven, key=lambda split: len(split[2])):
            if all(map(is_simple, _parts(array, cuts, axis))):
                return array, axis, cuts
        return min(plain, key=lambda split: len(split[2]))


def _digest(array: np.ndarray) -> bytes:
    return hashlib.sha256(array.tobytes()).digest()


def _parts(array: np.ndarray, cuts: np.ndarray, axis: int) -> Iterator[np.ndarray]:
    """As `np.split`, but one at a time, since the first usually rules a split out."""
    for start, stop in itertools.pairwise([0, *cuts.tolist(), None]):
        yield array[(*[slice(None)] * axis, slice(start, stop))]


def _changes(array: np.ndarray, axis: int) -> np.ndarray:
    """The indices along `axis` at which `array` differs from the index before."""
    others = tuple(other for other in range(array.ndim) if other != axis)
    return np.flatnonzero(np.diff(array, axis=axis).any(axis=others)) + 1


def _weaves(places: Places) -> Iterator[tuple[Places, int]]:
    """Each way to factor an axis in two, and either new axis. A channel shuffle is then one concatenation."""
    for axis, length in enumerate(places.shape):
        for factor in range(2, min(length, LONGEST_WEAVE + 1)):
            if length % factor == 0:
                before, after = places.shape[:axis], places.shape[axis + 1 :]
                yield places.reshape(*before, -1, factor, *after), axis + 1
                yield places.reshape(*before, factor, -1, *after), axis
