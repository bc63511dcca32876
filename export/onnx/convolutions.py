"""Lowers ONNX's convolutions, to those that TFLite can express."""

import copy
from collections.abc import Sequence

import numpy as np

from ...graph.building.arithmetic import dense, matrix_product
from ...graph.building.builder import ZERO, Builder, Places
from ..tflite.schema import Pair, same_padding
from .operator import OnnxOperator

NO_PADDING = ((0, 0), (0, 0))
FEW_FRAMES = 12


class _Layer:
    """With channels last. A one-dimensional layer runs down the height of an image one pixel wide.

    A few frames of many bins lie with time down the height, so that each frame is one run of memory.
    """

    def __init__(self, op: OnnxOperator) -> None:
        x, weights = op.input(), op.constant(1)
        self.rank, self.groups = x.ndim - 2, op.get("group", 1)
        if self.rank == 1:
            x, weights = x[..., None], weights[..., None]
        self.is_turned = self.rank == 2 and x.shape[3] <= FEW_FRAMES and 2 * x.shape[3] < x.shape[2]
        if self.is_turned:
            x, weights = x.swapaxes(2, 3), weights.swapaxes(2, 3)
        if op.kind == "ConvTranspose":
            grouped = weights.reshape(self.groups, -1, *weights.shape[1:]).swapaxes(1, 2)
            weights = grouped.reshape(-1, *grouped.shape[2:])
        self.image, self.weights = np.moveaxis(x, 1, -1), np.moveaxis(weights, 1, -1)
        self.bias = op.constant(2) if op.has(2) else np.zeros(len(weights))
        self.stride, self.dilation = (self.per_axis(op.get(name), 1) for name in ("strides", "dilations"))
        pads = stated_pads(op)
        self.padding: list[Pair] = list(zip(*(self.per_axis(pads[at:], 0) for at in (0, self.rank)), strict=True))
        self.extent = [(taps - 1) * gap + 1 for taps, gap in zip(self.weights.shape[1:3], self.dilation, strict=True)]

    def per_axis(self, values: Sequence[int] | None, default: int) -> list[int]:
        return [*(values or [])[: self.rank], default, default][:2][:: -1 if self.is_turned else 1]

    @property
    def same_padding(self) -> list[Pair]:
        return list(map(same_padding, self.image.shape[1:3], self.extent, self.stride, strict=True))

    def each_group(self, builder: Builder, op: str, size: Sequence[int], padding: Sequence[Pair]) -> Places:
        """The weights are reordered to suit the input, so a channel shuffle moves nothing."""
        geometry = {"stride": tuple(self.stride), "dilation": tuple(self.dilation), "padding": tuple(padding)}

        def compute(kind: str, image: Places, weights: np.ndarray, bias: np.ndarray) -> Places:
            inputs = [builder.tensor(image), builder.weights(weights), builder.weights(bias)]
            return builder.compute(kind, inputs, (len(image), *size, len(bias)), **geometry)

        if op == "conv" and self.is_depthwise:
            rows = np.arange(len(self.bias)).reshape(self.groups, -1)[order := _channel_order(self.image)].ravel()
            # The C has one filter for each channel, so a channel with several is repeated.
            image = self.image[..., order.repeat(len(self.bias) // self.groups)]
            result = compute("depthwise", image, self.weights[rows].swapaxes(0, 3), self.bias[rows])
            return result[..., np.argsort(rows)]
        parts = (
            np.split(self.image, self.groups, 3),
            *(np.split(each, self.groups) for each in (self.weights, self.bias)),
        )
        results = []
        for image, weights, bias in zip(*parts, strict=True):
            order = _channel_order(image)
            results.append(compute(op, image[..., order], weights[..., order], bias))
        return np.concatenate(results, 3)

    @property
    def is_depthwise(self) -> bool:
        return 1 < self.groups == self.image.shape[3]

    def channels_first(self, result: Places) -> Places:
        result = result.swapaxes(1, 2) if self.is_turned else result
        return np.moveaxis(result[:, :, 0] if self.rank == 1 else result, -1, 1)


def stated_pads(op: OnnxOperator) -> list[int]:
    """Give a convolution's or a pool's pads as ONNX lists them, also where it leaves them to be worked out."""
    sizes, auto_pad = np.array(op.sample(0).shape[2:]), op.get("auto_pad", b"")
    if not (auto_pad.startswith(b"SAME") or op.get("output_shape")):
        return list(op.get("pads", [0, 0] * len(sizes)))
    stride, gap, taps = _geometry(op)
    extent, results = (taps - 1) * gap + 1, np.array(op.result_shape[2:])
    if op.kind == "ConvTranspose":
        total = (sizes - 1) * stride + extent + op.get("output_padding", 0) - results
    else:
        total = np.maximum((results - 1) * stride + extent - sizes, 0)
    before = np.maximum(total // 2 if auto_pad == b"SAME_UPPER" else total - total // 2, 0)
    return [*before.tolist(), *(total - before).tolist()]


def _geometry(op: OnnxOperator) -> list[np.ndarray]:
    """The strides, the dilations and the kernel's shape."""
    ones = [1] * (op.sample(0).ndim - 2)
    return [
        *(np.array(op.get(name, ones)) for name in ("strides", "dilations")),
        np.array(op.get("kernel_shape") or op.sample(1).shape[2:]),
    ]


def lower_conv(op: OnnxOperator) -> Places:
    """Lower a Conv node."""
    if not _is_usual(op):
        return _as_product(op, op.input(), op.input(1), np.reshape(stated_pads(op), (2, -1)).T, _geometry(op)[0])
    layer = _Layer(op)
    return layer.channels_first(_convolve(op.builder, layer))


def _is_usual(op: OnnxOperator) -> bool:
    return op.computed == [0] and op.sample(0).ndim in (3, 4)


def _as_product(op: OnnxOperator, x: Places, weights: Places, padding: np.ndarray, stride: np.ndarray) -> Places:
    """With computed weights, or in three dimensions: each window's values times a matrix."""
    builder, (_, gap, taps), axes, groups = op.builder, _geometry(op), tuple(range(2, x.ndim)), op.get("group", 1)
    x = np.pad(x, [(0, 0), (0, 0), *np.maximum(padding, 0)], constant_values=ZERO)
    x = x[..., *(slice(max(-before, 0), min(after, 0) or None) for before, after in padding)]
    windows = np.lib.stride_tricks.sliding_window_view(x, tuple((taps - 1) * gap + 1), axes)
    windows = windows[..., *(slice(None, None, each) for each in (*stride, *gap))]
    rows = np.moveaxis(windows, 1, len(axes) + 1).reshape(-1, groups, weights[0].size).swapaxes(0, 1)
    matrices = weights.reshape(groups, -1, weights[0].size)
    if builder.is_constant(weights):
        products = np.stack(
            [dense(builder, own, builder.tensor(each).values) for own, each in zip(rows, matrices, strict=True)]
        )
    else:
        products = matrix_product(builder, rows, matrices.swapaxes(1, 2))
    result = products.swapaxes(0, 1).reshape(len(x), *op.result_shape[2:], -1)
    return np.moveaxis(op.apply("add", result, op.input(2)) if op.has(2) else result, -1, 1)


def _transposed_as_product(op: OnnxOperator) -> Places:
    (stride, gap, taps), x, weights = _geometry(op), op.input(), op.input(1)
    spread = np.full((*x.shape[:2], *((np.array(x.shape[2:]) - 1) * stride + 1)), ZERO)
    spread[..., *(slice(None, None, each) for each in stride)] = x
    grouped = weights.reshape(op.get("group", 1), -1, *weights.shape[1:]).swapaxes(1, 2)
    flipped = np.flip(grouped.reshape(-1, *grouped.shape[2:]), tuple(range(2, x.ndim)))
    padding = (taps - 1) * gap - np.reshape(stated_pads(op), (2, -1))
    padding[1] += op.get("output_padding", 0)
    return _as_product(op, spread, flipped, padding.T, np.ones_like(stride))


def lower_transposed_conv(op: OnnxOperator) -> Places:
    """Lower a ConvTranspose node."""
    if not _is_usual(op):
        return _transposed_as_product(op)
    layer = _Layer(op)
    extra = layer.per_axis(op.get("output_padding"), 0)
    height = layer.image.shape[1] - 1 + layer.extent[0] + extra[0]
    if layer.rank == 1 or layer.stride[0] > 1 or height == 1 or height - sum(layer.padding[0]) > FEW_FRAMES:
        return layer.channels_first(_transposed(op.builder, layer, extra))
    # A stream keeps one of the rows. Each is a layer of its own, so that the others cost nothing.
    rows = range(layer.padding[0][0], height - layer.padding[0][1])
    results = [_transposed(op.builder, _for_row(layer, row), [0, extra[1]]) for row in rows]
    return layer.channels_first(np.concatenate(results, 1))


def _for_row(layer: _Layer, row: int) -> _Layer:
    """The transposed layer that gives one row of `layer`'s output."""
    own, reach = copy.copy(layer), layer.extent[0] - 1
    padded = _padded(layer.image, [(reach, reach + layer.dilation[0]), (0, 0)])
    met = padded[:, row : row + reach + 1 : layer.dilation[0]]
    own.dilation, taps = [1, layer.dilation[1]], met.shape[1]
    if layer.is_depthwise or layer.stride[1] == 1:
        own.image, own.extent, own.padding = met, [taps, layer.extent[1]], [(taps - 1, taps - 1), layer.padding[1]]
        return own
    # TFLite cannot crop a transposed convolution that much, so the rows join each group's channels.
    count, _, width, _ = met.shape
    own.image = np.moveaxis(met.reshape(count, taps, width, layer.groups, -1), 1, 3).reshape(count, 1, width, -1)
    own.weights = np.moveaxis(layer.weights[:, ::-1], 1, 2).reshape(len(layer.weights), 1, layer.weights.shape[2], -1)
    own.extent, own.padding = [1, layer.extent[1]], [(0, 0), layer.padding[1]]
    return own


def _transposed(builder: Builder, layer: _Layer, extra: list[int]) -> Places:
    if layer.is_depthwise and layer.stride != [1, 1]:
        # TFLite has no grouped form, so zeros go between the pixels.
        count, *size, channels = layer.image.shape
        spread = np.full((count, *((np.array(size) - 1) * layer.stride + 1), channels), ZERO)
        spread[:, :: layer.stride[0], :: layer.stride[1]] = layer.image
        layer.image, layer.stride = spread, [1, 1]
    if layer.stride == [1, 1]:
        axes = zip(layer.extent, layer.padding, extra, strict=True)
        layer.padding = [(extent - 1 - before, extent - 1 - after + more) for extent, (before, after), more in axes]
        layer.weights = np.flip(layer.weights, (1, 2))
        return _convolve(builder, layer)
    # TFLite's has no dilation, so the gaps become zeros in the kernel.
    spaced = np.zeros((len(layer.weights), *layer.extent, layer.weights.shape[3]))
    spaced[:, :: layer.dilation[0], :: layer.dilation[1]] = layer.weights
    layer.weights, layer.dilation = spaced, [1, 1]
    size = (np.array(layer.image.shape[1:3]) - 1) * layer.stride + layer.extent + extra
    whole = layer.each_group(builder, "transposed_conv", size.tolist(), NO_PADDING)
    return _padded(whole, [(-before, -after) for before, after in layer.padding])


def _convolve(builder: Builder, layer: _Layer) -> Places:
    padded = _padded(layer.image, layer.padding)
    size = ((np.array(padded.shape[1:3]) - layer.extent) // layer.stride + 1).tolist()
    if np.any(layer.padding) and layer.padding == layer.same_padding:
        return layer.each_group(builder, "conv", size, layer.padding)
    for axis in range(2):
        # With one output, as along a stream's time, only the taps themselves need gathering.
        if size[axis] == 1:
            padded = padded.take(np.arange(0, layer.extent[axis], layer.dilation[axis]), axis + 1)
            layer.stride[axis] = layer.dilation[axis] = 1
    layer.image = padded
    return layer.each_group(builder, "conv", size, NO_PADDING)


def _channel_order(image: Places) -> np.ndarray:
    """As they lie in memory at the middle pixel, which padding is least likely to reach."""
    _, height, width, _ = image.shape
    return np.argsort(image[0, :, width // 2].max(axis=0) if width > 1 else image[0, height // 2, 0], kind="stable")


def _padded(image: Places, padding: Sequence[Pair]) -> Places:
    """A negative amount crops."""
    grown = np.pad(image, [(0, 0), *np.maximum(padding, 0), (0, 0)], constant_values=ZERO)
    rows, columns = (slice(max(-before, 0), min(after, 0) or None) for before, after in padding)
    return grown[:, rows, columns]
