"""Runs a float step graph in torch on whole sequences, with gradients.

Only the nodes through which a state is computed from itself go frame by frame. All others take every frame in one call.
"""

from graphlib import TopologicalSorter
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ...graph.ir import Graph, Node, State, Tensor
from ...graph.ops import MOVING_OPS
from ...quantize.calibrate.simulation import Values
from .cells import Tap
from .delays import Delays
from .recurrences import Recurrence, compute, with_whole_loops


class _Part(NamedTuple):
    nodes: list[Node]
    states: list[State]
    """With nodes, those that they feed back. Alone, one that only delays."""


class Player:
    """`parts` run in order: nodes that take all frames at once, a state that only delays, caches, or a recurrence."""

    def __init__(self, graph: Graph) -> None:
        self.graph, graph = graph, with_whole_loops(graph)
        consumers = graph.consumers()
        self.parts = list[list[Node] | State | Recurrence | Delays]()
        for nodes, states in _in_order(graph):
            if nodes and states:
                own = (*(node.output for node in nodes), *(past for past, _ in states))
                ends = {*graph.plain_outputs, *(each.output for each in graph.states if each not in states)}
                wanted = [each for each in own if each in ends or not set(consumers[each]) <= set(nodes)]
                kind = Delays if all(node.op in MOVING_OPS for node in nodes) else Recurrence
                self.parts.append(kind(nodes, states, wanted))
            else:
                self.parts.append(states[0] if states else nodes)

    def __call__(self, given: Values, constants: Values, carried: Values, tap: Tap | None = None) -> Values:
        """Give the plain outputs. They and `given` are (streams, frames, ...), and `carried` keeps the states."""
        streams, frames = (example := next(iter(given.values()))).shape[:2]
        values = constants | {port: each.flatten(0, 1) for port, each in given.items()}
        for past in (past for past, _ in self.graph.states if past not in carried):
            first = np.zeros(past.shape, np.float32) if past.start is None else past.start
            carried[past] = example.new_tensor(first).expand(streams, *past.shape)

        def by_stream(tensor: Tensor) -> torch.Tensor:
            return values[tensor].expand(streams * frames, *tensor.shape).unflatten(0, (streams, frames))

        for part in self.parts:
            if isinstance(part, list):
                compute(part, values, tap)
            elif isinstance(part, State):
                past, news = part.input, by_stream(part.output).reshape(streams, frames, *part.input.shape)
                values[past] = torch.cat([carried[past][:, None], news[:, :-1]], 1).flatten(0, 1)
                carried[past] = news[:, -1].detach()
            else:
                fed, firsts = {each: by_stream(each) for each in part.fed}, {at: carried[at] for at, _ in part.states}
                results = part(values, fed, firsts, frames, tap)
                values |= {tensor: each.flatten(0, 1) for tensor, each in results.items()}
                carried |= {past: results[new][:, -1].detach().reshape(-1, *past.shape) for past, new in part.states}
        return {port: by_stream(port) for port in self.graph.plain_outputs}


def _in_order(graph: Graph) -> list[_Part]:
    """Each cycle through the states is a part. So is each other state, and each run of other nodes."""
    steps: list[Node | State] = [*graph.states, *graph.nodes]
    makers = {step.output if isinstance(step, Node) else step.input: at for at, step in enumerate(steps)}
    reads = [step.inputs if isinstance(step, Node) else [step.output] for step in steps]
    links = np.array([(0, 0), *((at, makers[each]) for at, own in enumerate(reads) for each in own if each in makers)])
    matrix = coo_array((np.ones(len(links), bool), tuple(links.T)), (len(steps), len(steps)))
    labels = connected_components(matrix, connection="strong")[1]
    parts = {label: _Part([], []) for label in labels.tolist()}
    for label, step in zip(labels.tolist(), steps, strict=True):
        _ = parts[label].nodes.append(step) if isinstance(step, Node) else parts[label].states.append(step)
    sorter = TopologicalSorter({label: () for label in parts})
    for reader, maker in labels[links].tolist():
        sorter.add(reader, *[maker] * (reader != maker))
    ordered = [_Part([], [])]
    for part in map(parts.__getitem__, sorter.static_order()):
        if part.states or ordered[-1].states:
            ordered.append(part)
        else:
            ordered[-1].nodes.extend(part.nodes)
    return ordered
