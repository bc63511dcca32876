"""How many bytes of a model's constants may lie in RAM, and the file in which an output folder keeps that."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from ...core.formats import parse_json, read_text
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
