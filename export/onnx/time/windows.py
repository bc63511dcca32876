"""Convolutions and pools along time. Their reach may be longer than the clip, so the clip is continued in thought."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ....graph.building.builder import ZERO, Places
from ...unsupported import expect
from ..convolutions import stated_pads
from ..operator import OnnxOperator, Value
from .ages import TIMELESS, TooShortError, ages_of, along, older, row_ages
from .memory import Memory, Rows

WINDOWED = ("Conv", "ConvTranspose", "AveragePool", "MaxPool")


def lower_window(
    op: OnnxOperator, axis: int, step: int, memory: Memory, lower: Callable[[OnnxOperator], Places]
) -> tuple[Places, np.ndarray]:
    """Compute the rows that this step completes. Returns their places, and the age of every row of the whole result."""
    ages, spatial, rank = row_ages(ages_of(op.input()), axis), axis - 2, op.sample(0).ndim - 2
    newest, first = np.flatnonzero(ages == 0), int((ages != TIMELESS).argmax())
    if not len(newest) or np.ptp(newest) >= len(newest):
        raise TooShortError("its frames do not lie in order")
    count, last, pads = len(newest), int(newest[-1]), stated_pads(op)
    taps = op.get("kernel_shape", None) or op.sample(1).shape[2:]
    stride, gap = (op.get(name, [1] * rank)[spatial] for name in ("strides", "dilations"))
    extent, before = (taps[spatial] - 1) * gap + 1, pads[spatial]
    results, extra = np.arange(op.result_shape[axis]), list(op.get("output_padding", [0] * rank))
    if op.kind == "ConvTranspose":
        ends, back, given = (results + before) // stride, (extent - 1) // stride, count * stride
        window = read = np.arange(newest[0] - back, last + 1)
        pads[spatial], pads[rank + spatial], extra[spatial] = (
            back * stride,
            max(extent - stride, 0),
            max(stride - extent, 0),
        )
    else:
        expect(count % stride == 0, "it moves along time by more than a frame, or by a stride that does not divide one")
        ends, given = results * stride - before + extent - 1, count // stride
        # The first result whose window ends among the new rows.
        start = newest[0] + (extent - 1 - before - newest[0]) % stride - extent + 1
        read = np.unique(start + stride * np.arange(given)[:, None] + gap * np.arange(taps[spatial]))
        window, pads[spatial], pads[rank + spatial] = np.arange(read[0], read[-1] + 1), 0, 0
    result_ages = np.where(ends < first, TIMELESS, (last - ends) // count)
    if (result_ages == 0).sum() != given:
        raise TooShortError("it looks further ahead than the frames that it takes")
    # So many steps later, all that it reads is from the stream.
    later = max(0, -((read[0] - first) // count))

    def rows(steps: int) -> Rows:
        indices = read + steps * count
        ahead = np.maximum(0, -((last - indices) // count))
        shape = op.sample(0).ndim
        places, sample = (each.take(indices - ahead * count, axis, mode="clip") for each in (op.input(), op.sample(0)))
        is_inside = along(indices >= 0, axis, shape)
        return Rows(np.where(is_inside, older(places, along(later - ahead, axis, shape)), ZERO), sample * is_inside)

    oldest = int(result_ages[result_ages != TIMELESS].max())
    present = memory.present(rows(later), [rows(each) for each in range(later - 1, -oldest - 1, -1)], step + later)
    places = np.full((*present.shape[:axis], len(window), *present.shape[axis + 1 :]), ZERO)
    np.moveaxis(places, axis, 0)[read - window[0]] = np.moveaxis(present, axis, 0)
    shape = (*op.result_shape[:axis], given, *op.result_shape[axis + 1 :])
    attributes = op.attributes | {"pads": pads, "auto_pad": b"NOTSET", "output_padding": extra, "output_shape": None}
    operands = [Value(np.zeros(places.shape, np.float32), places), *op.operands[1:]]
    return lower(replace(op, operands=operands, attributes=attributes, result_shape=shape)).reshape(shape), result_ages
