"""Models that take plain audio and do their own Fourier transforms, and front ends that a file tells."""

import numpy as np
import pytest
import scipy.signal
import torch
import whole_enhancers
from onnx_oracle import unfused_session
from onnx_programs import loaded, save
from stapes import pipeline
from stapes.audio.metrics import si_sdr
from stapes.audio.streaming import enhance_samples
from stapes.graph.macs import graph_macs
from stapes.pipeline.loading.load import load
from torch import nn

SIZE = 64
HANN = scipy.signal.get_window("hann", SIZE)
WAVES = np.exp(-2j * np.pi * np.outer(range(33), range(SIZE)) / SIZE)
PLANES = np.vstack([WAVES.real, WAVES.imag]) * HANN
BACK = PLANES * np.tile([1, *[2] * 31, 1], 2)[:, None] / SIZE / 1.5
GATED = """re im = Split bins {'axis': 1} \n a = Mul re re \n b = Mul im im \n power = Add a b \n gain = Sigmoid power
    gains = Concat gain gain {'axis': 1} \n kept = Mul bins gains"""


class Enhancer(nn.Module):
    def __init__(self, window, **transform):
        super().__init__()
        torch.manual_seed(0)
        self.cell, self.last, self.transform = nn.GRU(33, 8, batch_first=True), nn.Linear(8, 33), transform
        self.register_buffer("window", window)

    def masks(self, magnitudes):
        return (3 * self.last(self.cell(magnitudes.sqrt())[0])).sigmoid()

    def forward(self, samples):
        spectra = torch.stft(samples, SIZE, window=self.window, return_complex=True, **self.transform)
        kept = (
            torch.polar(spectra.abs() * self.masks(spectra.abs().mT).mT, spectra.angle())
            if "win_length" in self.transform
            else spectra * self.masks(spectra.abs().mT).mT
        )
        return torch.istft(kept, SIZE, window=self.window, length=samples.shape[-1], **self.transform)


class Masks(Enhancer):
    forward = Enhancer.masks


def after_silence(noisy):
    return np.concatenate([np.zeros(SIZE, "f4"), noisy[8000:12000]])


@pytest.mark.parametrize(
    ("window", "transform", "named"),
    [
        (torch.hann_window(SIZE).sqrt(), {"hop_length": 32}, "sqrt-hann"),
        (torch.hamming_window(SIZE), {"hop_length": 16, "normalized": True}, "hamming"),
        (torch.hann_window(48), {"hop_length": 16, "win_length": 48}, None),
    ],
)
def test_a_live_module_with_torchs_transforms_needs_no_flags(noisy, window, transform, named):
    module, samples = Enhancer(window, **transform).train(), after_silence(noisy)
    front_end, loop = loaded(module)
    assert (front_end.io, front_end.fft_size, front_end.hop) == ("complex", SIZE, transform["hop_length"])
    assert front_end.window == named or np.allclose(front_end.window, np.pad(window, 8), atol=1e-5)
    expected = module(torch.from_numpy(samples)[None])[0].detach().numpy()[:-128]
    assert si_sdr(expected, enhance_samples(samples, loop, front_end)[:-128]) > (70 if named else 35)
    assert module.training


def test_a_transform_in_the_model_costs_what_the_front_ends_does(short_calibration):
    window, settings = (
        torch.hann_window(SIZE).sqrt(),
        {"device": "cortex-m4", "calib": short_calibration, "precision": "int16x8"},
    )
    inside = pipeline.profile(pipeline.Settings(model=Enhancer(window, hop_length=32), **settings))
    flags = {"io": "mask", "fft": SIZE, "hop": 32, "window": "sqrt-hann"}
    outside = pipeline.profile(pipeline.Settings(model=Masks(window), **flags, **settings))
    assert inside.variants[0].macs_per_frame == outside.variants[0].macs_per_frame
    assert inside.variants[0].instructions_per_frame < 1.1 * outside.variants[0].instructions_per_frame


OFFLINE = {
    "convolution": f"""bins = Conv x filters {{'strides': [16], 'pads': [48, 0]}} \n {GATED}
        whole = ConvTranspose kept back {{'strides': [16]}} \n y = Slice whole trimmed end two""",
    "STFT": f"""row = Reshape x column \n padded = Pad row lead \n s = STFT padded hop window
        t = Transpose s {{'perm': [0, 3, 2, 1]}} \n bins = Reshape t planes \n {GATED}
        whole = ConvTranspose kept back {{'strides': [16]}} \n y = Slice whole trimmed end two""",
}


@pytest.mark.parametrize("kind", OFFLINE)
def test_an_offline_file(noisy, kind):
    constants = {
        "filters": PLANES[:, None],
        "back": BACK[:, None],
        "trimmed": [48],
        "end": [2**30],
        "two": [2],
        "hop": 16,
    }
    constants |= {"column": [1, -1, 1], "lead": [0, 48, 0, 0, 0, 0], "window": HANN, "planes": [1, 66, -1]}
    save(OFFLINE[kind], {"x": [1, 1, "length"]}, {"y": [1, 1, "length"]}, **constants)
    samples, (front_end, loop) = 20 * noisy[8000:12000], loaded()
    assert (front_end.io, front_end.window, front_end.hop, front_end.delay) == ("complex", "hann", 16, 48)
    expected = unfused_session("step.onnx").run(None, {"x": samples[None, None]})[0].ravel()[:-128]
    assert si_sdr(expected, enhance_samples(samples, loop, front_end)[:-128]) > 70
    assert graph_macs(load(pipeline.Settings(model="step.onnx")).floats[0].variant.graph) == 0


STEPS = {
    "matrix": f"bins = MatMul frame filters \n {GATED} \n out = MatMul kept back",
    "DFT": """w = Mul frame window \n c = Reshape w column \n s = DFT c \n size = ReduceL2 s {'axes': [2]}
        gain = Sigmoid size \n kept = Mul s gain \n i = DFT kept {'inverse': 1} \n real = Gather i zero {'axis': 2}
        out = Mul real window""",
}


@pytest.mark.parametrize("kind", STEPS)
def test_a_step_that_keeps_its_own_history_and_overlap(noisy, kind):
    program = f"""frame = Concat history_in x {{'axis': 1}} \n old history_out = Split frame {{'axis': 1}}
        {STEPS[kind]} \n head tail_out = Split out {{'axis': 1}} \n y = Add head tail_in"""
    ports = ({name: [1, 32] for name in side.split()} for side in ("x history_in tail_in", "y history_out tail_out"))
    save(program, *ports, filters=PLANES.T, back=BACK, window=HANN**0.5, column=[1, SIZE, 1], zero=0)
    session, states, expected, samples = (
        unfused_session("step.onnx"),
        np.zeros((2, 1, 32), "f4"),
        [],
        20 * noisy[8000:11200],
    )
    for hop in samples.reshape(-1, 1, 32):
        result, *states = session.run(None, {"x": hop, "history_in": states[0], "tail_in": states[1]})
        expected.append(result[0])
    front_end, loop = loaded(states={"tail_in": "tail_out", "history_in": "history_out"})
    assert (front_end.io, front_end.fft_size, front_end.delay) == ("complex", SIZE, 32)
    np.testing.assert_allclose(loop(samples), np.concatenate(expected), atol=2e-4)


def test_filters_that_are_no_transform_stay(noisy):
    program = """bands = Conv x filters {'strides': [16]} \n live = Relu bands
        y = ConvTranspose live filters {'strides': [16]}"""
    save(program, {"x": [1, 1, "length"]}, {"y": [1, 1, "length"]}, filters=(8, 1, 32))
    samples, (front_end, loop) = noisy[8000:11200], loaded(io="waveform", fft=32, hop=32, window="none")
    expected = unfused_session("step.onnx").run(None, {"x": samples[None, None]})[0].ravel()[:-32]
    assert front_end.io == "waveform"
    assert si_sdr(expected, enhance_samples(samples, loop, front_end)[:-32]) > 80


def test_metadata_gives_the_front_end_and_a_start(cli, noisy):
    metadata = {"n_fft": "64", "hop_length": "32", "window_type": "vorbis", "level_init": ",".join(["0.3"] * 33)}
    program = "old = Mul level_in most \n level_out = Add old x \n y = Div x level_out"
    save(
        program, {"x": [1, 33], "level_in": [1, 33]}, {"y": [1, 33], "level_out": [1, 33]}, metadata=metadata, most=0.99
    )
    assert "--io mask --fft 64 --hop 32 --window vorbis" in cli("export", "step.onnx")
    outputs = [
        loaded(**start)[1](noisy[:640]) for start in ({}, {"start": {"level_in": 0.3}}, {"start": {"level_in": 1}})
    ]
    assert np.array_equal(outputs[0], outputs[1]) and not np.allclose(outputs[0], outputs[2], atol=1e-6)
    assert loaded(hop=16)[0].hop == 16
    assert load(pipeline.Settings(model="step.onnx", io="none")).front_end is None


def test_a_trial_names_the_missing_flags(cli, shared):
    complaint = cli("deploy", shared / "models/gtcrn/gtcrn_simple.onnx", "--hop", 256, status=2)
    assert "needs --io, --fft, --window too" in complaint and "--io complex --fft 512 --hop 256 --window" in complaint


@pytest.mark.parametrize("name", ["hamming", "vorbis"])
def test_a_window_in_a_file_is_its_namesake(noisy, name):
    save("y = Sigmoid x", {"x": [1, 33]}, {"y": [1, 33]})
    sine = scipy.signal.get_window("cosine", SIZE, fftbins=False)
    np.save("window.npy", np.sin(np.pi / 2 * sine**2) if name == "vorbis" else scipy.signal.get_window(name, SIZE))
    named, read = (loaded(io="mask", fft=SIZE, hop=32, window=each)[1](noisy) for each in (name, "window.npy"))
    np.testing.assert_allclose(named, read, atol=1e-6)


def test_a_short_synthesis_window_shortens_the_delay(noisy):
    save("z = Mul x zero \n y = Add z one", {"x": [1, 33]}, {"y": [1, 33]}, zero=0.0, one=1.0)
    np.save("short.npy", scipy.signal.get_window("hann", 16))
    front_end, loop = loaded(io="mask", fft=SIZE, hop=8, window="low-delay", synthesis_window="short.npy")
    assert front_end.delay == 8
    np.testing.assert_allclose(enhance_samples(noisy, loop, front_end), noisy, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "channels", "io", "delay"),
    [
        ("DeepFilter", 1, "complex", 64),
        ("Compressed", 1, "complex", 32),
        ("PseudoInverse", 1, "complex", 48),
        ("Folded", 1, "complex", 32),
        ("LearnedFilters", 1, "waveform", 16),
        ("Beamformer", 2, "complex", 32),
    ],
)
def test_published_forms_need_no_flags(noisy, name, channels, io, delay):
    torch.manual_seed(0)
    module = getattr(whole_enhancers, name)()
    samples = np.stack([after_silence(noisy[5000 * at :]) for at in range(channels)], 1).squeeze()
    front_end, loop = loaded(module, channels=channels)
    assert (front_end.io, front_end.delay) == (io, delay)
    expected = module(torch.from_numpy(samples.T)[None])[0].detach().numpy()[: len(samples) - 128]
    assert si_sdr(expected, loop(samples)[delay:][: len(expected)]) > 60
