"""Runs a float step graph in torch on whole sequences, with gradients.

Only the nodes through which a state feeds itself go frame by frame. All others take every frame in one call.
"""

from collections.abc import Callable, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..graph.ir import Graph, Node, State, Tensor
from ..graph.ops import MOVING_OPS
from ..quantize.calibrate.simulation import Values, compute_nodes

Tap = Callable[[Node, torch.Tensor], torch.Tensor]
"""Gives a node its first operand, changed or not. Its first axis holds each stream's frames in turn."""


class _Part(NamedTuple):
    nodes: list[Node]
    states: list[State]
    """With nodes, those that they feed back. Alone, one that only delays."""


class Player:
    """`calls` counts the ops for each sequence, and `calls_a_frame` those for each of its frames."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._parts = graph, _in_order(graph)
        consumers, ends = graph.consumers(), {*graph.outputs, *(new for _, new in graph.states)}
        self._read_outside = {
            tensor
            for nodes, states in self._parts
            for tensor in (*(node.output for node in nodes), *(past for past, _ in states))
            if states and (tensor in ends or not set(consumers[tensor]) <= set(nodes))
        }
        self.calls_a_frame = sum(len(nodes) for nodes, states in self._parts if states)
        self.is_recurrent = any(node.op not in MOVING_OPS for nodes, states in self._parts if states for node in nodes)
        self.calls = len(graph.nodes) - self.calls_a_frame

    def __call__(self, given: Values, constants: Values, carried: Values, tap: Tap | None = None) -> Values:
        """Give the plain outputs. They and `given` are (streams, frames, ...), and `carried` keeps the states."""
        streams, frames = (example := next(iter(given.values()))).shape[:2]
        values = constants | {port: each.flatten(0, 1) for port, each in given.items()}
        for past, _ in self.graph.states:
            first = np.zeros(past.shape, np.float32) if past.start is None else past.start
            carried.setdefault(past, example.new_tensor(first).expand(streams, *past.shape))

        def by_stream(tensor: Tensor) -> torch.Tensor:
            return values[tensor].expand(streams * frames, *tensor.shape).unflatten(0, (streams, frames))

        for nodes, states in self._parts:
            if not states:
                compute_nodes(nodes, values, tap)
            elif not nodes:
                ((past, new),) = states
                joined = torch.cat([carried[past][:, None], by_stream(new).reshape(streams, frames, *past.shape)], 1)
                values[past], carried[past] = joined[:, :-1].flatten(0, 1), joined[:, -1].detach()
            else:
                read = {each: None for node in nodes for each in node.inputs if each in values}
                fixed = {each: values[each] for each in read if len(values[each]) == 1}
                fed = {each: by_stream(each).unbind(1) for each in read if each not in fixed}
                history = _frame_by_frame(_Part(nodes, states), fixed, fed, frames, carried, tap)
                for tensor in filter(self._read_outside.__contains__, history[0]):
                    values[tensor] = torch.stack([each[tensor] for each in history], 1).flatten(0, 1)
        return {port: by_stream(port) for port in self.graph.plain_outputs}


def _frame_by_frame(
    part: _Part,
    fixed: Values,
    fed: Mapping[Tensor, Sequence[torch.Tensor]],
    frames: int,
    carried: Values,
    tap: Tap | None,
) -> list[Values]:
    history, pasts = list[Values](), {past: carried[past] for past, _ in part.states}
    for frame in range(frames):
        history.append(values := fixed | pasts | {tensor: each[frame] for tensor, each in fed.items()})
        compute_nodes(part.nodes, values, tap)
        pasts = {past: values[new].reshape(-1, *past.shape) for past, new in part.states}
    carried.update({past: each.detach() for past, each in pasts.items()})
    return history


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
