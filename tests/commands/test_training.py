import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from corpora import SMALL
from stapes import pipeline
from stapes.audio.files import read_mono
from stapes.audio.front_ends.features import FrontEnd
from stapes.audio.metrics import estoi, wideband_pesq
from stapes.audio.mixing import scale_to_snr
from stapes.core.errors import InputError
from stapes.models.checkpoint import Checkpoint
from stapes.models.conv_fsenet import ConvFSENet
from stapes.pipeline.loading.model import BUNDLED_AUDIO
from stapes.training import losses, validation
from stapes.training.corpus import Corpus, Reader

BRIEF = {"steps": 20, "batch_size": 2, "seconds": 1.1, "validate_every": 10, "validation_clips": 1}


@pytest.fixture
def short_clips(monkeypatch):
    """A sampler takes sixty calls for each block that it is validated on."""
    monkeypatch.setattr(validation, "CLIP_SECONDS", 1.1)


def test_training_improves_every_width_and_resumes_exactly(settings):
    spec, seen = pipeline.ModelSpec(sizes=SMALL), []
    settings = settings.model_copy(update={"steps": 240, "validate_every": 80})
    whole = pipeline.train(spec, settings, Path("whole"), on_validation=seen.append)
    assert [each.step for each in seen] == [80, 160, 240] and seen[-1].loss < seen[0].loss
    assert all(seen[-1].scores[width]["si_sdr"] > seen[0].scores[width]["si_sdr"] for width in (1, 0.5, 0.25))

    def interrupt(stage, done, _total):
        if (stage, done) == ("train", 175):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pipeline.train(spec, settings, Path("parts"), interrupt)
    steps = []
    parts = pipeline.train(
        spec, settings, Path("parts"), lambda stage, done, _: steps.append(done) if stage == "train" else None
    )
    assert steps[:2] == [160, 161] and parts.read_bytes() == whole.read_bytes()
    with pytest.raises(InputError, match="holds a run with seed 0, not 1"):
        pipeline.train(spec, settings.model_copy(update={"seed": 1}), Path("parts"))


def test_the_command_trains_a_checkpoint_that_exports(cli, settings):
    flags = [
        "--speech",
        settings.speech[0],
        "--noise",
        "noise",
        "--rir",
        "rir",
        "--batch-size",
        2,
        "--validation-clips",
        1,
    ]
    assert "width 0.75: pesq" in cli("train", *flags, "--steps", 2, "--width", 1, "--width", 0.75, "--out", "run")
    assert Checkpoint.load(Path("run/model.safetensors")).spec.widths == (1, 0.75)
    cli("export", "run/model.safetensors")
    assert Path("stapes-out/onnx/w75.onnx").is_file()
    Path("run/resume.safetensors").unlink()
    assert "exists, with no resume" in cli("train", *flags, "--out", "run", status=2)


@pytest.mark.parametrize(
    ("architecture", "sizes"),
    [
        ("effdiffse", {"channels": (4, 8), "recurrent_units": 8}),
        pytest.param("effdiffse-paper", {"channels": (4, 4), "recurrent_units": 8, "fold": 8}, marks=pytest.mark.long),
        ("slimdiffuse", {"channels": 8, "multipliers": (1, 1), "fold": 32}),
    ],
)
def test_the_diffusion_models_learn_in_the_same_loop(settings, short_clips, architecture, sizes):
    changes = BRIEF | {"own_states": 0.5}
    spec, seen = pipeline.ModelSpec(architecture=architecture, sizes=sizes), []
    pipeline.train(spec, settings.model_copy(update=changes), Path("run"), on_validation=seen.append)
    assert seen[1].loss < seen[0].loss and set(seen[1].scores) == set(spec.widths)


@pytest.mark.long
def test_the_score_matching_loss_alone_falls(settings, short_clips):
    spec = pipeline.ModelSpec(architecture="slimdiffuse", sizes={"channels": 8, "multipliers": (1, 1), "fold": 32})
    seen, alone = [], settings.model_copy(update=BRIEF | {"own_states": 0, "perceptual_weight": 0})
    pipeline.train(spec, alone, Path("run"), on_validation=seen.append)
    assert seen[1].loss < seen[0].loss


@pytest.mark.long
def test_two_processes_under_torchrun_train_one_model_on_both_batches(cli, settings, short_clips):
    flags = ["train", "slimdiffuse", "--speech", str(settings.speech[0]), "--noise", "noise", "--steps", "3"]
    flags += ["--size", "channels=8", "--size", "fold=64", "--batch-size", "2", "--validation-clips", "1"]
    flags += ["--width", "1", "--seconds", "1.1"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    printed = subprocess.check_output([*launcher, "-m", "stapes.cli", *flags, "--out", "two"], text=True)
    assert printed.count("step 3: validation loss") == printed.count("The best checkpoint") == 1
    cli(*flags, "--out", "one")
    one, two = (Checkpoint.load(Path(each, "model.safetensors")).network.head.bias for each in ("one", "two"))
    assert one.any() and two.any() and not torch.equal(one, two)


def test_the_network_is_causal_and_sees_43_frames():
    torch.manual_seed(0)
    features = torch.rand(1, 80, 257, dtype=torch.float64, requires_grad=True)
    ConvFSENet().double()(features)[0, 60].sum().backward()
    assert features.grad[0].abs().sum(dim=1).nonzero().ravel().tolist() == list(range(18, 61))


def test_the_quicker_form_for_training_computes_the_same():
    network, features = ConvFSENet(**SMALL, dilation_growth=3), torch.rand(2, 31, 257)
    torch.testing.assert_close(network.train()(features, 0.5), network.eval()(features, 0.5))


def test_the_spectral_loss_is_brauns():
    torch.manual_seed(0)
    target, estimate = torch.randn(2, 3, 9, 257, dtype=torch.complex128)
    compressed = [torch.polar(each.abs() ** 0.3, each.angle()) for each in (target, estimate)]
    shortfall = compressed[0].abs() - compressed[1].abs()
    published = 0.7 * shortfall.square().mean() + 0.3 * (compressed[0] - compressed[1]).abs().square().mean()
    ours = losses.CompressedSpectralLoss(losses.Spectra.of(target))(losses.Spectra.of(estimate))
    assert ours.item() == pytest.approx((published + losses.REMOVAL_PENALTY * shortfall.relu().square().mean()).item())


def test_the_disturbance_ranks_mixtures_as_pesq_does():
    front_end, rng = FrontEnd(), np.random.default_rng(0)
    clean = read_mono(BUNDLED_AUDIO / "demo" / "clean" / "water.flac", 16000)
    noises = [np.convolve(rng.normal(size=len(clean)), np.ones(taps), "same") for taps in (1, 6, 60)]
    mixtures = [
        (clean + scale_to_snr(noise, clean, snr)).astype(np.float32) for noise in noises for snr in (12, 22, 32)
    ]
    bands = losses.BarkBands(front_end)
    heard = [
        bands(losses.Spectra.of(torch.from_numpy(front_end.spectra(np.stack(each)))).power)
        for each in ([clean] * 9, mixtures)
    ]
    scores = [wideband_pesq(clean, mixture, 16000) for mixture in mixtures]
    assert np.corrcoef(losses.loudness_disturbance(bands, *heard), scores)[0, 1] < -0.9


def test_a_corpus_of_any_length_is_read_in_pieces_within_its_memory():
    Path("long").mkdir()
    ramp = np.linspace(0.1, 0.9, 100 * 16000)
    for index in range(4):
        soundfile.write(f"long/{index}.flac", ramp, 16000, "PCM_24")
    soundfile.write("long/silent.flac", 0 * ramp, 16000)
    rng, kept = np.random.default_rng(0), 40 * 16000
    tracemalloc.start()
    corpus = Corpus.listed([Path("long")], Reader(16000, kept), 1)
    slopes = [np.polyfit(np.arange(8000), crop / crop[0], 1)[0] for crop in (corpus.crop(rng, 8000) for _ in range(60))]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # All of it would take 16 MB. Each crop's slope tells where in its file it came from.
    assert len(corpus.pieces) == 30 and peak < 8e6
    assert 0 < min(slopes) < max(slopes) / 4


def test_the_envelope_error_ranks_mixtures_as_estoi_does():
    front_end, rng = FrontEnd(), np.random.default_rng(0)
    clean = read_mono(BUNDLED_AUDIO / "demo" / "clean" / "water.flac", 16000)
    mixtures = [clean + scale_to_snr(rng.normal(size=len(clean)), clean, snr) for snr in (-5, 0, 5, 10, 20)]
    wanted, *heard = (
        losses.Spectra.of(torch.from_numpy(front_end.spectra(each[None].astype(np.float32)))).power
        @ losses.third_octaves(front_end)
        for each in (clean, *mixtures)
    )
    ours = [1 - losses.envelope_error(wanted, each).item() for each in heard]
    assert ours == pytest.approx([estoi(clean, each, 16000) for each in mixtures], abs=0.07)
