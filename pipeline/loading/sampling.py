"""A diffusion model's schedule, and its blocks run on the exported files or the firmware."""

import itertools
import re
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, Protocol

from pydantic import BaseModel, ConfigDict, Field

from ...audio.front_ends.blocks import MOST_STEPS, BlockFrontEnd, Walk
from ...audio.front_ends.framing import FloatFrameLoop
from ...audio.streaming import FrameLoop
from ...core.errors import InputError
from ...core.formats import parse_json, read_text
from ...export.denoiser import in_onnx_runtime
from ...export.tflite.reader import read_tflite_file
from ...export.variant import width_name
from ...firmware_harness.runners.blocks import HostBlocks
from ...firmware_harness.runners.host import HostFirmware

SCHEDULE_FILE = "schedule.json"
DEFAULT_STEPS = 30


class StoredSchedule(BaseModel):
    """The stored form of a sampler's widths, step by step."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    widths: tuple[Annotated[float, Field(gt=0, le=1)], ...] = Field(min_length=1, max_length=MOST_STEPS)


def read_schedule(given: str | Path, widths: Sequence[float]) -> tuple[float, ...]:
    """Read a file, or the steps at each of `widths` in turn, as in 1/5/24."""
    if re.fullmatch(r"[\d\s/]+", str(given)):
        counts = [int(each) for each in re.findall(r"\d+", str(given))]
        if len(counts) != len(widths) or not 0 < sum(counts) <= MOST_STEPS:
            named = "/".join(map(width_name, widths))
            raise InputError(f"the schedule {given} must give the steps at {named}, from 1 to {MOST_STEPS} in all")
        return tuple(width for width, count in zip(widths, counts, strict=True) for _ in range(count))
    path = Path(given, SCHEDULE_FILE) if Path(given).is_dir() else Path(given)
    schedule = parse_json(StoredSchedule, read_text(path), path).widths
    if missing := set(schedule) - set(widths):
        raise InputError(f"{path} uses the width {min(missing):g}, which is not among the model's chosen ones")
    return schedule


def schedule_text(schedule: Sequence[float]) -> str:
    """Describe a schedule by its runs of one width."""
    return ", ".join(f"{len(list(run))} x {width_name(width)}" for width, run in itertools.groupby(schedule))


class BlockLoops(Protocol):
    """Starts a frame loop that follows a schedule."""

    def __call__(self, schedule: Sequence[float], walk: Walk | None = None) -> FrameLoop: ...


def float_block_loops(front_end: BlockFrontEnd, files: Mapping[float, Path], seed: int) -> BlockLoops:
    """Run the float networks as ONNX. Each is loaded when a schedule first needs it."""
    network = cache(lambda width: in_onnx_runtime(read_tflite_file(files[width])))

    def start(schedule: Sequence[float], walk: Walk | None = None) -> FrameLoop:
        sampler = front_end.sampler(list(map(network, schedule)), seed, walk)
        return FloatFrameLoop(front_end, front_end.through(sampler))

    return start


def firmware_block_loops(
    front_end: BlockFrontEnd, firmware: HostFirmware, widths: list[float], seed: int
) -> BlockLoops:
    """`widths` are those that the firmware holds, in order."""
    return lambda schedule, walk=None: HostBlocks(firmware, front_end, list(map(widths.index, schedule)), seed, walk)
