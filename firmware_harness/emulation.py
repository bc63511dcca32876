"""Feeds frames to a benchmark image on its emulated core."""

import struct
from dataclasses import dataclass

import numpy as np

from ..core.errors import ToolError
from .cycles.trace import Trace
from .image import Image
from .ports import port_bytes
from .qemu_runner import INSTRUCTIONS_PER_TICK, run_in_qemu
from .qemu_tracer import trace_in_qemu
from .unicorn_runner import Bench, run_in_unicorn
from .unicorn_tracer import run_to, trace_from_entry

# Far above what any kernel takes, so that passing it means a hang.
MOST_INSTRUCTIONS_PER_MAC = 50
MOST_INSTRUCTIONS_PER_BYTE = 20_000


@dataclass(frozen=True)
class Emulation:
    outputs: np.ndarray
    """(frames, output bytes) of int8."""
    instructions: np.ndarray
    stack_bytes: int
    memory_bytes: int
    """State, scratch and I/O buffers."""

    @property
    def ram_bytes(self) -> int:
        return self.memory_bytes + self.stack_bytes


def _frames(image: Image, width: int, inputs: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(inputs).view(np.int8).reshape(-1, sum(port_bytes(image.library, width)[0]))


def _requests(width: int, frames: np.ndarray, is_worst_case: bool) -> bytes:
    return b"".join(struct.pack("<hh", width, is_worst_case) + frame.tobytes() for frame in frames) + struct.pack(
        "<i", -1
    )


def trace_first_frame(image: Image, width: int, inputs: np.ndarray, with_reads: bool) -> Trace:
    """In the worst case, if there are gates."""
    program, requests = image.program, _requests(width, _frames(image, width, inputs)[:1], True)
    function = program.function(image.library.entry)
    if image.core.runner == "qemu":
        return trace_in_qemu(program, function, with_reads, requests)
    bench = Bench(image, requests)
    if not run_to(bench, program.entry, function):
        raise ToolError(f"the firmware faulted on {image.core.name} before its first frame")
    return trace_from_entry(bench, program, function, with_reads)


def emulate(image: Image, width: int, inputs: np.ndarray, is_worst_case: bool = False) -> Emulation:
    """Run a fresh instance on whole frames of `inputs`, taken as raw bytes."""
    frames, output_bytes = _frames(image, width, inputs), sum(port_bytes(image.library, width)[1])
    network = image.library.network
    layers = network.widths[width].layers
    per_frame = sum(
        MOST_INSTRUCTIONS_PER_MAC * layer.macs + MOST_INSTRUCTIONS_PER_BYTE * layer.output_bytes for layer in layers
    )
    limit = (len(frames) + 1) * (per_frame + 10**6 + 10 * (network.state_bytes + network.scratch_bytes))
    is_qemu = image.core.runner == "qemu"
    replies = (run_in_qemu if is_qemu else run_in_unicorn)(image, _requests(width, frames, is_worst_case), limit)
    records = np.frombuffer(replies[:-8], [("outputs", "i1", (output_bytes,)), ("ticks", "<u4")])
    instructions = np.rint(records["ticks"] * (INSTRUCTIONS_PER_TICK if is_qemu else 1)).astype(np.int64)
    return Emulation(records["outputs"].copy(), instructions, *struct.unpack("<II", replies[-8:]))
