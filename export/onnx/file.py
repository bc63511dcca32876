"""Opens a user's ONNX file, and runs it or its nodes in ONNX Runtime."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
import onnxruntime
from google.protobuf.message import DecodeError
from onnx import helper
from onnxruntime.capi import _pybind_state as runtime_errors

from ...core.errors import InputError
from ...core.formats import parse_json
from ...core.limits import MOST_MODEL_BYTES, MOST_NODES
from ..tflite.runtime import Feed
from ..variant import METADATA_KEY, Description
from .repairs import put_time_first, state_dilated_pads, with_own_definitions

OPSETS = range(11, 29)
"""The newest is ONNX Runtime's."""
RUNTIME_ERRORS = tuple(
    kind for kind in vars(runtime_errors).values() if isinstance(kind, type) and issubclass(kind, Exception)
)


class OnnxCall:
    """Runs a user's model exactly as it is written."""

    def __init__(self, model: onnx.ModelProto, origin: str) -> None:
        self._origin = origin
        with self._failures():
            self._session = open_session(model, is_optimised=False)

    def __call__(self, feed: Feed) -> Feed:
        with self._failures():
            results: list[Any] = list(
                self._session.run(None, {each.name: feed[each.name] for each in self._session.get_inputs()})
            )
        return {port.name: each for port, each in zip(self._session.get_outputs(), results, strict=True)}

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except RUNTIME_ERRORS as error:
            raise InputError(f"ONNX Runtime cannot run {self._origin}: {str(error).splitlines()[0]}") from error


def open_session(model: onnx.ModelProto, is_optimised: bool = True) -> onnxruntime.InferenceSession:
    """Load a model into ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    if not is_optimised:
        # Its fused kernels round in ways of their own: MatMulNBits takes its input to 8 bits.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # One frame is too little work to share between threads.
    options.intra_op_num_threads = 1
    # Errors are raised as well as logged.
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def load_onnx(path: Path) -> onnx.ModelProto:
    """Read an ONNX file, within the limits of size."""
    too_large = InputError(f"{path} is over the limit of {MOST_MODEL_BYTES >> 20} MiB or {MOST_NODES} operators")
    if path.stat().st_size > MOST_MODEL_BYTES:
        raise too_large
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise InputError(f"{path} is not a whole ONNX file") from error
    if not model.graph.output or not opset_of(model):
        raise InputError(f"{path} is not a whole ONNX file")
    for entry in (each for each in model.metadata_props if each.key == METADATA_KEY):
        description = parse_json(Description, entry.value, path)
        # Other files have lost their loops or their integers. These have no source but a checkpoint.
        if description.precision or description.front_end is None or description.front_end.has_float_ports:
            raise InputError(f"{path} was written by Stapes; name its output folder, or the .tflite file of that width")
    weights = sum(math.prod(each.dims) for each in model.graph.initializer)
    if 4 * weights > MOST_MODEL_BYTES or len(model.graph.node) > MOST_NODES:
        raise too_large
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise InputError(f"cannot read the external data of {path}: {error}") from error
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    put_time_first(model.graph)
    state_dilated_pads(model)
    model = model if opset_of(model) in OPSETS else _with_known_opset(model, path)
    return with_own_definitions(model, opset_of(model))


def _with_known_opset(model: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    newer = [("", each.name) for each in onnx.defs.get_all_schemas() if each.since_version > OPSETS[-1]]
    try:
        if opset_of(model) < OPSETS[0]:
            return onnx.version_converter.convert_version(model, OPSETS[0])
        # A definition may depend on its operands' types.
        model.graph.value_info.extend(
            helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in model.graph.initializer
        )
        spelt_out = onnx.inliner.inline_selected_functions(model, newer, inline_schema_functions=True)
        return onnx.version_converter.convert_version(with_own_definitions(spelt_out, opset_of(model)), OPSETS[-1])
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise InputError(
            f"{path} has opset {opset_of(model)}; export it with one from {OPSETS[0]} to {OPSETS[-1]}"
        ) from error


def opset_of(model: onnx.ModelProto) -> int:
    """Find the version of the standard operators that a model uses."""
    return max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0)


def input_shapes(model: onnx.ModelProto) -> dict[str, tuple[int, ...]]:
    """Fix the shapes of a model's inputs. An open axis is a batch or time, and a step takes one of each."""
    return {
        port.name: tuple(max(axis.dim_value, 1) for axis in port.type.tensor_type.shape.dim)
        for port in inputs_of(model)
    }


def sample_feed(model: onnx.ModelProto) -> Feed:
    """Positive, since an input may be a magnitude."""
    rng = np.random.default_rng(0)
    return {name: np.asarray(rng.uniform(0.05, 1, shape), np.float32) for name, shape in input_shapes(model).items()}


def run_node(model: onnx.ModelProto, node: onnx.NodeProto, feed: Mapping[str, np.ndarray]) -> list[Any]:
    """Compute the results of `node`'s named outputs. It may raise one of `RUNTIME_ERRORS`."""
    return list(open_session(alone(model, node, feed), is_optimised=False).run(None, dict(feed)))


def alone(model: onnx.ModelProto, node: onnx.NodeProto, feed: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """Make a model of one node."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feed.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    return helper.make_model(
        helper.make_graph([node], "node", inputs, outputs),
        opset_imports=model.opset_import,
        ir_version=model.ir_version,
    )


def inputs_of(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """List the inputs, without the weights that older exporters put among them."""
    weights = {each.name for each in model.graph.initializer}
    return [port for port in model.graph.input if port.name not in weights]
