"""Prints a step graph as ONNX: plain float, or QDQ with float ports when the graph is quantized."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...core.errors import InputError
from ...graph.building.strides import slice_bounds
from ...graph.ir import ACTIVATION_RANGES, Node, Tensor
from ..variant import METADATA_KEY, Variant

# The opset and IR version. 16-bit QDQ needs the newer pair.
VERSIONS, VERSIONS_FOR_16_BITS = (17, 8), (21, 10)
PLAIN_OPS = {
    **{op: op.title() for op in ("add", "sub", "mul", "div", "sigmoid", "tanh", "relu", "elu", "abs", "sqrt")},
    **{op: op.title() for op in ("exp", "log", "sin", "cos", "floor", "round")},
    **{"maximum": "Max", "minimum": "Min", "prelu": "PRelu", "hard_swish": "HardSwish"},
    **dict.fromkeys(("requantize", "relu6"), "Identity"),
}
REDUCTIONS = {"mean": "ReduceMean", "sum": "ReduceSum", "reduce_max": "ReduceMax"}
NHWC_TO_NCHW = (0, 3, 1, 2)
NCHW_TO_NHWC = (0, 2, 3, 1)
WEIGHTS_TO_OIHW = {"conv": (0, 3, 1, 2), "depthwise": (3, 0, 1, 2), "transposed_conv": (3, 0, 1, 2)}


def write_onnx(variant: Variant) -> onnx.ModelProto:
    """Write a width as an ONNX model that carries its description."""
    graph = variant.graph
    opset, ir_version = VERSIONS_FOR_16_BITS if any(each.dtype == "int16" for each in graph.tensors()) else VERSIONS
    writer = _Writer(opset)
    for tensor in graph.inputs:
        writer.values[tensor] = writer.rounded(tensor, tensor.name, f"{tensor.name}:rounded")
    for node in graph.nodes:
        writer.write(node)

    def ports(tensors: list[Tensor]) -> list[onnx.ValueInfoProto]:
        return [helper.make_tensor_value_info(each.name, onnx.TensorProto.FLOAT, each.shape) for each in tensors]

    body = helper.make_graph(writer.nodes, variant.name, ports(graph.inputs), ports(graph.outputs), writer.constants)
    model = helper.make_model(
        body, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir_version, producer_name="stapes"
    )
    helper.set_model_props(model, {METADATA_KEY: variant.description()})
    return model


class _Writer:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.values: dict[Tensor, str] = {}
        self._matrices: dict[Tensor, str] = {}

    def write(self, node: Node) -> None:
        result, activation = self._compute(node), "relu6" if node.op == "relu6" else node.activation
        if activation == "relu":
            result = self._add("Relu", [result], f"{node.name}:relu")
        elif activation != "none":
            limits = zip(("low", "high"), np.array(ACTIVATION_RANGES[activation], np.float32), strict=True)
            bounds = [self._constant(f"{node.name}:{end}", np.asarray(limit)) for end, limit in limits]
            result = self._add("Clip", [result, *bounds], f"{node.name}:clip")
        self.rounded(node.output, result, node.name)
        self.nodes[-1].output[0] = self.values[node.output] = node.name

    def rounded(self, tensor: Tensor, value: str, name: str) -> str:
        if tensor.quantization is None:
            return value
        if tensor.dtype == "int8" and self.opset > VERSIONS[0]:
            # ONNX Runtime's own change to uint8 fails in this opset.
            tensor = replace(tensor, dtype="uint8", quantization=replace(tensor.quant, zero_point=tensor.zero + 128))
        parameters = self._parameters(tensor, tensor.name)
        codes = self._add("QuantizeLinear", [value, *parameters], f"{tensor.name}:codes")
        return self._add("DequantizeLinear", [codes, *parameters], name)

    def _compute(self, node: Node) -> str:
        name, attributes = f"{node.name}:{node.op}", node.attributes
        x = self._value(node.inputs[0])
        if node.op in PLAIN_OPS:
            return self._add(PLAIN_OPS[node.op], [self._value(each) for each in node.inputs], name)
        if node.op == "dense" or (node.op == "conv" and node.inputs[1].shape[1:3] == attributes["stride"] == (1, 1)):
            return self._dense(node, x, name)
        if node.op == "matmul":
            turned = self._add("Transpose", [self._value(node.inputs[1])], f"{name}:turned", perm=(0, 2, 1))
            return self._add("MatMul", [x, turned], name)
        if node.op in ("step", "select"):
            zero = self._constant(f"{name}:zero", np.zeros((), np.float32))
            is_open = self._add("Greater", [x, zero], f"{name}:test")
            if node.op == "select":
                return self._add("Where", [is_open, *map(self._value, node.inputs[1:])], name)
            return self._add("Cast", [is_open], name, to=onnx.TensorProto.FLOAT)
        if node.op == "rsqrt":
            return self._add("Reciprocal", [self._add("Sqrt", [x], f"{name}:root")], name)
        if node.op == "leaky_relu":
            return self._add("LeakyRelu", [x], name, alpha=attributes["slope"])
        if node.op == "softmax":
            beta = self._constant(f"{name}:beta", np.array(attributes["beta"], np.float32))
            return self._add("Softmax", [self._add("Mul", [x, beta], f"{name}:scaled")], name)
        if node.op in REDUCTIONS and (node.op == "sum" or self.opset > 17):
            return self._add(REDUCTIONS[node.op], [x, self._constant(f"{name}:axes", np.array([1]))], name, keepdims=0)
        if node.op in REDUCTIONS:
            return self._add(REDUCTIONS[node.op], [x], name, axes=[1], keepdims=0)
        if node.op == "transpose":
            return self._add("Transpose", [x], name, perm=attributes["order"])
        if node.op in WEIGHTS_TO_OIHW:
            return self._convolution(node, x, name)
        if node.op == "reshape":
            return self._reshaped(x, node.output.shape, name)
        if node.op == "concat":
            return self._add("Concat", [self._value(each) for each in node.inputs], name, axis=attributes["axis"])
        if node.op == "slice" and all(attributes["step"]):
            begin, end, step = slice_bounds(node)
            bounds = {"begin": begin, "end": end, "axes": np.arange(len(step)), "step": step}
            return self._add(
                "Slice", [x, *(self._constant(f"{name}:{role}", each) for role, each in bounds.items())], name
            )
        raise InputError(f"cannot write the {node.op} node '{node.name}' as ONNX")

    def _reshaped(self, x: str, shape: tuple[int, ...], name: str) -> str:
        return self._add("Reshape", [x, self._constant(f"{name}:shape", np.array(shape, np.int64))], name)

    def _dense(self, node: Node, x: str, name: str) -> str:
        (_, weights, bias), columns = node.inputs, node.inputs[1].shape[-1]
        if weights not in self._matrices:
            self._matrices[weights] = self._weights(weights, weights.values.reshape(-1, columns), weights.name)
        if node.inputs[0].shape[1:] != (columns,):
            x = self._reshaped(x, (-1, columns), f"{name}:rows")
        product = self._add("Gemm", [x, self._matrices[weights], self._value(bias)], name, transB=1)
        return product if len(node.output.shape) == 2 else self._reshaped(product, node.output.shape, f"{name}:result")

    def _convolution(self, node: Node, x: str, name: str) -> str:
        source, weights, bias = node.inputs
        (top, bottom), (left, right) = node.attributes["padding"]
        planes = self._add("Transpose", [x], f"{name}:planes", perm=NHWC_TO_NCHW)
        is_transposed, order = node.op == "transposed_conv", WEIGHTS_TO_OIHW[node.op]
        if is_transposed:
            reach = (np.array(source.shape[1:3]) - 1) * node.attributes["stride"] + weights.shape[1:3]
            bottom, right = (reach - (top, left) - node.output.shape[1:3]).tolist()
        extra = {"output_padding": (max(-bottom, 0), max(-right, 0))} if is_transposed else {}
        kernel = self._weights(weights, weights.values.transpose(order), f"{name}:weights", int(is_transposed))
        result = self._add(
            "ConvTranspose" if is_transposed else "Conv",
            [planes, kernel, self._value(bias)],
            name,
            strides=node.attributes["stride"],
            dilations=node.attributes["dilation"],
            pads=(top, left, max(bottom, 0), max(right, 0)),
            **extra,
            group=source.shape[-1] if node.op == "depthwise" else 1,
        )
        return self._add("Transpose", [result], f"{name}:pixels", perm=NCHW_TO_NHWC)

    def _value(self, tensor: Tensor) -> str:
        if tensor not in self.values:
            self.values[tensor] = self._weights(tensor, tensor.values, tensor.name)
        return self.values[tensor]

    def _weights(self, tensor: Tensor, values: np.ndarray, name: str, channel_axis: int = 0) -> str:
        if tensor.quantization is None:
            return self._constant(name, values)
        if tensor.dtype == "int64":
            # DequantizeLinear takes no more than 32 bits, and a bias needs no more.
            tensor, values = replace(tensor, dtype="int32"), values.astype(np.int32)
        codes = self._constant(f"{name}:codes", values)
        return self._add("DequantizeLinear", [codes, *self._parameters(tensor, name)], name, axis=channel_axis)

    def _parameters(self, tensor: Tensor, name: str) -> list[str]:
        scales = tensor.quant.scales.squeeze()
        zero_points = np.full(scales.shape, tensor.quant.zero_point, tensor.dtype)
        return [self._constant(f"{name}:scale", scales), self._constant(f"{name}:zero", zero_points)]

    def _constant(self, name: str, values: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(values, name))
        return name

    def _add(self, op: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [output], name=output, **attributes))
        return output
