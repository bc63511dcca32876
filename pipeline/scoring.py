"""Scores every width, in float and in the firmware, on pairs of clean and noisy audio."""

import hashlib
import importlib.metadata
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..audio.files import has_over_16_bits
from ..audio.framing import Framing
from ..audio.metrics import metric_names, score, si_sdr
from ..audio.pairs import Pair, pair_folders
from ..audio.streaming import FrameLoop, enhance_samples
from ..core.cache import cached_folder, source_digest
from ..core.progress import Progress, silent
from ..firmware_harness.host import HostFirmware
from .model import BUNDLED_AUDIO, Model, float_loops
from .report import Evaluation, Quality
from .settings import Settings

CLIPS_PER_TASK = 16
WORST_CLIPS = 3

# Called in the worker that will use it. It returns a maker of fresh frame loops.
Enhancer = Callable[[], Callable[[], FrameLoop]]


def evaluate(settings: Settings, progress: Progress = silent) -> Evaluation:
    """PESQ, ESTOI, SI-SDR and SI-SIR of every width, float beside int8."""
    return score_model(Model(settings, progress), scoring_pairs(settings), settings, progress)


def scoring_pairs(settings: Settings) -> list[Pair]:
    return pair_folders(settings.clean or BUNDLED_AUDIO / "demo" / "clean", noisy_folder(settings))


def noisy_folder(settings: Settings) -> Path:
    return settings.noisy or BUNDLED_AUDIO / "demo" / "noisy"


class Digests(NamedTuple):
    by_pair: list[bytes]

    @property
    def whole(self) -> str:
        """The same wherever the files lie, and whatever they are called."""
        return hashlib.sha256(b"".join(sorted(self.by_pair))).hexdigest()


def audio_digests(pairs: Sequence[Pair]) -> Digests:
    def digest(path: Path) -> bytes:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    return Digests([digest(pair.clean) + digest(pair.noisy) for pair in pairs])


def score_model(model: Model, pairs: list[Pair], settings: Settings, progress: Progress) -> Evaluation:
    model.required_front_end(model.int8s)
    floats = {each.variant.name for each in model.floats}
    systems = [
        (each.variant.name, kind)
        for each in model.int8s
        for kind in ("float", "int8")
        if kind == "int8" or each.variant.name in floats
    ]
    rows, metrics = _cached_rows(model, pairs, progress), metric_names()
    scores, closeness = rows[..., :-1], rows[..., -1]
    # A clip counts for all systems or for none, so that their means can be compared.
    scored = np.asarray(np.isfinite(scores).all(axis=1))
    names = [pair.noisy.relative_to(noisy_folder(settings)).as_posix() for pair in pairs]

    def means(system: int) -> Quality:
        columns = (scores[scored[:, column], system, column] for column in range(len(metrics)))
        return {
            metric: float(values.mean()) if len(values) else None
            for metric, values in zip(metrics, columns, strict=True)
        }

    def worst_first(figures: np.ndarray) -> list[tuple[str, float]]:
        return [
            (names[at], float(figures[at])) for at in np.argsort(figures, kind="stable") if np.isfinite(figures[at])
        ]

    missed = {
        metric: [pairs[at].noisy.name for at in np.flatnonzero(~own)]
        for metric, own in zip(metrics, scored.T, strict=True)
    }
    evaluation = Evaluation(
        audio=str(settings.noisy or "the bundled demo audio"),
        clips=len(pairs),
        unprocessed=means(0),
        variants={},
        unscored={metric: clips for metric, clips in missed.items() if clips},
    )
    ratios = scores[..., metrics.index("si_sdr")]
    for system, (name, kind) in enumerate(systems, 1):
        evaluation.variants.setdefault(name, {})[kind] = means(system)
        if kind == "int8":
            gains = worst_first(ratios[:, system] - ratios[:, 0])
            evaluation.least_improved[name] = dict(gains[:WORST_CLIPS])
            evaluation.typical[name] = dict(gains[len(gains) // 2 :][:1])
        if kind == "int8" and name in floats:
            evaluation.furthest_from_float[name] = dict(worst_first(closeness[:, system])[:WORST_CLIPS])
    return evaluation


def _cached_rows(model: Model, pairs: list[Pair], progress: Progress) -> np.ndarray:
    libraries = ("ai-edge-litert", "numpy", "pystoi", "scipy", "soundfile", "soxr", *{"pesq"} & set(metric_names()))
    key = [source_digest("audio", "graph", "export", "codegen", "firmware_harness", "pipeline")]
    key += [f"{name} {importlib.metadata.version(name)}" for name in libraries]
    key += [*(each.path.read_bytes() for each in model.floats + model.int8s), *audio_digests(pairs).by_pair]
    folder = cached_folder("scores", key, lambda draft: np.save(draft / "rows.npy", _rows(model, pairs, progress)))
    return np.load(folder / "rows.npy")


def _firmware_loops(firmware: HostFirmware, width: int) -> Callable[[], FrameLoop]:
    return partial(firmware.stream, width)


def _rows(model: Model, pairs: list[Pair], progress: Progress) -> np.ndarray:
    import joblib

    front_end, enhancers = model.required_front_end(model.int8s), list[Enhancer]()
    firmware = model.host_32 if all(has_over_16_bits(pair.noisy) for pair in pairs) else model.host
    for index, stored in enumerate(model.int8s):
        own = [each for each in model.floats if each.variant.name == stored.variant.name]
        enhancers += [
            *(partial(float_loops, each.path.absolute()) for each in own),
            partial(_firmware_loops, firmware, index),
        ]
    progress("score", 0, len(pairs))
    located = [Pair(pair.clean.absolute(), pair.noisy.absolute()) for pair in pairs]
    tasks = [located[start : start + CLIPS_PER_TASK] for start in range(0, len(pairs), CLIPS_PER_TASK)]
    run, rows = joblib.Parallel(n_jobs=-1 if len(tasks) > 1 else 1, return_as="generator"), list[np.ndarray]()
    for result in run(joblib.delayed(_score_clips)(task, enhancers, front_end) for task in tasks):
        rows.extend(np.asarray(result))
        progress("score", len(rows), len(pairs))
    return np.array(rows)


def _score_clips(pairs: Sequence[Pair], enhancers: Sequence[Enhancer], front_end: Framing) -> np.ndarray:
    """(clips, systems, metrics). The first system is no processing. A last metric is SI-SDR against the one before."""
    new_loops, rows = [enhancer() for enhancer in enhancers], []
    for pair in pairs:
        clean, noisy = pair.read(front_end.sample_rate)
        estimates = [noisy, *(enhance_samples(noisy, new_loop(), front_end) for new_loop in new_loops)]
        closeness = [
            np.nan,
            *(si_sdr(before, after) if before.any() else np.nan for before, after in pairwise(estimates)),
        ]
        scores = (score(clean, noisy, estimate, front_end.sample_rate).values() for estimate in estimates)
        rows.append([[*own, close] for own, close in zip(scores, closeness, strict=True)])
    return np.array(rows)
