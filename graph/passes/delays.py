"""Takes a model's caches apart into what they are: earlier frames of tensors that it computes.

Each such frame becomes a state of its own, in its tensor's layout. However the model packed and updated its caches,
the C then sees plain delay lines, and each gets its own scale.
"""

import itertools
from dataclasses import replace

import numpy as np

from ..building.builder import ZERO, Builder, Places
from ..ir import Graph, State, Tensor
from ..moves import Moves
from ..verify import verified
from .cleaning import part_for


@verified
def split_states(graph: Graph) -> Graph:
    """Split each cache into earlier frames of computed tensors.

    For a float graph. Every move between its layers is worked out afresh.
    """
    # The new states need the names.
    graph = graph.substitute({new: new.renamed(f"{new.name}:value") for _, new in graph.states})
    moves = Moves(graph)
    builder = moves.builder
    ends = [np.array([ZERO]), np.array([ZERO])]
    for state in graph.states:
        ends = [np.append(known, moves.places(end)) for known, end in zip(ends, state, strict=True)]
    renumbered, lines = _delay_lines(builder, *ends)
    rebuilt = moves.moved | {state.input for state in graph.states}

    def gathered(tensor: Tensor) -> Tensor:
        return builder.tensor(renumbered[moves.places(tensor)]) if tensor in rebuilt else tensor

    for loop, run in itertools.groupby(moves.layers, lambda node: node.loop or node.name):
        builder.label = f"{loop}:input"
        # All that a loop reads is gathered before it, so that its turns stay alike.
        regathered = [replace(node, inputs=list(map(gathered, node.inputs))) for node in run]
        builder.nodes += regathered
    outputs, states = [], []
    for port in graph.plain_outputs:
        builder.label = port.name
        outputs.append(builder.emit("reshape", [gathered(port)], port.shape, port.name) if port in rebuilt else port)
        outputs[-1].stage = port.stage
    for frame, pasts in lines:
        builder.label = pasts[0].name
        for newer, past in zip([builder.tensor(frame, pasts[0].shape), *pasts], pasts, strict=False):
            states.append(
                State(past, builder.emit("reshape", [newer], past.shape, past.name.removesuffix("in") + "out"))
            )
    inputs = [*graph.plain_inputs, *(state.input for state in states)]
    return part_for(Graph(builder.nodes, inputs, outputs, states), outputs)


def _delay_lines(builder: Builder, pasts: Places, nexts: Places) -> tuple[Places, list[tuple[Places, list[Tensor]]]]:
    """The new place of every old one. For each line, what enters it and its states, newest first."""
    renumbered = np.arange(builder.place_count)
    becomes, is_past = renumbered.copy(), np.isin(renumbered, pasts)
    becomes[pasts] = nexts
    origins, ages = nexts.copy(), np.ones(len(pasts), int)
    while not is_past[becomes[origins[is_past[origins]]]].all():
        pending = is_past[origins]
        origins[pending], ages[pending] = becomes[origins[pending]], ages[pending] + 1
    # A value that only ever comes from the state stays the zero that it starts as.
    renumbered[pasts] = ZERO
    is_fed = ~is_past[origins]
    pasts, origins, ages = pasts[is_fed], origins[is_fed], ages[is_fed]
    depths = np.zeros(len(renumbered), int)
    np.maximum.at(depths, origins, ages)
    keys, lines = np.stack([builder.source_index(origins), depths[origins]], 1), []
    for key in np.unique(keys, axis=0):
        own = (keys == key).all(axis=1)
        frame = np.unique(origins[own])
        source, states = builder.source_of(frame[0]), []
        for age in range(1, key[1] + 1):
            name = f"state{len(lines)}{f'_age{age}' * int(key[1] > 1)}_in"
            states.append(Tensor(name, source.shape if source.size == len(frame) else frame.shape))
            chosen = own & (ages == age)
            renumbered[pasts[chosen]] = builder.place(states[-1]).ravel()[np.searchsorted(frame, origins[chosen])]
        lines.append((frame, states))
    return renumbered, lines


def with_fewest_moves(graph: Graph) -> Graph:
    """Work out a float graph's moves afresh, in the few kinds that every stage has. Its ports stay as they are."""
    rebuilt = split_states(replace(graph, states=[]))
    outputs = dict(zip(graph.outputs, rebuilt.outputs, strict=True))
    return replace(rebuilt, inputs=graph.inputs, states=[State(past, outputs[new]) for past, new in graph.states])
