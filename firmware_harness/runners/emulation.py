"""Feeds frames to a benchmark image on its emulated core."""

import struct
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...core.errors import ToolError
from ..building.elf import Program
from ..building.image import Image
from ..building.ports import port_bytes
from ..cycles.trace import Trace
from ..targets.cores import Core
from .qemu_runner import INSTRUCTIONS_PER_TICK, run_in_qemu
from .qemu_tracer import trace_in_qemu
from .unicorn_runner import Bench, run_in_unicorn
from .unicorn_tracer import run_to, trace_from_entry, trace_in_unicorn

# Far above what any kernel takes, so that passing it means a hang.
MOST_INSTRUCTIONS_PER_MAC = 50
MOST_INSTRUCTIONS_PER_BYTE = 20_000


@dataclass(frozen=True)
class Runner:
    """What an emulator must offer."""

    run: Callable[[Image, bytes, int], bytes]
    """Answers requests, within a limit of instructions."""
    trace_bench: Callable[[Image, int, bool, bytes], Trace]
    """Traces a function's first call in a benchmark image that is given requests."""
    trace_call: Callable[[Program, Core, int, bool], Trace]
    """Traces a function's first call in anyone's program."""
    instructions_per_tick: float = 1


def _trace_bench_in_qemu(image: Image, function: int, with_reads: bool, requests: bytes) -> Trace:
    return trace_in_qemu(image.program, image.core, function, with_reads, requests)


def _trace_bench_in_unicorn(image: Image, function: int, with_reads: bool, requests: bytes) -> Trace:
    bench = Bench(image, requests)
    if not run_to(bench, image.program.entry, function):
        raise ToolError(f"the firmware faulted on {image.core.name} before its first frame")
    return trace_from_entry(bench, image.program, function, with_reads)


RUNNERS = {
    "qemu": Runner(run_in_qemu, _trace_bench_in_qemu, trace_in_qemu, INSTRUCTIONS_PER_TICK),
    "unicorn": Runner(run_in_unicorn, _trace_bench_in_unicorn, trace_in_unicorn),
}


@dataclass(frozen=True)
class Emulation:
    """What a run of frames gave, and what it cost."""

    outputs: np.ndarray
    """(frames, output bytes) of int8."""
    instructions: np.ndarray
    stack_bytes: int
    memory_bytes: int
    """State, scratch and I/O buffers."""
    copied_bytes: int
    """Constants in RAM."""

    @property
    def ram_bytes(self) -> int:
        return self.memory_bytes + self.stack_bytes + self.copied_bytes


def _frames(image: Image, width: int, inputs: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(inputs).view(np.int8).reshape(-1, sum(port_bytes(image.library, width)[0]))


def _requests(width: int, frames: np.ndarray, is_worst_case: bool) -> bytes:
    return b"".join(struct.pack("<hh", width, is_worst_case) + frame.tobytes() for frame in frames) + struct.pack(
        "<i", -1
    )


def trace_first_frame(image: Image, width: int, inputs: np.ndarray, with_reads: bool) -> Trace:
    """Trace an image's first frame. In the worst case, if there are gates."""
    program, requests = image.program, _requests(width, _frames(image, width, inputs)[:1], True)
    function = program.function(image.library.entry)
    return RUNNERS[image.core.runner].trace_bench(image, function, with_reads, requests)


def emulate(image: Image, width: int, inputs: np.ndarray, is_worst_case: bool = False) -> Emulation:
    """Run a fresh instance on whole frames of `inputs`, taken as raw bytes."""
    frames, output_bytes = _frames(image, width, inputs), sum(port_bytes(image.library, width)[1])
    network = image.library.network
    layers = network.widths[width].layers
    per_frame = sum(
        MOST_INSTRUCTIONS_PER_MAC * layer.macs + MOST_INSTRUCTIONS_PER_BYTE * layer.output_bytes for layer in layers
    )
    limit = (len(frames) + 1) * (per_frame + 10**6 + 10 * (network.state_bytes + network.scratch_bytes))
    runner = RUNNERS[image.core.runner]
    replies = runner.run(image, _requests(width, frames, is_worst_case), limit)
    records = np.frombuffer(replies[:-8], [("outputs", "i1", (output_bytes,)), ("ticks", "<u4")])
    instructions = np.rint(records["ticks"] * runner.instructions_per_tick).astype(np.int64)
    stack_bytes, memory_bytes = struct.unpack("<II", replies[-8:])
    return Emulation(records["outputs"].copy(), instructions, stack_bytes, memory_bytes, image.copied_bytes)
