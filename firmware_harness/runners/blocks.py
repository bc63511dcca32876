"""Drives the block loop of a library that has one, on this machine or in an emulator.

The drivers take the number of a width, and call the network at it. In `frame.h`, later numbers run parts of the loop.
"""

import ctypes
import io
import struct
from collections.abc import Sequence
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from ...audio.files import from_pcm, to_pcm
from ...audio.front_ends.blocks import MOST_STEPS, BlockFrontEnd, Walk
from ..building.image import Image
from ..cycles.trace import Trace
from .emulation import MOST_INSTRUCTIONS_PER_BYTE, MOST_INSTRUCTIONS_PER_MAC, RUNNERS
from .host import HostFirmware, HostStream

SCHEDULE_BYTES = 4 + MOST_STEPS


class Part(IntEnum):
    """`block_frame.h.j2` says what each takes and gives."""

    SET = 256
    WHOLE = auto()
    BEGIN = auto()
    PREPARE = auto()
    CALL = auto()
    FINISH = auto()
    END = auto()
    SAVE = auto()
    RESTORE = auto()


class Request(NamedTuple):
    """A part to run, its input, and the size of its output."""

    part: Part
    given: bytes = b""
    wanted: int = 0


ONE_CALL = Request(Part.PREPARE), Request(Part.CALL), Request(Part.FINISH)


def setting(schedule: Sequence[int], seed: int = 0) -> Request:
    """Set the index of each step's width, and the seed. The reply is the deployed schedule."""
    return Request(Part.SET, struct.pack("<I", seed % 2**32) + packed(schedule), SCHEDULE_BYTES)


def packed(schedule: Sequence[int]) -> bytes:
    """Spell a schedule as the C holds it."""
    return struct.pack(f"<i{MOST_STEPS}s", len(schedule), bytes(schedule))


def whole_hop(pcm: np.ndarray) -> Request:
    """Enhance one hop."""
    return Request(Part.WHOLE, pcm.tobytes(), pcm.nbytes)


def in_parts(pcm: np.ndarray, calls: int) -> list[Request]:
    """Enhance one hop, under a schedule of that many calls."""
    return [Request(Part.BEGIN, pcm.tobytes()), *ONE_CALL * calls, Request(Part.END, wanted=pcm.nbytes)]


class HostParts(HostStream):
    """One instance of the firmware on this machine."""

    def __init__(self, firmware: HostFirmware) -> None:
        super().__init__(firmware, 0, None)

    def answer(self, request: Request) -> bytes:
        reply = ctypes.create_string_buffer(request.wanted)
        self._binary.host_run(self._memory, request.part, 1, request.given, reply, None)
        return reply.raw


class HostBlocks(HostParts):
    """A frame loop. With a `walk`, it is also the block that is walked, whose estimate is the C's own bytes."""

    def __init__(
        self, firmware: HostFirmware, front_end: BlockFrontEnd, schedule: Sequence[int], seed: int, walk: Walk | None
    ) -> None:
        super().__init__(firmware)
        self._front_end, self._walk = front_end, walk
        self.answer(setting(schedule, seed))

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        hops = to_pcm(samples, self._pcm_type).reshape(-1, self._front_end.hop)
        return from_pcm(np.frombuffer(b"".join(map(self._enhanced, hops)), self._pcm_type))

    def start(self) -> np.ndarray:
        size = 8 * self._front_end.block_frames * self._front_end.stft.bins + 4
        return np.frombuffer(self.answer(Request(Part.SAVE, wanted=size)), np.uint8)

    def step(self, estimate: np.ndarray, index: int) -> np.ndarray:
        """The estimate itself says which step is next."""
        for request in (Request(Part.RESTORE, estimate.tobytes()), *ONE_CALL * self._front_end.calls_per_step):
            self.answer(request)
        return self.start()

    def _enhanced(self, pcm: np.ndarray) -> bytes:
        if self._walk is None:
            return self.answer(whole_hop(pcm))
        begin, end = in_parts(pcm, 0)
        self.answer(begin)
        self.answer(Request(Part.RESTORE, self._walk(self).tobytes()))
        return self.answer(end)


class Answers(NamedTuple):
    """Each request's reply and instructions."""

    replies: list[bytes]
    instructions: list[int]


def _spelled(requests: Sequence[Request]) -> bytes:
    return b"".join(struct.pack("<i", each.part) + each.given for each in requests) + struct.pack("<i", -1)


def emulate_parts(image: Image, requests: Sequence[Request]) -> Answers:
    """Run requests on a fresh instance."""
    runner, widest = RUNNERS[image.core.runner], image.library.network.widths[0].layers
    limit = sum(
        MOST_INSTRUCTIONS_PER_MAC * each.macs + MOST_INSTRUCTIONS_PER_BYTE * each.output_bytes for each in widest
    )
    read = io.BytesIO(runner.run(image, _spelled(requests), 2 * len(requests) * limit)).read
    records = [(read(each.wanted), int.from_bytes(read(4), "little")) for each in requests]
    return Answers(
        [reply for reply, _ in records], [round(ticks * runner.instructions_per_tick) for _, ticks in records]
    )


def trace_part(image: Image, requests: Sequence[Request], function: str, with_reads: bool) -> Trace:
    """Trace the first call of a function that the requests come to."""
    runner = RUNNERS[image.core.runner]
    return runner.trace_bench(image, image.program.function(function), with_reads, _spelled(requests))
