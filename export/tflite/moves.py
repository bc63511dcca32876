"""Lowers TFLite's many shape operators to five: reshape, slice, concat, transpose and pad."""

import itertools
from collections.abc import Callable

import numpy as np

from ...graph.ir import Tensor
from ..unsupported import expect
from .operator import Operator


def _strided_slice(op: Operator) -> Tensor:
    options, source, picks = op.options, op.input(), {}
    entries, axis = list(zip(op.integers(1), op.integers(2), op.integers(3), strict=True)), 0
    for at, (begin, end, step) in enumerate(entries):
        if options.ellipsisMask >> at & 1:
            axis = len(source.shape) - sum(not options.newAxisMask >> each & 1 for each in range(at + 1, len(entries)))
        elif not options.newAxisMask >> at & 1:
            whole = range(source.shape[axis])
            start = None if options.beginMask >> at & 1 else begin
            stop = None if options.endMask >> at & 1 else end + begin * options.offset
            picks[axis] = whole[start:][:1] if options.shrinkAxisMask >> at & 1 else whole[start:stop:step]
            axis += 1
    return op.sliced(source, picks)


def _slice(op: Operator) -> Tensor:
    axes = zip(op.integers(1), op.integers(2), op.input().shape, strict=True)
    return op.sliced(
        op.input(), {axis: range(at, at + size if size >= 0 else end) for axis, (at, size, end) in enumerate(axes)}
    )


def _split(op: Operator, source: Tensor, axis: int) -> None:
    axis, start = op.axis(axis, len(source.shape)), 0
    for index, output in enumerate(op.outputs):
        length = output.size * source.shape[axis] // source.size
        op.finish(op.sliced(source, {axis: range(start, start + length)}), index)
        start += length


def _pack(op: Operator) -> Tensor:
    shape = op.input().shape
    axis = op.axis(op.options.axis, len(shape) + 1)
    return op.joined([op.reshaped(part, (*shape[:axis], 1, *shape[axis:])) for part in op.inputs], axis)


def _concatenation(op: Operator) -> Tensor:
    scales = {(each.quant.scale, each.quant.zero_point) for each in (*op.inputs, op.output) if each.quantization}
    expect(
        len(scales) <= 1 and op.activation == "none", "its inputs and output must share one scale, with no activation"
    )
    return op.joined(op.inputs, op.axis(op.options.axis))


def _pad(op: Operator) -> Tensor:
    value = op.constant(2).values.item() if op.optional(2) else None
    return op.padded(op.input(), op.constant(1).values, value)


def _picked(op: Operator, tensor: Tensor, axis: int, indices: list[int]) -> Tensor:
    """Any indices along one axis, as the fewest slices."""
    runs: list[range] = []
    for index in indices:
        last = runs[-1] if runs else range(0)
        if len(last) == 1 and index != last[0]:
            runs[-1] = range(last[0], 2 * index - last[0], index - last[0])
        elif len(last) > 1 and index == last.stop:
            runs[-1] = range(last.start, index + last.step, last.step)
        else:
            runs.append(range(index, index + 1))
    parts = [op.sliced(tensor, {axis: run}) for run in runs]
    return parts[0] if len(parts) == 1 else op.joined(parts, axis)


def _gather(op: Operator) -> Tensor:
    expect(not op.options.batchDims, "batch dimensions are not supported")
    return _picked(op, op.input(), op.axis(op.options.axis), op.integers(1))


def _mirror_pad(op: Operator) -> Tensor:
    result = op.input()
    for axis, amounts in enumerate(op.constant(1).values.tolist()):
        indices = np.pad(np.arange(result.shape[axis]), amounts, "symmetric" if op.options.mode else "reflect")
        result = _picked(op, result, axis, indices.tolist())
    return result


def _reverse(op: Operator) -> Tensor:
    return op.sliced(op.input(), {op.axis(axis): range(op.input().shape[axis])[::-1] for axis in op.integers(1)})


def _resize_nearest(op: Operator) -> Tensor:
    (batch, height, width, channels), (new_height, new_width) = op.input().shape, op.integers(1)
    expect(
        not (new_height % height or new_width % width or op.options.alignCorners), "it must enlarge by whole factors"
    )
    spread = op.reshaped(op.input(), (batch, height, 1, width, 1, channels))
    return op.repeated(spread, (batch, height, new_height // height, width, new_width // width, channels))


def _tile(op: Operator) -> Tensor:
    shape = op.input().shape
    spread = op.reshaped(op.input(), tuple(itertools.chain(*((1, length) for length in shape))))
    return op.repeated(spread, tuple(itertools.chain(*zip(op.integers(1), shape, strict=True))))


def _depth_to_space(op: Operator) -> Tensor:
    (batch, height, width, channels), block = op.input().shape, op.options.blockSize
    return op.transposed(
        op.reshaped(op.input(), (batch, height, width, block, block, channels // block**2)), (0, 1, 3, 2, 4, 5)
    )


def _space_to_depth(op: Operator) -> Tensor:
    (batch, height, width, channels), block = op.input().shape, op.options.blockSize
    return op.transposed(
        op.reshaped(op.input(), (batch, height // block, block, width // block, block, channels)), (0, 1, 3, 2, 4, 5)
    )


def _space_to_batch(op: Operator) -> Tensor:
    blocks = op.integers(1)
    padded = op.padded(op.input(), np.pad(op.constant(2).values, ((1, 1), (0, 0))))
    batch, *space, channels = padded.shape
    split = itertools.chain(*((length // block, block) for length, block in zip(space, blocks, strict=True)))
    last = 2 * len(blocks) + 1
    return op.transposed(
        op.reshaped(padded, (batch, *split, channels)), (*range(2, last, 2), 0, *range(1, last, 2), last)
    )


def _batch_to_space(op: Operator) -> Tensor:
    blocks, (_, *space, channels), batch = op.integers(1), op.input().shape, op.output.shape[0]
    count = len(blocks)
    order = (count, *itertools.chain(*((count + 1 + axis, axis) for axis in range(count))), 2 * count + 1)
    woven = op.transposed(op.reshaped(op.input(), (*blocks, batch, *space, channels)), order)
    whole = op.reshaped(woven, (batch, *np.multiply(space, blocks).tolist(), channels))
    crops = enumerate(op.constant(2).values.tolist(), 1)
    return op.sliced(whole, {axis: range(before, whole.shape[axis] - after) for axis, (before, after) in crops})


MOVES: dict[str, Callable[[Operator], Tensor | None]] = {
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), Operator.input),
    "STRIDED_SLICE": _strided_slice,
    "SLICE": _slice,
    "SPLIT": lambda op: _split(op, op.input(1), op.integers(0)[0]),
    "SPLIT_V": lambda op: _split(op, op.input(), op.integers(2)[0]),
    "UNPACK": lambda op: _split(op, op.input(), op.options.axis),
    "PACK": _pack,
    "CONCATENATION": _concatenation,
    "TRANSPOSE": lambda op: op.transposed(op.input(), tuple(op.integers(1))),
    "PAD": _pad,
    "PADV2": _pad,
    "MIRROR_PAD": _mirror_pad,
    "GATHER": _gather,
    "TILE": _tile,
    "REVERSE_V2": _reverse,
    "BROADCAST_TO": lambda op: op.repeated(op.input(), op.output.shape),
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_DEPTH": _space_to_depth,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
}
