"""Takes a model's caches apart into what they are: earlier frames of tensors that it computes.

Each such frame becomes a state of its own, in its tensor's layout. However the model packed and updated its caches,
the C then sees plain delay lines, and each gets its own scale.
"""

import itertools
from dataclasses import replace

import numpy as np

from .builder import ZERO, Builder, Places
from .ir import MOVING_OPS, Graph, Node, State, Tensor
from .loops import loop_of
from .passes import part_for


def split_states(graph: Graph) -> Graph:
    """For a float graph. Every move between its layers is worked out afresh."""
    # The new states need the names.
    graph = graph.substitute({new: replace(new, name=f"{new.name}:value") for _, new in graph.states})
    builder, places = Builder(), dict[Tensor, Places]()

    def places_of(tensor: Tensor) -> Places:
        if tensor not in places:
            places[tensor] = builder.place(tensor)
        return places[tensor]

    layers = [node for node in graph.nodes if node.op not in MOVING_OPS or loop_of(node.name)]
    moves = [node for node in graph.nodes if node.op in MOVING_OPS and not loop_of(node.name)]
    for node in moves:
        places[node.output] = _moved(builder, node, list(map(places_of, node.inputs)))
    ends = [np.array([ZERO]), np.array([ZERO])]
    for state in graph.states:
        ends = [np.append(known, places_of(end)) for known, end in zip(ends, state, strict=True)]
    renumbered, lines = _delay_lines(builder, *ends)
    rebuilt = {node.output for node in moves} | {state.input for state in graph.states}

    def gathered(tensor: Tensor) -> Tensor:
        return builder.tensor(renumbered[places[tensor]]) if tensor in rebuilt else tensor

    for loop, run in itertools.groupby(layers, lambda node: loop_of(node.name) or node.name):
        builder.label = f"{loop}:input"
        # All that a loop reads is gathered before it, so that its turns stay alike.
        regathered = [replace(node, inputs=list(map(gathered, node.inputs))) for node in run]
        builder.nodes += regathered
    outputs, states = [], []
    for port in graph.plain_outputs:
        builder.label = port.name
        outputs.append(builder.emit("reshape", [gathered(port)], port.shape, port.name) if port in rebuilt else port)
    for frame, pasts in lines:
        builder.label = pasts[0].name
        for newer, past in zip([builder.tensor(frame, pasts[0].shape), *pasts], pasts, strict=False):
            states.append(
                State(past, builder.emit("reshape", [newer], past.shape, past.name.removesuffix("in") + "out"))
            )
    inputs = [*graph.plain_inputs, *(state.input for state in states)]
    return part_for(Graph(builder.nodes, inputs, outputs, states), outputs)


def _moved(builder: Builder, node: Node, inputs: list[Places]) -> Places:
    source, shape, attributes = inputs[0], node.output.shape, node.attributes
    if node.op == "concat":
        return np.concatenate(inputs, attributes["axis"])
    if node.op == "transpose":
        return source.transpose(attributes["order"])
    if node.op == "slice":
        axes = zip(attributes["begin"], attributes["step"], shape, strict=True)
        return source[np.ix_(*(begin + step * np.arange(length) for begin, step, length in axes))]
    if node.op == "pad":
        amounts = [
            (lead, new - old - lead) for lead, new, old in zip(attributes["before"], shape, source.shape, strict=True)
        ]
        return np.pad(source, amounts, constant_values=builder.constant(attributes["value"]))
    return source.reshape(shape)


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
