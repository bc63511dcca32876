"""States that only move values along, as a convolution's cache does. All their frames are gathered at once."""

import math
from collections.abc import Collection, Sequence

import numpy as np
import torch

from ...graph.ir import Node, State, Tensor
from ...quantize.calibrate.simulation import Values
from .cells import Tap
from .recurrences import Recurrence

Layout = tuple[tuple[Tensor, torch.Size], ...]
"""Each tensor that is read, with its shape in one stream."""


class Delays:
    """It stands in for a `Recurrence` of moves. A new state that is not `wanted` comes for the last step alone."""

    def __init__(self, nodes: Sequence[Node], states: Sequence[State], wanted: Collection[Tensor]) -> None:
        self._stepwise = Recurrence(nodes, states, wanted)
        self.states, self.fed, self._wanted = states, self._stepwise.fed, wanted
        self._gathers = dict[tuple[Layout, int], tuple[int, Values]]()

    def __call__(self, values: Values, fed: Values, firsts: Values, steps: int, _tap: Tap | None) -> Values:
        sources = {each: values[each] for each in self._stepwise.read} | fed | firsts
        streams = max(map(len, sources.values()))
        flat = torch.cat([each.flatten(1).expand(streams, -1) for each in sources.values()], 1)
        key = tuple((tensor, each.shape[1:]) for tensor, each in sources.items()), steps
        run, gathers = self._gathers[key] = self._gathers.get(key) or self._traced(*key)
        runs = flat.unflatten(1, (-1, run))
        return {
            tensor: runs.index_select(1, rows.to(flat.device)).view(streams, -1, *tensor.shape)
            for tensor, rows in gathers.items()
        }

    def _traced(self, layout: Layout, steps: int) -> tuple[int, Values]:
        """Step through the sources' own places. Gives the length of the runs that stay whole, and each result's."""
        sizes = [math.prod(shape) for _, shape in layout]
        parts = torch.arange(sum(sizes)).split(sizes)
        places = {tensor: part.view(1, *shape) for (tensor, shape), part in zip(layout, parts, strict=True)}
        fed, firsts = ({each: places[each] for each in own} for own in (self.fed, [past for past, _ in self.states]))
        results = self._stepwise(places, fed, firsts, steps, None)
        taken = {tensor: (each if tensor in self._wanted else each[:, -1]).ravel() for tensor, each in results.items()}
        joined = torch.cat(list(taken.values())).numpy()
        starts = np.flatnonzero(np.diff(joined, prepend=-2) != 1)
        run = math.gcd(*sizes, *map(len, taken.values()), *starts.tolist(), *joined[starts].tolist())
        return run, {tensor: each[::run] // run for tensor, each in taken.items()}
