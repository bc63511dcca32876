"""The results of `deploy`, `profile` and `evaluate`, as they are written to JSON."""

import operator
import statistics
from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field

from ...export.precision_report import PrecisionReport
from ...export.wiring import Wiring
from ...firmware_harness.cycles.share import Share
from ...firmware_harness.runners.real_time import Load
from ...firmware_harness.targets.budget import Limit, Verdict, overall
from ...firmware_harness.targets.devices import Power
from ...firmware_harness.targets.ethos import EthosEstimate
from .fit_results import Fitting
from .names import WithNames

Quality = dict[str, float | None]
"""A metric's mean over the clips, or None if it could score none."""


class Evaluation(BaseModel):
    """The scores of every width."""

    format: Literal[1] = 1
    audio: WithNames[str]
    clips: int
    unprocessed: Quality
    variants: dict[str, dict[str, Quality]]
    """By width, then by "float" and "int8"."""
    unscored: WithNames[dict[str, list[str]]]
    """By metric, the clips that it could not score. They are left out of every one of its means."""
    furthest_from_float: WithNames[dict[str, dict[str, float]]] = {}
    """By width, the clips whose firmware output is least like the float one, worst first: their SI-SDR against it."""
    least_improved: WithNames[dict[str, dict[str, float]]] = {}
    """By width, the clips whose SI-SDR the firmware raises least, worst first: that gain."""
    typical: WithNames[dict[str, dict[str, float]]] = {}
    """By width, the clip with the median gain."""
    speech_levels_db: dict[str, dict[str, float]] = {}
    """By width, the firmware's gain on the speech itself: overall, and by band."""
    by_clip: dict[str, dict[str, list[float]]] = Field(default={}, exclude=True)
    """By width and metric, the firmware's score on each clip, or NaN. It is not stored."""


class Memory(BaseModel):
    """RAM is state, scratch, I/O buffers and peak stack. Flash is code and constants.

    On the host, neither stack nor flash is counted.
    """

    ram_bytes: int
    flash_bytes: int | None
    limits: list[Limit] = []

    @computed_field
    @property
    def verdict(self) -> Verdict | None:
        return overall(self.limits)


class ImageReport(Memory):
    """The one build that holds every width."""


class MemoryMap(BaseModel):
    """The bytes of RAM and of flash, by what they hold."""

    ram: dict[str, int]
    flash: dict[str, int]


class BoardTime(BaseModel):
    """Measured by a board's own counter, in the worst case, on frames that matched the golden vectors."""

    frames: int
    cycles_per_frame: int
    mean_cycles_per_frame: int
    ms_per_frame: float | None


class Gating(BaseModel):
    """Gates are counted over all gated layers. The means are over the frames that were run."""

    gates: int
    live: int
    """Those that are not fixed shut."""
    most_open: int
    open_by_frame: list[int]
    mean_macs_per_frame: int


class Sound(BaseModel):
    """What is clearly wrong with a width's sound on the scored audio."""

    faults: list[str]
    is_waived: bool


class VariantReport(Memory):
    """Per-frame figures are the worst frame's, in the image that holds every width. Memory is for this width alone.

    With gates, the worst frame is the one in which the most are open that ever can be.
    """

    name: str
    width: float
    macs_per_frame: int
    frames: int
    instructions_per_frame: int | None = None
    mean_instructions_per_frame: int | None = None
    instructions_by_frame: list[int] = []
    gating: Gating | None = None
    cycles_per_frame: int | None = None
    estimated_ms_per_frame: float | None = None
    estimated_mw: float | None = None
    """The part's mean power, from the mean frame's cycles and its published currents."""
    measured_host_ms_per_frame: float | None = None
    board: BoardTime | None = None
    ethos_u55: EthosEstimate | None = None
    hop_ms: float | None = None
    calls_per_block: int | None = None
    """For a model that works in blocks, whose figures per frame are for one call."""
    dropped_frames: int | None = None
    algorithmic_latency_ms: float | None = None
    measured_latency_ms: float | None = None
    end_to_end_latency_ms: float | None = None
    memory_map: MemoryMap | None = None
    layers: list[Share] = []
    precision: PrecisionReport | None = None
    quality: dict[str, Quality] = {}
    sound: Sound | None = None
    files: dict[str, str] = {}

    @computed_field
    @property
    def verdict(self) -> Verdict | None:
        return "over" if self.sound and self.sound.faults and not self.sound.is_waived else overall(self.limits)

    @property
    def deadline(self) -> Limit | None:
        return next((limit for limit in self.limits if limit.name == "time"), None)

    @property
    def mean_share(self) -> float:
        """The mean frame's work, as a share of the worst one's."""
        mean, worst = self.mean_instructions_per_frame, self.instructions_per_frame
        return mean / worst if mean and worst else 1

    def load(self) -> Load:
        """With gates, along the straight line from the mean frame to the worst."""
        assert self.deadline is not None
        worst = self.deadline.used / self.deadline.allowed
        if not self.gating:
            return lambda _opened: worst
        most, mean = self.gating.most_open, statistics.fmean(self.gating.open_by_frame)
        saving = (1 - self.mean_share) / max(most - mean, 1)
        return lambda opened: worst * (1 - saving * (most - opened))


class CycleBasis(BaseModel):
    """What the estimated cycles assume."""

    is_estimate: Literal[True] = True
    error: float
    placement: str
    is_analytic: bool = False
    """Whether they come from a formula, with memory sizes from a stand-in core."""


class Sampling(BaseModel):
    """One block of a model that cannot stream, under its schedule, from PCM to PCM. MACs are the network's."""

    schedule: tuple[float, ...]
    calls: int
    hop_ms: float
    macs: int
    instructions: int | None
    cycles: int | None
    loop_instructions: int | None = None
    """Those of them that are outside the network: the sampler, its noise and the FFTs."""
    loop_cycles: int | None = None
    estimated_ms: float | None
    estimated_mw: float | None = None
    shortfall: float | None
    """The time that it takes, over the time that the device has."""


class Build(BaseModel):
    """Ties the firmware on a device to its model and settings."""

    id: str
    """What the C's `stapes_build_id` returns."""
    sha256: dict[str, str]
    """By width, that of its quantized TFLite file."""
    settings: WithNames[dict[str, Any]]
    """Those that differ from their defaults."""


class Report(BaseModel):
    """A model's costs and verdicts on a device."""

    format: Literal[1] = 1
    model: WithNames[str]
    device: WithNames[str]
    core: str
    clock_mhz: float | None = None
    sample_rate: int | None = None
    """Of the audio that the firmware takes and gives."""
    audio: WithNames[str | None] = None
    """What the frames that were run came from."""
    cycles: CycleBasis | None
    power: Power | None = Field(default=None, exclude_if=operator.not_)
    """The currents behind `estimated_mw`."""
    build: Build | None = Field(default=None, exclude_if=operator.not_)
    """Only where firmware was written."""
    image: ImageReport
    variants: list[VariantReport]
    wiring: tuple[Wiring, ...] = ()
    sampling: Sampling | None = None
    block_loop: list[Share] = Field(default=[], exclude_if=operator.not_)
    """For a model that works in blocks, one run of each stage outside the network."""
    evaluation: Evaluation | None = None
    fitting: Fitting | None = Field(default=None, exclude_if=operator.not_)

    @computed_field
    @property
    def widest_that_fits(self) -> str | None:
        return next((each.name for each in self.variants if each.verdict == "fits"), None)

    @property
    def fails(self) -> bool:
        """Whether every width breaks the budget or sounds poor, or `fit` did not reach its goal."""
        return bool(self.fitting and self.fitting.advice) or self._has_no_width

    @property
    def _has_no_width(self) -> bool:
        return all(each.verdict in ("marginal", "over") for each in self.variants)

    def sound_lines(self) -> list[str]:
        judged = [(each.name, each.sound) for each in self.variants if each.sound]
        is_waived = any(sound.is_waived for _, sound in judged)
        faults = [f"{name}: {fault}." for name, sound in judged for fault in sound.faults]
        return [*faults, "Sound is waived, so it has no part in this verdict."] if is_waived else faults

    def conclusion(self) -> list[str]:
        """The verdict in words, then every limit that is broken or close."""
        return [*self._findings(), *(self.fitting.advice if self.fitting else ())]

    def _findings(self) -> list[str]:
        if not self.variants[0].limits:
            verdict = (
                "No width sounds right."
                if self._has_no_width
                else f"{self.device} has no budget, so there is no verdict."
            )
            return [verdict, *self.sound_lines()]
        is_sound_alone = any(overall(each.limits) == "fits" for each in self.variants)
        judged = {each.name: each for each in self.variants}
        if self.sampling and self.sampling.calls > 1:
            # A sampler's widths share one verdict.
            judged = {"A block": self.variants[0]}
            outcome = "fits" if is_sound_alone else "does not fit"
            lines = [
                f"The schedule {outcome} {self.device}{', but sounds wrong' * (is_sound_alone and self._has_no_width)}."
            ]
        elif self._has_no_width:
            lines = [f"No width {'both sounds right and ' if is_sound_alone else ''}fits {self.device}."]
        else:
            lines = [f"The widest width that fits {self.device} is {self.widest_that_fits}."]
        lines += self.sound_lines()
        if self.sampling and (shortfall := self.sampling.shortfall):
            outcome = (
                f"falls short by a factor of {shortfall:,.1f}"
                if shortfall > 1
                else f"takes {shortfall:.0%} of the time"
            )
            lines.append(f"Under its schedule, {self.device} {outcome} (estimate).")
        if self.variants[0].algorithmic_latency_ms is None:
            lines.append("Only memory is judged: without a front end there is no deadline.")
        lines += [
            f"{name}: {limit}." for name, each in judged.items() for limit in each.limits if limit.verdict != "fits"
        ]
        lines += [
            f"{each.name}: {each.dropped_frames} of {each.frames} frames would be late, and drop out."
            for each in self.variants
            if each.dropped_frames
        ]
        if not self._has_no_width:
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
    device: WithNames[str]
    core: str
    called_by_program: bool
    instructions: int
    cycles: int
    estimated_ms: float | None
    cycle_basis: CycleBasis
    functions: list[Share]
