"""A user's torch model, from its factory to the firmware. The oracle is the offline model between torch's own STFTs."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import user_models
from helpers import SMALL_FRONT_END, assert_files_match_tflm
from stapes import pipeline
from stapes.audio.metrics import si_sdr
from stapes.audio.streaming import enhance_samples
from stapes.pipeline.loading.build import built
from stapes.pipeline.loading.model import float_loops

MASK, COMPLEX = ({**SMALL_FRONT_END, "io": io} for io in ("mask", "complex"))
FLAGS = [f"--{key}={value}" for key, value in MASK.items()]


def offline(module, samples, io):
    samples, window = torch.from_numpy(samples), torch.hann_window(64)
    if io == "waveform":
        return module(samples[None, None])[0, 0].detach().numpy()
    spectra = torch.stft(samples, 64, 32, window=window, pad_mode="constant", return_complex=True)[None]
    if io == "mask":
        spectra = spectra * module(spectra.abs().mT).mT
    else:
        spectra = torch.view_as_complex(module(torch.view_as_real(spectra)).contiguous())
    return torch.istft(spectra[0], 64, 32, window=window).detach().numpy()


@pytest.mark.parametrize(
    ("name", "front_end"),
    [
        ("masker", MASK),
        ("with_lstm", MASK),
        ("centred", MASK),
        ("averaging", MASK),
        ("deep_filter", COMPLEX),
        ("dual_path", COMPLEX),
        ("waveform", {"io": "waveform", "fft": 32, "hop": 32, "window": "none"}),
    ],
)
def test_an_offline_model_streams_as_it_runs_offline(name, front_end, noisy, short_calibration):
    model = built(pipeline.Settings(model=f"user_models:{name}", calib=short_calibration, **front_end))
    made, samples = getattr(user_models, name)(), noisy[:8000]
    expected = offline(made[0] if isinstance(made, tuple) else made, samples, front_end["io"])
    in_float, in_firmware = (
        enhance_samples(samples, loop, model.front_end)
        for loop in (float_loops(model.floats[0].path)(), model.host.stream())
    )
    assert si_sdr(expected[:-128], in_float[:-128]) > 80
    assert si_sdr(expected[:-128], in_firmware[:-128]) > 25
    assert_files_match_tflm(model, noisy)


def test_a_factory_with_widths_deploys_each(cli, short_calibration, noisy):
    cli(
        "deploy",
        "user_models:slimmable",
        *FLAGS,
        "--calib",
        short_calibration,
        "--device",
        "cortex-m4",
        "--waive-sound",
    )
    wide, narrow = json.loads(Path("stapes-out/report.json").read_text())["variants"]
    assert (wide["name"], narrow["name"]) == ("w100", "w50")
    assert narrow["instructions_per_frame"] < wide["instructions_per_frame"]
    model = built(pipeline.Settings(model="stapes-out"))
    expected = offline(user_models.slimmable(0.5), noisy, "mask")
    assert si_sdr(expected, enhance_samples(noisy, model.host.stream(1), model.front_end)) > 25


def test_a_step_in_a_file_beside_the_settings(cli, noisy):
    Path("project").mkdir()
    Path("project/my_net.py").write_text("from user_models import step as build\n")
    lines = [f"{key} = {json.dumps(value)}" for key, value in (MASK | {"model": "my_net.py:build"}).items()]
    Path("project/stapes.toml").write_text("\n".join(lines))
    cli("export", "--config", "project/stapes.toml")
    soundfile.write("in.wav", noisy[:3200], 16000, "FLOAT")
    cli("enhance", "stapes-out", "in.wav", "out.wav", "--runtime", "float")
    step, (_, hidden) = user_models.step()

    def over_time(frames):
        masks, state = [], hidden
        for frame in frames.unbind(1):
            mask, state = step(frame, state)
            masks.append(mask)
        return torch.stack(masks, 1)

    np.testing.assert_allclose(
        soundfile.read("out.wav")[0][:-64], offline(over_time, noisy[:3200], "mask")[:-64], atol=1e-6
    )


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("bidirectional", "GRU 'cell' at user_models.py:33: it looks ahead"),
        ("unusual", "2 nodes that Stapes cannot convert: special_i0 at user_models.py:111: not supported; digamma at"),
        ("broken", "FileNotFoundError: weights.pt"),
        ("missing", "has no attribute 'missing'"),
    ],
)
def test_what_cannot_stream_is_refused(cli, name, complaint):
    assert complaint in cli("export", f"user_models:{name}", *FLAGS, status=2)
    assert not Path("stapes-out").exists()


def test_fine_tuning_wins_back_sound_and_keeps_the_float_model(cli, short_calibration):
    """On a model that int8 harms, and that uses `.T`."""
    models = [
        built(
            pipeline.Settings(
                model="user_models:bands", calib=short_calibration, precision="int8", fine_tune=steps, **MASK
            )
        )
        for steps in (0, 30)
    ]
    plain, tuned = (model.quantized[0] for model in models)
    assert models[0].floats[0].path == models[1].floats[0].path
    assert plain.path.read_bytes() != tuned.path.read_bytes()
    assert tuned.variant.precision.distortion_db < plain.variant.precision.distortion_db - 0.5
    assert "module:factory" in cli("quantize", "--fine-tune", 5, status=2)
