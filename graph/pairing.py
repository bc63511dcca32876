"""Tells a model's audio ports from its state, and finds which output is each state's next value."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

from ..core.errors import InputError, some_of
from .ir import Graph, Shape, State, Tensor

SIDE_WORDS = {"in", "out", "input", "output", "new", "next", "prev", "previous", "old", "past", "present", "updated"}
STATE_WORDS = {"state", "states", "cache", "caches", "hidden", "cell", "buffer", "history", "memory", "h", "c"}


def _words(tensor: Tensor) -> tuple[str, ...]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", tensor.name.removeprefix("serving_default_"))
    return tuple(word.lower() for word in words if word.lower() not in SIDE_WORDS)


def _squeezed(tensor: Tensor) -> tuple[int, ...]:
    return tuple(length for length in tensor.shape if length > 1)


def _listed(tensors: list[Tensor]) -> str:
    return some_of([f"{each.name!r} {list(each.shape)}" for each in tensors]) or "none"


def pair_states(graph: Graph, audio_shapes: Sequence[Shape], stated: Mapping[str, str], origin: str) -> Graph:
    """Pairs every port but the input and the output of `audio_shapes`, whose axes may come in any order.

    `stated` are pairs by name, from input to output. Those of other graphs are ignored.
    """
    sides = {each.name: each for each in graph.inputs}, {each.name: each for each in graph.outputs}
    states = [
        State(sides[0][past], sides[1][new]) for past, new in stated.items() if past in sides[0] and new in sides[1]
    ]
    for state in states:
        if state.input.size != state.output.size or [each.output for each in states].count(state.output) > 1:
            raise InputError(f"{origin}: the state {_listed(list(state))} differs in size, or shares its output")
    graph = replace(graph, states=states)
    audio = {
        _audio_port(*each, origin)
        for each in zip((graph.plain_inputs, graph.plain_outputs), audio_shapes, ("input", "output"), strict=True)
    }
    likenesses: list[Callable[[Tensor], Hashable]] = [lambda each: (_words(each), each.size), _squeezed]
    for likeness in likenesses:
        groups: defaultdict[Hashable, tuple[list[Tensor], list[Tensor]]] = defaultdict(lambda: ([], []))
        for side, ports in enumerate((graph.plain_inputs, graph.plain_outputs)):
            for port in ports:
                groups[likeness(port)][side].extend({port} - audio)
        states += [State(*pasts, *news) for pasts, news in groups.values() if len(pasts) == len(news) == 1]
    pasts, news = ([port for port in ports if port not in audio] for ports in (graph.plain_inputs, graph.plain_outputs))
    fitting = [new for new in news if pasts and new.size == pasts[0].size]
    if pasts and not fitting:
        raise InputError(
            f"{origin}: the input {_listed(pasts[:1])} has no output of its size, so its state is unconnected; "
            "export the model with the next value as an output, and if need be write --state INPUT=OUTPUT"
        )
    if pasts:
        raise InputError(
            f"{origin}: cannot tell which output follows the state {pasts[0].name!r}: it may be {_listed(fitting)}; "
            f'write --state "{pasts[0].name}={fitting[0].name}" or the like, for each of {_listed(pasts)}'
        )
    # An output that feeds no input is a side result, which the frame loop has no use for.
    return replace(graph, outputs=[port for port in graph.outputs if port not in news])


def _audio_port(ports: list[Tensor], shape: Shape, side: str, origin: str) -> Tensor:
    fitting = [port for port in ports if sorted(_squeezed(port)) == sorted(shape)]
    if not fitting:
        raise InputError(
            f"{origin}: the front end needs an {side} of the shape {list(shape)}, give or take axes of length 1, "
            f"but the model has {_listed(ports)}; check --fft and --io"
        )
    likely = [port for port in fitting if STATE_WORDS.isdisjoint(_words(port))] or fitting
    if len(likely) > 1:
        raise InputError(
            f"{origin}: cannot tell which {side} is the audio: it may be {_listed(likely)}; "
            "write --state INPUT=OUTPUT for each state"
        )
    return likely[0]
