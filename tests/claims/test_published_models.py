"""GTCRN and DTLN, one deploy each with the bundled calibration audio."""

import json
from pathlib import Path

import own_models
import pytest
from commands import flags
from heard import clean_and_enhanced, clean_and_noisy, mean_pesq
from helpers import assert_files_match_tflm, require_core
from onnx_oracle import in_onnx_runtime
from quality import copy_pairs
from stapes import pipeline
from stapes.audio.metrics import si_sdr
from stapes.export.tflite.runtime import open_interpreter
from stapes.pipeline.loading.build import built
from stapes.pipeline.loading.load import load
from stapes.pipeline.loading.model import float_loops
from tflite_builder import Tflm

DTLN_IN_FLOAT = 2.427
"""The published files' PESQ on every pair."""


@pytest.fixture(scope="module", params=["GTCRN", "DTLN"])
def published(request, shared, tmp_path_factory):
    """Scored on every eighth test pair, to be quick."""
    folder, settings = tmp_path_factory.mktemp("published"), own_models.shared_models(shared)[request.param]
    pipeline.deploy(pipeline.Settings(**settings, **copy_pairs(shared, folder, 8), out=folder / "out"))
    return request.param, folder / "out", built(pipeline.Settings(model=folder / "out"))


def test_the_firmware_keeps_the_quality_and_fits(published):
    report = json.loads((published[1] / "report.json").read_text())
    (variant,) = report["variants"]
    in_float, in_firmware = (variant["quality"][kind]["pesq"] for kind in ("float", "int8"))
    assert in_float > report["evaluation"]["unprocessed"]["pesq"] + 0.2
    # DTLN lies too near this claim to be judged on a share of the pairs, so the next test takes them all.
    assert published[0] == "DTLN" or abs(in_firmware - in_float) <= 0.02
    assert in_firmware > report["evaluation"]["unprocessed"]["pesq"] + 0.2
    assert variant["verdict"] == "fits"
    assert variant["ram_bytes"] <= 128_000


@pytest.mark.long
@pytest.mark.parametrize("published", ["DTLN"], indirect=True)
def test_dtln_keeps_its_quality_on_every_pair(published, shared):
    assert abs(mean_pesq(clean_and_enhanced(published[2], clean_and_noisy(shared))) - DTLN_IN_FLOAT) <= 0.02


def test_every_exported_file_runs_and_the_firmware_is_tflm_bit_for_bit(published, noisy):
    _, out, model = published
    files = list(out.rglob("*.tflite"))
    assert len(files) == 2 + 4 * (model.front_end.stages - 1)
    for content in (path.read_bytes() for path in files):
        open_interpreter(content).invoke()
        oracle = Tflm(content)
        oracle.step({name: oracle.zeros(name) for name in oracle.inputs})
    assert_files_match_tflm(model, noisy, "cortex-m4", frames=6)
    assert_files_match_tflm(model, noisy, frames=60)


def test_no_dense_layer_is_one_that_cmsis_nn_refuses(published):
    """Its 16-bit FULLY_CONNECTED takes one scale alone."""
    nodes = [node for node in published[2].quantized[0].variant.graph.nodes if node.output.dtype == "int16"]
    assert all(len(node.inputs[1].quant.scales) == 1 for node in nodes if node.op == "dense")
    assert any(node.op == "conv" for node in nodes)


@pytest.mark.long
def test_ten_rough_minutes_do_not_drift(published, shared):
    closeness = own_models.closeness_by_minute(published[2], own_models.rough_minute(shared), float_minutes=2)
    assert closeness[-1].mean() > closeness[0].mean() - 1
    assert closeness[-1].min() > 10


def test_the_cost_on_cortex_m55(published):
    name, out, model = published
    (variant,) = pipeline.profile(pipeline.Settings(model=out, device=require_core("cortex-m55"))).variants
    assert variant.instructions_per_frame <= {"GTCRN": 290_000, "DTLN": 297_000}[name]
    assert len(model.library("helium").network.definitions) < 400, "a loop was not rolled up"


def test_both_gtcrn_files_stream_as_in_onnx_runtime(shared, noisy):
    for name, settings in own_models.shared_models(shared).items():
        if name.startswith("GTCRN"):
            stored = load(pipeline.Settings(**settings)).floats[0]
            expected = in_onnx_runtime(settings["model"], stored.variant.front_end, noisy)
            assert si_sdr(expected, float_loops(stored.path)()(noisy)) > 80


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        pytest.param(
            "GTCRN",
            "--precision=int8",
            "quantizing makes the firmware clearly worse than float",
            marks=pytest.mark.long,
        ),
        ("DTLN", "--rate=8000", "the model itself makes the audio worse"),
    ],
)
def test_ruined_sound_fails_the_verdict_unless_it_is_waived(
    cli, shared, short_calibration, one_pair, name, change, cause
):
    command = [
        "deploy",
        *flags(own_models.shared_models(shared)[name]),
        change,
        "--calib",
        short_calibration,
        *one_pair,
    ]
    assert cause in cli(*command, "--device", "host", status=1)
    assert "Sound is waived" in cli("deploy", "stapes-out", "--device", "host", "--waive-sound", *one_pair)
    (variant,) = json.loads(Path("stapes-out/report.json").read_text())["variants"]
    assert variant["sound"]["is_waived"] and cause in variant["sound"]["faults"][0]
