"""Prints a step graph as a TFLite flatbuffer, using only ops that TFLM has."""

import functools
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...graph.building.strides import slice_bounds
from ...graph.ir import Node, Tensor
from ...graph.ops import REDUCING_OPS
from ...graph.verify import verify
from ..variant import METADATA_KEY, Variant
from .quirks import for_every_runtime
from .schema import ACTIVATIONS, TENSOR_TYPES, packed, schema, window_padding

# Our op: TFLite's name, its options table, and the op versions that brought int8 and int16.
OPERATORS = {
    "dense": ("FULLY_CONNECTED", "FullyConnectedOptions", 4, 7),
    "conv": ("CONV_2D", "Conv2DOptions", 3, 4),
    "depthwise": ("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", 3, 5),
    "transposed_conv": ("TRANSPOSE_CONV", "TransposeConvOptions", 3, 5),
    "matmul": ("BATCH_MATMUL", "BatchMatMulOptions", 2, 3),
    "add": ("ADD", "AddOptions", 2, 4),
    "sub": ("SUB", "SubOptions", 2, 5),
    "mul": ("MUL", "MulOptions", 2, 4),
    "div": ("DIV", "DivOptions", 2),
    "maximum": ("MAXIMUM", None, 2, 4),
    "minimum": ("MINIMUM", None, 2, 4),
    "prelu": ("PRELU", None, 1),
    "mean": ("MEAN", "ReducerOptions", 2, 3),
    "sum": ("SUM", "ReducerOptions", 2),
    "reduce_max": ("REDUCE_MAX", "ReducerOptions", 2),
    "softmax": ("SOFTMAX", "SoftmaxOptions", 2),
    "leaky_relu": ("LEAKY_RELU", "LeakyReluOptions", 1, 2),
    **{op: (op.upper(), None, 2, 3) for op in ("relu", "abs")},
    **{op: (op.upper(), None, 2) for op in ("relu6", "rsqrt")},
    "requantize": ("QUANTIZE", None, 2),
    "dequantize": ("DEQUANTIZE", None, 2, 3),
    **{op: (op.upper(), None, 1) for op in ("elu", "hard_swish", "sqrt", "exp", "log", "sin", "cos")},
    **{op: (op.upper(), None, 1) for op in ("floor", "round")},
    "sigmoid": ("LOGISTIC", None, 2, 3),
    "tanh": ("TANH", None, 2, 3),
    "greater": ("GREATER", None, 1),
    "cast": ("CAST", None, 1),
    "select": ("SELECT_V2", None, 1),
    "reshape": ("RESHAPE", None, 1),
    "transpose": ("TRANSPOSE", None, 2, 5),
    "concat": ("CONCATENATION", "ConcatenationOptions", 2, 3),
    "slice": ("STRIDED_SLICE", "StridedSliceOptions", 2),
}
# Dilation and the transposed convolution's bias came with later versions.
FLOAT_VERSIONS = {"depthwise": 2, "transposed_conv": 3}


def write_tflite(variant: Variant) -> bytes:
    """Write a width as a TFLite file that carries its description."""
    graph = verify(variant.graph, "reading or quantizing")
    writer = _Writer()
    body = schema.SubGraphT(
        inputs=[writer.index(tensor) for tensor in graph.inputs],
        operators=[writer.operator(node) for node in for_every_runtime(graph)],
        outputs=[writer.index(tensor) for tensor in graph.outputs],
        tensors=writer.tensors,
        name=variant.name,
    )

    def ports(tensors: list[Tensor]) -> list[Any]:
        return [schema.TensorMapT(tensor.name, writer.index(tensor)) for tensor in tensors]

    model = schema.ModelT(
        version=3,
        operatorCodes=list(writer.codes.values()),
        subgraphs=[body],
        description="stapes",
        buffers=writer.buffers,
        metadata=[schema.MetadataT(METADATA_KEY, writer.buffer(variant.description().encode()))],
        signatureDefs=[schema.SignatureDefT(ports(graph.inputs), ports(graph.outputs), "serving_default")],
    )
    return packed(model)


class _Writer:
    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.buffers: list[Any] = [schema.BufferT()]
        self.codes: dict[tuple[str, int], Any] = {}
        self._indices: dict[Tensor, int] = {}

    def buffer(self, content: bytes) -> int:
        self.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))
        return len(self.buffers) - 1

    def index(self, tensor: Tensor) -> int:
        if tensor not in self._indices:
            self._indices[tensor] = len(self.tensors)
            entry = schema.TensorT(shape=list(tensor.shape), type=TENSOR_TYPES[tensor.dtype], name=tensor.name)
            if tensor.data is not None:
                entry.buffer = self.buffer(tensor.data.tobytes())
            if (quantization := tensor.quantization) is not None:
                entry.quantization = schema.QuantizationParametersT(
                    scale=quantization.scales,
                    zeroPoint=np.full(len(quantization.scales), quantization.zero_point, np.int64),
                    quantizedDimension=quantization.axis,
                )
            self.tensors.append(entry)
        return self._indices[tensor]

    def operator(self, node: Node) -> Any:
        if node.op not in OPERATORS:
            raise InputError(f"cannot write the {node.op} node '{node.name}' as TFLite")
        is_dequantize = node.op == "requantize" and node.output.dtype == "float32"
        name, options_table, *versions = OPERATORS["dequantize" if is_dequantize else node.op]
        code = getattr(schema.BuiltinOperator, name)
        version = {"int8": versions[0], "int16": versions[-1]}.get(node.inputs[0].dtype, FLOAT_VERSIONS.get(node.op, 1))
        self.codes.setdefault((name, version), schema.OperatorCodeT(min(code, 127), version=version, builtinCode=code))
        operator = schema.OperatorT(
            opcodeIndex=list(self.codes).index((name, version)),
            inputs=[self.index(tensor) for tensor in _operands(node)],
            outputs=[self.index(node.output)],
        )
        if options_table is not None:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options_table)
            operator.builtinOptions = getattr(schema, f"{options_table}T")(**_options(node))
        return operator


@functools.lru_cache(maxsize=4096)
def _integers(values: tuple[int, ...]) -> Tensor:
    """Equal lists are one tensor, since the turns of a loop repeat theirs."""
    return Tensor.constant(f"integers {' '.join(map(str, values))}", np.array(values, np.int32))


def _operands(node: Node) -> list[Tensor]:
    operands: dict[str, Any] = {}
    if node.op in ("reshape", "transposed_conv"):
        operands = {"shape": node.output.shape}
    elif node.op == "transpose":
        operands = {"order": node.attributes["order"]}
    elif node.op in REDUCING_OPS:
        operands = {"axes": [1]}
    elif node.op == "slice":
        operands = dict(zip(("begin", "end", "step"), slice_bounds(node), strict=True))
    added = [_integers(tuple(map(int, values))) for values in operands.values()]
    if node.op == "transposed_conv":
        source, weights, bias = node.inputs
        return [*added, weights, source, bias]
    return [*node.inputs, *added]


def _options(node: Node) -> dict[str, Any]:
    if node.op in ("slice", *REDUCING_OPS):
        return {}
    if node.op == "matmul":
        return {"adjY": True}
    if node.op == "softmax":
        return {"beta": node.attributes["beta"]}
    if node.op == "leaky_relu":
        return {"alpha": node.attributes["slope"]}
    options: dict[str, Any] = {"fusedActivationFunction": ACTIVATIONS[node.activation]}
    if node.op == "concat":
        options["axis"] = node.attributes["axis"]
    elif node.op in ("add", "sub"):
        # Otherwise LiteRT takes a path for 16 bits that TFLM lacks.
        options["potScaleInt16"] = node.output.dtype != "int16"
    elif node.op == "dense":
        options["keepNumDims"] = len(node.output.shape) > 2
    elif node.op in ("conv", "depthwise", "transposed_conv"):
        is_transposed = node.op == "transposed_conv"
        image, weights = node.output if is_transposed else node.inputs[0], node.inputs[1]
        stride, dilation, padding = (node.attributes[key] for key in ("stride", "dilation", "padding"))
        is_same = (np.any(padding) or not is_transposed) and padding == window_padding(
            image, weights.shape[1:3], stride, dilation
        )
        if not is_same and np.any(padding):
            raise InputError(f"TFLite cannot express the padding of '{node.name}'")
        options["padding"] = schema.Padding.SAME if is_same else schema.Padding.VALID
        options["strideH"], options["strideW"] = stride
        if not is_transposed:
            options["dilationHFactor"], options["dilationWFactor"] = dilation
        if node.op == "depthwise":
            options["depthMultiplier"] = node.output.shape[-1] // image.shape[-1]
    return options
