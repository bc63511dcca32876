"""What the generated C trusts about each node of a TFLite file."""

import math

import numpy as np

from ...core.limits import MOST_TENSOR_VALUES
from ...graph.ir import CODE_LIMITS, Node, Tensor
from ...graph.ops import LARGEST_SUM, OPS, WEIGHT_CHANNEL_AXIS
from ..unsupported import expect

INTEGER_TYPES = (*CODE_LIMITS, "int32")
"""The last is for ports alone."""


def is_usable(tensor: Tensor) -> bool:
    """Tell whether the C can hold this activation."""
    if tensor.dtype in INTEGER_TYPES and not (_has_sound_scales(tensor) and len(tensor.quant.scales) == 1):
        return False
    return tensor.dtype in ("float32", *INTEGER_TYPES) and 0 < tensor.size <= MOST_TENSOR_VALUES


def _has_sound_scales(tensor: Tensor) -> bool:
    if tensor.quantization is None:
        return False
    scales, (lowest, highest) = tensor.quant.scales, CODE_LIMITS.get(tensor.dtype, CODE_LIMITS["int16"])
    return bool(((scales >= 0) & (scales < 1e12)).all() and scales.max() > 1e-18) and lowest <= tensor.zero <= highest


def check_node(node: Node, known: set[Tensor], is_quantized: bool) -> None:
    """Refuse a node that the C could not trust.

    `known` holds what has been computed so far. `is_quantized` is about the whole graph.
    """
    source, output = node.inputs[0], node.output
    expect(output not in known and output.data is None, "it writes a tensor that already has a value")
    for tensor in node.inputs:
        expect(tensor in known or tensor.data is not None, f"it reads {tensor.name!r}, which nothing has computed")
        expect(tensor.dtype != "int8" or _has_sound_scales(tensor), f"{tensor.name!r} has no usable scale")
    for position, tensor in enumerate(
        [output, *node.inputs[: 1 if node.op in (*WEIGHT_CHANNEL_AXIS, "lstm", "svdf") else None]]
    ):
        is_slope = (node.op, position, output.dtype) == ("prelu", 2, "int16")
        dtype = "int8" if is_slope else source.dtype
        is_converted = node.op == "requantize" or (node.op, dtype, tensor.dtype) == ("softmax", "int8", "int16")
        is_carried = is_converted or node.op == "reshape"
        expect(
            is_carried or tensor.dtype != "int16" or not tensor.zero, f"{tensor.name!r} is int16 with no usable scale"
        )
        expect(
            is_carried or tensor.dtype != "int32", f"{tensor.name!r} is int32, which only a QUANTIZE at a port can be"
        )
        expect(tensor.dtype == dtype or is_converted, f"{tensor.name!r} is {tensor.dtype}, not {dtype}")
        expect(is_usable(tensor), f"{tensor.name!r} is empty or too large, or is {tensor.dtype} with no usable scale")
    expect(node.op != "requantize" or source.quantization or output.quantization, "it converts nothing")
    expect({source.dtype, output.dtype} != {"float32", "int32"}, "it is not supported between float32 and int32")
    if is_quantized and source.dtype != "int32":
        expect(
            source.dtype in (*OPS[node.op].precisions, *OPS[node.op].read_precisions),
            f"it is not supported in {source.dtype}",
        )
    if source.dtype == "int16":
        _check_16_bits(node)


def _check_16_bits(node: Node) -> None:
    source, output = node.inputs[0], node.output
    if node.op in WEIGHT_CHANNEL_AXIS:
        _, weights, bias = node.inputs
        rows = np.moveaxis(weights.values, WEIGHT_CHANNEL_AXIS[node.op], 0).reshape(bias.size, -1)
        largest = 2**15 * np.abs(rows.astype(np.int64)).sum(axis=1) + np.abs(bias.values.astype(np.float64))
        expect(largest.max() <= LARGEST_SUM, "its sums could pass 32 bits")
        expect(
            source.quant.scale * weights.quant.scales.max() < 128 * output.quant.scale, "its output's scale is too fine"
        )
    elif node.op == "matmul":
        gain = source.quant.scale * node.inputs[1].quant.scale / output.quant.scale
        expect(gain < 128, "its output's scale is too fine")
    elif node.op in ("sigmoid", "tanh"):
        expect(math.isclose(output.quant.scale, 2**-15, rel_tol=1e-3), "its output's scale must be 1/32768")
        expect(source.quant.scale <= 4, "its input's scale is too coarse")
