"""What quantizing did to a width. Its files carry this, so that any later report can show it."""

import math
import operator

from pydantic import BaseModel, Field

DEFAULT_TOLERANCE_DB = -27.0
BARE_TOLERANCE_DB = -40.0
"""For a network with no front end: a hundredth of each output's RMS."""
OVERLOAD_DB = 20
"""Speech at -6 dBFS, which clips all the time. Calibration stops 10 dB lower."""
OVERLOAD_FRAMES = 400
FRAME_SCALED = "int16 per frame"
"""A layer with weights between floats, whose input is scaled to fill 16 bits in every frame."""


def decibels(power: float) -> float:
    """Convert a ratio of powers to dB, to one decimal."""
    return round(10 * math.log10(max(power, 1e-20)), 1)


class OutputError(BaseModel):
    """How far an output that is not audio lies from the float model's, on the calibration data."""

    mean_error: float
    distortion_db: float


class LayerError(BaseModel):
    """One layer's precision, and the harm that it does."""

    name: str
    op: str
    precision: str
    distortion_db: float | None
    """The output's distortion from this layer's rounding alone: an estimate, to first order."""
    saturated_frames: int
    """Out of `OVERLOAD_FRAMES`, those in which the float model passed this layer's range."""


class PrecisionReport(BaseModel):
    """A width's distortion against float, in all and by layer."""

    distortion_db: float
    """Measured between the quantized and float outputs, on the calibration audio."""
    worst_clip_db: float
    tolerance_db: float
    layers: list[LayerError]
    """Worst first. A state is listed too, for its saturation."""
    outputs: dict[str, OutputError] = Field(default={}, exclude_if=operator.not_)

    @property
    def float_islands(self) -> list[LayerError]:
        return [layer for layer in self.layers if layer.precision in ("float32", FRAME_SCALED)]
