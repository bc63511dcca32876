"""Lowers ONNX's computing operators."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ...graph.building.arithmetic import (
    Pooling,
    log_sum_exp,
    matrix_product,
    pool,
    power,
    reduce,
    softmax,
    standardize,
)
from ...graph.building.builder import Places
from ..unsupported import expect
from .convolutions import lower_conv, lower_transposed_conv, stated_pads
from .einsum import lower_einsum
from .linear_maps import LINEAR_MAPS
from .operator import OnnxOperator
from .pointwise import POINTWISE
from .recurrent import RECURRENT, lower_recurrent

REDUCTIONS = {"ReduceMean": "mean", "ReduceSum": "sum", "ReduceMax": "reduce_max"}


def _along_axis(op: OnnxOperator) -> tuple[Places, int]:
    x = op.input()
    return (x.reshape(*x.shape[: op.get("axis", 1)], -1), -1) if op.opset < 13 else (x, op.get("axis", -1))


def _softmax(op: OnnxOperator) -> Places:
    x, axis = _along_axis(op)
    if op.kind == "LogSoftmax":
        return op.apply("sub", x, log_sum_exp(op.builder, x, [axis]))
    return softmax(op.builder, x, axis)


def _hardmax(op: OnnxOperator) -> Places:
    x, axis = _along_axis(op)

    def is_largest(values: Places) -> Places:
        shortfall = op.apply("sub", reduce(op.builder, "reduce_max", values, [axis]), values)
        return op.apply("sub", 1.0, op.apply("step", shortfall))

    # The first of equals wins.
    ranks = np.moveaxis(np.arange(x.shape[axis], 0, -1).reshape(-1, *[1] * (x.ndim - 1)), 0, axis)
    return is_largest(op.apply("mul", is_largest(x), op.builder.constant(ranks)))


def _local_response(op: OnnxOperator) -> Places:
    x, size = op.input(), op.get("size")
    window = Pooling([size], [1], [1], [((size - 1) // 2, size // 2)], [x.shape[1]], counts_padding=True)
    level = op.apply("mul", pool(op.builder, "mean", op.apply("mul", x, x), window, 1), op.get("alpha", 1e-4))
    return op.apply("mul", x, power(op.builder, op.apply("add", level, op.get("bias", 1.0)), -op.get("beta", 0.75)))


def _lp_normalization(op: OnnxOperator) -> Places:
    x, axes = op.input(), [op.get("axis", -1)]
    if op.get("p", 2) == 1:
        size = reduce(op.builder, "sum", op.apply("abs", x), axes)
    else:
        size = op.apply("sqrt", reduce(op.builder, "sum", op.apply("mul", x, x), axes))
    return op.apply("div", x, op.apply("maximum", size, 1e-30))


def _reduction(op: OnnxOperator) -> Places:
    x, axes = op.input(), op.constant(1).tolist() if op.has(1) else op.get("axes")
    if not axes and op.get("noop_with_empty_axes"):
        return op.apply("abs", x) if op.kind == "ReduceL2" else x
    x, axes = np.atleast_1d(x), axes or range(max(x.ndim, 1))
    if op.kind == "ReduceProd":
        factors = np.moveaxis(x, axes, range(len(axes))).reshape(math.prod(x.shape[axis] for axis in axes), -1)
        return functools.reduce(functools.partial(op.apply, "mul"), factors)
    if op.kind == "ReduceLogSumExp":
        return log_sum_exp(op.builder, x, axes)
    if op.kind == "ReduceMin":
        return op.apply("mul", reduce(op.builder, "reduce_max", op.apply("mul", x, -1.0), axes), -1.0)
    if op.kind == "ReduceL2":
        return op.apply("sqrt", reduce(op.builder, "sum", op.apply("mul", x, x), axes))
    return reduce(op.builder, REDUCTIONS[op.kind], x, axes)


def _product(op: OnnxOperator) -> Places:
    """MatMul, and the product in Gemm."""

    def turned(array: np.ndarray, flag: str) -> np.ndarray:
        return array.T if op.get(flag) else array

    left, right = turned(op.input(), "transA"), turned(op.input(1), "transB")
    return matrix_product(op.builder, np.atleast_2d(left), right[:, None] if right.ndim == 1 else right)


def _gemm(op: OnnxOperator) -> Places:
    def scaled(x: Places, factor: str) -> Places:
        return x if op.get(factor, 1) == 1 else op.apply("mul", x, op.get(factor))

    product = scaled(_product(op), "alpha")
    return op.apply("add", product, scaled(op.input(2), "beta")) if op.has(2) else product


def _pool(op: OnnxOperator) -> Places:
    x, kernel, size = op.input(), op.get("kernel_shape"), op.result_shape[2:]
    stride, dilation = (op.get(name, [1] * len(kernel)) for name in ("strides", "dilations"))
    expect(
        max(dilation) == 1 or not op.get("auto_pad", b"").startswith(b"SAME"),
        "with dilation and a stride along an open axis, it must state its pads",
    )
    padding = np.reshape(stated_pads(op), (2, -1)).T
    reach = (np.array(size) - 1) * stride + (np.array(kernel) - 1) * dilation + 1
    is_unsettled = max(dilation) > 1 and (reach > x.shape[2:] + padding.sum(axis=1)).any()
    expect(not (is_unsettled and op.get("count_include_pad")), "runtimes disagree on what its last window counts")
    window = Pooling(kernel, stride, dilation, padding.tolist(), size, bool(op.get("count_include_pad")))
    return pool(op.builder, "reduce_max" if op.kind == "MaxPool" else "mean", x, window, first_axis=2)


def _per_channel(op: OnnxOperator, x: Places, gain: np.ndarray, offset: np.ndarray) -> Places:
    gains, offsets = (op.builder.constant(each.reshape(-1, *[1] * (x.ndim - 2))) for each in (gain, offset))
    return op.apply("add", op.apply("mul", x, gains), offsets)


def _batch_norm(op: OnnxOperator) -> Places:
    expect(not op.get("training_mode"), "it was exported in training mode; call eval() first")
    scale, offset, mean, variance = (op.constant(index).astype(np.float64) for index in range(1, 5))
    gain = scale / np.sqrt(variance + op.get("epsilon", 1e-5))
    return _per_channel(op, op.input(), gain, offset - mean * gain)


def _group_norm(op: OnnxOperator) -> Places:
    """An instance normalisation has a group for each channel."""
    x = op.input()
    groups = x.reshape(len(x), op.get("num_groups", x.shape[1]), -1)
    normal = standardize(op.builder, groups, [2], op.get("epsilon", 1e-5))[0].reshape(x.shape)
    # Before opset 21, the gain and offset are per group.
    gain, offset = (np.repeat(op.constant(index), x.shape[1] // op.constant(index).size) for index in (1, 2))
    return _per_channel(op, normal, gain, offset)


def _layer_norm(op: OnnxOperator) -> list[Places]:
    x = op.input()
    normal, *moments = standardize(op.builder, x, range(op.get("axis", -1) % x.ndim, x.ndim), op.get("epsilon", 1e-5))
    scaled = op.apply("mul", normal, op.input(1))
    return [op.apply("add", scaled, op.input(2)) if op.has(2) else scaled, *moments]


# A result need only have its values in the right order. The reader gives it its shape.
LAYERS: dict[str, Callable[[OnnxOperator], Places | list[Places]]] = {
    **POINTWISE,
    **LINEAR_MAPS,
    **dict.fromkeys((*REDUCTIONS, "ReduceL2", "ReduceMin", "ReduceLogSumExp", "ReduceProd"), _reduction),
    **dict.fromkeys(RECURRENT, lower_recurrent),
    "LpNormalization": _lp_normalization,
    "LogSoftmax": _softmax,
    "Softmax": _softmax,
    "Hardmax": _hardmax,
    "LRN": _local_response,
    "GlobalAveragePool": lambda op: reduce(op.builder, "mean", op.input(), range(2, op.input().ndim)),
    "GlobalMaxPool": lambda op: reduce(op.builder, "reduce_max", op.input(), range(2, op.input().ndim)),
    "MatMul": _product,
    "Gemm": _gemm,
    "Einsum": lower_einsum,
    "AveragePool": _pool,
    "MaxPool": _pool,
    "Conv": lower_conv,
    "ConvTranspose": lower_transposed_conv,
    "BatchNormalization": _batch_norm,
    "InstanceNormalization": _group_norm,
    "GroupNormalization": _group_norm,
    "LayerNormalization": _layer_norm,
}
