"""What a block costs a model that cannot stream: its loop's parts, and the network's calls at their widths.

A whole schedule is too long to emulate. So each part is counted in a block of one step, and a call at each width.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...audio.files import to_pcm
from ...firmware_harness.building.image import Image
from ...firmware_harness.cycles.estimate import estimate
from ...firmware_harness.cycles.share import Share
from ...firmware_harness.runners.blocks import HostParts, Part, Request, in_parts, setting, trace_part
from ...firmware_harness.targets.budget import estimated_mw, latency_limits, power_limits, time_limits
from ...firmware_harness.targets.devices import Device
from ..loading.model import Model
from ..report.results import Report, Sampling
from .stimulus import demo_frames


class _Stage(NamedTuple):
    name: str
    part: Part
    kernel: str
    """It does one frame of the part's work."""
    is_in_each_call: bool


STAGES = (
    _Stage("spectrogram and first noise", Part.BEGIN, "spectrogram_analyse", False),
    _Stage("the network's inputs", Part.PREPARE, "sampler_planes", True),
    _Stage("the sampler's move and its noise", Part.FINISH, "sampler_move", True),
    _Stage("back to samples", Part.END, "spectrogram_synthesise", False),
)


def one_step(model: Model) -> list[Request]:
    """Ask for a block of the demo audio, in parts, with one step at the narrowest width."""
    assert model.blocks is not None
    frames = demo_frames(model.blocks)
    pcm = to_pcm(np.resize(frames[len(frames) // 2 :], model.blocks.hop))
    return [setting([len(model.quantized) - 1]), *in_parts(pcm, model.blocks.calls_per_step)]


def host_replies(model: Model, requests: Sequence[Request]) -> list[bytes]:
    """Give the host's replies after the first, which is a build's own schedule."""
    return list(map(HostParts(model.host).answer, requests))[1:]


def loop_costs(image: Image, requests: Sequence[Request], instructions: Sequence[int], device: Device) -> list[Share]:
    """Give one run of each stage. Its cycles for each instruction are those of its first frame."""
    assert device.processor.timings is not None
    shares, memory = [], device.flash_timing
    for stage in STAGES:
        count = max(each for each, request in zip(instructions, requests, strict=True) if request.part == stage.part)
        if device.processor.peak_macs:
            # Those were a stand-in's instructions, and each counts as a cycle.
            shares.append(Share(name=stage.name, instructions=0, cycles=count, wait_cycles=0))
            continue
        # Tracing is slow in QEMU, so the parts that come before are left out.
        alone = [requests[0], *(each for each in requests if each.part == stage.part)]
        trace = trace_part(image, alone, stage.kernel, with_reads=bool(memory and memory.weights_wait))
        costs = estimate(image.program, trace, device.processor.timings, memory)
        cycles, waits = (
            round(count * each.sum() / costs.instructions.sum()) for each in (costs.cycles, costs.wait_cycles)
        )
        shares.append(Share(name=stage.name, instructions=count, cycles=cycles, wait_cycles=waits))
    return shares


def total_blocks(report: Report, model: Model, device: Device) -> None:
    """Total the cost of a block, and judge it. In place.

    A sampler's widths run together, so each has the verdict of the schedule, in the image that holds them all.
    """
    front_end, error = model.blocks, device.processor.cycle_error
    assert front_end is not None
    hop_ms, latency = 1000 * front_end.frame_seconds, front_end.algorithmic_latency_ms
    report.sampling = _totalled(report, model.schedule, front_end.calls_per_step, hop_ms, device)
    for each in report.variants:
        block = report.sampling if front_end.sde else _totalled(report, (each.width,), 1, hop_ms, device)
        memory = (report.image if front_end.sde else each).limits
        each.hop_ms, each.calls_per_block, each.estimated_mw = hop_ms, block.calls, block.estimated_mw
        each.algorithmic_latency_ms, each.end_to_end_latency_ms = latency, latency + hop_ms + device.converter_ms
        each.limits = [
            *time_limits(device, block.cycles or 0, hop_ms, error),
            *(limit for limit in memory if limit.name in ("ram", "flash")),
            *latency_limits(device, latency, each.end_to_end_latency_ms),
            *power_limits(device, each.estimated_mw, error),
        ]


def _totalled(report: Report, schedule: tuple[float, ...], per_step: int, hop_ms: float, device: Device) -> Sampling:
    by_width, calls = {each.width: each for each in report.variants}, per_step * len(schedule)

    def in_network(figure: str) -> int:
        return per_step * sum(getattr(by_width[width], f"{figure}_per_frame") or 0 for width in schedule)

    def in_loop(figure: str) -> int:
        stages = zip(STAGES, report.block_loop, strict=False)
        return sum(getattr(share, figure) * (calls if stage.is_in_each_call else 1) for stage, share in stages)

    cycles = in_network("cycles") + in_loop("cycles")
    milliseconds = device.milliseconds(cycles)
    return Sampling(
        schedule=schedule,
        calls=calls,
        hop_ms=hop_ms,
        macs=in_network("macs"),
        instructions=in_network("instructions") + in_loop("instructions") or None,
        cycles=cycles or None,
        loop_instructions=in_loop("instructions") or None,
        loop_cycles=in_loop("cycles") or None,
        estimated_ms=milliseconds,
        estimated_mw=estimated_mw(device, cycles, hop_ms),
        shortfall=milliseconds and milliseconds / (hop_ms * device.cpu_share),
    )
