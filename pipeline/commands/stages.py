"""The main job, and its shorter forms that stop after a stage. Each writes one output folder."""

import importlib
import operator
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from ...audio.files import to_pcm
from ...audio.pairs import Pair
from ...codegen.library import DEFAULT_NAME, Library
from ...core.errors import InputError, some_of
from ...core.progress import Progress, silent
from ...core.threads import in_threads
from ...export.tflite.writer import write_tflite
from ...export.variant import Variant, stages_of
from ...firmware_harness.package.files import package, self_test
from ...firmware_harness.package.prebuilt import archives
from ...firmware_harness.targets.cores import Core
from ...firmware_harness.targets.devices import Device
from ..loading.build import build
from ..loading.load import find_source, load
from ..loading.model import Loaded, Model, Quantized, Stored
from ..loading.placing import PLACEMENT_FILE, StoredPlacement
from ..loading.product import product_file
from ..loading.quantize import quantized
from ..loading.sampling import SCHEDULE_FILE, StoredSchedule
from ..measure.build_record import build_record
from ..measure.measuring import measure, ready_device
from ..measure.scoring import noisy_folder, score_model, scoring_pairs
from ..measure.sound import judge_sound
from ..measure.stimulus import demo_frames, stimulus
from ..report.results import Report
from ..settings import Settings
from .folder import FIRMWARE, PROBES_FILE, check_free, write_folder

Files = dict[str, bytes | str]
REPORT_FILES = ("report.json", "report.html")


def export(settings: Settings, progress: Progress = silent) -> Path:
    """Write every width as a float streaming step, in ONNX and TFLite."""
    model = open_model(settings, progress)
    _write(model, settings.out, _model_files(model.require_floats()) | _setting_files(model))
    return settings.out


def quantize(settings: Settings, progress: Progress = silent) -> Path:
    """Write every width, float and quantized. As `export`, and the same quantized."""
    model = quantized(open_model(settings, progress), progress)
    _write(model, settings.out, _quantized_files(model))
    return settings.out


def compile_firmware(settings: Settings, progress: Progress = silent) -> Path:
    """Write the firmware. As `quantize`, and the C library, tuned for the device's core."""
    device = settings.budget
    model, library = _compiled(quantized(open_model(settings, progress), progress), device, progress)
    _write(model, settings.out, _compiled_files(model, library, device.processor))
    return settings.out


def deploy(settings: Settings, progress: Progress = silent) -> Report:
    """Write every stage for every width, then a verdict on the device and scores on the audio."""
    device, pairs = ready_device(settings), scoring_pairs(settings)
    model, library = _compiled(quantized(open_model(settings, progress, REPORT_FILES), progress), device, progress)
    deployment = Deployment(model, settings, device, pairs, progress, library)
    deployment.write()
    progress("report", 1, 1)
    return deployment.report


def _compiled(model: Quantized, device: Device, progress: Progress) -> tuple[Model, Library]:
    """Compile for this machine and for the device at once. The cache keeps the device's objects."""

    def for_device() -> Library:
        archives(library := _shipped_library(model, device, model.settings), device.processor)
        return library

    progress("compile", 0, 1)
    results: Any = tuple(in_threads(operator.call, (partial(build, model), for_device)))
    progress("compile", 1, 1)
    return results


class Deployment:
    """A model's files, with its report on a device, which may gain more before they are written."""

    def __init__(
        self,
        model: Model,
        settings: Settings,
        device: Device,
        pairs: list[Pair],
        progress: Progress,
        library: Library | None = None,
    ) -> None:
        @cache
        def measured() -> Report:
            report = measure(model, device, progress)
            # It is slow to load, and the scores may still be on their way.
            importlib.import_module("..report.report_page", __package__)
            return report

        library = library or _shipped_library(model, device, settings)
        self._model, self._out, self._files = model, settings.out, _compiled_files(model, library, device.processor)
        check_free(settings.out, self._files)
        # The host is timed, so nothing runs beside it.
        beside = None if device.processor.runner == "host" else measured
        evaluation = model.front_end and score_model(model, pairs, settings, progress, beside)
        self.report = report = measured()
        progress("report", 0, 1)
        report.build = build_record(model, library, settings)
        self._clips = []
        if evaluation is not None:
            from ..measure.listening import Listener

            report.evaluation = evaluation
            judge_sound(report, report.evaluation, settings.waive_sound)
            listener = Listener(model, report, report.evaluation, noisy_folder(settings))
            self._files |= listener.files(pairs[0].noisy)
            self._clips = list(listener.for_report())
        for variant in report.variants:
            variant.quality = report.evaluation.variants.get(variant.name, {}) if report.evaluation else {}
            names = {
                f"{kind}{suffix}": _file_name(kind, variant.name + suffix)
                for kind in ("onnx", "tflite")
                for suffix in ("", "_int8")
            }
            variant.files = {role: name for role, name in names.items() if name in self._files}

    def write(self) -> None:
        from ..report.report_page import report_html

        reports = self.report.model_dump_json(indent=2) + "\n", report_html(self.report, self._clips)
        _write(self._model, self._out, self._files | dict(zip(REPORT_FILES, reports, strict=True)))


def open_model(
    settings: Settings, progress: Progress, to_write: Sequence[str] = (), is_reshaped: bool = False
) -> Loaded:
    """Load a model, once it is clear that the output folder can take it.

    One that `is_reshaped` comes with all its widths, and may not be written over.
    """
    source = Path(str(find_source(settings))).resolve()
    out = settings.out.resolve()
    ours = {out / name for name in check_free(settings.out, to_write)}
    if source in ours or (source == out and (settings.widths or is_reshaped)):
        raise InputError(f"{settings.out} holds the model itself, whose other files would be lost; use another --out")
    for given in filter(None, (settings.second_stage, settings.calib, settings.clean, settings.noisy)):
        if Path(str(given)).resolve() in ours | {path.parent for path in ours} - {out}:
            raise InputError(f"{given} is part of {settings.out}, and would be replaced; use another --out")
    loaded = load(settings.model_copy(update={"widths": ()}) if is_reshaped else settings, progress)
    if to_write and settings.noisy is not None:
        loaded.require_front_end()
    return loaded


def _write(model: Loaded, out: Path, files: Files) -> None:
    """A folder that is its own source may lose only its reports, which can be made again from the rest."""
    if Path(str(model.source)).resolve() == out.resolve():
        has_firmware = any(name.startswith(FIRMWARE) for name in files)
        replaceable = ("report.", "audio/", FIRMWARE, PLACEMENT_FILE) if has_firmware else ("report.", "audio/")
        if lost := [name for name in check_free(out, []) if name not in files and not name.startswith(replaceable)]:
            raise InputError(f"{out} is the model itself, and would lose {some_of(lost, 3)}; use another --out")
    write_folder(out, files)


def _file_name(kind: str, stem: str) -> str:
    return f"{kind}/{stem}.{kind}"


def _model_files(widths: list[Stored]) -> Files:
    files: Files = {}
    for stored in widths:
        variant = stored.variant
        stem = variant.name + "_int8" * variant.graph.is_quantized
        files[_file_name("tflite", stem)] = stored.path.read_bytes()
        # A bare network came as ONNX already, and what came quantized is compiled as the TFLite that it is.
        if variant.front_end is not None and (
            variant.precision or not variant.wiring or not variant.graph.is_quantized
        ):
            from ...export.onnx.writer import write_onnx

            files[_file_name("onnx", stem)] = write_onnx(variant).SerializeToString()
        if variant.front_end is not None and variant.front_end.stages > 1:
            for number, stage in enumerate(stages_of(variant), 1):
                files[f"stages/{stem}_stage{number}.tflite"] = write_tflite(Variant(stage, variant.width))
    return files


def _schedule_file(model: Loaded) -> Files:
    return {SCHEDULE_FILE: StoredSchedule(widths=model.schedule).model_dump_json() + "\n"} if model.schedule else {}


def _setting_files(model: Loaded) -> Files:
    return _schedule_file(model) | product_file(model.product_rate)


def _placement_file(model: Quantized) -> Files:
    size = model.weights_in_ram
    return {PLACEMENT_FILE: StoredPlacement(weights_in_ram=size).model_dump_json() + "\n"} if size else {}


def _quantized_files(model: Quantized) -> Files:
    probes: Files = {PROBES_FILE: model.probes.model_dump_json() + "\n"} if model.probes else {}
    return _model_files(model.floats + model.quantized) | probes | _setting_files(model) | _placement_file(model)


def _shipped_library(model: Quantized, device: Device, settings: Settings) -> Library:
    return model.library_for(device, name=settings.name or DEFAULT_NAME)


def _compiled_files(model: Model, library: Library, core: Core) -> Files:
    files = firmware_files(model, library, core) | archives(library, core)
    return _quantized_files(model) | {FIRMWARE + path: content for path, content in files.items()}


def firmware_files(model: Model, library: Library, core: Core) -> dict[str, str]:
    """Give the library's files, with its build files, self-test and examples."""
    frames = to_pcm(demo_frames(library.front_end)) if library.front_end else stimulus(model, 0)
    return package(library, core, self_test(model.host, frames, library), model.identities)
