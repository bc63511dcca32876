"""Finds which of a model's outputs is each state's next value.

Neither a number in two names nor an equal size is enough. Exporters number inputs and outputs from different starts,
and a setting may have the size of a side result.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from ..core.errors import InputError, some_of
from .ir import Graph, State, Tensor
from .moves import Moves
from .passes.cleaning import part_for

SIDE_WORDS = {"in", "out", "input", "output", "new", "next", "prev", "previous", "old", "past", "present", "updated"}
STATE_WORDS = {"state", "states", "cache", "caches", "hidden", "cell", "buffer", "history", "memory", "h", "c"}
PAST_WORDS = {"prev", "previous", "old", "past", "hx", "cx", "gru", "lstm", "rnn", "mem", "buf", "queue", "delay"}
MADE_UP_NAME = re.compile(r"(serving_default_)?(inputs?|args?|x|placeholder|keras_tensor|onnx::[a-z]+)?[\d_.:]*", re.I)


class Wire(BaseModel):
    """Which output feeds an input, and why."""

    input: str
    output: str
    reason: str

    def line(self) -> str:
        return f"{self.input!r} is fed from {self.output!r}: {self.reason}."


def _all_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name.removeprefix("serving_default_"))]


def name_words(name: str) -> tuple[str, ...]:
    """List the words that both ends of a state would share."""
    return tuple(word for word in _all_words(name) if word not in SIDE_WORDS)


def is_named_as_state(name: str) -> bool:
    """Tell whether a port's name has a word for state or for the past."""
    return not (STATE_WORDS | PAST_WORDS).isdisjoint(_all_words(name))


def _squeezed(tensor: Tensor) -> tuple[int, ...]:
    return tuple(length for length in tensor.shape if length > 1)


def _scale_and_shape(port: Tensor) -> Hashable:
    return _squeezed(port), port.quantization and port.quant.scale, port.zero


def _natural_order(tensor: Tensor) -> list[str]:
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", tensor.name)]


def listed(tensors: Sequence[Tensor]) -> str:
    """List some ports by name and shape."""
    return some_of([f"{each.name!r} {list(each.shape)}" for each in tensors]) or "none"


class Pairing:
    """Pairs `pasts` with `news`, which are a graph's inputs and outputs. What is paired leaves both lists."""

    def __init__(self, graph: Graph, pasts: Sequence[Tensor], news: Sequence[Tensor], origin: str) -> None:
        self.pasts, self.news = list(pasts), list(news)
        self.reasons: dict[State, str] = {}
        self._graph, self._own, self._origin = replace(graph, states=[]), graph.states, origin

    @property
    def wires(self) -> list[Wire]:
        return [Wire(input=past.name, output=new.name, reason=why) for (past, new), why in self.reasons.items()]

    def join(self, state: State, reason: str) -> None:
        self.pasts.remove(state.input)
        self.news.remove(state.output)
        self.reasons[state] = reason

    def paired(self) -> Graph:
        """Give the graph with these states beside its own."""
        graph, places = self._graph, {port: at for at, port in enumerate(self._graph.inputs)}
        return replace(graph, states=sorted([*self._own, *self.reasons], key=lambda each: places.get(each.input, 0)))

    def join_stated(self, stated: Mapping[str, str]) -> None:
        """Names that the graph lacks are another stage's."""
        outputs = {port.name: port for port in self._graph.outputs}
        for past in [port for port in self.pasts if stated.get(port.name) in outputs]:
            state = State(past, outputs[stated[past.name]])
            if past.size != state.output.size or state.output not in self.news:
                raise InputError(f"{self._origin}: the state {listed(state)} differs in size, or shares its output")
            self.join(state, "as --state says")

    def join_evident(self) -> None:
        for state in list(self.named_alike()):
            self.join(state, "they are named alike")
        self._join_sole(self._shifts, "its values move along into that output")
        self._join_sole(lambda past, new: _squeezed(past) == _squeezed(new), "", self._why_sole_shape_serves)

    def join_in_name_order(self) -> None:
        """For inputs that are known to be states. Each pair must still be one that the model relates."""
        for likeness in (_scale_and_shape, _squeezed):
            groups = defaultdict[Hashable, tuple[list[Tensor], list[Tensor]]](lambda: ([], []))
            for side, ports in enumerate((self.pasts, self.news)):
                for port in sorted(ports, key=_natural_order):
                    groups[likeness(port)][side].append(port)
            for pasts, news in groups.values():
                if len(pasts) == len(news) and all(map(self.is_related, pasts, news, strict=True)):
                    for state in map(State, pasts, news, strict=True):
                        self.join(state, "they come in the same order by name, and the model relates them")

    def refuse_the_rest(self) -> None:
        if not self.pasts:
            return
        past, spare = self.pasts[0], list(self.news)
        if not (fitting := [new for new in spare if new.size == past.size]):
            raise InputError(
                f"{self._origin}: the input {listed([past])} has no output of its size, so its state is unconnected; "
                f"if it is a setting, write --set {past.name}=VALUE, and if it is audio, "
                "name each such input with --audio. If it is a state, export the model with the next value as an output"
            )
        flags = []
        for each in self.pasts:
            if new := next((new for new in spare if new.size == each.size), None):
                flags.append(f'--state "{each.name}={new.name}"')
                spare.remove(new)
        raise InputError(
            f"{self._origin}: cannot tell whether the input {past.name!r} is a state that follows {listed(fitting)}. "
            f"If the states come out in the order that they go in, write {' '.join(flags)}. "
            f"If it is a setting, write --set {past.name}=VALUE"
        )

    def is_related(self, past: Tensor, new: Tensor) -> bool:
        """Whether `new` follows from `past`, or holds a value that `past` could be the last frame's copy of."""
        sources = part_for(self._graph, [new])
        if past in sources.inputs or all(node.output in self._moves.moved for node in sources.nodes):
            return True
        ends = [self._moves.places(each) for each in (past, new)]
        for node in self._moves.layers:
            read = np.concatenate(
                [self._moves.places(each).ravel() for each in node.inputs if each.data is None] or [[]]
            )
            if all(np.isin(end, read).any() for end in ends):
                return True
        return False

    @cached_property
    def _moves(self) -> Moves:
        return Moves(self._graph)

    def named_alike(self) -> Iterator[State]:
        """Numbers count only where both sides have the same ones."""
        families = defaultdict[tuple[str, ...], tuple[list[Tensor], list[Tensor]]](lambda: ([], []))
        for side, ports in enumerate((self.pasts, self.news)):
            for port in ports:
                families[tuple(word for word in name_words(port.name) if not word.isdigit())][side].append(port)
        for stem, sides in families.items():
            pasts, news = ({(name_words(port.name), port.size): port for port in ports} for ports in sides)
            if stem and pasts.keys() == news.keys() and len(sides[0]) == len(sides[1]) == len(pasts):
                yield from (State(past, news[likeness]) for likeness, past in pasts.items())

    def _join_sole(
        self,
        fits: Callable[[Tensor, Tensor], bool],
        reason: str,
        explain: Callable[[Tensor, Tensor], str] = lambda _past, _new: "",
    ) -> None:
        found = [
            State(past, new) for past in self.pasts for new in self.news if past.size == new.size and fits(past, new)
        ]
        for state in found:
            is_sole = sum(other.input is state.input or other.output is state.output for other in found) == 1
            if is_sole and (why := reason or explain(*state)):
                self.join(state, why)

    def _shifts(self, past: Tensor, new: Tensor) -> bool:
        is_kept = np.isin(self._moves.places(new), self._moves.places(past))
        return bool(is_kept.any() and not is_kept.all())

    def _why_sole_shape_serves(self, past: Tensor, new: Tensor) -> str:
        if is_named_as_state(past.name):
            return "it is named as a state, and no other output has its shape"
        if MADE_UP_NAME.fullmatch(past.name) and past.size > 1 and self.is_related(past, new):
            return "the model relates the two, and no other output has its shape"
        return ""


def fed_back(graph: Graph, given: Collection[str], stated: Mapping[str, str], origin: str) -> Pairing:
    """Pair the inputs that a caller gives no values for, since leaving one out says that it is a state."""
    pairing = Pairing(
        graph, [port for port in graph.plain_inputs if port.name not in given], graph.plain_outputs, origin
    )
    pairing.join_stated(stated)
    if not any(state.input in graph.inputs for state in graph.states):
        pairing.join_evident()
        pairing.join_in_name_order()
    if pairing.pasts:
        names = ", ".join(repr(port.name) for port in pairing.pasts)
        raise InputError(
            f"no array for {names}, and no one output to feed back; give one, --state INPUT=OUTPUT or --set INPUT=VALUE"
        )
    return pairing
