"""Microphones, references, controls and side outputs, from the flags to the C. The oracle is ONNX Runtime."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers import build, require_core, run
from onnx import TensorProto
from onnx_oracle import FLAGS, MASK, MASK_FRONT_END, unfused_session
from onnx_programs import graph_of, loaded, save
from stapes import pipeline
from stapes.audio.files import from_pcm, to_pcm
from stapes.audio.metrics import si_sdr
from stapes.pipeline.loading.build import built

PRODUCT = """
    both = Concat mic far {'axis': 1}
    level = Sqrt both
    fed = MatMul level first
    total = Add fed state_in
    state_out = Tanh total
    scores = MatMul state_out second
    steered = Mul scores strength
    y = Sigmoid steered
    opinion = MatMul state_out third
    voice = Sigmoid opinion"""
PORTS = ["--audio", "mic", "--audio", "far", "--set", "strength=1:0:3"]
MAIN = """#include <stdio.h>
#include "stapes_blocks.h"
#include "board/stapes_board.h"
int main(void) {
    static stapes_state state; static stapes_blocks adapter; int16_t pcm[STAPES_HOP * STAPES_CHANNELS];
    stapes_init(&state);
    stapes_blocks_init(&adapter, STAPES_HOP);
    if (stapes_self_test(0, 0) || !stapes_set_control(&state, STAPES_CONTROL_STRENGTH, 3.5f)) return 1;
    for (int hop = 0; fread(pcm, sizeof pcm, 1, stdin); hop++) {
        if (hop == 50 && stapes_set_control(&state, STAPES_CONTROL_STRENGTH, 2.5f)) return 2;
        stapes_process_block(&state, &adapter, pcm, pcm);
        fwrite(pcm, 2, STAPES_HOP, stdout);
        fwrite(stapes_side_output(&state, STAPES_OUTPUT_VOICE), 4, 2, stdout);
    }
}"""


def save_product():
    inputs = {"far": [1, 33], "strength": [1], "mic": [1, 33], "state_in": [1, 6]}
    save(
        PRODUCT,
        inputs,
        {"voice": [1, 2], "y": [1, 33], "state_out": [1, 6]},
        first=(66, 6),
        second=(6, 33),
        third=(6, 2),
    )


def two_channels(noisy):
    return from_pcm(to_pcm(np.stack([noisy[8000:11200], noisy[20000:23200]], 1)))


def in_onnx_runtime(samples, strengths):
    """The enhanced audio as a stream gives it, and the side output."""
    session, state, frames, voices = unfused_session("step.onnx"), np.zeros((1, 6), "f4"), [], []
    spectra = [MASK_FRONT_END.spectra(np.pad(each, (32, 0))) for each in samples.T]
    for mic, far, strength in zip(*spectra, strengths, strict=True):
        feed = {"mic": np.abs(mic)[None], "far": np.abs(far)[None], "strength": np.full(1, strength, "f4")}
        voice, mask, state = session.run(None, feed | {"state_in": state})
        frames.append(np.fft.irfft(mic * mask[0]))
        voices.append(voice[0])
    return MASK_FRONT_END.overlap_add(np.array(frames))[: len(samples)], np.array(voices)


@pytest.fixture(scope="module")
def product(tmp_path_factory, noisy):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("product"))
        save_product()
        Path("calib").mkdir()
        soundfile.write("calib/one.wav", np.stack([noisy[:16000], noisy[16000:]], 1), 16000)
        ports = {"audio": ["mic", "far"], "set": {"strength": "1:0:3"}, "calib": "calib", "tolerance_db": -40}
        pipeline.deploy(
            pipeline.Settings(model="step.onnx", **MASK, **ports, device=require_core("cortex-m55"), waive_sound=True)
        )
    return folder / "stapes-out"


def test_the_c_takes_both_channels_and_a_control_and_gives_a_side_output(product, noisy):
    save_product()
    samples, firmware = two_channels(noisy), product / "firmware"
    program = build(MAIN, *firmware.glob("*.c"), firmware / "board/stapes_self_test.c")
    hops = np.frombuffer(run([program], input=to_pcm(samples).tobytes()), [("pcm", "i2", 32), ("voice", "f4", 2)])
    audio, voices = in_onnx_runtime(samples, [1] * 50 + [2.5] * 50)
    assert si_sdr(audio, from_pcm(hops["pcm"].ravel())) > 35 > si_sdr(audio, in_onnx_runtime(samples, [1] * 100)[0])
    np.testing.assert_allclose(hops["voice"], voices, atol=0.01)


@pytest.mark.parametrize("runtime", ["firmware", "float"])
def test_enhance_writes_one_channel_and_the_side_outputs(cli, product, noisy, runtime):
    save_product()
    soundfile.write("in.wav", samples := two_channels(noisy), 16000)
    cli(
        "enhance",
        product,
        "in.wav",
        "out.wav",
        "--set",
        "strength=2",
        "--side-outputs-csv",
        "sides.csv",
        "--runtime",
        runtime,
    )
    audio, voices = in_onnx_runtime(samples, [2] * 100)
    assert si_sdr(audio[32:], soundfile.read("out.wav")[0][:-32]) > 35
    rows = list(csv.DictReader(Path("sides.csv").read_text().splitlines()))[:100]
    np.testing.assert_allclose([[float(row[f"voice[{at}]"]) for at in (0, 1)] for row in rows], voices, atol=0.01)


def test_the_report_and_the_gate_follow(cli, product):
    report = json.loads((product / "report.json").read_text())
    assert report["variants"][0]["precision"]["outputs"]["voice"]["mean_error"] < 0.01
    assert "is a control from 0 to 3" in (product / "report.html").read_text()
    check = ["check", product, "--baseline", "baseline.json", "--device", "cortex-m55", "--waive-sound"]
    cli(*check, "--update")
    baseline = json.loads(Path("baseline.json").read_text())
    baseline["widths"]["w100"]["output_db"]["voice"] += 10
    Path("baseline.json").write_text(json.dumps(baseline))
    assert "voice against float" in cli(*check, status=1)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ([], "name each audio input with --audio"),
        (PORTS[:4], "write --set strength=VALUE"),
        ([*PORTS[:4], "--set", "strength=4:0:3"], "must lie between 0 and 3"),
        ([*PORTS[:4], "--set", "strength=high"], "needs a number"),
        ([*PORTS, "--set", "strenght=1"], "--set names the input 'strenght'"),
        ([*PORTS, "--start", "far=1"], "not a state"),
        ([*PORTS, "--start", "state_in=three.npy"], "but 3 values are given"),
        ([*PORTS, "--shape", "mic=33"], "has 2 axes"),
        ([*PORTS, "--features", "__import__('os')"], "--features cannot hold"),
        ([*PORTS, "--calib", "."], "takes 2 channels, but"),
    ],
)
def test_wrong_flags_name_their_cause(cli, noisy, flags, complaint):
    save_product()
    np.save("three.npy", np.ones(3))
    soundfile.write("mono.wav", noisy, 16000)
    assert complaint in cli("quantize", "step.onnx", *FLAGS, *flags, status=2)


def test_a_held_input_and_a_settings_file(noisy):
    save_product()
    Path("project").mkdir()
    np.save("project/strength.npy", [0.5])
    lines = [
        f"{key} = {json.dumps(value)}"
        for key, value in (MASK | {"model": "../step.onnx", "audio": ["mic", "far"]}).items()
    ]
    Path("project/stapes.toml").write_text("\n".join([*lines, "set = {strength = 'strength.npy'}"]))
    front_end, loop = loaded(**pipeline.Settings.load(Path("project/stapes.toml")).model_dump(exclude_defaults=True))
    assert not front_end.controls
    assert si_sdr(in_onnx_runtime(two_channels(noisy), [0.5] * 100)[0], loop(two_channels(noisy))) > 80


@pytest.mark.parametrize(
    ("io", "shape", "axis"),
    [("complex", [1, 3, 33, 2], 1), ("complex", [2, 33, 3], 2), ("mask", [1, 33, 3], 2), ("waveform", [64, 3], 1)],
)
def test_each_microphone_reaches_its_place_on_the_axis(noisy, io, shape, axis):
    """The model gives the last one back, or for a mask its magnitudes."""
    save(f"y = Gather x last {{'axis': {axis}}}", {"x": shape}, {"y": None}, last=2)
    samples = from_pcm(to_pcm(noisy[8000:17600].reshape(3, -1).T))
    settings = pipeline.Settings(
        model="step.onnx", **MASK | {"io": io}, channels=3, precision="int16x8", device="cortex-m4"
    )
    first, _, last = (MASK_FRONT_END.spectra(np.pad(each, (32, 0))) for each in samples.T)
    expected = MASK_FRONT_END.overlap_add(np.fft.irfft(first * np.abs(last) if io == "mask" else last))[:-32]
    assert si_sdr(expected, built(settings).host.stream()(samples)) > 35
    assert pipeline.profile(settings).variants[0].instructions_per_frame


def test_a_second_stage_gets_the_reference_too(noisy):
    save(
        "d = Sub estimate played \n y = Mul d half", {"played": [1, 64], "estimate": [1, 64]}, {"y": [1, 64]}, half=0.5
    )
    Path("step.onnx").rename("second.onnx")
    save(
        "a = Add near far \n z = Mul a zero \n y = Add z one",
        {"near": [1, 33], "far": [1, 33]},
        {"y": [1, 33]},
        zero=0.0,
        one=1.0,
    )
    flags = MASK | {"window": "none", "second_stage": "second.onnx", "audio": ["near", "far", "estimate", "played"]}
    samples, model = two_channels(noisy), built(pipeline.Settings(model="step.onnx", **flags, precision="int16x8"))
    assert si_sdr((samples[:, 0] - samples[:, 1])[:-32], model.host.stream()(samples)[32:]) > 45


def test_a_finished_hop_in_place_of_a_frame(noisy, short_calibration):
    save("y = Slice x start stop one", {"x": [1, 64]}, {"y": [1, 16]}, start=[40], stop=[56], one=[1])
    flags = {
        "io": "waveform",
        "fft": 64,
        "hop": 16,
        "window": "none",
        "calib": short_calibration,
        "precision": "int16x8",
    }
    model = built(pipeline.Settings(model="step.onnx", **flags))
    assert model.front_end.delay == 8
    assert si_sdr(noisy[:-8], model.host.stream()(noisy)[8:]) > 45


def test_features_by_a_formula(noisy):
    save("y = Sigmoid x", {"x": [1, 33]}, {"y": [1, 33]})
    spectra = MASK_FRONT_END.spectra(np.pad(noisy, (32, 0)))
    masks = 1 / (1 + np.exp(-np.log10(np.maximum(np.abs(spectra) ** 2, 1e-4)) / 2))
    actual = loaded(**MASK, features="log10(max(x**2, 1e-4)) / 2")[1](noisy)
    assert si_sdr(MASK_FRONT_END.overlap_add(np.fft.irfft(spectra * masks))[:-32], actual) > 80


def test_a_detector_with_no_front_end_quantizes_from_arrays(cli, core):
    """It has an open axis, a rate, a state that starts off zero, and a branch that its own result decides."""
    strict = graph_of("z = MatMul memory_out strict \n s = Sigmoid z", {}, {"s": [1, 1]})
    plain = graph_of("same = Identity first", {}, {"same": [1, 1]})
    body = """fed = MatMul x across \n total = Add fed memory_in \n memory_out = Tanh total
        z1 = MatMul memory_out usual
        first = Sigmoid z1 \n is_wide = Equal rate wide \n over = Greater first half \n fires = And over is_wide
        score = If fires {'then_branch': one, 'else_branch': other}"""
    inputs = {"x": [1, "length"], "memory_in": [1, 8], "rate": (TensorProto.INT64, [])}
    constants = {
        "across": (24, 8),
        "usual": (8, 1),
        "strict": (8, 1),
        "wide": 16000,
        "half": 0.5,
        "one": strict,
        "other": plain,
    }
    save(body, inputs, {"score": [1, 1], "memory_out": [1, 8]}, **constants)
    calibration, frames = np.random.default_rng(0).normal(size=(2, 200, 1, 24)).astype("f4")
    np.savez("calib.npz", x=calibration)
    np.savez("in.npz", x=frames)
    flags = ["--calib", "calib.npz", "--start", "memory_in=0.5", "--device", core]
    assert "--set rate=VALUE" in cli("compile", "step.onnx", *flags, status=2)
    cli("compile", "step.onnx", *flags, "--set", "rate=16000")
    cli("run", "stapes-out", "--inputs", "in.npz", "--outputs", "out.npz", "--device", core)
    session, expected = unfused_session("step.onnx"), [[None, np.full((1, 8), 0.5, "f4")]]
    for frame in frames:
        expected.append(session.run(None, {"x": frame, "memory_in": expected[-1][1], "rate": np.array(16000)}))
    for name, wanted in zip(("score", "memory_out"), zip(*expected[1:], strict=True), strict=True):
        assert np.abs(np.load("out.npz")[name] - wanted).mean() < 0.01


def test_every_unknown_operator_is_listed_at_once(cli):
    program = "a = Mystery x {'domain': 'ours'} \n b = Relu a \n c = Riddle b {'domain': 'ours'} \n y = Det c"
    save(program, {"x": [1, 33]}, {"y": [1, 33]})
    wanted = "3 nodes that Stapes cannot convert: Mystery 'a': not supported; Riddle 'c': not supported; Det 'y'"
    assert wanted in cli("export", "step.onnx", status=2)
