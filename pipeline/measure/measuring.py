"""Builds a model for a device, runs it there and judges it."""

import functools
import timeit
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np

from ...core.cache import cached_folder, source_digest
from ...core.errors import InputError, ToolError
from ...core.progress import Progress
from ...firmware_harness.building.image import Image, build_image
from ...firmware_harness.building.toolchain import compiler_version
from ...firmware_harness.cycles.profiling import profile_frame
from ...firmware_harness.cycles.share import Share
from ...firmware_harness.runners.blocks import emulate_parts
from ...firmware_harness.runners.emulation import Emulation, emulate
from ...firmware_harness.runners.qemu_runner import require_qemu
from ...firmware_harness.runners.real_time import DoubleBuffer
from ...firmware_harness.targets.budget import (
    Limit,
    estimated_mw,
    latency_limits,
    memory_limits,
    power_limits,
    time_limits,
)
from ...firmware_harness.targets.cores import Core
from ...firmware_harness.targets.devices import Device
from ...graph.macs import graph_macs
from ..loading.model import Model, Stored
from ..loading.placing import spare_ram
from ..report.results import CycleBasis, ImageReport, MemoryMap, Report, VariantReport
from ..settings import Settings
from .block_costs import host_replies, loop_costs, one_step, total_blocks
from .stimulus import count_gates, measured_latency_ms, profiling_audio, stimulus

WORST_CASE_FRAMES = 12
MOST_TRACED_MACS, MOST_EMULATED_MACS = 30_000_000, 1_000_000_000


def ready_device(settings: Settings) -> Device:
    """Give the device, after checking that its emulator is there, so that a long job cannot fail late for that."""
    device = settings.budget
    if device.processor.runner == "qemu":
        require_qemu()
    return device


def measure(model: Model, device: Device, progress: Progress) -> Report:
    """Run every width on the device, and judge its costs."""
    if device.processor.runner == "host":
        report = _measured(_OnHost(model, device), progress)
    else:
        report = _measured_on_core(model, device, progress)
    report.model, report.audio = model.name, model.quantized[0].variant.frame_loop and profiling_audio(model)[0]
    report.sample_rate = model.front_end and model.product_front_end().sample_rate
    report.wiring = model.quantized[0].variant.wiring
    if model.blocks:
        total_blocks(report, model, device)
    return report


def _measured_on_core(model: Model, device: Device, progress: Progress) -> Report:
    """An emulator gives the same figures every time, so they are cached."""

    def fill(folder: Path) -> None:
        report = _measured(_OnCore(model, device), progress)
        (folder / "report.json").write_bytes(report.model_dump_json().encode())

    key = [source_digest("audio", "graph", "export", "codegen", "firmware_harness", "pipeline"), compiler_version()]
    key += [
        device.model_dump_json(),
        repr((model.product_rate, model.probes, model.weights_in_ram)),
        stimulus(model, 0).tobytes(),
    ]
    key += [each.path.read_bytes() for each in model.quantized]
    return Report.model_validate_json((cached_folder("report", key, fill) / "report.json").read_bytes())


def _measured(bench: _Bench, progress: Progress) -> Report:
    device, count, variants = bench.device, len(bench.model.quantized), list[VariantReport]()
    for index in range(count):
        progress(f"run on {device.core}", index, count)
        variants.append(bench.variant(index))
    progress(f"run on {device.core}", count, count)
    return Report(
        model="",
        device=device.name,
        core=device.core,
        clock_mhz=device.clock_mhz,
        cycles=None if device.processor.runner == "host" else cycle_basis(device, bench.copied_bytes),
        power=device.power,
        image=bench.whole(),
        variants=variants,
        block_loop=bench.block_loop(),
    )


class _Bench(ABC):
    copied_bytes = 0
    """The constants in RAM, in the image that holds every width."""

    def __init__(self, model: Model, device: Device) -> None:
        self.model, self.device = model, device

    @abstractmethod
    def whole(self) -> ImageReport:
        """After every width has run, so that the deepest stack is known."""

    def block_loop(self) -> list[Share]:
        return []

    def variant(self, index: int) -> VariantReport:
        variant, inputs = self.model.quantized[index].variant, stimulus(self.model, index)
        report = VariantReport(
            name=variant.name,
            width=variant.width,
            macs_per_frame=graph_macs(variant.graph),
            precision=variant.precision,
            frames=len(inputs),
            gating=count_gates(self.model, index, inputs),
            **self._costs(index, inputs),
        )
        if (front_end := self.model.frame_loop) is not None:
            report.hop_ms, measured = 1000 * front_end.frame_seconds, measured_latency_ms(self.model, index, front_end)
            # A file in format 2 does not say how far its network looks ahead.
            latency = max(front_end.algorithmic_latency_ms, measured or 0)
            report.algorithmic_latency_ms, report.measured_latency_ms = latency, measured
            report.end_to_end_latency_ms = latency + report.hop_ms + self.device.converter_ms
            report.limits += latency_limits(self.device, latency, report.end_to_end_latency_ms)
            judge_time(report, self.device)
        return report

    @abstractmethod
    def _costs(self, index: int, inputs: np.ndarray) -> dict[str, Any]:
        """Fields of the width's report."""


def judge_time(report: VariantReport, device: Device) -> None:
    """Judge a width's time.

    In place: the deadline, the frames that miss it, and the power. A board's figures take the place of the estimate.
    """
    if report.hop_ms is None or report.calls_per_block or report.cycles_per_frame is None or device.clock_mhz is None:
        return
    cycles, error = report.cycles_per_frame, device.processor.cycle_error
    cycles, error = (report.board.cycles_per_frame, 0) if report.board else (cycles, error)
    (deadline,) = time_limits(device, cycles, report.hop_ms, error)
    report.estimated_mw = estimated_mw(device, cycles * report.mean_share, report.hop_ms)
    others = [limit for limit in report.limits if limit.name not in ("time", "power")]
    report.limits = [deadline, *others, *power_limits(device, report.estimated_mw, error)]
    buffer, load = DoubleBuffer(), report.load()
    for opened in report.gating.open_by_frame if report.gating else [0] * report.frames:
        buffer.is_heard(load(opened))
    report.dropped_frames = buffer.dropped


class _OnHost(_Bench):
    def whole(self) -> ImageReport:
        return ImageReport(ram_bytes=self.model.host.stream().memory_bytes, flash_bytes=None)

    def _costs(self, index: int, inputs: np.ndarray) -> dict[str, Any]:
        stream = self.model.host.stream(index)
        milliseconds = 1000 * min(timeit.repeat(lambda: stream.run(inputs), number=1)) / len(inputs)
        return {"ram_bytes": stream.memory_bytes, "flash_bytes": None, "measured_host_ms_per_frame": milliseconds}


class _OnCore(_Bench):
    def __init__(self, model: Model, device: Device) -> None:
        super().__init__(model, device)
        if (macs := graph_macs(model.quantized[0].variant.graph)) > MOST_EMULATED_MACS:
            raise InputError(
                f"one call takes {macs:,} MACs, over the {MOST_EMULATED_MACS:,} that can be emulated; use --device host"
            )
        self._image, self._most_ram, self._layers = self._build(model.quantized), 0, functools.cache(self._traced)
        self.copied_bytes = self._image.copied_bytes

    def whole(self) -> ImageReport:
        limits = self._memory_limits(self._image, self._most_ram)
        return ImageReport(ram_bytes=self._most_ram, flash_bytes=self._image.flash_bytes, limits=limits)

    def block_loop(self) -> list[Share]:
        if not self.model.blocks:
            return []
        replies, instructions = emulate_parts(self._image, requests := one_step(self.model))
        check_against_host(np.array(replies[1:]), np.array(host_replies(self.model, requests)), self._image.core)
        return loop_costs(self._image, requests, instructions, self.device)

    def _costs(self, index: int, inputs: np.ndarray) -> dict[str, Any]:
        core, runs = self.device.processor, checked_runs(self.model, self._image, index, inputs)
        self._most_ram = max(self._most_ram, *(run.ram_bytes for run in runs))
        worst = max(int(run.instructions.max()) for run in runs)
        layers = self._layers(index) if can_trace(self.model, index) else []
        # A width that is too long to trace takes the narrowest one's cycles for each instruction.
        traced = layers or self._layers(len(self.model.quantized) - 1)
        # The traced frame is the first. Frames differ by a few branches, which cost what the rest does.
        cycles = round(worst * sum(each.cycles for each in traced) / sum(each.instructions for each in traced))

        alone = self._image if len(self.model.quantized) == 1 else self._build([self.model.quantized[index]])
        fullest = (
            max(runs, key=lambda run: run.ram_bytes) if alone is self._image else emulate(alone, 0, inputs[:1], True)
        )
        counts = {
            "instructions_per_frame": worst,
            "mean_instructions_per_frame": round(runs[0].instructions.mean()),
            "instructions_by_frame": runs[0].instructions.tolist(),
        }
        if core.peak_macs:
            # Those were the stand-in's instructions.
            counts, layers = {}, [each.model_copy(update={"instructions": 0}) for each in layers]
        return counts | {
            "limits": self._memory_limits(alone, fullest.ram_bytes),
            "ram_bytes": fullest.ram_bytes,
            "flash_bytes": alone.flash_bytes,
            "memory_map": _memory_map(alone, fullest, spare_ram(self.device, self.model.weights_in_ram) is not None),
            "cycles_per_frame": cycles,
            "estimated_ms_per_frame": self.device.milliseconds(cycles),
            "layers": layers,
        }

    def _traced(self, index: int) -> list[Share]:
        return profile_frame(self._image, index, stimulus(self.model, index), self.device)

    def _build(self, widths: list[Stored]) -> Image:
        return build_image(self.model.library_for(self.device, widths), self.device.processor)

    def _memory_limits(self, image: Image, ram_bytes: int) -> list[Limit]:
        return memory_limits(self.device, ram_bytes, image.code_bytes, image.constant_bytes)


def checked_runs(model: Model, image: Image, index: int, inputs: np.ndarray) -> list[Emulation]:
    """Emulate a width as it comes, and then in any worst case that it has. Each must give the host's output."""
    runs, on_host = [emulate(image, index, inputs)], model.host.stream(index).run(inputs)
    if image.library.front_end or image.library.network.has_gates:
        runs.append(emulate(image, index, inputs[:WORST_CASE_FRAMES], is_worst_case=True))
    for run in runs:
        check_against_host(run.outputs, on_host[: len(run.outputs)], image.core)
    return runs


def can_trace(model: Model, index: int) -> bool:
    """Tell whether a width is short enough to trace. The narrowest is traced however long it is."""
    return index == len(model.quantized) - 1 or graph_macs(model.quantized[index].variant.graph) <= MOST_TRACED_MACS


def _memory_map(image: Image, run: Emulation, may_copy: bool) -> MemoryMap:
    network = image.library.network
    ram = {"network state": network.state_bytes, "network scratch": network.scratch_bytes}
    has_loop = image.library.front_end or image.library.sampler
    ram["front end and I/O" if has_loop else "other"] = run.memory_bytes - sum(ram.values())
    ram |= {"weights and tables": run.copied_bytes} if may_copy else {}
    flash = {"weights and tables": image.constant_bytes, "code": image.code_bytes}
    return MemoryMap(ram=ram | {"stack": run.stack_bytes}, flash=flash)


def check_against_host(emulated: np.ndarray, on_host: np.ndarray, core: Core) -> None:
    """Stop unless the emulator gave the host's output."""
    if not np.array_equal(emulated, on_host):
        raise ToolError(f"the output on {core.name} differs from the host's; this is a fault in Stapes")


def cycle_basis(device: Device, copied_bytes: int = 0) -> CycleBasis:
    """Describe what the device's cycle estimates assume."""
    memory, placement = device.flash_timing, "all memory at zero wait states"
    if memory is not None and (memory.wait_states or memory.ram_wait_states) and not device.processor.peak_macs:
        ram = f"RAM ({memory.ram_wait_states} wait states)" if memory.ram_wait_states else "zero-wait RAM"
        places = {"flash": f"flash ({memory.wait_states} wait states)", "ram": ram}
        weights, code = places[memory.weights_in], places[memory.code_in]
        moved = f"{copied_bytes:,} bytes of weights and tables in {ram}, the other " if copied_bytes else ""
        placement = f"{moved}weights in {weights}, code in {code}, and state and stack in zero-wait RAM"
    return CycleBasis(
        error=device.processor.cycle_error, placement=placement, is_analytic=bool(device.processor.peak_macs)
    )
