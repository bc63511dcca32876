"""The front ends of users' own models, in float against torch, and in the C against float."""

import numpy as np
import pytest
import torch
from helpers import require_core
from stapes.audio.files import from_pcm
from stapes.audio.front_ends.framing import FloatFrameLoop
from stapes.audio.front_ends.plain import PlainFrontEnd
from stapes.audio.streaming import enhance_samples
from stapes.graph.ir import Graph, Node, Tensor
from stapes.graph.passes.cleaning import side_by_side
from streams import harsh_pcm, outputs_on

FRONT_ENDS = [
    PlainFrontEnd(io=io, fft_size=size, hop=hop, window=window, stages=stages, sample_rate=rate)
    for io, size, hop, window, stages, rate in [
        ("complex", 512, 256, "sqrt-hann", 1, 16000),
        ("complex", 960, 480, "hann", 1, 48000),
        ("complex", 400, 160, "hann", 1, 16000),
        ("mask", 320, 160, "sqrt-hann", 1, 16000),
        ("mask", 480, 120, "hann", 1, 24000),
        ("mask", 512, 128, "none", 2, 16000),
        ("mask", 144, 96, "sqrt-hann", 1, 8000),
        ("waveform", 48, 48, "none", 1, 8000),
        ("waveform", 256, 64, "hann", 1, 16000),
        # LC3's frames of 7.5 ms, which end part of the way through a vector.
        ("mask", 360, 180, "vorbis", 1, 24000),
        ("mask", 120, 60, "hamming", 1, 8000),
        ("mask", 512, 100, "hann", 1, 16000),
        ("mask", 240, 60, "low-delay", 1, 16000),
        ("waveform", 60, 60, "none", 1, 8000),
    ]
]


def named(front_end):
    return f"{front_end.io}-{front_end.fft_size}-{front_end.hop}"


def scaling(shape, gains, op="mul"):
    x, y = Tensor("x", shape, stage=0), Tensor("y", shape, stage=0)
    return Graph([Node(op, [x, Tensor.constant("gains", gains.astype(np.float32))], y)], [x], [y])


@pytest.mark.parametrize("front_end", [each for each in FRONT_ENDS if each.io == "complex"], ids=named)
def test_the_float_loop_is_torchs_stft_and_istft(front_end, noisy):
    gains = np.random.default_rng(0).normal(size=(front_end.bins, 2)).astype(np.float32)
    actual = enhance_samples(noisy, FloatFrameLoop(front_end, front_end.enhancer([lambda x: x * gains])), front_end)
    size, hop, window = (
        front_end.fft_size,
        front_end.hop,
        torch.tensor(front_end.analysis_window(), dtype=torch.float32),
    )
    assert torch.allclose(window ** (2 if front_end.window == "sqrt-hann" else 1), torch.hann_window(size), atol=1e-6)
    # A stream's first frame ends after one hop, and torch's is centred on the first sample.
    lead = (size // 2 - hop) % hop
    spectra = torch.stft(torch.from_numpy(np.pad(noisy, (lead, 0))), size, hop, window=window, return_complex=True)
    changed = torch.view_as_complex(torch.view_as_real(spectra) * torch.from_numpy(gains)[:, None])
    expected = torch.istft(changed, size, hop, window=window).numpy()[lead:]
    np.testing.assert_allclose(actual[size:30000], expected[size:30000], atol=1e-5)


@pytest.mark.parametrize("front_end", FRONT_ENDS, ids=named)
def test_the_c_is_the_float_loop_and_the_same_on_every_core(front_end, noisy):
    rng, shapes = np.random.default_rng(0), front_end.port_shapes
    gains = [rng.uniform(-0.3, 1.2, shape).astype(np.float32) for shape in shapes]
    is_planar = front_end.fft_size == 400
    stages = [scaling(each.T.shape, each.T) if is_planar else scaling(each.shape, each) for each in gains]
    networks = [lambda x, own=own: x * own for own in gains]
    if front_end.io == "mask":
        stages[0], networks[0] = scaling(shapes[0], gains[0], "minimum"), lambda x: np.minimum(x, gains[0])
    for stage, graph in enumerate(stages):
        graph.inputs[0].stage = graph.outputs[0].stage = stage
    graphs = {"w100": side_by_side(*stages, "second/") if len(stages) == 2 else stages[0]}
    pcm = np.resize(harsh_pcm(noisy), len(harsh_pcm(noisy)) // front_end.hop * front_end.hop)
    expected = FloatFrameLoop(front_end, front_end.enhancer(networks))(from_pcm(pcm))
    on_host = outputs_on("host", graphs, front_end, 0, pcm)
    np.testing.assert_allclose(on_host.view(np.int16).ravel(), (expected * 2**15).clip(-32768, 32767), atol=1.5)
    for core in ("cortex-m4", require_core("cortex-m55"), "rv32imc"):
        np.testing.assert_array_equal(outputs_on(core, graphs, front_end, 0, pcm[: 6 * front_end.hop]), on_host[:6])


@pytest.mark.parametrize("gain", [300, 3e4, 1e30, np.nan])
def test_a_wild_network_saturates_or_is_muted_but_never_wraps(gain, noisy):
    front_end = PlainFrontEnd(io="complex", fft_size=256, hop=64, window="hann")
    graph = scaling((129, 2), np.zeros(1), "div") if np.isnan(gain) else scaling((129, 2), np.full(1, gain))
    pcm = harsh_pcm(noisy)
    output = outputs_on("host", {"w100": graph}, front_end, 0, pcm).view(np.int16).ravel()[front_end.delay :]
    loud = np.abs(pcm[: len(output)].astype(int)) > 2000
    assert (np.sign(output[loud]) * np.sign(pcm[: len(output)][loud]) >= 0).all()
    assert (np.abs(output[loud].astype(int)) > 32000).all() if gain == 300 else gain < 1e6 or not output.any()


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--io mask --fft 448 --hop 224 --window hann", "no prime factor but 2, 3 and 5"),
        ("--io mask --fft 512 --hop 512 --window hann", "must overlap by more"),
        ("--io mask --fft 512 --hop 101 --window hann", "must be even"),
        ("--io spectrum --fft 512 --hop 256 --window hann", "'complex', 'mask', 'waveform' or 'none'"),
        ("--io mask --fft 512 --hop 256 --window hann --rate 4000", "8000"),
        ("--io mask --fft 512 --hop 256 --window hann", "has a front end of its own"),
    ],
)
def test_a_front_end_that_cannot_be_is_refused(cli, deployed, flags, complaint):
    assert complaint in cli("export", deployed, *flags.split(), status=2)
