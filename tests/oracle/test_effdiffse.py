"""EffDiffSE+: its size beside the paper's, its switches, and the bundled causal model in the firmware."""

import numpy as np
import pytest
import torch
from corpora import stirred
from helpers import assert_files_match_tflm, require_core
from stapes import pipeline
from stapes.audio.files import to_pcm
from stapes.audio.front_ends.noise_source import NoiseSource
from stapes.audio.metrics import si_sdr
from stapes.audio.streaming import enhance_samples
from stapes.export.denoiser import in_onnx_runtime
from stapes.firmware_harness.building.image import build_image
from stapes.firmware_harness.runners.emulation import emulate
from stapes.firmware_harness.targets.cores import CORES
from stapes.graph.macs import graph_macs
from stapes.models import BUNDLED
from stapes.models.checkpoint import Checkpoint, ModelSpec
from stapes.models.effdiffse import bridge_weights
from stapes.pipeline.loading.build import built
from stapes.pipeline.loading.load import load
from stapes.pipeline.loading.systems import float_systems

SWITCHES = ("bridge", "learned_start", "sub_band", "sub_pixel", "snake", "interaction")


def parameters(network):
    return sum(each.numel() for each in network.parameters())


def test_the_bridge_is_jukics():
    assert bridge_weights(0.3) == pytest.approx([0.865603, 0.134397, 0.374509], abs=1e-6)
    assert bridge_weights(0.5) == pytest.approx([0.722222, 0.277778, 0.491804], abs=1e-6)


@pytest.mark.long
def test_the_papers_size_exports(tmp_path):
    spec = ModelSpec(architecture="effdiffse-paper")
    network = stirred(spec.build())
    Checkpoint(spec, network).save(tmp_path / "paper.safetensors")
    (stored,) = load(pipeline.Settings(model=pipeline.export(pipeline.Settings(model="paper.safetensors")))).floats
    assert parameters(network) == pytest.approx(9.40e6, rel=0.03)
    assert graph_macs(stored.variant.graph) / 64 * 125 == pytest.approx(3.84e9, rel=0.03)
    planes = 0.1 * torch.randn(1, 4, 64, 257)
    assert (
        si_sdr(network(planes).detach().numpy().ravel(), in_onnx_runtime(stored.variant)(planes.numpy(), 0).ravel())
        > 60
    )


@pytest.mark.parametrize("switch", SWITCHES)
@pytest.mark.parametrize("architecture", ["effdiffse", "effdiffse-paper"])
def test_each_ablation_is_another_network_whose_every_weight_learns(architecture, switch):
    torch.manual_seed(0)
    whole, cut = (
        ModelSpec(architecture=architecture, sizes={"channels": (4, 8), **each}).build() for each in ({}, {switch: 0})
    )
    stirred(cut).train()(torch.randn(1, 4, 3, 257)).square().sum().backward()
    assert parameters(cut) != parameters(whole) and all(each.grad.any() for each in cut.parameters())


def test_the_noise_is_white_and_of_the_right_size_in_any_blocks():
    whole, source = NoiseSource().draw((200_000,)), NoiseSource()
    np.testing.assert_array_equal(np.concatenate([source.draw((7,)), source.draw((93,))]), whole[:100])
    assert abs(whole.mean()) < 0.01 and whole.var() == pytest.approx(0.5, rel=0.01)
    assert all(abs(np.corrcoef(whole[lag:], whole[:-lag])[0, 1]) < 0.01 for lag in (1, 2, 514))


def test_the_bundled_model_is_causal_and_hears_its_noise():
    network, planes = Checkpoint.load(BUNDLED["effdiffse"]).network, torch.randn(1, 4, 12, 257, requires_grad=True)
    network(planes, 0.5)[:, :, 7].sum().backward()
    assert not planes.grad[:, :, 8:].any() and planes.grad[:, :2, 0].any() and planes.grad[:, 2:, 7].any()


@pytest.fixture(scope="module")
def bundled():
    return built(pipeline.Settings(model="effdiffse"))


def test_the_firmware_follows_the_float_model_and_its_files_run_in_tflm(bundled, noisy):
    for index, loops in enumerate(float_systems(bundled).values()):
        plain, firmware = (
            enhance_samples(noisy, each, bundled.front_end) for each in (loops()(), bundled.host.stream(index))
        )
        assert si_sdr(plain, firmware) > 25
    assert_files_match_tflm(bundled, noisy)


def test_its_sines_are_tables(bundled):
    ops = {op for width in bundled.library("dsp").network.widths for layer in width.layers for op in layer.ops}
    assert "table" in ops and "sin" not in ops


def test_the_noise_source_gives_the_same_pcm_on_helium(bundled, noisy):
    core, pcm = CORES[require_core("cortex-m55")], to_pcm(noisy[8192:12288])
    image = build_image(bundled.library(core.instruction_set), core)
    np.testing.assert_array_equal(emulate(image, 0, pcm).outputs, bundled.host.stream().run(pcm))


@pytest.mark.long
def test_it_fits_an_stm32h743_in_512_kb():
    report = pipeline.profile(pipeline.Settings(model="effdiffse"))
    assert report.widest_that_fits == "w100" and report.image.flash_bytes <= 512_000
    assert any(layer.name == "noise source" for layer in report.variants[0].layers)
