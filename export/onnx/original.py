"""A user's ONNX model, with ONNX Runtime as its reference."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...core.errors import InputError
from ...graph.ir import Shape
from ..original import Call, Frame, Original, Step
from ..tflite.runtime import Feed
from ..wiring import Told, spread_over
from .file import OnnxCall, input_shapes, sample_feed
from .inputs import as_told, copied, lengths_of, with_defaults_as_starts, with_lengths
from .qdq import with_ranges_for_rounding
from .reader import MOVES, read_clip, read_onnx
from .time.finding import Timing, clip_feed, shortest_reading, with_timing

LEAST_TRANSFORM = 16


class OnnxOriginal(Original):
    """A model as its file holds it, and what the user says of its ports. A `timing` spares the search."""

    def __init__(
        self, model: onnx.ModelProto, origin: str = "the model", told: Told | None = None, timing: Timing | None = None
    ) -> None:
        super().__init__(origin)
        self.metadata = {entry.key: entry.value for entry in model.metadata_props}
        self._given, self._told, self._timed = model, told or Told(), functools.cache(self._with_timing)
        self._timing = timing

    def identity(self, frame: Frame | None) -> bytes:
        return self._given.SerializeToString()

    def step(self, frame: Frame | None) -> Step:
        (model, timing), (_, roundings, starts) = self._timed(frame), self._settled
        names = tuple(port.name for port in self._given.graph.input)
        with self._hint_at_open_axes(model, frame):
            if timing is None:
                return Step(read_onnx(model, self.origin, roundings), starts, inputs=names)

            def read(frames: int) -> tuple[Step, bool]:
                feed = self._first_feed(model) | clip_feed(model, timing, frames)
                return read_clip(model, feed, timing.axes, frames, self.origin, roundings)

            step, is_its_own_step = shortest_reading(read, timing.frames, self.origin)
        assert step.clip is not None
        if is_its_own_step and not timing.frames and len(timing.axes) < len(input_shapes(model)):
            shapes = {name: list(values.shape) for name, values in clip_feed(model, timing, 1).items()}
            graph = read_onnx(with_lengths(model, shapes), self.origin, roundings)
            return Step(graph, starts, frame and step.clip, names)
        return step._replace(clip=step.clip._replace(length=timing.frames), inputs=names)

    def new_call(self, frame: Frame | None) -> Call:
        model = self._timed(frame)[0]
        call, first = OnnxCall(model, self.origin), self._first_feed(model)
        return lambda feed: call(first | feed)

    def port_shapes(self) -> tuple[list[Shape], list[Shape]]:
        model = self._settled[0]
        outputs = [
            tuple(max(axis.dim_value, 1) for axis in port.type.tensor_type.shape.dim) for port in model.graph.output
        ]
        return list(input_shapes(model).values()), outputs

    def own_hop(self) -> int | None:
        model = self._settled[0]
        constants = {each.name: each for each in model.graph.initializer}
        constants |= {node.output[0]: node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"}
        name, lengths = next(iter(lengths_of(model).items()), ("", []))
        samples = lengths[-1] if lengths and np.prod(input_shapes(model)[name][:-1]) == 1 else None
        for node in model.graph.node if samples else ():
            weights = constants.get(node.input[1]) if len(node.input) > 1 else None
            if node.op_type == "STFT" and weights:
                return numpy_helper.to_array(weights).item()
            stride = max(next((each.ints for each in node.attribute if each.name == "strides"), [1]))
            if node.op_type == "Conv" and weights and np.prod(weights.dims[2:]) >= LEAST_TRANSFORM and stride > 1:
                return stride
        return samples if isinstance(samples, int) else None

    def has_transform(self) -> bool:
        return any(each.name == "inverse" and each.i for node in self._given.graph.node for each in node.attribute)

    @functools.cached_property
    def _settled(self) -> tuple[onnx.ModelProto, dict[str, str], Feed]:
        told = self._told
        model, roundings = with_ranges_for_rounding(as_told(self._given, told, self.origin), self.origin)
        model, starts = with_defaults_as_starts(model, {*told.states, *told.starts, *told.control_names}, self.origin)
        return model, roundings, starts

    def _with_timing(self, frame: Frame | None) -> tuple[onnx.ModelProto, Timing | None]:
        model, timing = (
            (self._settled[0], self._timing) if self._timing else with_timing(self._settled[0], frame, self.origin)
        )
        return _after_silence(model, timing) if timing and frame and frame.is_hop else model, timing

    def _first_feed(self, model: onnx.ModelProto) -> Feed:
        given = (
            self._settled[2]
            | dict(self._told.starts)
            | {each.name: np.array(each.value) for each in self._told.controls}
        )
        return {
            name: spread_over(given.get(name, np.zeros(1)), sample.shape, name, self.origin).astype(np.float32)
            for name, sample in sample_feed(model).items()
        }

    @contextmanager
    def _hint_at_open_axes(self, model: onnx.ModelProto, frame: Frame | None) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            unknown = [
                name for name, own in lengths_of(model).items() if any(isinstance(each, str) for each in own[1:])
            ]
            if frame or not unknown:
                raise
            raise InputError(f"{error}. If {unknown[0]!r} has a fixed length, give it with --shape") from error


def _after_silence(model: onnx.ModelProto, timing: Timing) -> onnx.ModelProto:
    """A centred transform mirrors the clip's opening. Before a stream there is silence."""
    result, audio = copied(model), set(timing.axes)
    for node in (node for node in result.graph.node if node.op_type in MOVES and not audio.isdisjoint(node.input[:1])):
        audio.update(node.output)
        for mode in (each for each in node.attribute if node.op_type == "Pad" and each.name == "mode"):
            mode.CopyFrom(helper.make_attribute("mode", "constant"))
    return result
