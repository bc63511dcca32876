"""Reads a float ONNX model into a step graph.

ONNX Runtime runs each node on a sample, which folds constants and gives every shape. It runs a node that only moves
values on their positions too, so no such op needs code here, in any opset.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...core.errors import InputError
from ...core.limits import MOST_TENSOR_VALUES
from ...graph.building.builder import ZERO, Builder, Places
from ...graph.ir import Graph, Tensor
from ...graph.passes.cleaning import drop_unused, fold_activations, fold_scaling
from ..original import Clip, Step
from ..tflite.runtime import Feed
from ..unsupported import UnsupportedError, expect, refusal
from .file import RUNTIME_ERRORS, opset_of, run_node, sample_feed
from .flow import FLOW, Scope
from .layers import LAYERS
from .operator import OnnxOperator, Value
from .recurrent import RECURRENT
from .sequences import SEQUENCE_OPS
from .spellings import can_be_spelt_out, spelt_out
from .time.ages import TooShortError, ageless
from .time.timeline import Timeline

SHAPE_OPS = ("Shape", "Size")
MOVES = (
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "DepthToSpace", "SpaceToDepth", "Identity"),
    *("Slice", "Split", "Gather", "GatherElements", "GatherND", "Concat", "Pad", "Expand", "Tile", "Where"),
    *("ScatterND", "ScatterElements", "Resize", "Dropout", "Cast", "CastLike"),
    *("Trilu", "Compress", "ReverseSequence", "CenterCropPad", "TensorScatter"),
)
# Their later inputs are settings, though some are floats or truth values.
MOVES_OF_ONE_INPUT = ("Resize", "Dropout", "Compress")
COUNTING_OPS = ("Add", "Sub", "ReduceSum")
REALS = (np.float32, np.float64, np.float16, bool)
"""All are computed in single precision."""


def read_onnx(model: onnx.ModelProto, origin: str = "the model", roundings: Mapping[str, str] | None = None) -> Graph:
    """Read a model that takes one frame.

    `roundings` are the Clips that stand for one, by their output, with the type that each rounded to.
    """
    reader = _Reader(model, origin, roundings or {})
    inputs = [reader.port(name, sample) for name, sample in sample_feed(model).items()]
    return reader.finished(inputs, {name: reader.value(name).places for name in reader.read_all()})


def read_clip(
    model: onnx.ModelProto, feed: Feed, axes: Mapping[str, int], frames: int, origin: str, roundings: Mapping[str, str]
) -> tuple[Step, bool]:
    """Read the step of a model that takes `frames` along the `axes` of some inputs. It may raise `TooShortError`.

    In `feed`, the other inputs have their first values. Also tells whether those carry all of the past.
    """
    reader = _Reader(model, origin, roundings)
    reader.timeline = timeline = Timeline(reader.builder, frames)
    inputs = []
    for name, sample in feed.items():
        if name in axes:
            port, places = timeline.input(name, sample.shape, axes[name])
            reader.values[name] = Value(sample, places, name=name)
            inputs.append(port)
        else:
            inputs.append(reader.port(name, sample))
    # The next value of a cache holds frames too, but only the clip's last.
    cache_sizes = {sample.size for name, sample in feed.items() if name not in axes}
    results = {
        name: value for name in reader.read_all() if (value := reader.value(name)).sample.size not in cache_sizes
    }
    outputs = {name: found for name, value in results.items() if (found := timeline.output(value))}
    if not outputs:
        raise TooShortError("no output has a value for each frame")
    graph = reader.finished(inputs, {name: places for name, (places, _) in outputs.items()})
    read = {tensor for node in graph.nodes for tensor in node.inputs}
    graph.inputs = [port for port in graph.inputs if port in read or port.name in axes or port not in inputs]
    clip = Clip(axes, {name: course for name, (_, course) in outputs.items()}, unsettled=timeline.memory.unsettled)
    return Step(graph, timeline.memory.starts, clip), timeline.memory.is_all_in_ports and not any(
        each.lag for each in clip.courses.values()
    )


class _Reader(Scope):
    def __init__(self, model: onnx.ModelProto, origin: str, roundings: Mapping[str, str]) -> None:
        self.builder, self.values = Builder(), dict[str, Value]()
        self.timeline: Timeline | None = None
        self._problems: dict[str, None] = {}
        # What follows a node that cannot even be run.
        self._unknown: set[str] = set()
        self._model, self._origin, self._roundings = model, origin, roundings

    def port(self, name: str, sample: np.ndarray) -> Tensor:
        port = Tensor(name, sample.shape)
        self.values[name] = Value(sample, self.builder.place(port), name=name)
        return port

    def value(self, name: str) -> Value:
        if name not in self.values:
            raise InputError(f"{self._origin} is damaged: nothing computes {name!r} before it is read")
        return self.values[name]

    def read_all(self) -> list[str]:
        """Returns the outputs that depend on the inputs."""
        self.read(self._model.graph)
        if self._problems:
            raise refusal(self._origin, "convert", list(self._problems))
        if not (names := [port.name for port in self._model.graph.output if self.value(port.name).places is not None]):
            raise InputError(
                f"{self._origin}: the output {self._model.graph.output[0].name!r} does not depend on the inputs"
            )
        return names

    def finished(self, inputs: list[Tensor], results: Mapping[str, Any]) -> Graph:
        builder, outputs = self.builder, list[Tensor]()
        states = self.timeline.memory.finish() if self.timeline else []
        inputs = [*inputs, *(past for past, _ in states)]
        for builder.label, places in results.items():
            if builder.is_constant(places):
                raise InputError(f"{self._origin}: the output {builder.label!r} does not depend on the inputs")
            tensor = builder.tensor(places)
            outputs.append(builder.emit("reshape", [tensor], tensor.shape) if tensor in inputs + outputs else tensor)
            outputs[-1].name, outputs[-1].turn = builder.label, None
        graph = Graph(builder.nodes, inputs, [*outputs, *(new for _, new in states)], states)
        return fold_activations(fold_scaling(drop_unused(graph)))

    def read(self, graph: onnx.GraphProto) -> None:
        self.values |= {each.name: Value(numpy_helper.to_array(each)) for each in graph.initializer}
        for node in graph.node:
            self.builder.label, names = node.name or "".join(node.output[:1]), list(filter(None, node.output))
            try:
                if self._unknown.isdisjoint(node.input):
                    results = zip(names, self._results(node), strict=True)
                    self.values |= {name: value._replace(name=value.name or name) for name, value in results}
                    continue
                expect(_is_known(node) or can_be_spelt_out(self._model, node), "not supported")
            except (UnsupportedError, *RUNTIME_ERRORS) as error:
                is_own = isinstance(error, UnsupportedError) or _is_known(node)
                self._refuse(node, str(error).strip().splitlines()[0] if is_own else "not supported")
            except TooShortError as error:
                raise TooShortError(f"{_described(node)}: {error}") from error
            self._unknown.update(names)
            self.values |= dict.fromkeys(names, Value(np.zeros(0)))

    def _refuse(self, node: onnx.NodeProto, reason: str) -> None:
        self._problems[f"{_described(node)}: {reason}"] = None
        if self.timeline:
            # The rest is read only to list what else is wrong.
            self.timeline = None
            self.values = {
                name: each if each.places is None else each._replace(places=ageless(each.places))
                for name, each in self.values.items()
            }

    def _results(self, node: onnx.NodeProto) -> list[Value]:
        operands = [self.value(name) if name else None for name in node.input]
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        op = OnnxOperator(self.builder, node.op_type, opset_of(self._model), operands, attributes)
        if op.kind in FLOW:
            return [value for name, value in zip(node.output, FLOW[op.kind](self, op), strict=False) if name]
        if op.kind == "Constant" and "value" in attributes:
            # Half of what torch exports, and far quicker read than run.
            return [Value(numpy_helper.to_array(attributes["value"]))]
        if op.kind in SEQUENCE_OPS:
            return [SEQUENCE_OPS[op.kind](self, op)]
        if op.kind == "Identity":
            return [self.value(node.input[0])]
        expect(not any(isinstance(each, onnx.GraphProto) for each in attributes.values()), "not supported")
        expect(not any(isinstance(each.sample, list) for each in operands if each), "it does not take a sequence here")
        # CastLike reads only its second input's type.
        is_fixed = op.kind in SHAPE_OPS or not [at for at in op.computed if not at or op.kind != "CastLike"]
        feed = {name: self.value(name).sample for name in node.input if name}
        if not is_fixed and not _is_known(node) and (definition := spelt_out(self._model, node, feed)):
            self.read(definition)
            return [self.value(name) for name in node.output if name]
        samples = run_node(self._model, node, feed)
        expect(all(isinstance(each, np.ndarray) for each in samples), "sequences are not supported")
        expect(max(each.size for each in samples) <= MOST_TENSOR_VALUES, f"it gives over {MOST_TENSOR_VALUES} values")
        if is_fixed and not op.kind.startswith("Random"):
            return [Value(sample) for sample in samples]
        op = replace(op, result_shape=samples[0].shape, stated_type=self._roundings.get(node.output[0]))
        try:
            expect(_is_known(node), "not supported")
            is_real = samples[0].dtype in REALS or _is_count(op)
            expect(is_real, f"it computes {samples[0].dtype} from the audio, and only floats can be")
            lowered = self._moved(node, op) if _is_move(op) else self._computed(node, op, samples)
            expect(len(lowered) == len(samples), "only its first output is supported")
        except UnsupportedError as error:
            self._refuse(node, str(error))
            lowered = [self.builder.place(Tensor("", sample.shape)) for sample in samples]
        return [
            Value(sample, np.asarray(places).reshape(sample.shape) if sample.size else None, op)
            for sample, places in zip(samples, lowered, strict=True)
        ]

    def _computed(self, node: onnx.NodeProto, op: OnnxOperator, samples: list[np.ndarray]) -> list[Places]:
        expect(all(op.sample(at).size for at in (0, *op.computed)), "it reads an empty tensor")
        if self.timeline is None:
            results = _lowered(op)
        else:
            is_whole = op.kind not in RECURRENT
            run = partial(self._run, node)
            results = self.timeline.lowered(op, samples if is_whole else run(op), _lowered, run)
        return [places for name, places in zip(node.output, results, strict=False) if name]

    def _run(self, node: onnx.NodeProto, op: OnnxOperator) -> list[np.ndarray]:
        count = 2 + (op.kind == "LSTM") if op.kind in RECURRENT else len(node.output)
        inputs = [f"in{at}" if each else "" for at, each in enumerate(op.operands)]
        alone = helper.make_node(node.op_type, inputs, [f"out{at}" for at in range(count)])
        alone.attribute.extend(node.attribute)
        try:
            return run_node(self._model, alone, {name: op.sample(at) for at, name in enumerate(inputs) if name})
        except RUNTIME_ERRORS as error:
            raise UnsupportedError(str(error)) from error

    def _moved(self, node: onnx.NodeProto, op: OnnxOperator) -> list[Places]:
        expect(op.kind != "Dropout" or not (op.has(2) and op.constant(2)), "it was exported in training mode")
        if op.kind in ("Cast", "CastLike"):
            return [op.input()]
        feed: dict[str, Any] = {}
        pool = np.array([ZERO])
        for index, name in enumerate(node.input):
            if not name or name in feed:
                continue
            sample = self.value(name).sample
            is_setting = index == 0 if op.kind == "Where" else index > 0 and op.kind in MOVES_OF_ONE_INPUT
            if sample.dtype in REALS and not is_setting:
                feed[name] = np.arange(len(pool), len(pool) + sample.size, dtype=np.float32).reshape(sample.shape)
                pool = np.append(pool, op.input(index))
            else:
                feed[name] = op.constant(index)
        # A float32 counts exactly this far.
        expect(len(pool) <= 2**24, "its inputs are too large")
        results = [pool[positions.astype(int)] for positions in run_node(self._model, node, feed)]
        if self.timeline and op.kind in ("Slice", "Split", "Gather"):
            self.timeline.check_move(op.input(), results[0])
        return results


def _described(node: onnx.NodeProto) -> str:
    source_line = f" at {node.doc_string}" if node.doc_string.count(":") == 1 and "\n" not in node.doc_string else ""
    return f"{node.op_type} {node.name or ''.join(node.output[:1])!r}{source_line}"


def _is_known(node: onnx.NodeProto) -> bool:
    return node.domain in ("", "ai.onnx") and node.op_type in (*MOVES, *LAYERS, *FLOW, *SEQUENCE_OPS, *SHAPE_OPS)


def _is_move(op: OnnxOperator) -> bool:
    if op.kind in ("Cast", "CastLike"):
        is_test = op.get("to") == onnx.TensorProto.BOOL or (op.has(1) and op.sample(1).dtype == bool)
        return op.sample(0).dtype == bool or not is_test
    if op.kind == "Where":
        return op.is_constant(0)
    if op.kind == "Resize":
        return op.get("mode") not in (b"linear", b"cubic")
    return op.kind in MOVES and op.get("reduction", b"none") == b"none"


def _is_count(op: OnnxOperator) -> bool:
    """Integers that count truth values are exact as floats."""
    return op.sample(0).dtype == bool if op.kind in ("Cast", "CastLike") else op.kind in COUNTING_OPS


def _lowered(op: OnnxOperator) -> list[Places]:
    results = LAYERS[op.kind](op)
    return [np.asarray(each) for each in (results if isinstance(results, list) else [results])]
