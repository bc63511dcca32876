"""Lowers TFLite's computing operators, and checks the shapes that the generated C will trust."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...core.limits import MOST_KERNEL_TAPS
from ...graph.building.arithmetic import pointwise, power, reduce
from ...graph.building.builder import Builder, Places
from ...graph.ir import Tensor
from ...graph.ops import REDUCING_OPS
from ..unsupported import expect
from .choices import is_integer_step
from .operator import Operator
from .schema import schema, window_padding

UNARY_OPS = {
    "LOGISTIC": "sigmoid",
    "TANH": "tanh",
    "RELU": "relu",
    "RELU6": "relu6",
    "ELU": "elu",
    "HARD_SWISH": "hard_swish",
    "ABS": "abs",
    "RSQRT": "rsqrt",
    "QUANTIZE": "requantize",
    "DEQUANTIZE": "requantize",
    **{name: name.lower() for name in ("SQRT", "EXP", "LOG", "SIN", "COS", "FLOOR", "ROUND")},
}
BINARY_OPS = ("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "PRELU", "SQUARED_DIFFERENCE")


def weights_of(op: Operator, index: int, rank: int, channel_axis: int = 0) -> Tensor:
    """Check an operator's constant weights, and give them."""
    weights, dtype = op.constant(index), "float32" if op.output.dtype == "float32" else "int8"
    expect(len(weights.shape) == rank and weights.dtype == dtype, f"its weights must be {dtype} of rank {rank}")
    if quantization := weights.quantization:
        expect(quantization.zero_point == 0, "its weights must be symmetric, with zero point 0")
        is_per_channel = quantization.axis == channel_axis and len(quantization.scales) == weights.shape[channel_axis]
        expect(
            len(quantization.scales) == 1 or is_per_channel, "its weights' scales must run along the output channels"
        )
    return weights


def bias_of(op: Operator, index: int, channels: int) -> Tensor:
    """Check an operator's bias, and give it. One that is left out is zero."""
    dtypes = {"float32": ["float32"], "int16": ["int64"]}.get(op.output.dtype, ["int32"])
    if op.output.dtype == "int16" and op.kind in ("FULLY_CONNECTED", "CONV_2D"):
        dtypes.insert(int(getattr(op.options, "quantizedBiasType", 0) != schema.TensorType.INT32), "int32")
    if op.optional(index) is None:
        return Tensor.constant(f"{op.output.name}:bias", np.zeros(channels, dtypes[0]))
    bias = op.constant(index)
    expect(bias.shape == (channels,) and bias.dtype in dtypes, f"its bias must be {channels} values of {dtypes[0]}")
    return bias


def _dense(op: Operator) -> Tensor:
    if op.input(1).data is None:
        return _dense_of_computed(op)
    source, weights = op.input(), weights_of(op, 1, 2)
    rows, columns = weights.shape
    expect(
        source.size % columns == 0 and not getattr(op.options, "weightsFormat", 0), "its weights do not fit its input"
    )
    keeps = op.output.shape[-1:] == (rows,) and op.output.size == source.size // columns * rows
    shape = op.output.shape if keeps else (source.size // columns, rows)
    return op.compute("dense", [source, weights, bias_of(op, 2, rows)], shape, activation=op.activation)


def _dense_of_computed(op: Operator) -> Tensor:
    source, weights = op.input(), op.input(1)
    expect(len(weights.shape) == 2 and source.size % weights.shape[1] == 0, "its weights do not fit its input")
    expect(source.dtype != "int16", "in 16 bits, its weights must be constant")
    (rows, columns), bias = weights.shape, bias_of(op, 2, weights.shape[0])
    sides = [op.reshaped(source, (1, source.size // columns, columns)), op.reshaped(weights, (1, rows, columns))]
    shape = (1, source.size // columns, rows)
    if source.dtype == "float32":
        return op.compute("add", [op.compute("matmul", sides, shape), bias], shape, activation=op.activation)
    return op.compute("matmul", sides, shape, bias=bias.values, activation=op.activation)


def _matmul(op: Operator) -> Tensor:
    batch, sides = op.output.shape[:-2], []
    for side, is_turned in zip(op.inputs, (op.options.adjX, not op.options.adjY), strict=True):
        spread = side if side.shape[:-2] == batch else op.repeated(side, (*batch, *side.shape[-2:]))
        stacked = op.reshaped(spread, (math.prod(batch), *side.shape[-2:]))
        sides.append(op.transposed(stacked, (0, 2, 1)) if is_turned else stacked)
    left, right = sides
    expect(left.shape[2] == right.shape[2], "its inputs' shapes do not agree")
    return op.compute("matmul", sides, (*left.shape[:2], right.shape[1]))


def _batch_matmul(op: Operator) -> Tensor:
    right = op.input(1)
    if right.data is None or right.dtype == "int16" or math.prod(right.shape[:-2]) > 1 or op.options.adjX:
        return _matmul(op)
    # Converters write a dense layer over a sequence this way.
    matrix = right.values.reshape(right.shape[-2:])
    op.operands[1] = Tensor.constant(
        right.name, np.ascontiguousarray(matrix if op.options.adjY else matrix.T), right.quantization
    )
    return _dense(op)


def _geometry(op: Operator, image: Tensor, kernel: tuple[int, ...]) -> tuple[tuple[int, ...], dict[str, Any]]:
    """The output's batch, height and width, and the attributes of a window that slides over `image`."""
    options = op.options
    stride = options.strideH, options.strideW
    dilation = getattr(options, "dilationHFactor", 1), getattr(options, "dilationWFactor", 1)
    expect(len(image.shape) == 4 and min(*stride, *dilation, *kernel) > 0, "its input or window is malformed")
    padding = (
        window_padding(image, kernel, stride, dilation) if options.padding == schema.Padding.SAME else ((0, 0), (0, 0))
    )
    axes = zip(image.shape[1:3], padding, kernel, dilation, stride, strict=True)
    size = ((length + sum(ends) - (taps - 1) * gap - 1) // step + 1 for length, ends, taps, gap, step in axes)
    return (image.shape[0], *size), {
        "stride": stride,
        "dilation": dilation,
        "padding": padding,
        "activation": op.activation,
    }


def _kernel(op: Operator, channel_axis: int = 0) -> Tensor:
    weights = weights_of(op, 1, 4, channel_axis)
    expect(math.prod(weights.shape[1:3]) <= MOST_KERNEL_TAPS, f"its kernel has over {MOST_KERNEL_TAPS} taps")
    return weights


def _channels_of(tensor: Tensor, kept: slice) -> Tensor:
    quantization = tensor.quantization
    if quantization and len(quantization.scales) > 1:
        quantization = replace(quantization, scales=quantization.scales[kept])
    return Tensor.constant(f"{tensor.name}:{kept.start}", tensor.values[kept], quantization)


def _conv(op: Operator) -> Tensor:
    source, weights = op.input(), _kernel(op)
    pixels, attributes = _geometry(op, source, weights.shape[1:3])
    bias, group_inputs = bias_of(op, 2, weights.shape[0]), weights.shape[3]
    groups, leftover = divmod(source.shape[3], group_inputs)
    expect(groups and not leftover and weights.shape[0] % groups == 0, "its weights do not fit its input")
    if groups == 1:
        return op.compute("conv", [source, weights, bias], (*pixels, weights.shape[0]), **attributes)
    parts, rows = [], weights.shape[0] // groups
    for group in range(groups):
        own = op.sliced(source, {3: range(group * group_inputs, (group + 1) * group_inputs)})
        constants = [_channels_of(each, slice(group * rows, (group + 1) * rows)) for each in (weights, bias)]
        parts.append(op.compute("conv", [own, *constants], (*pixels, rows), **attributes))
    return op.joined(parts, 3)


def _depthwise(op: Operator) -> Tensor:
    source, weights = op.input(), _kernel(op, 3)
    pixels, attributes = _geometry(op, source, weights.shape[1:3])
    channels, bias = weights.shape[3], bias_of(op, 2, weights.shape[3])
    multiplier, leftover = divmod(channels, source.shape[3])
    expect(multiplier and not leftover and weights.shape[0] == 1, "its weights do not fit its input")
    if multiplier > 1 and source.shape[3] == 1:
        quantization = weights.quantization and replace(weights.quantization, axis=0)
        filters = Tensor.constant(
            weights.name, np.ascontiguousarray(weights.values.transpose(3, 1, 2, 0)), quantization
        )
        return op.compute("conv", [source, filters, bias], (*pixels, channels), **attributes)
    if multiplier > 1:
        copies = op.repeated(op.reshaped(source, (*source.shape, 1)), (*source.shape, multiplier))
        source = op.reshaped(copies, (*source.shape[:3], channels))
    return op.compute("depthwise", [source, weights, bias], (*pixels, channels), **attributes)


def _transposed_conv(op: Operator) -> Tensor:
    source, weights = op.input(2), _kernel(op)
    # Its geometry is that of the convolution that leads from its output back to its input.
    _, attributes = _geometry(op, op.output, weights.shape[1:3])
    fits = len(source.shape) == 4 and (source.shape[0], source.shape[3], weights.shape[0]) == (
        op.output.shape[0],
        weights.shape[3],
        op.output.shape[3],
    )
    expect(
        fits and math.prod(attributes["stride"]) <= MOST_KERNEL_TAPS,
        "its weights or stride do not fit its input and output",
    )
    return op.compute(
        "transposed_conv", [source, weights, bias_of(op, 3, weights.shape[0])], op.output.shape, **attributes
    )


def _pool(op: Operator) -> Tensor:
    kernel = op.options.filterHeight, op.options.filterWidth
    pixels, attributes = _geometry(op, op.input(), kernel)
    kind = op.kind.removesuffix("_2D").lower()
    return op.compute(kind, [op.input()], (*pixels, op.input().shape[3]), kernel=kernel, **attributes)


def _reduction(op: Operator) -> Tensor:
    source = op.input()
    axes = sorted({op.axis(axis) for axis in op.integers(1)})
    kept = [axis for axis in range(len(source.shape)) if axis not in axes]
    outer = [axis for axis in kept if not axes or axis < axes[0]]
    inner = kept[len(outer) :]
    sizes = [math.prod(source.shape[axis] for axis in part) for part in (outer, axes, inner)]
    shape = tuple(sizes if sizes[2] > 1 else sizes[:2])
    order = (*outer, *axes, *inner)
    gathered = op.reshaped(source if list(order) == sorted(order) else op.transposed(source, order), shape)
    return op.compute(op.kind.lower(), [gathered], (shape[0], *shape[2:]))


def _binary(op: Operator) -> Tensor:
    a, b = op.input(0), op.input(1)
    if is_integer_step(op):
        return op.compute("step", [a], a.shape)
    if op.kind == "SQUARED_DIFFERENCE" and a.dtype == "float32":
        gap = op.compute("sub", [a, b], np.broadcast_shapes(a.shape, b.shape))
        return op.compute("mul", [gap, gap], gap.shape)
    return op.compute(op.kind.lower(), [a, b], np.broadcast_shapes(a.shape, b.shape), activation=op.activation)


def _product(op: Operator) -> Tensor:
    """SQUARE and NEG."""
    x = op.input()
    expect(x.dtype == "float32", "not supported")
    other = x if op.kind == "SQUARE" else Tensor.constant(f"{op.output.name}:sign", np.array([-1], np.float32))
    return op.compute("mul", [x, other], x.shape)


def _in_float(spell: Callable[..., Places]) -> Callable[[Operator], Tensor]:
    """An operator that only a float model has, spelt by others."""

    def lower(op: Operator) -> Tensor:
        expect(op.output.dtype == "float32", f"it is not supported in {op.output.dtype}")
        builder = Builder()
        builder.label = op.output.name
        result = builder.tensor(spell(op, builder, *map(builder.place, op.inputs)))
        op.nodes += builder.nodes
        return result

    return lower


def _power(op: Operator, builder: Builder, x: Places, _exponents: Places) -> Places:
    exponents = np.unique(op.constant(1).values)
    expect(len(exponents) == 1 and exponents[0] != 0, "it needs one exponent, other than zero")
    return power(builder, x, exponents.item())


def _unit_length(_op: Operator, builder: Builder, x: Places) -> Places:
    size = pointwise(builder, "sqrt", reduce(builder, "sum", pointwise(builder, "mul", x, x), [-1]))
    return pointwise(builder, "div", x, pointwise(builder, "maximum", size, builder.constant(1e-6)))


def _within_one(_op: Operator, builder: Builder, x: Places) -> Places:
    return pointwise(builder, "minimum", pointwise(builder, "maximum", x, builder.constant(-1)), builder.constant(1))


def _softmax(op: Operator) -> Tensor:
    beta = op.options.beta if op.kind == "SOFTMAX" else 1.0
    expect(beta > 0 and op.input().shape, "it needs an axis, and a positive beta")
    return op.compute(op.kind.lower(), [op.input()], op.input().shape, beta=beta)


LAYERS: dict[str, Callable[[Operator], Tensor | None]] = {
    "FULLY_CONNECTED": _dense,
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _depthwise,
    "TRANSPOSE_CONV": _transposed_conv,
    "AVERAGE_POOL_2D": _pool,
    "MAX_POOL_2D": _pool,
    "POW": _in_float(_power),
    "L2_NORMALIZATION": _in_float(_unit_length),
    "RELU_N1_TO_1": _in_float(_within_one),
    "ADD_N": _in_float(
        lambda _op, builder, *terms: functools.reduce(functools.partial(pointwise, builder, "add"), terms)
    ),
    "SOFTMAX": _softmax,
    "LOG_SOFTMAX": _softmax,
    "BATCH_MATMUL": _batch_matmul,
    "TABLE": lambda op: op.compute("table", [op.input()], op.input().shape, results=op.options),
    "LEAKY_RELU": lambda op: op.compute("leaky_relu", [op.input()], op.input().shape, slope=op.options.alpha),
    **dict.fromkeys(UNARY_OPS, lambda op: op.compute(UNARY_OPS[op.kind], [op.input()], op.input().shape)),
    **dict.fromkeys(("SQUARE", "NEG"), _product),
    **dict.fromkeys(BINARY_OPS, _binary),
    **dict.fromkeys(map(str.upper, REDUCING_OPS), _reduction),
}
