"""The clips that `deploy` gives to listen to: as files, and for its report."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..audio.files import read_mono, wav_bytes
from ..audio.streaming import enhance_samples
from .model import Model, float_loops
from .real_time import real_time_stream
from .report import Evaluation, Report

if TYPE_CHECKING:
    from .report_page import Listening

SAMPLE_SECONDS = 10


def _in_float(model: Model, index: int, noisy: np.ndarray) -> dict[str, np.ndarray]:
    front_end = model.required_front_end(model.int8s)
    if not model.floats:
        return {}
    return {"float": enhance_samples(noisy, float_loops(model.floats[index].path)(), front_end)}


def sample_files(model: Model, report: Report, first: Path, noisy_folder: Path) -> dict[str, bytes]:
    """The first clip as the device would play it, late frames and all, and the clip that is least like float."""
    front_end, furthest = (
        model.required_front_end(model.int8s),
        report.evaluation and report.evaluation.furthest_from_float,
    )
    clips = {"noisy": (noisy := read_mono(first, front_end.sample_rate, SAMPLE_SECONDS))}
    for index, each in enumerate(report.variants):
        loop = real_time_stream(model, model.host, index, each) if each.deadline else model.host.stream(index)
        clips[each.name] = enhance_samples(noisy, loop, front_end)
    for name in list((furthest or {}).get(report.variants[0].name, ()))[:1]:
        own = {"noisy": (noisy := read_mono(noisy_folder / name, front_end.sample_rate, SAMPLE_SECONDS))}
        own |= {
            each.name: enhance_samples(noisy, model.host.stream(at), front_end)
            for at, each in enumerate(report.variants)
        }
        clips |= {f"furthest_{kind}": samples for kind, samples in (own | _in_float(model, 0, noisy)).items()}
    return {f"audio/{name}.wav": wav_bytes(samples, front_end.sample_rate) for name, samples in clips.items()}


def report_clips(model: Model, report: Report, evaluation: Evaluation, noisy_folder: Path) -> Iterator["Listening"]:
    """At the widest width that fits, or else the widest."""
    from .report_page import Listening

    names, front_end = [each.name for each in report.variants], model.required_front_end(model.int8s)
    width = report.widest_that_fits or names[0]
    kinds = {
        "A typical clip": (evaluation.typical, "has the median gain in SI-SDR, {:+.1f} dB"),
        "The worst clip": (evaluation.least_improved, "has the least gain in SI-SDR, {:+.1f} dB"),
        "The clip furthest from float": (evaluation.furthest_from_float, "scores {:.1f} dB SI-SDR against float"),
    }
    for title, (ranking, reason) in kinds.items():
        for name, figure in list(ranking.get(width, {}).items())[:1]:
            noisy = read_mono(noisy_folder / name, front_end.sample_rate, SAMPLE_SECONDS)
            sounds = {"noisy": noisy} | _in_float(model, names.index(width), noisy)
            sounds["firmware"] = enhance_samples(noisy, model.host.stream(names.index(width)), front_end)
            yield Listening(f"{title}, at {width}", f"{name} {reason.format(figure)}.", front_end.sample_rate, sounds)
