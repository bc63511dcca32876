"""The sample rate of the product, and the file in which an output folder keeps it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, PositiveInt

from ...audio.front_ends.base import BaseFrontEnd
from ...audio.front_ends.rates import at_rate
from ...audio.streaming import FrameLoop
from ...audio.treble import loop_at_rate
from ...core.errors import InputError
from ...core.formats import parse_json, read_text
from ..commands.folder import read_manifest
from .locating import Source, is_output_folder

PRODUCT_FILE = "product.json"


class StoredProduct(BaseModel):
    """The stored form of `product_rate`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    product_rate: PositiveInt


def product_file(rate: int | None) -> dict[str, bytes | str]:
    """Give the file that stores a rate, if one was set."""
    return {PRODUCT_FILE: StoredProduct(product_rate=rate).model_dump_json() + "\n"} if rate else {}


def own_product_rate(source: Source) -> int | None:
    """Read the rate that an output folder was written for, if one was set."""
    manifest = read_manifest(Path(str(source))) if is_output_folder(source) else None
    if manifest is None or PRODUCT_FILE not in manifest.files:
        return None
    path = Path(str(source), PRODUCT_FILE)
    return parse_json(StoredProduct, read_text(path), path).product_rate


def chosen_product_rate(given: int | None, source: Source, front_end: BaseFrontEnd | None) -> int | None:
    """Take the rate of the settings, or else the folder's, and refuse one at which the firmware cannot run."""
    if (rate := given or own_product_rate(source)) is None:
        return None
    if front_end is None:
        raise InputError(f"{source} carries no front end, so its C takes no audio; leave out --product-rate")
    if front_end.blocks and rate != front_end.sample_rate:
        raise InputError(
            "the C of a model that works in blocks runs at the model's own rate, so it takes no --product-rate; "
            "enhance keeps a file's treble without one"
        )
    return at_rate(front_end, rate).sample_rate


def require_own_rate(source: Source, front_end: BaseFrontEnd | None, rate: int | None) -> None:
    """Refuse to judge a folder's own C at another rate than it was written for."""
    if front_end and rate and rate != (own := own_product_rate(source) or front_end.sample_rate):
        raise InputError(
            f"{source} was written for {own} Hz, and the product's rate is {rate} Hz; "
            f"deploy it again with --product-rate {rate}"
        )


def loops_at_rate(front_end: BaseFrontEnd, loops: Callable[[], Callable[..., FrameLoop]]) -> Callable[..., FrameLoop]:
    """Give the maker that `loops` gives, with its frame loops at the rate of `front_end`."""
    return partial(loop_at_rate, front_end, loops())
