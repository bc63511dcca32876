"""Scores every width, in float and in the firmware, on pairs of clean and noisy audio."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import joblib
import numpy as np

from ..audio.files import has_over_16_bits
from ..audio.framing import Framing
from ..audio.metrics import metric_names, score, si_sdr
from ..audio.pairs import Pair, pair_folders
from ..audio.streaming import FrameLoop, enhance_samples
from ..core.progress import Progress, silent
from ..firmware_harness.host import HostFirmware
from .model import BUNDLED_AUDIO, Model, float_loops
from .report import Evaluation, Quality
from .settings import Settings

CLIPS_PER_TASK = 16
FURTHEST_CLIPS = 3

# Called in the worker that will use it. It returns a maker of fresh frame loops.
Enhancer = Callable[[], Callable[[], FrameLoop]]


def evaluate(settings: Settings, progress: Progress = silent) -> Evaluation:
    """PESQ, ESTOI, SI-SDR and SI-SIR of every width, float beside int8."""
    return score_model(Model(settings, progress), scoring_pairs(settings), settings, progress)


def scoring_pairs(settings: Settings) -> list[Pair]:
    return pair_folders(settings.clean or BUNDLED_AUDIO / "demo" / "clean", noisy_folder(settings))


def noisy_folder(settings: Settings) -> Path:
    return settings.noisy or BUNDLED_AUDIO / "demo" / "noisy"


def _firmware_loops(firmware: HostFirmware, width: int) -> Callable[[], FrameLoop]:
    return partial(firmware.stream, width)


def score_model(model: Model, pairs: list[Pair], settings: Settings, progress: Progress) -> Evaluation:
    front_end = model.required_front_end(model.int8s)
    firmware = model.host_32 if all(has_over_16_bits(pair.noisy) for pair in pairs) else model.host
    floats = {each.variant.name: each.path for each in model.floats}
    enhancers: dict[tuple[str, str], Enhancer] = {}
    for index, stored in enumerate(model.int8s):
        name = stored.variant.name
        if name in floats:
            enhancers[name, "float"] = partial(float_loops, floats[name].absolute())
        enhancers[name, "int8"] = partial(_firmware_loops, firmware, index)

    progress("score", 0, len(pairs))
    located = [Pair(pair.clean.absolute(), pair.noisy.absolute()) for pair in pairs]
    tasks = [located[start : start + CLIPS_PER_TASK] for start in range(0, len(pairs), CLIPS_PER_TASK)]
    run = joblib.Parallel(n_jobs=min(len(tasks), joblib.cpu_count()), return_as="generator")
    rows: list[np.ndarray] = []
    for result in run(joblib.delayed(_score_clips)(task, list(enhancers.values()), front_end) for task in tasks):
        rows.extend(np.asarray(result))
        progress("score", len(rows), len(pairs))

    scores, closeness, metrics = np.array(rows)[..., :-1], np.array(rows)[..., -1], metric_names()
    # A clip counts for all systems or for none, so that their means can be compared.
    scored = np.asarray(np.isfinite(scores).all(axis=1))

    def means(system: int) -> Quality:
        columns = (scores[scored[:, column], system, column] for column in range(len(metrics)))
        return {
            metric: float(values.mean()) if len(values) else None
            for metric, values in zip(metrics, columns, strict=True)
        }

    variants: dict[str, dict[str, Quality]] = {}
    furthest: dict[str, dict[str, float]] = {}
    for system, (name, kind) in enumerate(enhancers, 1):
        variants.setdefault(name, {})[kind] = means(system)
        if kind == "int8" and name in floats:
            worst = [
                at for at in np.argsort(closeness[:, system])[:FURTHEST_CLIPS] if np.isfinite(closeness[at, system])
            ]
            furthest[name] = {
                pairs[at].noisy.relative_to(noisy_folder(settings)).as_posix(): float(closeness[at, system])
                for at in worst
            }
    missed = {
        metric: [pair.noisy.name for pair, ok in zip(pairs, column, strict=True) if not ok]
        for metric, column in zip(metrics, scored.T, strict=True)
    }
    return Evaluation(
        audio=str(settings.noisy or "the bundled demo audio"),
        clips=len(pairs),
        unprocessed=means(0),
        variants=variants,
        unscored={metric: clips for metric, clips in missed.items() if clips},
        furthest_from_float=furthest,
    )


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
