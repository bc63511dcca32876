"""A user's float TFLite file, with LiteRT as its reference."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ...audio.front_ends.ports import squeezed
from ...core.errors import InputError
from ...graph.ir import Graph, Shape
from ...graph.passes.delays import with_fewest_moves
from ...graph.passes.simplifying import spelt_out, with_unique_names
from ..original import Call, Clip, Course, Frame, Original, Step, grown_axis, streamed
from ..proof import is_close, trial_frames
from ..variant import Variant
from ..wiring import Told, spread_over
from .editing import resized, with_float_weights
from .reader import read_tflite, signature_names
from .runtime import call_in_litert, port_shapes

BLOCK_FRAMES = 53
"""What a model with an open time axis is given at once. A prime, so that no other axis is likely to match it."""


class TfliteOriginal(Original):
    """`in_blocks` is the same network with `BLOCK_FRAMES` along its open time axis, if the file has lost that."""

    def __init__(self, content: bytes, origin: str, told: Told | None = None, in_blocks: bytes | None = None) -> None:
        super().__init__(origin)
        self._told, self._given, self._in_blocks = told or Told(), content, in_blocks

    def identity(self, frame: Frame | None) -> bytes:
        return self._given + (self._in_blocks or b"")

    def graph(self, content: bytes) -> Graph:
        """Read one form of the file, with the names of its signature, and any state that it hides as ports."""
        variant = read_tflite(content, self.origin)
        if variant.graph.is_quantized or variant.front_end is not None:
            raise InputError(f"{self.origin} is quantized or has a front end already, so it cannot be a stage")
        names, graph = signature_names(content), variant.graph
        for port in graph.inputs + graph.outputs:
            port.name = names.get(port.name, port.name)
        hidden = [state for state in graph.states if state.input not in graph.inputs]
        return replace(
            graph,
            inputs=graph.inputs + [past for past, _ in hidden],
            outputs=graph.outputs + [new for _, new in hidden],
        )

    def step(self, frame: Frame | None) -> Step:
        graph = self.graph(self._content)
        names, clip = tuple(port.name for port in graph.inputs), self._clip
        if clip and self._forgets:
            return self._through_onnx(self.graph(self._block), frame, clip)._replace(inputs=names)
        if graph.named(self._told.held) or (frame and not graph.states and self._takes_block(graph, frame)):
            return self._through_onnx(graph, frame, None)._replace(inputs=names)
        starts = {past.name: past.start for past, _ in graph.states if past.start is not None}
        return Step(graph, starts, frame and clip, names)

    def new_call(self, frame: Frame | None) -> Call:
        content = self._block if self._clip and (frame or self._forgets) else self._content
        call, shapes = self._call(content), port_shapes(content)[0]
        given = {**self._told.starts, **self._told.held}
        first = {
            name: spread_over(given.get(name, np.zeros(1)), shape, name, self.origin).astype("f4")
            for name, shape in shapes.items()
        }
        return lambda feed: call(first | feed)

    def port_shapes(self) -> tuple[list[Shape], list[Shape]]:
        graph = self.graph(self._content)
        return [port.shape for port in graph.inputs], [port.shape for port in graph.outputs]

    def own_hop(self) -> int | None:
        inputs, outputs = self.port_shapes()
        return max(inputs[0]) if inputs[0] in outputs and len(squeezed(inputs[0])) == 1 else None

    def as_it_is(self) -> bytes | None:
        """Give the file itself, unless frames that have no state to carry them would lose their past."""
        self.graph(self._content)
        return None if self._forgets else self._content

    def _call(self, content: bytes) -> Call:
        try:
            return call_in_litert(content)
        except (RuntimeError, ValueError) as error:
            raise InputError(f"LiteRT cannot run {self.origin}: {str(error).splitlines()[0]}") from error

    @cached_property
    def _content(self) -> bytes:
        read_tflite(self._given, self.origin)
        content, shapes = with_float_weights(self._given), {**self._told.example_shapes, **self._told.shapes}
        try:
            return resized(
                content,
                lambda name, shape, is_open: (
                    shapes.get(name, shape) if is_open.any() or name in self._told.shapes else shape
                ),
            )
        except (RuntimeError, ValueError) as error:
            raise InputError(f"{self.origin} does not run with those shapes: {str(error).splitlines()[0]}") from error

    @cached_property
    def _block(self) -> bytes:
        """The file at `BLOCK_FRAMES`, unless it has one length alone. A first axis that is open is the batch."""

        def lengthened(_name: str, shape: Shape, is_open: np.ndarray) -> Shape:
            return tuple(
                BLOCK_FRAMES if is_open[axis] and axis and length == 1 else length for axis, length in enumerate(shape)
            )

        try:
            return self._in_blocks or resized(self._content, lengthened)
        except RuntimeError:
            return self._content

    @cached_property
    def _clip(self) -> Clip | None:
        if self._block == self._content:
            return None
        sides = list(zip(port_shapes(self._content), port_shapes(self._block), strict=True))
        axes, results = (
            {name: axis for name in one if (axis := grown_axis(one[name], many[name])) is not None}
            for one, many in sides
        )
        return Clip(
            axes, {name: Course(axis, sides[1][0][name][axis], 0) for name, axis in results.items()}, BLOCK_FRAMES
        )

    @cached_property
    def _forgets(self) -> bool:
        """Whether it has an open time axis, along which something carries over that is in no port."""
        if not (clip := self._clip) or len((graph := self.graph(self._content)).inputs) > len(clip.axes):
            return False
        frames = {
            name: each[:BLOCK_FRAMES]
            for name, each in trial_frames({port.name: port.shape for port in graph.inputs}).items()
        }
        singles, whole = (
            streamed(self._call(self._content), {}, {}, frames),
            clip.run(self._call(self._block), {}, frames),
        )
        return not whole or not all(is_close(singles[name], values) for name, values in whole.items())

    def _takes_block(self, graph: Graph, frame: Frame) -> bool:
        from ..onnx.time.finding import block_of

        return block_of({port.name: port.shape for port in graph.inputs}, frame) is not None

    def _through_onnx(self, graph: Graph, frame: Frame | None, clip: Clip | None) -> Step:
        """That reader folds constants, and finds the step of a block."""
        from ..onnx.original import OnnxOriginal
        from ..onnx.time.finding import Timing, block_of
        from ..onnx.writer import write_onnx

        model = write_onnx(Variant(with_unique_names(with_fewest_moves(spelt_out(graph)))))
        shapes = {port.name: port.shape for port in graph.inputs}
        timing = Timing(clip.axes, 1, BLOCK_FRAMES) if clip else frame and block_of(shapes, frame)
        step = OnnxOriginal(model, self.origin, replace(self._told, shapes={}, example_shapes={}), timing).step(frame)
        inputs, outputs = ({port.name: port for port in ports} for ports in (step.graph.inputs, step.graph.outputs))
        step.graph.states += [
            state._make([inputs[state.input.name], outputs[state.output.name]]) for state in graph.states
        ]
        return step._replace(
            starts=step.starts | {past.name: past.start for past, _ in graph.states if past.start is not None}
        )
