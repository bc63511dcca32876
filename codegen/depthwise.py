"""Depthwise convolution: each channel has its own few taps, so the channels fill the lanes."""

import numpy as np

from .c_text import digit, times, total
from .context import Function, element_type
from .epilogue import finish
from .fusion import Layer
from .loops import Batch, batches, blocks, lanes, load
from .pointwise import requantized_channels
from .window import Pixel, Window, pixel_at

# Arm's kernels take this many channels at once, and their taps in twos.
GROUP_CHANNELS = {"dsp": 4, "helium": 16}

Place = tuple[str, int]
"""A tap's first channel: a pointer and an offset."""


def write_depthwise(function: Function, layer: Layer) -> None:
    node, code = layer.head, function.code
    source, weights, bias = node.inputs
    window, channels = Window.of(node, weights.shape[1:3], source in function.delay_windows), weights.shape[-1]
    taps = weights.values.reshape(-1, channels)
    stored = function.shared.widest(weights.name, taps)
    group = GROUP_CHANNELS.get(function.shared.instruction_set, 1) if source.dtype == "int8" else 1
    # Two products of -128 and -128 would overflow Helium's 16-bit lanes. TFLite forbids that weight.
    is_grouped = group > 1 and len(taps) > 1 and stored.shape[1] > group // 2 and stored.min() > -128
    folded = bias.values - source.quant.zero_point * taps.sum(axis=0, dtype=np.int64)
    biases = function.constant("bias", folded.astype(np.int32), group)
    with code.loop("pixel", window.pixels) as number:
        places = _tap_places(pixel_at(function, window, number))
        if is_grouped:
            with batches(function, channels, group) as batch:
                _sum_groups(function, stored, places, biases, batch)
                for at in lanes(function, batch):
                    value = requantized_channels(function, node, "load_i32(sums + i)", at.column)
                    finish(function, layer, number, at, value)
            return
        if source.dtype == "int16" and function.shared.instruction_set == "dsp":
            for block in blocks(function, channels, GROUP_CHANNELS["dsp"]):
                _sum_pairs(function, stored, places, biases, block)
                for at in lanes(function, block):
                    finish(function, layer, number, at, requantized_channels(function, node, "sums[i]", at.column))
            return
        table = function.constant("weights", stored)
        for at in lanes(function, Batch.whole(channels)):
            code.line(f"lanes sum = load_i32({biases} + i);")
            for tap, place in enumerate(places):
                value, weight = load(source, *place, "i"), total(table, "i", tap * stored.shape[1])
                code.line(f"sum = add(sum, mul({value}, load_i8({weight})));")
            finish(function, layer, number, at, requantized_channels(function, node, "sum", "i"))


def _tap_places(pixel: Pixel) -> list[Place]:
    function, window, places = pixel.function, pixel.window, list[Place]()
    taps, element = window.kernel[0] * window.kernel[1], element_type(window.image)
    spare = (
        function.scratch("spare", taps * window.channels * window.image.itemsize, element) if window.is_padded else None
    )
    for index, run in enumerate(window.runs()):
        if spare is None:
            address = pixel.address(run)
        else:
            address = f"find_run({total(spare, len(places) * window.channels)}, {pixel.padded_run(run)})"
        pointer = function.code.named(f"run{index}", address, f"const {element} *")
        places += [(pointer, x * window.channels) for x in range(run.pixels)]
    return places


def _sum_pairs(function: Function, taps: np.ndarray, places: list[Place], biases: str, block: Batch) -> None:
    """One load fetches two channels of 16 bits, and another their two weights."""
    code, size = function.code, block.capacity
    packed = np.pad(taps, ((0, 0), (0, -taps.shape[1] % size))).reshape(len(taps), -1, size).swapaxes(0, 1)
    table = function.constant("weights", np.ascontiguousarray(packed, "<i2").view("<u4"))
    function.needs("dot_16_dsp.h")
    code.line(f"const uint32_t *taps = {total(table, times(digit(block.first, 2, 2**30, 0), len(taps)))};")
    code.line(f"int32_t sums[{size}] = {{{', '.join(f'{biases}[{total(block.first, at)}]' for at in range(size))}}};")
    for place in places:
        code.line(f"taps = add_tap_16(sums, {total(*place, block.first)}, taps);")


def _sum_groups(function: Function, taps: np.ndarray, places: list[Place], biases: str, batch: Batch) -> None:
    code, instruction_set = function.code, function.shared.instruction_set
    size = GROUP_CHANNELS[instruction_set]
    packed = np.pad(taps, ((0, 0), (0, -taps.shape[1] % size))).reshape(len(taps), -1, size).transpose(1, 0, 2)
    if instruction_set == "dsp":
        # Sixteen bits each, with a channel's two taps in one word, as SMLAD reads them.
        twos = [packed[:, tap : tap + 2].transpose(0, 2, 1).reshape(len(packed), -1) for tap in range(0, len(taps), 2)]
        packed = np.ascontiguousarray(np.hstack(twos), "<i2").view("<u4")
    function.needs(f"depthwise_{instruction_set}.h")
    skipped = times(digit(batch.first, size, len(packed), taps.shape[1]), packed[0].size)
    code.line(f"const {packed.dtype.name}_t *taps = {total(function.constant('weights', packed), skipped)};")
    code.line(f"int32_t sums[{batch.capacity}];")
    with code.block(f"for (int i = 0; i < {batch.size}; i += {size})"):
        code.line(f"channel_group group = load_group({total(biases, batch.first, 'i')});")
        for tap in range(0, len(taps), 2):
            inputs = [total(*place, batch.first, "i") for place in places[tap : tap + 2]]
            adder = "add_two_taps" if len(inputs) == 2 else "add_tap"
            code.line(f"group = {adder}(group, {', '.join(inputs)}, &taps);")
        code.line("store_group(sums + i, group);")
