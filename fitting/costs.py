"""Estimates a graph's cycles and bytes as it loses units, and foretells from a measured build how another would do."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..graph.ir import Graph, Node, Tensor
from ..graph.macs import node_macs
from ..graph.ops import REDUCING_OPS, WEIGHT_CHANNEL_AXIS
from ..quantize.plan.costs import ITEM_BYTES, node_cost
from .units import Units

CHANNEL_BYTES = 12
"""A bias, a multiplier and a shift."""
LIVE_SHARE = 0.05
"""Of all that a frame computes, roughly what lies in the scratch memory at once."""


class Cost(NamedTuple):
    """Time is in cycles, with no waiting."""

    cycles: float
    flash: float
    ram: float


class Estimate:
    """Each term of the cost is in proportion to some axes' lengths. `types` are the tensors' in a quantized form."""

    def __init__(self, graph: Graph, units: Units, types: Mapping[str, str]) -> None:
        self._bundle_of = np.full(units.count, len(units.bundles))
        for number, bundle in enumerate(units.bundles):
            self._bundle_of[bundle] = number
        self._sizes, self._shares = np.array([*map(len, units.bundles), 1]), {b"": np.zeros(len(units.bundles) + 1)}
        terms = defaultdict[tuple[str, tuple[bytes, ...]], np.ndarray](lambda: np.zeros(3))
        for name, axes, cost in _terms(graph, units, types):
            terms[name, tuple(sorted(self._key(axis) for axis in axes if axis.any()))] += cost
        self._names, self._amounts = np.array([name for name, _ in terms]), np.array(list(terms.values()))
        places, most = {key: at for at, key in enumerate(self._shares)}, max(len(keys) for _, keys in terms)
        self._axes = np.array([[places[key] for key in keys] + [0] * (most - len(keys)) for _, keys in terms], int)
        self._loss_a_unit = np.array(list(self._shares.values()))[:, :-1]

    def __call__(self, removed: np.ndarray | None = None, four_bits: Collection[str] = ()) -> Cost:
        """`removed` counts the units that each bundle loses."""
        left = np.ones(len(self._loss_a_unit)) if removed is None else 1 - self._loss_a_unit @ removed
        shares = left[self._axes].prod(1) * np.where(np.isin(self._names, list(four_bits)), 0.5, 1)
        return Cost(*(shares @ self._amounts).tolist())

    def _key(self, axis: np.ndarray) -> bytes:
        shares = np.bincount(self._bundle_of[axis], minlength=len(self._sizes)) / self._sizes / len(axis)
        self._shares.setdefault(key := shares.tobytes(), shares)
        return key


def _terms(graph: Graph, units: Units, types: Mapping[str, str]) -> Iterator[tuple[str, Sequence[np.ndarray], Cost]]:
    """A term that four bits would halve has its weights' name."""
    along, stored = units.along, set[Tensor]()

    def size(tensor: Tensor) -> float:
        return tensor.size * ITEM_BYTES[types.get(tensor.role, "int16")]

    for node in graph.nodes:
        cycles, products = node_cost(node, types.get(node.output.role, "int16")), _products(node)
        shaped = node.inputs[0] if node.op in REDUCING_OPS else node.output
        yield "", along[shaped], Cost(max(cycles - products, 0), 0, LIVE_SHARE * size(node.output))
        if products:
            yield "", along[node.inputs[1]], Cost(min(cycles, products), 0, 0)
        for at, each in enumerate(node.inputs):
            if each.data is not None and each not in stored:
                stored.add(each)
                item = (1, CHANNEL_BYTES)[at - 1] if products and at else 2
                yield each.name if item == 1 else "", along[each], Cost(0, item * each.size, 0)
    for past, _ in graph.states:
        yield "", along[past], Cost(0, 0, size(past))


def _products(node: Node) -> int:
    return node_macs(node) if node.op in WEIGHT_CHANNEL_AXIS else 0


@dataclass(frozen=True)
class Standing:
    """A measured build against its budget. What has no limit is allowed infinity."""

    used: Cost
    """Its cycles include any waiting, and its RAM leaves out the weights that were placed there."""
    allowed: Cost
    network_cycles: float
    """Those of its layers, with no waiting."""
    constant_bytes: float
    waits_a_byte: float
    """For constants that spare RAM cannot hold."""
    most_placed: float
    """The bytes of them that may go there."""
    runs_from_ram: bool
    """Whether the device copies all weights to RAM anyway."""
    types: Mapping[str, str]

    def foretold(self, measured: Cost, other: Cost) -> Cost:
        """From the estimates of the measured build and of another, tell what that other would use."""
        more = Cost(*np.subtract(other, measured))
        ram = self.used.ram + more.ram + self.runs_from_ram * more.flash
        waited = [
            max(0, self.constant_bytes + flash - np.clip(self.allowed.ram - taken, 0, self.most_placed))
            for flash, taken in ((0, self.used.ram), (more.flash, ram))
        ]
        cycles = self.network_cycles * more.cycles / measured.cycles + self.waits_a_byte * (waited[1] - waited[0])
        return Cost(self.used.cycles + cycles, self.used.flash + more.flash, ram)
