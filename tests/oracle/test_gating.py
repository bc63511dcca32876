"""Gated layers: the C skips closed channels, and still gives what TFLM gives for the masked dense graph."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from corpora import SMALL
from helpers import SMALL_FRONT_END, assert_files_match_tflm, require_core
from stapes import pipeline
from stapes.audio.files import to_pcm
from stapes.export.onnx.file import open_session
from stapes.firmware_harness.building.image import build_image
from stapes.firmware_harness.runners.emulation import emulate
from stapes.firmware_harness.targets.cores import CORES
from stapes.graph.gating.masks import gated_layers, masks_of
from stapes.models import BUNDLED
from stapes.models.checkpoint import Checkpoint
from stapes.models.dyncp import Gates
from stapes.models.smoothing import smooth
from stapes.pipeline.loading.build import built
from streams import harsh_pcm, masks_from
from tflite_builder import Builder, Tflm, assert_same


def own_gated(calibration, **more):
    return built(pipeline.Settings(model="user_models:gated", io="mask", calib=calibration, **SMALL_FRONT_END, **more))


def test_skipping_gives_the_masked_dense_graphs_outputs_and_masks(gated, noisy, core):
    assert_files_match_tflm(gated, noisy, core)


def test_the_exports_give_torchs_masks(gated_folder, gated, noisy):
    features = gated.front_end.features(gated.front_end.spectra(noisy[:16000]))[0]
    network, expected = Checkpoint.load(BUNDLED["conv-fsenet-dyncp"]).network, []
    for layer in (each for each in network.modules() if isinstance(each, Gates)):
        layer.register_forward_hook(lambda _layer, _inputs, gates: expected.append(gates[0].numpy()))
    with torch.no_grad():
        network(torch.from_numpy(features)[None], 0.5)
    assert 0.05 < np.mean(expected) < 0.3
    for name, most_flipped in (("w50", 1e-4), ("w50_int8", 0.02)):
        session = open_session(onnx.load(gated_folder / f"onnx/{name}.onnx"))
        feed, frames = {port.name: np.zeros(port.shape, np.float32) for port in session.get_inputs()}, []
        for frame in features:
            names = (port.name for port in session.get_outputs())
            results = dict(zip(names, session.run(None, feed | {"features": frame[None]}), strict=True))
            feed |= {name.replace("out", "in"): value for name, value in results.items() if name.startswith("state")}
            frames.append([results[f"gates{block}"][0] for block in range(9)])
        assert np.mean(np.swapaxes(frames, 0, 1) != expected) <= most_flipped


def test_rows_that_are_fixed_shut_are_zero_in_every_export_and_take_no_flash(gated, model):
    live = [len(mask.live) for mask in masks_of(gated.quantized[0].variant.graph)]
    for stored in gated.floats + gated.quantized:
        layers = gated_layers(stored.variant.graph)
        assert [int(each.layer.inputs[1].values.any(axis=1).sum()) for each in layers] == live
    core = CORES["cortex-m4"]
    ours, static = (
        build_image(each.library("dsp", each.quantized[:1]), core).constant_bytes for each in (gated, model)
    )
    gating_bytes = 9 * 16 * 128 + 50 * sum(live) + 10_000
    assert ours < static - 256 * (9 * 128 - sum(live)) + gating_bytes


@pytest.mark.parametrize("name", ["cortex-m4", "cortex-m55", "rv32imc"])
def test_no_audio_costs_more_than_the_worst_case(gated, noisy, name):
    core, pcm = CORES[require_core(name)], harsh_pcm(noisy)
    image = build_image(gated.library(core.instruction_set, gated.quantized[2:]), core)
    seen, forced = (emulate(image, 0, pcm, is_worst_case) for is_worst_case in (False, True))
    np.testing.assert_array_equal(seen.outputs, gated.host.stream(2).run(pcm))
    np.testing.assert_array_equal(seen.outputs, forced.outputs)
    assert (
        seen.instructions.max() < forced.instructions.min()
        and np.ptp(forced.instructions) < 0.01 * forced.instructions.min()
    )
    opened = np.hstack(masks_from(gated, pcm / 32768, 2)).sum(axis=1)
    assert np.corrcoef(opened, seen.instructions)[0, 1] > 0.95


def test_the_report_judges_by_the_worst_case_and_shows_the_spread(cli, gated_folder):
    flags = gated_folder, "--width", 0.25, "--device", "stm32f407"
    (variant,) = json.loads(cli("profile", *flags, "--json"))["variants"]
    assert (
        variant["instructions_per_frame"]
        > max(variant["instructions_by_frame"])
        > min(variant["instructions_by_frame"])
    )
    assert variant["macs_per_frame"] > variant["gating"]["mean_macs_per_frame"]
    assert all(part in cli("profile", *flags) for part in ("guaranteed worst", "99th percentile", "w25 over time"))


@pytest.mark.parametrize("precision", ["int8", "int16x8"])
def test_a_users_own_gates_are_found_and_skipped(precision, short_calibration, noisy, core):
    model = own_gated(short_calibration, precision=precision)
    layers = gated_layers(model.quantized[0].variant.graph)
    assert [(len(each.mask.live), each.gate.size) for each in layers] == [(14, 22), (10, 10)]
    assert model.library("dsp").files["stapes_network.c"].count("list_open_rows") == 2
    assert all(0 < each.mean() < 1 for each in masks_from(model, noisy))
    assert_files_match_tflm(model, noisy, core)


def test_a_cap_keeps_the_first_open_gates_in_the_graph_itself(short_calibration, noisy, core):
    free, capped = own_gated(short_calibration), own_gated(short_calibration, max_open=3)
    wanted, allowed = (masks_from(each, noisy) for each in (free, capped))
    assert wanted[0].sum(axis=1).max() > 3 == max(each.sum(axis=1).max() for each in allowed)
    assert np.mean(allowed[0] != wanted[0] * (wanted[0].cumsum(axis=1) <= 3)) < 0.02
    assert_files_match_tflm(capped, noisy, core)


def test_a_cap_lowers_the_guarantee_and_can_be_changed(cli, short_calibration, noisy):
    flags = [*(f"--{key}={value}" for key, value in SMALL_FRONT_END.items()), "--io=mask", "--calib", short_calibration]
    cli("quantize", "user_models:gated", *flags, "--max-open", 2, "--out", "two")
    cli("quantize", "two", "--calib", short_calibration, "--max-open", 6, "--out", "six")
    two, six = (
        pipeline.profile(pipeline.Settings(model=each, device="cortex-m4")).variants[0] for each in ("two", "six")
    )
    assert (two.gating.most_open, six.gating.most_open) == (4, 12)
    assert two.macs_per_frame < six.macs_per_frame and two.instructions_per_frame < six.instructions_per_frame
    image = build_image(built(pipeline.Settings(model="six")).library("dsp"), CORES["cortex-m4"])
    assert emulate(image, 0, to_pcm(noisy[:8000])).instructions.max() < six.instructions_per_frame
    assert "has no gated layers" in cli("export", "conv-fsenet", "--max-open", 4, status=2)


@pytest.mark.parametrize("seed", range(4))
def test_random_gated_files_match_tflm(seed, core):
    """With scales that are not tied, and a mask that two layers share."""
    rng, file = np.random.default_rng(seed), Builder()
    rows, columns = map(int, rng.integers(1, 40, 2))
    x = file.input((1, columns), 0.05, rng.integers(-128, 128))

    def dense(zero_point):
        weights = file.tensor(
            (rows, columns), rng.uniform(0.001, 0.003, rows), data=rng.integers(-127, 128, (rows, columns))
        )
        bias = file.tensor((rows,), 0.05 * weights.scale, dtype="int32", data=rng.integers(-999, 999, rows))
        return file.op(
            "FULLY_CONNECTED", [x, weights, bias], file.tensor((1, rows), 0.03, zero_point), "FullyConnected"
        )

    gain = file.tensor((1,), 2 / 0.03, data=[1])
    mask = file.op("MUL", [dense(-128), gain], file.tensor((1, rows), 1), "Mul", fusedActivationFunction=2)
    products = [file.op("MUL", [mask, dense(5)], file.tensor((1, rows), 0.021, -9), "Mul") for _ in range(1 + seed % 2)]
    Path("gated.tflite").write_bytes(content := file.file([*products, mask]))
    assert built(pipeline.Settings(model="gated.tflite")).library("dsp").network.has_gates
    inputs = Tflm(content).random_inputs(rng)
    assert_same(pipeline.run(pipeline.Settings(model="gated.tflite", device=core), inputs), Tflm(content).run(inputs))


def test_the_average_over_time_is_the_one_pole_filter():
    x, share = torch.randn(2, 37, 3, generator=torch.Generator().manual_seed(0)), torch.tensor([0.05, 0.5, 1])
    average, expected = torch.zeros(2, 3), []
    for frame in x.unbind(1):
        expected.append(average := average + share * (frame - average))
    torch.testing.assert_close(smooth(x, share), torch.stack(expected, 1))


@pytest.mark.long
def test_training_reaches_the_share_and_fixes_idle_gates_shut(settings, gated, noisy):
    brief = settings.model_copy(update={"steps": 2})
    static = pipeline.train(pipeline.ModelSpec(sizes=SMALL), brief, Path("static"))
    tuned = settings.model_copy(update={"start_from": static, "open_share": 0.3, "steps": 400, "validate_every": 400})
    spec = pipeline.ModelSpec(architecture="conv-fsenet-dyncp", sizes=SMALL, widths=(1,))
    network, seen = Checkpoint.load(pipeline.train(spec, tuned, Path("run"))).network, []
    layers = [each for each in network.modules() if isinstance(each, Gates)]
    for layer in layers:
        layer.register_forward_hook(lambda _layer, _inputs, gates: seen.append(gates.mean().item()))
    network(torch.from_numpy(gated.front_end.features(gated.front_end.spectra(noisy))[0])[None])
    assert np.mean(seen) == pytest.approx(0.3, abs=0.12)
    assert 0 < sum(int(each.live.sum()) for each in layers) < 3 * 16
