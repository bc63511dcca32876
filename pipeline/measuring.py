"""Builds a model for a device, runs it there and judges it."""

import timeit
from pathlib import Path
from typing import Any

import numpy as np

from ..audio.files import read_mono, to_pcm
from ..core.errors import InputError, ToolError
from ..core.progress import Progress, silent
from ..export.variant import Variant
from ..firmware_harness.budget import Limit, memory_limits, overall, time_limits
from ..firmware_harness.cores import Core
from ..firmware_harness.devices import Device, find_device
from ..firmware_harness.elf import Program
from ..firmware_harness.emulation import emulate
from ..firmware_harness.image import Image, build_image
from ..firmware_harness.profiling import profile_frame, profile_function
from ..firmware_harness.qemu_runner import require_qemu
from ..graph.gating import gated_layers, masks_of
from ..graph.ir import CODE_LIMITS
from ..graph.macs import graph_macs
from .model import Model, Stored
from .report import CycleBasis, FunctionReport, Gating, ImageReport, Report, VariantReport
from .settings import Settings

AUDIO_FRAMES = 64
GATED_FRAMES = 200
WORST_CASE_FRAMES = 16
RANDOM_FRAMES = 12


def profile(settings: Settings, progress: Progress = silent) -> Report:
    """Time, memory and MACs of every width on the device, in total and by layer."""
    return measure(Model(settings, progress), ready_device(settings), progress)


def profile_elf(elf: Path, function: str, device: str | Path) -> FunctionReport:
    """The cycle model, applied to one call in anyone's firmware."""
    if not elf.is_file():
        raise InputError(f"{elf} does not exist")
    found = find_device(str(device))
    shares, was_reached = profile_function(Program.read(elf), function, found)
    cycles = sum(share.cycles for share in shares)
    return FunctionReport(
        function=function,
        device=found.name,
        core=found.core,
        called_by_program=was_reached,
        instructions=sum(share.instructions for share in shares),
        cycles=cycles,
        estimated_ms=found.milliseconds(cycles),
        cycle_basis=_cycle_basis(found),
        functions=shares,
    )


def ready_device(settings: Settings) -> Device:
    """The device, after checking that its emulator is there, so that a long job cannot fail late for that."""
    device = find_device(str(settings.device))
    if device.processor.runner == "qemu":
        require_qemu()
    return device


def measure(model: Model, device: Device, progress: Progress) -> Report:
    widths, core, stage = model.int8s, device.processor, f"run on {device.core}"
    progress(stage, 0, len(widths))
    bench = _OnHost(model) if core.runner == "host" else _OnCore(model, device)
    variants = []
    for index in range(len(widths)):
        variants.append(bench.variant(index))
        progress(stage, index + 1, len(widths))
    return Report(
        model=model.name,
        device=device.name,
        core=device.core,
        audio=model.front_end and model.profiling_audio[0],
        cycles=None if core.runner == "host" else _cycle_basis(device),
        image=bench.whole(),
        variants=variants,
        widest_that_fits=next((each.name for each in variants if each.verdict == "fits"), None),
    )


def _inputs(model: Model, variant: Variant) -> np.ndarray:
    """(frames, values): noisy speech for a frame loop, and seeded random codes for a bare network."""
    if (front_end := variant.front_end) is None:
        rng, parts = np.random.default_rng(0), []
        for tensor in variant.graph.plain_inputs:
            shape, limits = (RANDOM_FRAMES, tensor.size), CODE_LIMITS.get(tensor.dtype)
            parts.append((rng.integers(*limits, shape) if limits else rng.random(shape)).astype(tensor.dtype))
        return np.hstack([part.view(np.int8) for part in parts])
    # With gates the cost follows the audio, so it takes longer to see.
    frames = GATED_FRAMES if masks_of(variant.graph) else AUDIO_FRAMES
    samples, seconds = np.zeros(0, np.float32), frames * front_end.frame_seconds
    for path in model.profiling_audio[1]:
        if len(samples) < frames * front_end.hop:
            samples = np.append(samples, read_mono(path, front_end.sample_rate, seconds))
    return np.resize(to_pcm(samples), (frames, front_end.hop))


def count_gates(model: Model, index: int, inputs: np.ndarray) -> Gating | None:
    """None unless the graph gives out its masks."""
    graph, seen = model.int8s[index].variant.graph, list[np.ndarray]()
    layers, masks = gated_layers(graph), masks_of(graph)
    if not masks or any(mask.tensor not in graph.plain_outputs for mask in masks):
        return None
    model.host.stream(index, seen.append).run(inputs)
    mean_open = {mask.tensor: float(seen[0][mask.tensor.name].sum(axis=1).mean()) for mask in masks}
    skipped = sum((each.mask.most_open - mean_open[each.mask.tensor]) * each.macs_per_channel for each in layers)
    return Gating(
        gates=sum(mask.tensor.size for mask in masks),
        live=sum(len(mask.live) for mask in masks),
        most_open=sum(mask.most_open for mask in masks),
        mean_open=sum(mean_open.values()),
        mean_macs_per_frame=round(graph_macs(graph) - skipped),
    )


def _variant_report(variant: Variant, **measured: Any) -> VariantReport:
    latency = variant.front_end.algorithmic_latency_ms if variant.front_end else None
    macs = graph_macs(variant.graph)
    return VariantReport(
        name=variant.name,
        width=variant.width,
        macs_per_frame=macs,
        algorithmic_latency_ms=latency,
        precision=variant.precision,
        **measured,
    )


class _OnHost:
    def __init__(self, model: Model) -> None:
        self._model = model

    def whole(self) -> ImageReport:
        return ImageReport(ram_bytes=self._model.host.stream().memory_bytes, flash_bytes=None)

    def variant(self, index: int) -> VariantReport:
        variant, stream = self._model.int8s[index].variant, self._model.host.stream(index)
        inputs = _inputs(self._model, variant)
        seconds = min(timeit.repeat(lambda: stream.run(inputs), number=1))
        return _variant_report(
            variant,
            frames=len(inputs),
            gating=count_gates(self._model, index, inputs),
            ram_bytes=stream.memory_bytes,
            flash_bytes=None,
            measured_host_ms_per_frame=1000 * seconds / len(inputs),
        )


class _OnCore:
    def __init__(self, model: Model, device: Device) -> None:
        self._model, self._device = model, device
        self._image, self._most_ram = self._build(model.int8s), 0

    def whole(self) -> ImageReport:
        """After every width has run, so that the deepest stack is known."""
        limits = self._memory_limits(self._image, self._most_ram)
        return ImageReport(
            ram_bytes=self._most_ram, flash_bytes=self._image.flash_bytes, limits=limits, verdict=overall(limits)
        )

    def variant(self, index: int) -> VariantReport:
        stored, device = self._model.int8s[index], self._device
        variant, inputs = stored.variant, _inputs(self._model, stored.variant)
        run = emulate(self._image, index, inputs)
        check_against_host(run.outputs, self._model.host.stream(index).run(inputs), device.processor)
        self._most_ram = max(self._most_ram, run.ram_bytes)
        layers, worst = profile_frame(self._image, index, inputs, device), int(run.instructions.max())
        if self._image.library.network.has_gates:
            forced = emulate(self._image, index, inputs[:WORST_CASE_FRAMES], is_worst_case=True)
            check_against_host(forced.outputs, run.outputs[:WORST_CASE_FRAMES], device.processor)
            worst = max(worst, int(forced.instructions.max()))
        # The traced frame is the first. Frames differ by a few branches, which cost what the rest does.
        cycles = round(worst * sum(each.cycles for each in layers) / sum(each.instructions for each in layers))

        alone = self._image if len(self._model.int8s) == 1 else self._build([stored])
        ram_bytes = run.ram_bytes if alone is self._image else emulate(alone, 0, inputs[:1]).ram_bytes
        limits = self._memory_limits(alone, ram_bytes)
        if (front_end := variant.front_end) is not None:
            limits = time_limits(device, cycles, front_end.frame_seconds, front_end.algorithmic_latency_ms) + limits
        return _variant_report(
            variant,
            verdict=overall(limits),
            limits=limits,
            frames=len(inputs),
            gating=count_gates(self._model, index, inputs),
            ram_bytes=ram_bytes,
            flash_bytes=alone.flash_bytes,
            instructions_per_frame=worst,
            mean_instructions_per_frame=round(run.instructions.mean()),
            instructions_by_frame=run.instructions.tolist(),
            cycles_per_frame=cycles,
            estimated_ms_per_frame=device.milliseconds(cycles),
            layers=layers,
        )

    def _build(self, widths: list[Stored]) -> Image:
        core = self._device.processor
        return build_image(self._model.library(core.instruction_set, widths), core)

    def _memory_limits(self, image: Image, ram_bytes: int) -> list[Limit]:
        return memory_limits(self._device, ram_bytes, image.code_bytes, image.constant_bytes)


def check_against_host(emulated: np.ndarray, on_host: np.ndarray, core: Core) -> None:
    if not np.array_equal(emulated, on_host):
        raise ToolError(f"the output on {core.name} differs from the host's; this is a fault in Stapes")


def _cycle_basis(device: Device) -> CycleBasis:
    memory, placement = device.flash_timing, "all memory at zero wait states"
    if memory is not None and memory.wait_states:
        places = {"flash": f"flash ({memory.wait_states} wait states)", "ram": "zero-wait RAM"}
        weights, code = places[memory.weights_in], places[memory.code_in]
        placement = f"weights in {weights}, code in {code}, and state and stack in {places['ram']}"
    return CycleBasis(error=device.processor.cycle_error, placement=placement)
