"""How many bytes of a model's constants may lie in RAM, and the file in which an output folder keeps that."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from ...codegen.plan.residence import SpareRam
from ...core.formats import parse_json, read_text
from ...firmware_harness.targets.devices import Device
from .locating import Source, own_file

PLACEMENT_FILE = "placement.json"


class StoredPlacement(BaseModel):
    """The stored form of `weights_in_ram`. Which arrays move follows from it and from the device."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    weights_in_ram: NonNegativeInt


def own_weights_in_ram(source: Source) -> int:
    """Read the bytes that the model was written with, or give 0."""
    path = own_file(source, PLACEMENT_FILE)
    return parse_json(StoredPlacement, read_text(path), path).weights_in_ram if path else 0


def spare_ram(device: Device, size: int) -> SpareRam | None:
    """Give `size` bytes as a home for constants, or None where the estimate has them no quicker there."""
    memory = device.flash_timing
    if not size or memory is None or memory.weights_wait <= memory.ram_wait_states or device.processor.peak_macs:
        return None
    return SpareRam(size, memory.line_bytes, memory.code_cache if memory.shares_cache else memory.data_cache)
