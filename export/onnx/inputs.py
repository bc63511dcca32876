"""Settles an ONNX model's inputs: those that are held, the lengths of open axes, and the defaults of states."""

import math
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...core.errors import InputError
from ...core.limits import MOST_TENSOR_VALUES
from ...graph.ir import Shape
from ...graph.pairing import name_words
from ..tflite.runtime import Feed
from ..wiring import Told, spread_over
from .file import OnnxCall, input_shapes, inputs_of, sample_feed

Lengths = list[int | str]
"""An open axis has a name, which it shares with any that has the same length."""


def copied(model: onnx.ModelProto) -> onnx.ModelProto:
    """Copy a model, to change it."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    return result


def lengths_of(model: onnx.ModelProto) -> dict[str, Lengths]:
    """Give each input's axes."""
    return {
        port.name: [
            axis.dim_value if axis.dim_value > 0 else axis.dim_param.strip("?") or f"{port.name} {at}"
            for at, axis in enumerate(port.type.tensor_type.shape.dim)
        ]
        for port in inputs_of(model)
    }


def with_lengths(model: onnx.ModelProto, lengths: Mapping[str, Lengths]) -> onnx.ModelProto:
    """Give some inputs other axes. What the file says of later shapes then no longer holds."""
    result = copied(model)
    for port in (port for port in result.graph.input if port.name in lengths):
        port.CopyFrom(helper.make_tensor_value_info(port.name, port.type.tensor_type.elem_type, lengths[port.name]))
    for port in result.graph.output:
        port.type.tensor_type.ClearField("shape")
    del result.graph.value_info[:]
    return result


def as_told(model: onnx.ModelProto, told: Told, origin: str) -> onnx.ModelProto:
    """Fix the axes that the user gives, and make each held input a constant. Every other input is then a float."""
    known = lengths_of(model)
    shapes = {name: _lengths(known[name], shape, name, origin) for name, shape in told.shapes.items() if name in known}
    for name, shape in told.example_shapes.items():
        if (
            name not in shapes
            and len(known.get(name, ())) == len(shape) > 0
            and any(isinstance(each, str) for each in known[name])
        ):
            shapes[name] = [
                new if isinstance(old, str) and new > 1 else old for old, new in zip(known[name], shape, strict=True)
            ]
    model = with_lengths(model, shapes) if shapes else copied(model)
    graph, defaults = model.graph, {each.name: each for each in model.graph.initializer}
    for port in list(graph.input):
        kind = port.type.tensor_type.elem_type
        if port.name in told.held:
            shape = tuple(max(axis.dim_value, 1) for axis in port.type.tensor_type.shape.dim)
            values = spread_over(told.held[port.name], shape, port.name, origin)
            if not np.allclose(stored := values.astype(helper.tensor_dtype_to_np_dtype(kind)), values, rtol=1e-3):
                raise InputError(f"{origin}: {port.name!r} is {stored.dtype}, which cannot hold what --set gives it")
            graph.input.remove(port)
            if port.name in defaults:
                graph.initializer.remove(defaults[port.name])
            graph.initializer.append(numpy_helper.from_array(stored, port.name))
        elif kind != onnx.TensorProto.FLOAT and port.name not in defaults:
            if not all(_is_cast_to_float(node) for node in graph.node if port.name in node.input):
                raise InputError(
                    f"{origin}: the input {port.name!r} is not float32; "
                    f"if it is a setting, write --set {port.name}=VALUE"
                )
            port.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    for name, shape in input_shapes(model).items():
        if math.prod(shape) > MOST_TENSOR_VALUES:
            raise InputError(
                f"{origin}: {name!r} has the shape {list(shape)}; the limit is {MOST_TENSOR_VALUES} values"
            )
    return model


def _is_cast_to_float(node: onnx.NodeProto) -> bool:
    return node.op_type == "Cast" and helper.get_node_attr_value(node, "to") == onnx.TensorProto.FLOAT


def _lengths(known: Lengths, shape: Shape, name: str, origin: str) -> Lengths:
    """An open axis that is given as 1 stays open, so that what carries over along it is still found."""
    if known and len(known) != len(shape):
        raise InputError(f"{origin}: {name!r} has {len(known)} axes, but is given the shape {list(shape)}")
    return [old if isinstance(old, str) and new == 1 else new for old, new in zip(known or shape, shape, strict=True)]


def with_defaults_as_starts(
    model: onnx.ModelProto, stated: Collection[str], origin: str
) -> tuple[onnx.ModelProto, Feed]:
    """An input with a default is a state if an output is left over for it. Otherwise it is a weight."""
    ports = {port.name for port in model.graph.input}
    defaults = {each.name: each for each in model.graph.initializer if each.name in ports}
    if not defaults:
        return model, {}
    try:
        results = OnnxCall(model, origin)(sample_feed(model))
    except InputError:
        # The reader names the node.
        return model, {}
    spare = Counter(each.shape for each in results.values()) - Counter(input_shapes(model).values())
    namesakes = {(name_words(name), values.size) for name, values in results.items()}
    # Older exporters list every weight among the inputs, and a bias may have a side result's shape.
    lists_weights = len(defaults) == len(model.graph.initializer)
    starts = {}
    for name, default in defaults.items():
        values = numpy_helper.to_array(default)
        is_namesake = (name_words(name), values.size) in namesakes and any(map(str.isalpha, name_words(name)))
        if values.dtype == np.float32 and (
            name in stated or is_namesake or (values.shape in spare and not lists_weights)
        ):
            starts[name] = values
    result = copied(model)
    for name in starts:
        result.graph.initializer.remove(defaults[name])
    return result, starts
