"""The CI gate: a model's quality and costs against a baseline and the budget."""

import itertools
from pathlib import Path

from ..audio.metrics import metric_names
from ..core.atomic import write_file
from ..core.errors import InputError, ToolError
from ..core.progress import Progress, silent
from .baseline import Audio, Baseline, device_identity, width_figures
from .check_report import CheckReport, check_writable, junit_xml, markdown
from .comparing import Finding, compare
from .folder import holds_int8
from .measuring import measure, ready_device
from .model import Model
from .scoring import audio_digests, score_model, scoring_pairs
from .settings import QUANTIZING_KEYS, Settings
from .stages import deploy
from .tables import METRIC_TITLES


def check(
    settings: Settings,
    baseline: Path,
    progress: Progress = silent,
    *,
    update: bool = False,
    junit: Path | None = None,
    summary: Path | None = None,
    out: Path | None = None,
) -> CheckReport:
    """With `update`, the baseline takes today's figures and keeps its tolerances. `out` gets what `deploy` writes."""
    if not update and not baseline.is_file():
        raise InputError(f"{baseline} does not exist; write it with --update")
    if len({path.resolve() for path in (baseline, junit, summary) if path}) < 1 + bool(junit) + bool(summary):
        raise InputError("the baseline, --junit and --summary must be different files")
    for path in filter(None, (junit, summary)):
        check_writable(path)
    before = Baseline.read(baseline) if baseline.exists() and (baseline.stat().st_size or not update) else None
    settings = _as_deployed(settings)
    device, pairs, model = ready_device(settings), scoring_pairs(settings), Model(settings, progress)
    heard = Audio(clips=len(pairs), sha256=audio_digests(pairs).whole)
    if before and not update:
        _check_comparable(before, baseline, device_identity(device), heard)
    if settings.noisy is not None:
        model.required_front_end(model.int8s)

    if out is not None and out.resolve() != Path(settings.model).resolve():
        deploy(settings.model_copy(update={"out": out}), progress)
    report = measure(model, device, progress)
    evaluation = score_model(model, pairs, settings, progress) if model.front_end else None
    widths = {
        each.name: width_figures(stored.variant.graph, each, evaluation, system)
        # A sampler is scored as a whole, under its widest width.
        for stored, each, system in itertools.zip_longest(
            model.int8s, report.variants, evaluation.variants if evaluation else ()
        )
    }
    if update or before is None:
        now = Baseline(device=device_identity(device), audio=heard if evaluation else None, widths=widths)
        if before is not None:
            now.tolerances = before.tolerances
            # Widths that were not asked for stay, for as long as they can be compared.
            if settings.widths and (before.device, before.audio) == (now.device, now.audio):
                now.widths = before.widths | widths
        write_file(baseline, now.text())
        before = now
    if unknown := [name for name in widths if name not in before.widths]:
        raise InputError(f"{baseline} has no figures for {unknown[0]}; add them with --update, or choose with --width")

    findings = [
        finding
        for each in report.variants
        for finding in compare(before.widths[each.name], widths[each.name], each, before.tolerances)
    ]
    gone = [] if settings.widths else [name for name in before.widths if name not in widths]
    findings += [
        Finding(width=name, figure="the width", before="present", now="missing", is_regression=True) for name in gone
    ]
    result = CheckReport(
        model=model.name, device=device.name, findings=findings, over_budget=report.conclusion() * report.fails
    )
    for path, text in ((junit, junit_xml), (summary, markdown)):
        if path is not None:
            write_file(path, text(result))
    return result


def _as_deployed(settings: Settings) -> Settings:
    """What is quantized already is what ships, so a script may pass `check` all that it passed `deploy`."""
    if not holds_int8(Path(settings.model)):
        return settings
    return settings.model_copy(update=dict.fromkeys(QUANTIZING_KEYS))


def _check_comparable(before: Baseline, path: Path, device: dict, heard: Audio) -> None:
    for key in (key for key in device if before.device.get(key) != device[key]):
        raise InputError(f"{path} is for another device: its {key} is {before.device.get(key)}, not {device[key]}")
    if before.audio not in (None, heard):
        count = before.audio.clips if before.audio else 0
        raise InputError(
            f"{path} was scored on other audio ({count} clips) than these {heard.clips}; check --clean and --noisy"
        )
    for metric in {metric for width in before.widths.values() for metric in width.quality} - set(metric_names()):
        if metric not in METRIC_TITLES:
            raise InputError(f"{path} holds the unknown metric '{metric}'")
        raise ToolError(f"{path} holds {METRIC_TITLES[metric][0]}, so checking it needs the {metric} extra")
