"""Computing ops on places. Each works in the order in which its input already lies, so transposes fold away."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import Shape
from .builder import ZERO, Builder, Places
from .strides import MOST_AXES

MOST_GROUPS = 4
MOST_WEIGHT_GROUPS = 64
MOST_SPREAD = 4096
"""A constant may be repeated to this many values, to save a transpose."""


def pointwise(builder: Builder, op: str, *operands: Places, **attributes: Any) -> Places:
    """Add a pointwise op. The operands broadcast, as in numpy."""
    operands = tuple(map(np.asarray, operands))
    if parts := _groups(builder, operands):
        spread, result = np.broadcast_arrays(*operands), np.empty(_common_shape(operands), int)
        for part in parts:
            result[part] = pointwise(builder, op, *(each[part] for each in spread), **attributes)
        return result
    order, shape, arranged = _layout(builder, operands)
    if op == "prelu":
        # It broadcasts its slopes alone.
        arranged[0] = np.broadcast_to(arranged[0], _common_shape(arranged))
    inputs = _with_few_axes(arranged)
    computed = builder.compute(op, [builder.tensor(each) for each in inputs], _common_shape(inputs), **attributes)
    in_order = np.broadcast_to(computed.reshape(_common_shape(arranged)), shape)
    return in_order.ravel()[np.argsort(order)].reshape(_common_shape(operands))


def dense(builder: Builder, x: Places, weights: np.ndarray, bias: np.ndarray | None = None) -> Places:
    """Add a dense layer. `weights` are (out, in), and meet the last axis of `x`."""
    table, rows, columns = _sorted_table(x.reshape(-1, x.shape[-1]))
    constants = weights[:, columns], np.zeros(len(weights)) if bias is None else bias
    inputs = [builder.tensor(table), *map(builder.weights, constants)]
    return builder.compute("dense", inputs, (len(table), len(weights)))[np.argsort(rows)].reshape(*x.shape[:-1], -1)


def reduce(builder: Builder, op: str, x: Places, axes: Sequence[int]) -> Places:
    """Add a reduction. The reduced axes stay, with length one."""
    axes = sorted(axis % x.ndim for axis in axes)
    last = np.moveaxis(x, axes, range(-len(axes), 0))
    table, rows, _ = _sorted_table(last.reshape(-1, math.prod(x.shape[axis] for axis in axes)))
    computed = builder.compute(op, [builder.tensor(table)], (len(table),))
    return computed[np.argsort(rows)].reshape([1 if axis in axes else length for axis, length in enumerate(x.shape)])


def matrix_product(builder: Builder, left: Places, right: Places) -> Places:
    """Multiply as numpy does. A constant side becomes the weights of dense layers."""
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    if builder.is_constant(right) and math.prod(right.shape[:-2]) <= MOST_WEIGHT_GROUPS:
        vectors = np.broadcast_to(left, batch + left.shape[-2:])
        product = np.empty((*vectors.shape[:-1], right.shape[-1]), int)
        for group in np.ndindex(right.shape[:-2]):
            own = (..., *(at if length > 1 else slice(None) for at, length in zip(group, right.shape, strict=False)))
            product[*own, :, :] = dense(builder, vectors[*own, :, :], builder.values(right[group]).T)
        return product
    if builder.is_constant(left) and math.prod(left.shape[:-2]) <= MOST_WEIGHT_GROUPS:
        return matrix_product(builder, right.swapaxes(-1, -2), left.swapaxes(-1, -2)).swapaxes(-1, -2)
    sides = [np.broadcast_to(side, batch + side.shape[-2:]) for side in (left, right.swapaxes(-1, -2))]
    inputs = [builder.tensor(side, (math.prod(batch), *side.shape[-2:])) for side in sides]
    size = left.shape[-2], right.shape[-1]
    return builder.compute("matmul", inputs, (math.prod(batch), *size)).reshape(*batch, *size)


def power(builder: Builder, x: Places, exponent: float) -> Places:
    """Raise `x` to a constant power, other than zero."""
    if abs(exponent) == 0.5:
        return pointwise(builder, "sqrt" if exponent > 0 else "rsqrt", x)
    if exponent % 1:
        return pointwise(
            builder, "exp", pointwise(builder, "mul", pointwise(builder, "log", x), builder.constant(exponent))
        )
    product = x
    for bit in f"{int(abs(exponent)):b}"[1:]:
        product = pointwise(builder, "mul", product, product)
        product = pointwise(builder, "mul", product, x) if bit == "1" else product
    return product if exponent > 0 else pointwise(builder, "div", builder.constant(1), product)


def leak(builder: Builder, x: Places, slopes: np.ndarray) -> Places:
    """Add a leaky rectifier, with one slope or many."""
    if np.ptp(slopes) == 0:
        return pointwise(builder, "leaky_relu", x, slope=float(slopes.ravel()[0]))
    return pointwise(builder, "prelu", x, builder.constant(slopes))


def log_sum_exp(builder: Builder, x: Places, axes: Sequence[int]) -> Places:
    """Add the logarithm of a sum of exponentials. In the form that cannot overflow."""
    peak = reduce(builder, "reduce_max", x, axes)
    total = reduce(builder, "sum", pointwise(builder, "exp", pointwise(builder, "sub", x, peak)), axes)
    return pointwise(builder, "add", pointwise(builder, "log", total), peak)


class Pooling(NamedTuple):
    """A window's geometry along each of its axes. `size` is the result's."""

    kernel: Sequence[int]
    stride: Sequence[int]
    dilation: Sequence[int]
    padding: Sequence[Sequence[int]]
    size: Sequence[int]
    counts_padding: bool = False


def pool(builder: Builder, op: str, x: Places, window: Pooling, first_axis: int) -> Places:
    """Take the `mean` or `reduce_max` under a window, one axis after another."""
    for axis, (taps, stride, gap, (before, after), count) in enumerate(zip(*window[:5], strict=True), first_axis):
        length = x.shape[axis]
        at = stride * np.arange(count)[:, None] + gap * np.arange(taps) - before
        is_inside = (at >= 0) & (at < length)
        # A tap outside repeats one inside, which leaves a maximum as it is.
        met = x.take(np.where(is_inside, at, at[np.arange(count), is_inside.argmax(axis=1), None]), axis, mode="clip")
        counts = (at < length + after if window.counts_padding else is_inside).sum(axis=1)
        trailing = [1] * (x.ndim - axis - 1)
        if op == "mean":
            met = np.where(is_inside.reshape(count, taps, *trailing), met, ZERO)
        x = (reduce(builder, op, met, [axis + 1]) if taps > 1 else met).squeeze(axis + 1)
        if op == "mean" and (counts < taps).any():
            x = pointwise(builder, "mul", x, builder.constant((taps / counts).reshape(count, *trailing)))
    return x


def softmax(builder: Builder, x: Places, axis: int) -> Places:
    """Add a softmax over `axis`."""
    last = np.moveaxis(x, axis, -1)
    table = builder.tensor(last, (last.size // last.shape[-1], last.shape[-1]))
    return np.moveaxis(builder.compute("softmax", [table], table.shape, beta=1.0).reshape(last.shape), -1, axis)


def standardize(builder: Builder, x: Places, axes: Sequence[int], epsilon: float) -> list[Places]:
    """Give `x` zero mean and unit variance over `axes`. Returns that, the mean and the gain."""
    centred = pointwise(builder, "sub", x, mean := reduce(builder, "mean", x, axes))
    variance = reduce(builder, "mean", pointwise(builder, "mul", centred, centred), axes)
    gain = pointwise(builder, "rsqrt", pointwise(builder, "add", variance, builder.constant(epsilon)))
    return [pointwise(builder, "mul", centred, gain), mean, gain]


def _common_shape(operands: Sequence[Places]) -> Shape:
    return np.broadcast_shapes(*(each.shape for each in operands))


def _groups(builder: Builder, operands: Sequence[Places]) -> list[np.ndarray]:
    """Masks of a few whole tensors that the operands join, as a grouped convolution gives.

    An op on each by itself can fold or fuse into its layer.
    """
    computed = [each for each in operands if not builder.is_constant(each)]
    if not computed or any(each.shape != _common_shape(operands) for each in computed):
        return []
    sources = builder.source_index(computed[0])
    parts = [sources == index for index in np.unique(sources)[: MOST_GROUPS + 1]]
    is_grouped = 1 < len(parts) <= MOST_GROUPS and len({part.sum() for part in parts}) == 1
    return parts if is_grouped and all(builder.sole_source(each[part]) for each in computed for part in parts) else []


def _stride(places: Places, axis: int) -> float:
    """Looking a few values on sees through a channel shuffle."""
    along = np.moveaxis(places, axis, 0)
    gaps = (
        np.median(np.abs(along[ahead:] - along[:-ahead])) / ahead
        for ahead in range(1, min(len(along), MOST_GROUPS + 1))
    )
    return min(gaps, default=math.inf)


def _layout(builder: Builder, operands: Sequence[Places]) -> tuple[np.ndarray, Shape, list[Places]]:
    """The order and shape to compute in, and the operands so arranged. It is one operand's own, if no other grows."""
    spread = np.broadcast_arrays(*operands)

    def arranged(order: np.ndarray, shape: Shape) -> list[Places]:
        return [_unspread(each.ravel()[order].reshape(shape)) for each in spread]

    for lead in spread:
        if source := builder.sole_source(lead):
            order, shape = np.argsort(lead, axis=None), source.shape or (1,)
            moved = arranged(order, shape)
            allowed = (max(old.size, MOST_SPREAD * builder.is_constant(old)) for old in operands)
            if all(new.size <= most for new, most in zip(moved, allowed, strict=True)):
                return order, shape, moved
    # Otherwise the axes go in the order in which the largest operand's lie in memory.
    lead = max(operands, key=lambda each: (not builder.is_constant(each), each.size))
    axes = list(range(spread[0].ndim))
    if lead.shape == spread[0].shape:
        axes.sort(key=lambda axis: -_stride(lead, axis))
    turned = np.arange(spread[0].size).reshape(spread[0].shape).transpose(axes)
    return turned.ravel(), turned.shape or (1,), arranged(turned.ravel(), turned.shape or (1,))


def _sorted_table(table: Places) -> tuple[Places, np.ndarray, np.ndarray]:
    """`table` with its rows and columns in the order of memory, and those two orders."""
    rows, columns = np.argsort(table[:, 0], kind="stable"), np.argsort(table[0], kind="stable")
    return table[np.ix_(rows, columns)], rows, columns


def _unspread(places: Places) -> Places:
    """Undoes broadcasting."""
    for axis in range(places.ndim):
        first = places.take([0], axis)
        places = first if (places == first).all() else places
    return places


def _with_few_axes(operands: list[Places]) -> list[Places]:
    """Past TFLM's limit, merges neighbouring axes that broadcast alike."""
    if operands[0].ndim <= MOST_AXES:
        return operands
    axes = [lengths for lengths in zip(*(each.shape for each in operands), strict=True) if max(lengths) > 1]
    groups = itertools.groupby(axes, lambda lengths: [length > 1 for length in lengths])
    merged = [np.prod(list(group), axis=0) for _, group in groups]
    return [each.reshape([lengths[index] for lengths in merged] or [1]) for index, each in enumerate(operands)]
