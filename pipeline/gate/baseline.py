"""The file that `check` holds a model against: its figures, and how far each may move."""

import json
import operator
import re
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ...audio.metrics import METRIC_TITLES
from ...core.formats import parse_json, read_text
from ...firmware_harness.targets.budget import Verdict
from ...firmware_harness.targets.devices import Device
from ...graph.ir import Graph
from ...graph.ops import WEIGHT_CHANNEL_AXIS
from ..report.results import Evaluation, VariantReport

Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def _known_metric(name: str) -> str:
    if name not in METRIC_TITLES:
        raise ValueError(f"there is no score named {name!r}")
    return name


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Tolerances(_Stored):
    """The most by which a score may fall, or a cost grow."""

    pesq: Tolerance = 0.02
    estoi: Tolerance = 0.005
    si_sdr: Tolerance = 0.3
    si_sir: Tolerance = 0.75
    pesq_to_float: Tolerance = 0.05
    estoi_to_float: Tolerance = 0.005
    si_sdr_to_float: Tolerance = 2.0
    least_improved_db: Tolerance = 1.5
    furthest_from_float_db: Tolerance = 4.0
    output_db: Tolerance = 3.0
    level_db: Tolerance = 1.0
    band_db: Tolerance = 2.0
    time_percent: Tolerance = 1.0
    ram_percent: Tolerance = 1.0
    flash_percent: Tolerance = 1.0
    macs_percent: Tolerance = 0.0


class Layer(_Stored):
    """One layer's costs, and what identifies its weights."""

    cycles: int = 0
    macs: int = 0
    ram: int = 0
    flash: int = 0
    weights: str = ""
    bias: str = ""
    """Checksums of their integers."""
    gain: float = 0
    """The mean scale of its weights."""
    scale: float = 0
    """Of its output."""
    error_db: float | None = None


class Width(_Stored):
    """One width's figures in a baseline."""

    verdict: Verdict | None
    costs: dict[Literal["instructions", "cycles", "ram", "flash", "macs"], int]
    quality: dict[Annotated[str, AfterValidator(_known_metric)], float] = {}
    speech_levels_db: dict[str, float] = {}
    unscored_clips: int = 0
    least_improved_db: dict[str, float] = {}
    furthest_from_float_db: dict[str, float] = {}
    output_db: dict[str, float] = Field(default={}, exclude_if=operator.not_)
    """Each output that is not audio, as its signal over its error against float."""
    layers: dict[str, Layer] = {}


class Audio(_Stored):
    """What identifies the scored audio."""

    clips: int
    sha256: str


class Baseline(_Stored):
    """Format 2 adds the speech's levels, and the verdict on the image."""

    format: Literal[1, 2] = 2
    device: dict[str, Any]
    audio: Audio | None
    tolerances: Tolerances = Tolerances()
    image: Verdict | None = None
    widths: dict[str, Width] = Field(min_length=1)

    @classmethod
    def read(cls, path: Path) -> Baseline:
        return parse_json(cls, read_text(path), path)

    def text(self) -> str:
        """A line for each figure and each layer, so that a diff shows just what moved."""
        fields = self.model_dump()
        for width, own in zip(fields["widths"].values(), self.widths.values(), strict=True):
            width["layers"] = {name: each.model_dump(exclude_defaults=True) for name, each in own.layers.items()}
        return re.sub(r"\n {10}|\n {8}(?=})", " ", json.dumps(fields, indent=2)) + "\n"


def device_identity(device: Device) -> dict[str, Any]:
    """Identify a device's timing. What the figures depend on. The budget is read afresh on each run."""
    return device.model_dump(mode="json", include={"name", "core", "clock_mhz", "memory"})


def width_figures(graph: Graph, measured: VariantReport, evaluation: Evaluation | None, system: str | None) -> Width:
    """Gather the figures of a width that a baseline holds."""
    costs: dict[Any, int | None] = {
        "instructions": measured.instructions_per_frame,
        "cycles": measured.cycles_per_frame,
        "ram": measured.ram_bytes,
        "flash": measured.flash_bytes,
        "macs": measured.macs_per_frame,
    }
    counted = {name: cost for name, cost in costs.items() if cost is not None}
    width = Width(verdict=measured.verdict, costs=counted, layers=_layers(graph, measured))
    outputs = measured.precision.outputs if measured.precision else {}
    width.output_db = {name: -each.distortion_db for name, each in outputs.items()}
    if evaluation is not None and system is not None:
        scores = evaluation.variants[system]["int8"]
        width.quality = _rounded({metric: score for metric, score in scores.items() if score is not None}, 4)
        width.speech_levels_db = evaluation.speech_levels_db[system]
        width.unscored_clips = len(set().union(*evaluation.unscored.values()))
        width.least_improved_db = _rounded(evaluation.least_improved.get(system, {}), 2)
        width.furthest_from_float_db = _rounded(evaluation.furthest_from_float.get(system, {}), 2)
    return width


def _rounded(figures: dict[str, float], digits: int) -> dict[Any, float]:
    return {name: round(figure, digits) for name, figure in figures.items()}


def _layers(graph: Graph, measured: VariantReport) -> dict[str, Layer]:
    layers = defaultdict[str, Layer](Layer)
    roles = {tensor.name: tensor.role for tensor in graph.tensors()}
    for share in measured.layers:
        layer = layers[roles.get(share.name, share.name)]
        layer.cycles, layer.macs = layer.cycles + share.cycles, layer.macs + share.macs
        layer.ram, layer.flash = share.output_bytes + share.scratch_bytes + share.state_bytes, share.constant_bytes
    for node in graph.nodes:
        if node.op in (*WEIGHT_CHANNEL_AXIS, "lstm", "svdf"):
            layer, weights = layers[roles.get(node.layer, node.layer)], node.inputs[1]
            layer.weights, layer.bias = (f"{zlib.crc32(each.values.tobytes()):08x}" for each in node.inputs[1:3])
            scales = (each.quant.scales.mean() if each.quantization else 0 for each in (weights, node.output))
            layer.gain, layer.scale = (float(f"{each:.3g}") for each in scales)
    for error in measured.precision.layers if measured.precision else ():
        if error.name in layers and layers[error.name].error_db is None:
            layers[error.name].error_db = error.distortion_db
    return dict(layers)
