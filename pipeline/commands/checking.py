"""The CI gate: a model's quality and costs against a baseline and the budget."""

import itertools
from pathlib import Path

from ...audio.levels import OVERALL
from ...audio.metrics import RATINGS, metric_names
from ...core.atomic import write_file
from ...core.errors import InputError, ToolError
from ...core.progress import Progress, silent
from ...core.seals import check_replaceable
from ...firmware_harness.targets.devices import Device, all_devices
from ..gate.baseline import Audio, Baseline, Width, device_identity, width_figures
from ..gate.check_report import CheckReport, junit_xml, markdown, write_sealed
from ..gate.comparing import Finding, compare
from ..loading.build import build, built
from ..loading.load import load
from ..loading.locating import is_output_folder
from ..loading.model import Model
from ..loading.placing import own_weights_in_ram
from ..loading.quantize import quantized
from ..measure.measuring import measure, ready_device
from ..measure.scoring import audio_digests, score_model, scoring_pairs
from ..measure.shipped import charge_shipped, run_shipped
from ..measure.sound import judge_sound
from ..report.results import Report
from ..settings import QUANTIZING_KEYS, Settings
from .folder import holds_int8
from .stages import deploy

FORMAT_1_DEMO = ("furnace", "water")
"""The clips of the demo audio on which a baseline in that format was scored."""
FROM_EXTRAS = {"pesq", "pesq_to_float", *RATINGS}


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
    """Hold a model against its baseline and its budget.

    With `update`, the baseline takes today's figures and keeps its tolerances. `out` gets what `deploy` writes.
    """
    if not update and not baseline.is_file():
        raise InputError(f"{baseline} does not exist; write it with --update")
    if len({path.resolve() for path in (baseline, junit, summary) if path}) < 1 + bool(junit) + bool(summary):
        raise InputError("the baseline, --junit and --summary must be different files")
    for path in filter(None, (junit, summary)):
        check_replaceable(path)
    result = _checked(_as_deployed(settings), baseline, progress, update, out)
    for path, text in ((junit, junit_xml), (summary, markdown)):
        if path is not None:
            write_sealed(path, text(result))
    return result


def _checked(settings: Settings, baseline: Path, progress: Progress, update: bool, out: Path | None) -> CheckReport:
    before = Baseline.read(baseline) if baseline.exists() and (baseline.stat().st_size or not update) else None
    device, pairs = ready_device(settings), scoring_pairs(settings)
    if before and before.audio and before.audio.clips == len(FORMAT_1_DEMO) and not (settings.noisy or update):
        pairs = [pair for pair in pairs if pair.noisy.stem in FORMAT_1_DEMO]
    heard = Audio(clips=len(pairs), sha256=audio_digests(pairs).whole)
    if before and not update:
        before = _comparable(before, baseline, device, heard)
    loaded = load(settings, progress)
    if settings.noisy is not None:
        loaded.require_front_end()
    model = build(quantized(loaded, progress))
    shipped = None
    if is_output_folder(model.source):
        whole = built(settings.model_copy(update={"widths": ()}), progress) if settings.widths else model
        shipped = run_shipped(whole, device)
    if shipped and shipped.faults:
        faults = [f"{fault}." for fault in shipped.faults]
        return CheckReport(model=model.name, device=device.name, findings=[], over_budget=[], firmware_faults=faults)

    if out is not None and out.resolve() != Path(str(settings.model)).resolve():
        deploy(settings.model_copy(update={"out": out}), progress)
    report = measure(model, device, progress)
    remarks = _other_placement(model) if shipped else []
    if shipped and not remarks:
        charge_shipped(report, shipped, model, device)
    evaluation = score_model(model, pairs, settings, progress) if model.front_end else None
    if evaluation:
        judge_sound(report, evaluation, settings.waive_sound)
    widths = {
        each.name: width_figures(stored.variant.graph, each, evaluation, system)
        # A sampler is scored as a whole, under its widest width.
        for stored, each, system in itertools.zip_longest(
            model.quantized, report.variants, evaluation.variants if evaluation else ()
        )
    }
    if update or before is None:
        audio = heard if evaluation else None
        now = Baseline(device=device_identity(device), audio=audio, image=report.image.verdict, widths=widths)
        before = _updated(before, now, keeps_other_widths=bool(settings.widths))
        write_file(baseline, before.text())
    _check_whole(before, baseline, widths, has_cycles=before.device == device_identity(device))

    findings = [
        finding
        for each in report.variants
        for finding in compare(before.widths[each.name], widths[each.name], each, before.tolerances)
    ]
    gone = [] if settings.widths else [name for name in before.widths if name not in widths]
    findings += [
        Finding(width=name, figure="the width", before="present", now="missing", is_regression=True) for name in gone
    ]
    is_chosen = bool(shipped or settings.widths)
    return CheckReport(
        model=model.name,
        device=device.name,
        findings=findings,
        over_budget=report.conclusion() if report.fails else _image_faults(report, before, is_chosen),
        notes=remarks + ([] if report.fails else report.sound_lines()),
        was_updated=update,
    )


def _other_placement(model: Model) -> list[str]:
    """A setting that overrides the folder's own asks about C that the folder does not hold."""
    if (own := own_weights_in_ram(model.source)) == model.weights_in_ram:
        return []
    return [
        f"The costs are for --weights-in-ram {model.weights_in_ram}, but the C in {model.source} was written "
        f"for {own}. Deploy it again to ship them."
    ]


def _as_deployed(settings: Settings) -> Settings:
    """What is quantized already is what ships, so a script may pass `check` all that it passed `deploy`."""
    if not holds_int8(Path(str(settings.model))):
        return settings
    return settings.model_copy(update=dict.fromkeys(QUANTIZING_KEYS))


def _updated(before: Baseline | None, now: Baseline, keeps_other_widths: bool) -> Baseline:
    if before is None:
        return now
    # Widths that were not asked for stay, for as long as they can be compared.
    others = before.widths if keeps_other_widths and (before.device, before.audio) == (now.device, now.audio) else {}
    return now.model_copy(update={"tolerances": before.tolerances, "widths": others | now.widths})


def _image_faults(report: Report, before: Baseline, is_chosen: bool) -> list[str]:
    """An image that nobody chose may stay too large, as when a model's widest width never fitted the part."""
    has_been_over = before.image == "over" or any(width.verdict == "over" for width in before.widths.values())
    if has_been_over and not is_chosen:
        return []
    advice = "Compile it with fewer widths, by --width."
    return [f"The image with every width: {each}. {advice}" for each in report.image.limits if each.verdict == "over"]


def _comparable(before: Baseline, path: Path, device: Device, heard: Audio) -> Baseline:
    """Give what can be compared of `before`, or refuse it."""
    identity = device_identity(device)
    changed = [key for key in identity if before.device.get(key) != identity[key]]
    if before.format == 1 and changed == ["memory"] and device.name in (each.name for each in all_devices()):
        # The part is the same, but Stapes has corrected its timing since.
        for width in before.widths.values():
            width.verdict = None
            width.costs.pop("cycles", None)
    elif changed:
        key = changed[0]
        raise InputError(f"{path} is for another device: its {key} is {before.device.get(key)}, not {identity[key]}")
    if before.audio not in (None, heard):
        count = before.audio.clips if before.audio else 0
        raise InputError(
            f"{path} was scored on other audio ({count} clips) than these {heard.clips}; check --clean and --noisy"
        )
    has_pesq = any(metric.startswith("pesq") for width in before.widths.values() for metric in width.quality)
    if has_pesq and "pesq" not in metric_names():
        raise ToolError(f"{path} holds PESQ, so checking it needs the pesq extra")
    return before


def _check_whole(before: Baseline, path: Path, widths: dict[str, Width], has_cycles: bool) -> None:
    """A figure that the baseline has lost would pass whatever its value."""
    for name, now in widths.items():
        if name not in before.widths:
            raise InputError(f"{path} has no figures for {name}; add them with --update, or choose with --width")
        old = before.widths[name]
        lost = set[str](now.costs.keys() - old.costs.keys()) | (now.quality.keys() - old.quality.keys() - FROM_EXTRAS)
        if before.format > 1 and now.speech_levels_db and old.speech_levels_db and OVERALL not in old.speech_levels_db:
            lost.add("speech level")
        if lost := lost - (set() if has_cycles else {"cycles"}):
            raise InputError(f"{path} has no {min(lost)} for {name}; mend it, or write it again with --update")
