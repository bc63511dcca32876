"""Runs a TFLite file that Stapes wrote in LiteRT, frame by frame, feeding its state back."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from ...audio.front_ends.framing import FloatFrameLoop
from ...audio.front_ends.kinds import StreamingFrontEnd
from ...audio.front_ends.ports import into_ports, positions
from ...graph.ir import Graph, Quantization, Shape, State, Tensor
from .reader import read_description, signature_names

Feed = dict[str, np.ndarray]
Observer = Callable[[int, Feed], None]
"""Called after each step, with its stage's number and what went in."""
Watcher = Callable[[Feed], object]
"""Sees the side outputs of some frames, each as (frames, values)."""


def open_interpreter(content: bytes) -> Interpreter:
    """Load a model into LiteRT, with its own kernels and no delegate."""
    # The default delegate announces itself on the terminal, and one frame gains nothing from it.
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=plain)
    interpreter.allocate_tensors()
    return interpreter


def named_ports(interpreter: Interpreter, content: bytes) -> list[dict[str, Any]]:
    """Give LiteRT's details of a file's inputs and of its outputs, by the names in its signature."""
    names, sides = signature_names(content), (interpreter.get_input_details(), interpreter.get_output_details())
    return [{str(names.get(each["name"], each["name"])): each for each in side} for side in sides]


def port_shapes(content: bytes) -> list[dict[str, Shape]]:
    """Give the shapes of a file's inputs and of its outputs."""
    return [
        {name: _port(each).shape for name, each in side.items()}
        for side in named_ports(open_interpreter(content), content)
    ]


def call_in_litert(content: bytes) -> Callable[[Feed], Feed]:
    """Make a function of any file, by the names in its signature."""
    interpreter = open_interpreter(content)
    inputs, outputs = (
        {name: each["index"] for name, each in side.items()} for side in named_ports(interpreter, content)
    )

    def call(feed: Feed) -> Feed:
        for name, index in inputs.items():
            interpreter.set_tensor(index, feed[name])
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in outputs.items()}

    return call


def _port(details: dict[str, Any]) -> Tensor:
    scale, zero_point = details["quantization"]
    quantization = Quantization.per_tensor(scale, zero_point) if scale else None
    return Tensor(details["name"], tuple(details["shape"].tolist()), np.dtype(details["dtype"]).name, quantization)


class Runtime:
    """A width, loaded into LiteRT. `ports` is a graph of its ports and states alone."""

    def __init__(self, content: bytes) -> None:
        description, self._interpreter = read_description(content), open_interpreter(content)
        assert description is not None
        sides = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        self._inputs, self._outputs = ({each["name"]: each["index"] for each in side} for side in sides)
        inputs, outputs = ({each["name"]: _port(each) for each in side} for side in sides)
        states = [State(inputs[past], outputs[new]) for past, new in description.states]
        self.ports, self._front_end = Graph([], [*inputs.values()], [*outputs.values()], states), description.front_end
        description.mark_stages(self.ports)

    @property
    def front_end(self) -> StreamingFrontEnd:
        assert isinstance(self._front_end, StreamingFrontEnd)
        return self._front_end

    def frame_loop(
        self, observe: Observer | None = None, start: Feed | None = None, watch: Watcher | None = None
    ) -> FloatFrameLoop:
        """A fresh stream. Its states are zero and its controls at their first values, but for those in `start`."""
        shapes = {port.name: port.shape for port in self.ports.inputs}
        controls = {each.name: np.full(shapes[each.name], each.value, np.float32) for each in self.front_end.controls}
        first, seen = self.first_feed() | controls | (start or {}), dict[str, np.ndarray]()

        def network(stage: int, feed: Feed, frames: np.ndarray) -> np.ndarray:
            """The stages lie side by side in one file. Each runs all of it, with silence for the other."""
            front_end, sources = self.front_end, self.ports.audio_inputs(stage)
            given = into_ports(frames, front_end.input_shapes[stage], [port.shape for port in sources])
            result, sides = (
                self.ports.stage_outputs[stage],
                {each.name for each in front_end.side_outputs if each.stage == stage},
            )
            wanted = [result, *(port for port in self.ports.outputs if watch and port.name in sides)]
            outputs = self.run(
                feed, dict(zip(sources, given, strict=True)), wanted, observe and partial(observe, stage)
            )
            seen.update({name: values.reshape(len(frames), -1) for name, values in outputs.items()})
            if watch and stage == front_end.stages - 1:
                watch(seen)
            return seen[result.name][:, positions(result.shape, front_end.port_shapes[stage])[0]]

        networks = [partial(network, stage, dict(first)) for stage in range(self.front_end.stages)]
        return FloatFrameLoop(self.front_end, self.front_end.enhancer(networks))

    def first_feed(self) -> Feed:
        return {port.name: np.full(port.shape, port.zero, port.dtype) for port in self.ports.inputs}

    def run(
        self,
        feed: Feed,
        given: Mapping[Tensor, np.ndarray],
        wanted: Sequence[Tensor],
        observe: Callable[[Feed], None] | None = None,
    ) -> Feed:
        """From frames of some inputs to frames of some outputs, in real values. `feed` keeps the state."""
        stored, results = {port.name: port.stored(frames) for port, frames in given.items()}, defaultdict(list)
        for frames in zip(*stored.values(), strict=True):
            feed.update(zip(stored, map(np.asarray, frames), strict=True))
            for name, values in feed.items():
                self._interpreter.set_tensor(self._inputs[name], values)
            self._interpreter.invoke()
            if observe is not None:
                observe(feed)
            for port in wanted:
                results[port].append(self.output(port.name))
            for past, new in self.ports.states:
                feed[past.name] = self.output(new.name).reshape(past.shape)
        return {port.name: port.real(np.array(frames)) for port, frames in results.items()}

    def output(self, name: str) -> np.ndarray:
        return self._interpreter.get_tensor(self._outputs[name])
