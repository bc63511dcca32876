"""Holds a distilled model's sound against its original's. The usual verdict knows only the distilled float form."""

from collections.abc import Iterator

from ...audio.metrics import METRIC_TITLES
from ..measure.sound import MARGINS
from ..report.fit_results import Fitting
from ..report.results import Evaluation, Report, Sound

MOST_DISTORTION_DB = -6.0
"""It is loose, since the distortion counts errors of phase, which a waveform model makes with little harm."""
MOST_BARE_DISTORTION_DB = -20.0


def judge_loss(report: Report, is_waived: bool) -> None:
    """In place. What is wrong with the widest width is wrong with all."""
    fitting = report.fitting
    assert fitting is not None
    if faults := [*_too_far(fitting), *_too_little_left(fitting, report.evaluation)]:
        for variant in report.variants:
            variant.sound = Sound(
                faults=[*faults, *(variant.sound.faults if variant.sound else [])], is_waived=is_waived
            )


def _too_far(fitting: Fitting) -> Iterator[str]:
    trial, most_db = fitting.trials[fitting.chosen], fitting.most_distortion_db
    if trial.means == "distillation" and not trial.is_within(most_db):
        yield f"its distortion against the original is {trial.distortion_db:.1f} dB, over the limit of {most_db:g} dB"


def _too_little_left(fitting: Fitting, evaluation: Evaluation | None) -> Iterator[str]:
    """It must keep half of the original's gain over no processing, unless the loss is too small to be clear."""
    if evaluation is None:
        return
    firmware, metric = (
        next(iter(evaluation.variants.values()))["int8"],
        "pesq" if fitting.original.get("pesq") else "si_sdr",
    )
    unprocessed, before, after = (each.get(metric) for each in (evaluation.unprocessed, fitting.original, firmware))
    if unprocessed is None or before is None or after is None:
        return
    if before - after > max((before - unprocessed) / 2, MARGINS[metric].most_loss):
        title, digits = METRIC_TITLES[metric]
        yield f"it loses over half of the original's gain ({title} from {before:.{digits}f} to {after:.{digits}f})"
