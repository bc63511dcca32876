"""`stapes schedule`: which width each step of a diffusion sampler needs, and how many steps."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from ...audio.files import fitting_gain
from ...audio.front_ends.blocks import MOST_STEPS, BlockFrontEnd
from ...audio.metrics import metric_names, si_sdr, wideband_pesq
from ...audio.streaming import FrameLoop, enhance_samples
from ...core.errors import InputError
from ...core.progress import Progress, silent
from ...graph.macs import graph_macs
from ...training.schedules import Schedule, Search, Trajectories, Trial
from ..loading.build import build
from ..loading.load import load
from ..loading.quantize import quantized
from ..loading.sampling import DEFAULT_STEPS, SCHEDULE_FILE, StoredSchedule, schedule_text
from ..loading.systems import firmware_blocks, float_blocks
from ..measure.scoring import scoring_pairs
from ..report.table import Table
from ..settings import Settings
from .folder import check_own, write_folder

TOLERANCES = {"pesq": 0.1, "si_sdr": 0.5}
MOST_SECONDS = 40
"""Of audio. Every trial samples all of it, and about a hundred of its states are kept."""


class Row(BaseModel):
    """One schedule's cost and quality."""

    widths: tuple[float, ...]
    gmacs_per_second: float
    saving: float
    pesq: float | None
    si_sdr: float


class ScheduleReport(BaseModel):
    """What `schedule` tried, and what it chose."""

    format: Literal[1] = 1
    model: str
    runtime: str
    seconds: float
    metric: str
    tolerance: float
    rows: dict[str, Row]
    """The unprocessed audio, each width alone, C1 to C6, the greedy search's end, and the one `chosen`."""
    accepted: list[Row]
    """By the paper's search, in order."""
    trials: list[Row]

    def table(self) -> Table:
        rows = [
            [
                name,
                schedule_text(row.widths),
                f"{row.gmacs_per_second:.2f}",
                f"{row.saving:.1%}",
                "-" if row.pesq is None else f"{row.pesq:.3f}",
                f"{row.si_sdr:.2f}",
            ]
            for name, row in self.rows.items()
        ]
        notes = [
            f"{len(self.trials)} schedules were tried, by {self.metric} within {self.tolerance:g} of the full width."
        ]
        title = f"Schedules of {self.model}, {self.runtime}, on {self.seconds:.0f} s of audio"
        return Table(title, ["", "steps", "GMAC/s", "saving", "PESQ", "SI-SDR dB"], rows, notes)


class _Listener:
    """Holds the validation audio, and scores what a frame loop makes of it."""

    def __init__(self, front_end: BlockFrontEnd, settings: Settings) -> None:
        self._front_end, self._pairs, self.seconds = front_end, list[tuple[np.ndarray, np.ndarray]](), 0.0
        pairs, rate = scoring_pairs(settings), front_end.sample_rate
        for at in np.random.default_rng(0).permutation(len(pairs)):
            if (left := round((MOST_SECONDS - self.seconds) * rate)) < rate:
                break
            clean, noisy = (each[:left] for each in pairs[at].read(rate))
            if clean.any():
                gain = np.float32(fitting_gain(float(np.abs(noisy).max())))
                self._pairs.append((clean * gain, noisy * gain))
                self.seconds += len(clean) / rate

    def scores(self, new_loop: Callable[[], FrameLoop] | None) -> dict[str, float]:
        """With no loop, those of the unprocessed audio."""
        rate = self._front_end.sample_rate
        heard = [
            (clean, enhance_samples(noisy, new_loop(), self._front_end) if new_loop else noisy)
            for clean, noisy in self._pairs
        ]
        figures = {"si_sdr": [si_sdr(*each) for each in heard]}
        figures |= {"pesq": [wideband_pesq(*each, rate) for each in heard]} if "pesq" in metric_names() else {}
        if not all(np.isfinite(each).any() for each in figures.values()):
            raise InputError("none of the validation audio can be scored: it is silent, or too short")
        return {metric: float(np.nanmean(each)) for metric, each in figures.items()}


def schedule(
    settings: Settings,
    out: Path,
    progress: Progress = silent,
    *,
    runtime: Literal["firmware", "float"] = "float",
    steps: int = DEFAULT_STEPS,
    tolerance: float | None = None,
    budget: float | None = None,
) -> ScheduleReport:
    """Search for a sampler's schedule.

    It chooses the cheapest schedule within the tolerance, or with a `budget` in GMAC/s the best within that.
    """
    if not 3 <= steps <= MOST_STEPS or (tolerance or 0) < 0:
        raise InputError(f"--steps must be from 3 to {MOST_STEPS}, and --tolerance not negative")
    check_own(out, [SCHEDULE_FILE, "report.json"])
    model = load(settings.model_copy(update={"schedule": None}), progress)
    if not (front_end := model.blocks) or front_end.sde is None:
        raise InputError(f"{model.name} has no sampler, so it has no schedule; try slimdiffuse")
    firmware = build(quantized(model, progress)) if runtime == "firmware" else None
    widths = firmware.quantized if firmware else model.require_floats()
    listener, trajectories = _Listener(front_end, settings), Trajectories()
    loops = (firmware_blocks(firmware, front_end) if firmware else float_blocks(model, front_end))()
    scores: dict[Schedule, dict[str, float]] = {(): listener.scores(None)}
    metric = "pesq" if "pesq" in scores[()] else "si_sdr"

    def quality(tried: Schedule) -> float:
        progress("try schedules", len(scores), len(scores) + 1)
        scores[tried] = listener.scores(partial(loops, tried, trajectories.walk(tried)))
        return scores[tried][metric]

    search = Search({each.variant.width: graph_macs(each.variant.graph) for each in widths}, quality)
    to_gmacs = 1e-9 / front_end.frame_seconds
    if budget is not None and budget < (cheapest := search.macs(tuple(search.widths[-1:]) * 2) * to_gmacs):
        raise InputError(f"no schedule fits {budget:g} GMAC/s: two steps at the narrowest width take {cheapest:.2f}")
    full = search.trial((search.widths[0],) * steps)
    tolerance = TOLERANCES[metric] if tolerance is None else tolerance
    accepted = search.greedy(steps, least := full.quality - tolerance)
    named = {each.variant.name: search.trial((each.variant.width,) * steps) for each in widths}
    named |= search.thirds(steps) | {"greedy": accepted[-1]}
    if budget is None:
        search.with_fewer_steps(steps, least)
        named["chosen"] = min(
            (each for each in search.trials.values() if each.quality >= least), key=lambda each: each.macs
        )
    else:
        named["chosen"] = search.within(steps, budget / to_gmacs) or search.trial(tuple(search.widths[-1:]) * 2)

    def row(trial: Trial) -> Row:
        own = scores[trial.schedule]
        return Row(
            widths=trial.schedule,
            gmacs_per_second=trial.macs * to_gmacs,
            saving=1 - trial.macs / full.macs,
            pesq=own.get("pesq"),
            si_sdr=own["si_sdr"],
        )

    report = ScheduleReport(
        model=model.name,
        runtime=runtime,
        seconds=listener.seconds,
        metric=metric,
        tolerance=tolerance,
        rows={name: row(each) for name, each in ({"unprocessed": Trial((), 0, 0)} | named).items()},
        accepted=list(map(row, accepted)),
        trials=list(map(row, search.trials.values())),
    )
    chosen = StoredSchedule(widths=named["chosen"].schedule)
    write_folder(
        out, {SCHEDULE_FILE: chosen.model_dump_json() + "\n", "report.json": report.model_dump_json(indent=2) + "\n"}
    )
    return report
