"""The C library of a whole enhancer: the same PCM everywhere, and close to the float frame loop."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import require_core
from stapes.audio.files import from_pcm, to_pcm
from stapes.audio.front_ends.bands import BandFrontEnd
from stapes.audio.front_ends.features import FrontEnd
from stapes.audio.front_ends.framing import FloatFrameLoop
from stapes.audio.metrics import si_sdr
from stapes.export.tflite.runtime import Runtime
from stapes.export.tflite.writer import write_tflite
from stapes.export.torch.own_networks import graph_of
from stapes.export.variant import Variant
from stapes.firmware_harness.building.image import build_image
from stapes.firmware_harness.runners.emulation import emulate
from stapes.firmware_harness.targets.cores import CORES, UNCOUNTED
from stapes.graph.ir import Graph, Node, Quantization, Tensor
from stapes.quantize.search import Study
from streams import build_32, harsh_pcm, outputs_on
from tflite_builder import Tflm


def graphs_of(variants):
    return {variant.name: variant.graph for variant in variants}


def assert_network_matches_tflm(variants, core):
    for width, variant in enumerate(variants):
        features = np.random.default_rng(width).integers(-128, 40, (20, *variant.graph.inputs[0].shape), np.int8)
        feedback = {state.input.name: state.output.name for state in variant.graph.states}
        expected = Tflm(write_tflite(variant)).run({"features": features}, feedback)["mask"][:, 0]
        assert len(np.unique(expected)) > 20
        np.testing.assert_array_equal(outputs_on(core, graphs_of(variants), None, width, features), expected)


def test_the_network_with_its_ring_buffers_matches_tflm(model, core):
    assert_network_matches_tflm([each.variant for each in model.quantized], core)


@pytest.mark.parametrize("name", ["host", *(name for name in CORES if name not in UNCOUNTED)])
def test_pcm_is_identical_on_every_target(model, noisy, name):
    graphs, pcm = graphs_of(each.variant for each in model.quantized), harsh_pcm(noisy)
    # The others are slow to emulate, or run the same C as Cortex-M4.
    for width in range(3) if name in ("cortex-m4", "cortex-m55") else [2]:
        expected = model.host.stream(width).run(pcm)
        assert expected.any()
        np.testing.assert_array_equal(outputs_on(require_core(name), graphs, model.front_end, width, pcm), expected)


@pytest.mark.parametrize("gain", [4, 1, 0.018])
def test_the_firmware_follows_the_float_model(model, noisy, gain):
    samples = from_pcm(to_pcm(noisy * gain))
    for width, stored in enumerate(model.floats):
        assert si_sdr(Runtime(stored.path.read_bytes()).frame_loop()(samples), model.host.stream(width)(samples)) > 29


@pytest.mark.parametrize("name", ["cortex-m4", "cortex-m55", "rv32imc"])
def test_the_32_bit_entry_is_identical_on_every_target(model, noisy, name):
    core = CORES[require_core(name)]
    pcm = np.concatenate(
        [to_pcm(noisy[8192:10240] * 0.003, np.int32), to_pcm(from_pcm(harsh_pcm(noisy)) * 2, np.int32)]
    )
    image = build_image(replace(model.library(core.instruction_set), pcm_bits=32), core)
    np.testing.assert_array_equal(emulate(image, 2, pcm).outputs, build_32(model).stream(2).run(pcm))


def test_the_32_bit_entry_is_the_16_bit_one_before_rounding(model, noisy):
    samples = from_pcm(harsh_pcm(noisy))
    fine = build_32(model)
    gap = 32768 * np.abs(fine.stream()(samples) - model.host.stream()(samples))
    assert 0.4 < gap.max() <= 1


def test_the_32_bit_entry_keeps_very_quiet_speech(model, noisy):
    quiet, fine = noisy * 0.01, build_32(model)
    assert si_sdr(fine.stream()(noisy), fine.stream()(quiet)) > 38


def test_silence_stays_silent(model):
    assert not model.host.stream()(np.zeros(20 * 256, np.float32)).any()


@pytest.mark.parametrize(("before", "after"), [(0, 2), (2, 0), (1, 0), (2, 1)])
def test_width_changes_without_a_click_and_settles_in_half_a_second(model, noisy, before, after):
    switch, steady = 60 * 256, {width: model.host.stream(width)(noisy) for width in (before, after)}
    stream = model.host.stream(after)
    # Leave stale history in the channels that only the later width uses.
    stream(noisy[::-1][: 40 * 256] * 0.5)
    stream.width = before
    stream(np.zeros(1000 * 256, np.float32))
    stream(noisy[:switch])
    stream.width = after
    switched = stream(noisy[switch:])
    largest_step = max(np.abs(np.diff(each[switch : switch + 1024])).max() for each in steady.values())
    assert np.abs(np.diff(switched[:1024])).max() < 1.2 * largest_step
    assert si_sdr(steady[after][switch + 8000 :], switched[8000:]) > 35


def test_all_widths_share_one_copy_of_the_weights(model):
    for core in (CORES["cortex-m4"], CORES["cortex-m55"]):
        together, alone = (
            build_image(model.library(core.instruction_set, widths), core)
            for widths in (model.quantized, model.quantized[:1])
        )
        assert together.flash_bytes <= 1.1 * alone.flash_bytes


FRONT_ENDS = [
    FrontEnd(),
    FrontEnd(fft_size=256, hop=64, window="hann"),
    FrontEnd(fft_size=1024, hop=256, compression=0.5),
    FrontEnd(fft_size=128, hop=64),
    FrontEnd(fft_size=256, hop=32, window="low-delay"),
    BandFrontEnd(kept_bins=64, bands=96),
    BandFrontEnd(fft_size=256, hop=128, kept_bins=20, bands=33, compression=0.5),
]


def ports_of(front_end):
    shape = (1, front_end.feature_count)
    scales = {"features": 6 / 255, "mask": 1 / 256}
    return [
        Tensor(name, shape, "int8", Quantization.per_tensor(scale, -128), stage=0) for name, scale in scales.items()
    ]


@pytest.mark.parametrize("front_end", FRONT_ENDS, ids=lambda each: f"{each.kind}-{each.fft_size}-{each.hop}")
def test_an_open_mask_gives_the_input_back_after_the_delay(front_end, noisy, core):
    features, mask = ports_of(front_end)
    highest = Tensor.constant("highest", np.array([127], np.int8), mask.quant)
    graphs = {"w100": Graph([Node("maximum", [features, highest], mask)], [features], [mask])}
    pcm, delay = harsh_pcm(noisy), front_end.delay
    output = outputs_on(core, graphs, front_end, 0, pcm).view(np.int16).ravel()
    np.testing.assert_allclose(output[delay:], pcm[:-delay] * (255 / 256), atol=0.7)


@pytest.mark.parametrize("front_end", FRONT_ENDS, ids=lambda each: f"{each.kind}-{each.fft_size}-{each.hop}")
def test_integer_features_are_the_float_ones(front_end, noisy, core):
    """A network that passes its features on as the mask makes them audible."""
    features, mask = ports_of(front_end)
    graphs = {"w100": Graph([Node("reshape", [features], mask)], [features], [mask])}
    expected = FloatFrameLoop(front_end, front_end.enhancer([lambda frames: frames * (255 / 6 / 256)]))(noisy)
    actual = from_pcm(outputs_on(core, graphs, front_end, 0, to_pcm(noisy)).view(np.int16).ravel())
    assert np.linalg.norm(actual - expected) < 0.006 * np.linalg.norm(expected)


class OddlySized(torch.nn.Module):
    """Nothing here is a multiple of 4, and one full convolution keeps the history of the input itself."""

    def __init__(self):
        super().__init__()
        self.first, self.middle, self.last = (
            torch.nn.Conv1d(65, 70, 2),
            torch.nn.Conv1d(70, 70, 4, groups=70),
            torch.nn.Conv1d(70, 65, 3),
        )

    def forward(self, x, width):
        kept, pad, convolve = round(70 * width), torch.nn.functional.pad, torch.nn.functional.conv1d
        x = convolve(pad(x.transpose(1, 2), (1, 0)), self.first.weight[:kept], self.first.bias[:kept]).relu()
        x = x + convolve(pad(x, (6, 0)), self.middle.weight[:kept], self.middle.bias[:kept], dilation=2, groups=kept)
        return convolve(pad(x, (2, 0)), self.last.weight[:, :kept], self.last.bias).transpose(1, 2).sigmoid()


@pytest.fixture(scope="module")
def odd_widths(noisy):
    torch.manual_seed(0)
    network, front_end = OddlySized(), FrontEnd(fft_size=128, hop=64)
    floats = [Variant(graph_of(network, front_end, width), width, front_end) for width in (1.0, 0.7, 0.3)]
    offline = FloatFrameLoop(
        front_end, front_end.enhancer([lambda frames: network(torch.from_numpy(frames)[None], 0.7)[0].detach().numpy()])
    )
    np.testing.assert_allclose(Runtime(write_tflite(floats[1])).frame_loop()(noisy), offline(noisy), atol=1e-6)
    return Study(floats, [noisy[:8000]]).quantized("int8")


def test_another_slimmable_network_matches_tflm_at_every_width(odd_widths, core):
    assert_network_matches_tflm(odd_widths, core)
