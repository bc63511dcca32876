"""What `stapes fit` loses in sound, for published models under tight budgets. Each case takes a quarter of an hour."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import soundfile
from commands import STAPES, flags, measured
from costs import Table
from own_models import RATE, shared_models
from stapes import pipeline
from stapes.audio.front_ends.framing import Framing
from stapes.audio.metrics import si_sdr, wideband_pesq
from stapes.audio.mixing import scale_to_snr
from stapes.audio.pairs import pair_folders
from stapes.audio.streaming import enhance_samples
from stapes.pipeline.loading.build import built
from stapes.pipeline.loading.load import load
from stapes.pipeline.loading.model import float_loops
from stapes.pipeline.report.results import Report
from stapes.training.corpus import Corpus, Reader

RECORDINGS, SECONDS, SNRS_DB = 300, 4, (0, 18)
CASES = {
    "DTLN in 400 kB": ("DTLN", {"flash": "400kB"}),
    "DTLN in 256 kB": ("DTLN", {"flash": "256kB"}),
    "`conv-fsenet`'s ONNX file in 150 kB": ("ONNX", {"flash": "150kB"}),
    "GTCRN in 70% of its cycles": ("GTCRN, simplified", {}),
    "`conv-fsenet` on `rp2350`": ("conv-fsenet", {"device": "rp2350"}),
}


def write_recordings(shared: Path, folder: Path) -> None:
    rng, read, train = np.random.default_rng(1), Reader(RATE), shared / "audio" / "train"
    speech = Corpus.listed([train / "speech"], read, 2 * SECONDS)
    noise = Corpus.listed([train / "noise", train / "noise" / "mixed_everyday"], read, 2 * SECONDS)
    folder.mkdir()
    for number in range(RECORDINGS):
        clean = speech.crop(rng, SECONDS * RATE)
        noisy = clean + scale_to_snr(noise.crop(rng, SECONDS * RATE), clean, rng.uniform(*SNRS_DB))
        soundfile.write(folder / f"{number:03}.wav", noisy / max(1, np.abs(noisy).max()), RATE)


def scores(shared: Path, new_loop: Callable, front_end: Framing) -> np.ndarray:
    """PESQ and SI-SDR on the test pairs, and then on the unrelated ones."""

    def means(audio: Path) -> np.ndarray:
        pairs = (pair.read(RATE) for pair in pair_folders(audio / "clean", audio / "noisy"))
        outputs = ((clean, enhance_samples(noisy, new_loop(), front_end)) for clean, noisy in pairs)
        return np.nanmean([[wideband_pesq(*each, RATE), si_sdr(*each)] for each in outputs], 0)

    return np.concatenate([means(shared / "audio" / name) for name in ("test", "unrelated/wide")])


@functools.cache
def scores_in_float(shared: Path, path: Path, front_end: Framing) -> np.ndarray:
    return scores(shared, float_loops(path), front_end)


def fit_rows(shared: Path, cases: list[str]) -> Iterator[list[str]]:
    for case in cases:
        with tempfile.TemporaryDirectory() as name:
            (model, budget), folder = CASES[case], Path(name)
            write_recordings(shared, folder / "recordings")
            settings = shared_models(shared).get(model, {"model": "conv-fsenet"})
            if model == "ONNX":
                settings = {
                    "model": pipeline.export(pipeline.Settings(**settings, out=folder / "source")) / "onnx/w100.onnx"
                }
            original = pipeline.Settings(**settings)
            if not budget:
                deadline = pipeline.profile(original).variants[0].deadline
                budget = {
                    "cpu_share": 0.7
                    * original.budget.cpu_share
                    * deadline.used
                    * (1 + deadline.error)
                    / deadline.allowed
                }
            seconds = measured([STAPES, "fit", *flags(settings | budget), "--calib", "recordings"], folder).seconds
            report = Report.model_validate_json((folder / "stapes-out/report.json").read_bytes())
            loaded, fitted = load(original), built(pipeline.Settings(model=folder / "stapes-out"))
            before = scores_in_float(shared, loaded.floats[0].path, loaded.front_end)
            after = scores(shared, fitted.host.stream, fitted.front_end)
        widest, digits = report.variants[0], (3, 1, 3, 1)
        changes = (f"{old:.{count}f} to {new:.{count}f}" for old, new, count in zip(before, after, digits, strict=True))
        yield [
            case,
            widest.verdict,
            *changes,
            f"{widest.cycles_per_frame:,}",
            f"{widest.flash_bytes:,}",
            f"{seconds / 60:.1f}",
        ]


def fit_table(shared: Path) -> Table:
    header = ["case", "verdict", "PESQ, test", "SI-SDR, dB", "PESQ, unrelated", "SI-SDR, dB"]
    return [[*header, "cycles (estimate)", "flash", "minutes"], *fit_rows(shared.absolute(), list(CASES))]
