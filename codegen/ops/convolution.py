"""Dense and convolutional layers: a matrix times each output pixel's window of input."""

import itertools
from collections.abc import Callable

import numpy as np

from ..arithmetic.pointwise import requantized_channels
from ..c_text import times, total
from ..context import Function, element_type
from ..isa.four_bits import is_packed
from ..isa.matrix import AnyMatrix
from ..loops import Lanes
from ..plan.fusion import Layer
from .epilogue import finish
from .gated import GatedMatrix
from .real_dense import write_real_dense
from .scores import thresholded
from .window import Grid, Window, pixel_at


def _matrix(function: Function, layer: Layer, name: str, rows: np.ndarray, vectors: int) -> AnyMatrix:
    source, _, bias = layer.head.inputs[:3]
    if "skipping" in layer.head.attributes:
        return GatedMatrix(function, layer.head, name, rows)
    if function.isa.nibble_matrix and is_packed(function, name, rows, source, vectors):
        return function.isa.nibble_matrix(function, name, rows, bias.values, source.zero, vectors, source.dtype)
    if source.dtype == "int16":
        return function.isa.matrix_16(function, name, rows, bias.values, vectors)
    return function.isa.matrix(function, name, rows, bias.values, source.zero, vectors)


def _each_vector(
    function: Function,
    layer: Layer,
    matrix: AnyMatrix,
    count: int,
    find: Callable[[str, str], str],
    place: Callable[[str], str],
) -> None:
    def store(row: str, at: Lanes, sums: str) -> None:
        if "decides" in layer.head.attributes:
            finish(function, layer, row, at, f"clamp({sums}, 0, 1)")
        else:
            finish(function, layer, row, at, requantized_channels(function, layer.head, sums, at.column))

    matrix.each_vector(count, find, place, store)


def write_dense(function: Function, layer: Layer) -> None:
    """Write a dense layer, or a convolution of one pixel."""
    if layer.head.is_float:
        write_real_dense(function, layer)
        return
    layer = thresholded(layer)
    source, weights = layer.head.inputs[:2]
    rows = weights.values.reshape(weights.shape[0], -1)
    count, columns = source.size // rows.shape[1], rows.shape[1]
    matrix = _matrix(function, layer, weights.name, rows, count)
    _each_vector(function, layer, matrix, count, lambda at, _: total(function.reads(source), times(at, columns)), str)


def write_conv(function: Function, layer: Layer) -> None:
    """Write a convolution."""
    source, weights = layer.head.inputs[:2]
    window = Window.of(layer.head, weights.shape[1:3], source in function.delay_windows)
    if window.kernel == window.stride == (1, 1) and source not in function.delay_windows:
        write_dense(function, layer)
    else:
        _convolve(function, layer, window, weights.name, weights.values)


def write_transposed_conv(function: Function, layer: Layer) -> None:
    """Outputs a stride apart meet the same taps, so each such phase is an ordinary convolution."""
    node = layer.head
    source, weights, _ = node.inputs
    (_, height, width, _), stride = node.output.shape, node.attributes["stride"]
    for y, x in itertools.product(range(min(stride[0], height)), range(min(stride[1], width))):
        shifted = [at + ends[0] for at, ends in zip((y, x), node.attributes["padding"], strict=True)]
        met = (slice(at % step, None, step) for at, step in zip(shifted, stride, strict=True))
        taps = np.flip(weights.values[:, *met], axis=(1, 2))
        if not taps.size:
            taps = np.zeros_like(weights.values[:, :1, :1])
        kernel = taps.shape[1], taps.shape[2]
        top, left = (count - 1 - at // step for count, at, step in zip(kernel, shifted, stride, strict=True))
        size = len(range(y, height, stride[0])), len(range(x, width, stride[1]))
        grid = Grid(size, (height * width, stride[0] * width, stride[1]), y * width + x)
        window = Window(source, (source.shape[1], source.shape[2]), kernel, (1, 1), (1, 1), (top, left), grid)
        with function.phase():
            _convolve(function, layer, window, f"{weights.name}:{y}:{x}", taps)


def _convolve(function: Function, layer: Layer, window: Window, name: str, weights: np.ndarray) -> None:
    rows, runs, code = weights.reshape(len(weights), -1), window.runs(), function.code
    matrix = _matrix(function, layer, name, rows, window.pixels)
    itemsize = window.image.itemsize

    def gather(number: str, side: str) -> str:
        pixel = pixel_at(function, window, number)
        if len(runs) == 1 and not window.is_padded:
            return pixel.address(runs[0])
        patch, size = matrix.patch(side), matrix.columns // len(runs)
        if len(runs) == 1:
            found = f"find_run({patch}, {pixel.padded_run(runs[0])})"
            return code.named("run", found, f"const {element_type(window.image)} *")
        for index, run in enumerate(runs):
            if window.is_padded:
                code.line(f"copy_run({total(patch, index * size)}, {pixel.padded_run(run)});")
            else:
                code.line(f"copy_bytes({total(patch, index * size)}, {pixel.address(run)}, {size * itemsize});")
        return patch

    _each_vector(function, layer, matrix, window.pixels, gather, window.output_index)
