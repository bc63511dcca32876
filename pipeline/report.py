"""The results of `deploy`, `profile` and `evaluate`, as they are written to JSON."""

from typing import Literal

from pydantic import BaseModel

from ..export.precision_report import PrecisionReport
from ..firmware_harness.budget import Limit, Verdict
from ..firmware_harness.share import Share

Quality = dict[str, float | None]
"""A metric's mean over the clips, or None if it could score none."""


class Evaluation(BaseModel):
    format: Literal[1] = 1
    audio: str
    clips: int
    unprocessed: Quality
    variants: dict[str, dict[str, Quality]]
    """By width, then by "float" and "int8"."""
    unscored: dict[str, list[str]]
    """By metric, the clips that it could not score. They are left out of every one of its means."""
    furthest_from_float: dict[str, dict[str, float]] = {}
    """By width, the clips whose firmware output is least like the float one, worst first: their SI-SDR against it."""


class Memory(BaseModel):
    """RAM is state, scratch, I/O buffers and peak stack. Flash is code and constants.

    On the host, neither stack nor flash is counted.
    """

    ram_bytes: int
    flash_bytes: int | None


class ImageReport(Memory):
    verdict: Verdict | None = None
    limits: list[Limit] = []


class Gating(BaseModel):
    """Gates are counted over all gated layers. The means are over the frames that were run."""

    gates: int
    live: int
    """Those that are not fixed shut."""
    most_open: int
    mean_open: float
    mean_macs_per_frame: int


class VariantReport(Memory):
    """Per-frame figures are the worst frame's, in the image that holds every width. Memory is for this width alone.

    With gates, the worst frame is the one in which the most are open that ever can be.
    """

    name: str
    width: float
    verdict: Verdict | None = None
    limits: list[Limit] = []
    macs_per_frame: int
    frames: int
    instructions_per_frame: int | None = None
    mean_instructions_per_frame: int | None = None
    instructions_by_frame: list[int] = []
    gating: Gating | None = None
    cycles_per_frame: int | None = None
    estimated_ms_per_frame: float | None = None
    measured_host_ms_per_frame: float | None = None
    algorithmic_latency_ms: float | None = None
    layers: list[Share] = []
    precision: PrecisionReport | None = None
    quality: dict[str, Quality] = {}
    files: dict[str, str] = {}


class CycleBasis(BaseModel):
    """What the estimated cycles assume."""

    is_estimate: Literal[True] = True
    error: float
    placement: str


class Report(BaseModel):
    format: Literal[1] = 1
    model: str
    device: str
    core: str
    audio: str | None = None
    """What the frames that were run came from."""
    cycles: CycleBasis | None
    image: ImageReport
    variants: list[VariantReport]
    widest_that_fits: str | None = None
    evaluation: Evaluation | None = None

    @property
    def fails(self) -> bool:
        """Whether there is a budget, and no width fits it."""
        return self.widest_that_fits is None and self.variants[0].verdict is not None

    def conclusion(self) -> list[str]:
        """The verdict in words, then every limit that is broken or close."""
        if self.variants[0].verdict is None:
            return [f"{self.device} has no budget, so there is no verdict."]
        lines = [
            f"No width fits {self.device}."
            if self.fails
            else f"The widest width that fits {self.device} is {self.widest_that_fits}."
        ]
        if self.variants[0].algorithmic_latency_ms is None:
            lines.append("Only memory is judged: without a front end there is no deadline.")
        lines += [
            f"{each.name}: {limit}." for each in self.variants for limit in each.limits if limit.verdict != "fits"
        ]
        if not self.fails:
            advice = "Use --width to leave widths out."
            lines += [
                f"The image with every width: {limit}. {advice}"
                for limit in self.image.limits
                if limit.verdict != "fits"
            ]
        return lines


class FunctionReport(BaseModel):
    """One call in anyone's firmware."""

    format: Literal[1] = 1
    function: str
    device: str
    core: str
    called_by_program: bool
    instructions: int
    cycles: int
    estimated_ms: float | None
    cycle_basis: CycleBasis
    functions: list[Share]
