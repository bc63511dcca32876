"""Builds each form that `fit` tries, as `deploy` would, and keeps what it cost and how it sounded."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...core.cache import cached_folder
from ...core.progress import NOTICES, Progress
from ...export.tflite.writer import write_tflite
from ...export.variant import Variant
from ...firmware_harness.targets.budget import allowed_cycles, overall
from ...firmware_harness.targets.devices import Device
from ...fitting.costs import Cost, Standing
from ...graph.ops import WEIGHT_CHANNEL_AXIS
from ..loading.build import build
from ..loading.model import Loaded, Model, read_widths
from ..loading.placing import spare_ram
from ..loading.quantize import Studies, quantized
from ..measure.measuring import measure
from ..report.fit_results import Means, Trial
from ..report.results import Report, VariantReport
from .material import Material


class Form(NamedTuple):
    """A form of the model that was built and measured."""

    model: Model
    report: Report
    trial: Trial


def with_settings[Stage: Loaded](model: Stage, **changes: object) -> Stage:
    """Give a model other settings."""
    return replace(model, settings=model.settings.model_copy(update=changes))


def most_cycles(device: Device, widest: VariantReport) -> float:
    """Give the estimated cycles that one hop may take, in time and in power."""
    if widest.hop_ms is None:
        return math.inf
    return max(1, allowed_cycles(device, widest.hop_ms))


class Trials:
    """`tried` lists what was judged, in order, and `last` is the latest form that could be shipped."""

    last: Form

    def __init__(self, loaded: Loaded, device: Device, material: Material | None, progress: Progress) -> None:
        self.loaded, self._device, self._material, self._progress = loaded, device, material, progress
        self.tried = list[Trial]()
        self._studies: Studies | None = {}

    def attempt(self, loaded: Loaded, means: Means, is_shown: bool = True) -> Form:
        """Build a form, with weights in spare RAM if it is late without."""
        if means == "distillation":
            # A study is large, and serves only the weights that it was made of.
            self._studies = None
        model = build(quantized(with_settings(loaded, weights_in_ram=0), self._progress, self._studies))
        widest = model.quantized[0].variant
        distortion_db = widest.precision and widest.precision.distortion_db
        form = self._form(model, means, self._material.judge(widest) if self._material and is_shown else distortion_db)
        is_late = form.trial.cycles > most_cycles(self._device, form.report.variants[0])
        # A draft that fits without them would hide how much less needs cutting.
        is_wanted = is_late or (not is_shown and self.last.trial.placed_bytes)
        if is_wanted and spare_ram(self._device, spare := self._spare_bytes(form.report)):
            if means == "as it is":
                self._show(form.trial)
            means = "placement" if means == "as it is" else means
            form = self._form(with_settings(model, weights_in_ram=spare), means, form.trial.distortion_db)
        if is_shown:
            self._show(form.trial)
        return form

    def measure(self, widths: Sequence[Variant], is_trained: bool) -> Standing:
        files = {f"{each.name}.tflite": write_tflite(each) for each in widths}

        def write(folder: Path) -> None:
            for name, content in files.items():
                (folder / name).write_bytes(content)

        floats = read_widths(list(cached_folder("fitted", files.values(), write).iterdir()))
        # The new weights are not in the source, so nothing may be read from there again.
        loaded = with_settings(self.loaded, fine_tune=None, widths=(), probes=None)
        form = self.attempt(
            replace(loaded, all_floats=floats, floats=floats, already_quantized=[]), "distillation", is_trained
        )
        if is_trained:
            self.last = form
        return self.standing(form)

    def note(self, width: Variant, foretold: Cost) -> None:
        assert self._material is not None
        cycles, flash, ram = map(round, foretold)
        distortion_db = self._material.judge(width)
        self._show(Trial(means="pruning", cycles=cycles, flash_bytes=flash, ram_bytes=ram, distortion_db=distortion_db))

    def standing(self, form: Form) -> Standing:
        """Set a form against the budget, as pruning needs to know it."""
        device, widest, memory = self._device, form.report.variants[0], self._device.flash_timing
        assert widest.memory_map is not None
        trial = form.trial
        waits = memory.weights_wait / memory.line_bytes if memory else 0
        layers = [(each.name, each.cycles - each.wait_cycles) for each in widest.layers if each.ops]
        graph = form.model.quantized[0].variant.graph
        return Standing(
            used=Cost(trial.cycles, trial.flash_bytes, trial.ram_bytes - trial.placed_bytes),
            allowed=Cost(most_cycles(device, widest), device.allowed_flash or math.inf, device.allowed_ram or math.inf),
            network_cycles=sum(cycles for _, cycles in layers) or trial.cycles,
            constant_bytes=widest.memory_map.flash["weights and tables"],
            waits_a_byte=waits,
            most_placed=self._most_placed if spare_ram(device, 1) else 0,
            runs_from_ram=device.memory is not None and device.memory.weights_in == "ram",
            types={each.role.removesuffix(":inner"): each.dtype for each in graph.tensors() if each.data is None},
            int8_steps={
                node.output.role.removesuffix(":inner"): node.inputs[0].quant.scale
                for node in graph.nodes
                if node.op in WEIGHT_CHANNEL_AXIS and node.inputs[0].dtype == "int8"
            },
            layer_cycles=layers,
        )

    @property
    def _most_placed(self) -> int:
        given = self.loaded.settings.weights_in_ram
        return (self._device.allowed_ram or 0) if given is None else int(given)

    def _spare_bytes(self, report: Report) -> int:
        room = [int(limit.allowed - limit.used) for limit in report.image.limits if limit.name == "ram"]
        return max(0, min([self._most_placed, *room]))

    def _form(self, model: Model, means: Means, distortion_db: float | None) -> Form:
        report = measure(model, self._device, self._progress)
        widest, image = report.variants[0], report.image
        trial = Trial(
            means=means,
            cycles=(report.sampling.cycles if report.sampling else widest.cycles_per_frame) or 0,
            flash_bytes=image.flash_bytes or 0,
            ram_bytes=next((int(each.used) for each in image.limits if each.name == "ram"), image.ram_bytes),
            placed_bytes=widest.memory_map.ram.get("weights and tables", 0) if widest.memory_map else 0,
            distortion_db=distortion_db,
            verdict=overall([*image.limits, *(limit for each in report.variants for limit in each.limits)]) or "fits",
        )
        return Form(model, report, trial)

    def _show(self, trial: Trial) -> None:
        self.tried.append(trial)
        NOTICES.info(str(trial))
