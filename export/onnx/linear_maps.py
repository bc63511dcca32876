"""Lowers operators that are sums along an axis: Fourier transforms, running sums, interpolation and scattering."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper

from ...graph.building.arithmetic import dense
from ...graph.building.builder import ZERO, Places
from ..unsupported import expect
from .file import run_node
from .operator import OnnxOperator

LONGEST_TRANSFORM = 4096


def _fourier(op: OnnxOperator) -> Places:
    """As a matrix. One at either end of an enhancer is later replaced by the front end's FFT."""
    axis = op.constant(2).item() if op.has(2) else op.get("axis", 1 if op.opset < 20 else -2)
    x, is_inverse = np.moveaxis(op.input(), axis, -2), op.get("inverse", 0)
    (given, parts), count, result_parts = x.shape[-2:], op.result_shape[axis], op.result_shape[-1]
    is_half = is_inverse and op.get("onesided")
    length = op.constant(1).item() if op.has(1) else count if is_half else given
    expect(length <= LONGEST_TRANSFORM, f"it is longer than {LONGEST_TRANSFORM}")
    units = np.eye(given)[:, None] * np.array([1, 1j])[:parts, None]
    transform = np.fft.irfft if is_half else np.fft.ifft if is_inverse else np.fft.fft
    results = np.asarray(transform(units, length))[..., :count]
    matrix = np.stack([np.real(results), np.imag(results)], -1)[..., :result_parts].reshape(given * parts, -1).T
    transformed = dense(op.builder, x.reshape(*x.shape[:-2], -1), np.where(np.abs(matrix) < 1e-12, 0, matrix))
    return np.moveaxis(transformed.reshape(*x.shape[:-2], count, result_parts), -2, axis)


def _running_sum(op: OnnxOperator) -> Places:
    """In a logarithmic number of passes."""
    axis, order = op.constant(1).item(), -1 if op.get("reverse") else 1
    x = np.moveaxis(op.input(), axis, -1)[..., ::order]
    if op.get("exclusive"):
        x = np.insert(x[..., :-1], 0, ZERO, axis=-1)
    for reach in (2**doubling for doubling in range((x.shape[-1] - 1).bit_length())):
        x = np.concatenate([x[..., :reach], op.apply("add", x[..., reach:], x[..., :-reach])], -1)
    return np.moveaxis(x[..., ::order], -1, axis)


def _run(op: OnnxOperator, replaced: dict[int, np.ndarray], **attributes: Any) -> np.ndarray:
    feed = {
        f"in{at}": replaced[at] if at in replaced else op.sample(at) for at in range(len(op.operands)) if op.has(at)
    }
    inputs = [f"in{at}" if op.has(at) else "" for at in range(len(op.operands))]
    model = helper.make_model(
        helper.make_graph([], "", [], []), opset_imports=[helper.make_opsetid("", max(op.opset, 18))], ir_version=10
    )
    return run_node(model, helper.make_node(op.kind, inputs, ["out"], **op.attributes | attributes), feed)[0]


def _interpolated(op: OnnxOperator) -> Places:
    """Interpolation treats each axis by itself, so ONNX Runtime shows the matrix of each."""
    x, shape = op.input(), op.sample(0).shape
    offset = _run(op, {0: np.zeros(shape, np.float32)})
    expect(not offset.any() and len(op.computed) == 1, "it must have constant sizes, and extrapolate with zeros")
    ones = _run(op, {0: np.ones(shape, np.float32)})
    for axis, length in enumerate(shape):
        line = [*np.unravel_index(ones.argmax(), ones.shape)]
        units = (
            np.broadcast_to(unit.reshape(-1, *[1] * (x.ndim - 1 - axis)), shape) for unit in np.eye(length, dtype="f4")
        )
        matrix = np.stack([_run(op, {0: unit.copy()})[*line[:axis], :, *line[axis + 1 :]] for unit in units], 1)
        if matrix.shape != (length, length) or not np.allclose(matrix, np.eye(length), atol=1e-6):
            x = np.moveaxis(dense(op.builder, np.moveaxis(x, axis, -1), matrix), -1, axis)
    return x


def _scattered(op: OnnxOperator) -> Places:
    """With a reduction, as in an overlap-add. Each pass takes the last update that is left for a place."""
    kind = {b"add": "add", b"mul": "mul", b"max": "maximum", b"min": "minimum"}[op.get("reduction")]
    expect(op.is_constant(1), "its indices must be constants")
    result, updates = op.input().flatten(), op.input(2).ravel()
    left, zeros = np.arange(1, updates.size + 1, dtype=np.float32), np.zeros(op.result_shape, np.float32)
    while left.any():
        chosen = _run(op, {0: zeros, 2: left.reshape(op.sample(2).shape)}, reduction="max").ravel().astype(int)
        targets = np.flatnonzero(chosen)
        result[targets] = op.apply(kind, result[targets], updates[chosen[targets] - 1])
        left[chosen[targets] - 1] = 0
    return result


LINEAR_MAPS: dict[str, Callable[[OnnxOperator], Places]] = {
    "DFT": _fourier,
    "CumSum": _running_sum,
    "Resize": _interpolated,
    **dict.fromkeys(("ScatterND", "ScatterElements"), _scattered),
}
