"""Nodes that run again and again on their own results: from frame to frame, or along an axis of one frame."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import torch

from ...graph.ir import Graph, Node, State, Tensor
from ...graph.passes.loops import roll_loops
from ...quantize.calibrate.simulation import Values, compute_nodes
from .cells import Cell, Tap

LOOP = "loop"
"""The op that stands for all of a loop, in here alone."""


class Recurrence:
    """It gives the `wanted` tensors and the new states. `fed` are those from outside that change with each step."""

    def __init__(self, nodes: Sequence[Node], states: Sequence[State], wanted: Collection[Tensor]) -> None:
        self.nodes, self.states = nodes, states
        self._wanted = dict.fromkeys([*wanted, *(new for _, new in states)])
        made = {*(node.output for node in nodes), *(past for past, _ in states)}
        self.read = list({each: None for node in nodes for each in node.inputs if each not in made})
        self.fed = [each for each in self.read if each.data is None]
        cell = Cell(nodes, states, self._wanted) if states and self.fed else None
        self.cell = cell if cell and cell.is_sound else None

    def __call__(self, values: Values, fed: Values, firsts: Values, steps: int, tap: Tap | None) -> Values:
        """`values` has the constants. `fed` and the results are (batch, steps, ...)."""
        constants = {each: values[each] for each in self.read if each not in fed}
        if self.cell:
            return self.cell(constants, fed, firsts, tap)
        history, pasts, given = list[Values](), firsts, {tensor: each.unbind(1) for tensor, each in fed.items()}
        for step in range(steps):
            history.append(own := constants | pasts | {tensor: each[step] for tensor, each in given.items()})
            compute(self.nodes, own, tap)
            pasts = {past: own[new].reshape(-1, *past.shape) for past, new in self.states}
        return {tensor: torch.stack([each[tensor] for each in history], 1) for tensor in self._wanted}


class Loop:
    """`nodes` are those of a rolled loop, with both its marks."""

    def __init__(self, nodes: list[Node]) -> None:
        start, *body, self._end = nodes
        self._parts = [node for node in body if node.op == "step_of"]
        self._firsts = {past: first for first, past in start.attributes["carried"]}
        states = [State(past, new) for new, past in self._end.attributes["carried"]]
        self.body = Recurrence([node for node in body if node.op != "step_of"], states, self._end.inputs[:1])
        self.turns: int = self._end.attributes["turns"]
        sequences = [node.inputs[0] for node in self._parts]
        constants = [each for each in self.body.read if each.data is not None]
        self.node = Node(LOOP, [*sequences, *self._firsts.values(), *constants], self._end.output, {LOOP: self})

    def __call__(self, values: Values, tap: Tap | None) -> torch.Tensor:
        batch, fed = max(len(values[each]) for each in self.node.inputs), Values()
        for node in self._parts:
            turns = values[node.inputs[0]].unflatten(1, (self.turns, -1)).expand(batch, self.turns, *node.output.shape)
            fed[node.output] = turns.flip(1) if node.attributes["is_reversed"] else turns
        firsts = {past: values[first].expand(batch, *past.shape) for past, first in self._firsts.items()}
        turns = self.body(values, fed, firsts, self.turns, tap)[self._end.inputs[0]]
        return (turns.flip(1) if self._end.attributes["is_reversed"] else turns).flatten(1, 2)


def with_whole_loops(graph: Graph) -> Graph:
    """Make each loop one node, which only `compute` knows."""

    def nodes(rolled: Iterator[Node]) -> Iterator[Node]:
        for node in rolled:
            if node.op == "loop_start":
                marked = [node]
                while marked[-1].op != "loop_end":
                    marked.append(next(rolled))
                node = Loop(marked).node
            yield node

    return replace(graph, nodes=list(nodes(iter(roll_loops(graph).nodes))))


def compute(nodes: Sequence[Node], values: Values, tap: Tap | None) -> None:
    """Add each node's output to `values`."""
    for is_loop, run in itertools.groupby(nodes, lambda node: node.op == LOOP):
        if is_loop:
            for node in run:
                values[node.output] = node.attributes[LOOP](values, tap)
        else:
            compute_nodes(list(run), values, tap)
