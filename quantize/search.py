"""Quantizes the widths of a model, at the cheapest precisions that keep its sound."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core.progress import Progress, silent
from ..core.threads import in_threads
from ..export.precision_report import DEFAULT_TOLERANCE_DB, PrecisionReport, decibels
from ..export.tflite.runtime import Feed
from ..export.variant import Variant
from .calibrate.evidence import Distortion, Evidence
from .calibrate.forward import check_supported
from .calibrate.layer_errors import layer_errors
from .calibrate.stated_ranges import stated_evidence, stated_type
from .calibrate.streams import StreamEvidence
from .calibrate.study import measure_harm
from .calibrate.tensors import TensorEvidence
from .calibrate.trajectories import BlockEvidence, sampled_calls
from .plan.overrides import layer_types
from .plan.planner import Plan, Planner
from .rewrite.integers import LayerWeights, Rewritten, apply_plan
from .rewrite.scales import Scales, Span, united

BUDGETS = (1 / 2, 1 / 8, 1 / 32)
"""As shares of the tolerance. The estimates look a few frames ahead, so a plan often measures worse."""
HOPELESS = 10
"""Uniform int8 is not worth a trial if its estimate is this many times the tolerance."""
FRAGILE = 1 / 8
"""A layer may keep float weights if frame scaling would spend this share of the tolerance."""
NEARLY = 1.5
WORST_TAKES_SLACK = 30
"""No one take may pass the tolerance by more, whatever the mean."""
STEPS = 1 + (1 + len(BUDGETS)) + 1
"""The study, each plan that may be tried, and the report."""


class Study:
    """What calibration shows of a model's widths. It serves for any tolerance.

    `variants` come widest first. One with no front end has frames of its inputs for `clips`, or states its ranges.
    `by_layer` sets the type of the layers that it names.
    If `variants` were fine-tuned, the sound to keep is that of their `originals`.
    """

    def __init__(
        self,
        variants: Sequence[Variant],
        clips: Sequence[np.ndarray] | Feed,
        progress: Progress = silent,
        originals: Sequence[Variant] = (),
        by_layer: Mapping[str, str] | None = None,
    ) -> None:
        self.graphs = [each.graph for each in variants]
        self.fixed = layer_types(self.graphs, by_layer or {})
        self._states_type = not (variants[0].front_end or clips)
        for graph in self.graphs:
            check_supported(graph)
        progress("calibrate", 0, len(variants))
        self.evidence = evidence = list(_gathered(variants, clips, originals, progress))
        progress("calibrate", 1, 1)
        progress("choose precisions", 0, STEPS)
        self.spans = united([each.spans for each in evidence])
        scales = Scales(self.graphs, self.spans)
        # The harms are found in numpy and the streams run in LiteRT, so they can share the cores.
        findings: Any = in_threads(
            operator.call,
            (
                lambda: [measure_harm(each.variant, each.excerpts, scales) for each in evidence],
                lambda: {name for each in evidence for name in each.unbounded()},
                lambda: [each.overloads() for each in evidence],
            ),
        )
        self.harms, self.unbounded, self.overloads = findings

    def quantized(
        self, forced: str | None = None, tolerance_db: float = DEFAULT_TOLERANCE_DB, progress: Progress = silent
    ) -> list[Variant]:
        """Quantize the widths. `forced` is the activations' type, or None to choose it for each layer."""
        search = _Search(self, 10 ** (tolerance_db / 10), lambda tried: progress("choose precisions", 1 + tried, STEPS))
        chosen = search.best(stated_type(self.graphs[0]) if self._states_type else forced)
        reported = search.reported(chosen, tolerance_db)
        progress("choose precisions", STEPS, STEPS)
        return reported


def _gathered(
    variants: Sequence[Variant], clips: Sequence[np.ndarray] | Feed, originals: Sequence[Variant], progress: Progress
) -> Iterator[Evidence]:
    if isinstance(clips, dict):
        return (TensorEvidence(each, clips) for each in variants)
    if (front_end := variants[0].front_end) is None:
        return map(stated_evidence, variants)
    if front_end.blocks:
        calls = sampled_calls(variants, front_end.blocks, clips)
        return (BlockEvidence(each, calls) for each in variants)

    def count(width: int, done: int, takes: int) -> None:
        progress("calibrate", width * takes + done, len(variants) * takes)

    return (
        StreamEvidence(each, clips, partial(count, at), originals[at] if originals else None)
        for at, each in enumerate(variants)
    )


class _Trial(NamedTuple):
    widths: list[Rewritten]
    distortions: list[Distortion | None]
    weight_harms: dict[str, float]

    @property
    def worst(self) -> float:
        found = [each for each in self.distortions if each]
        others = [10 ** (output.distortion_db / 10) for each in found for output in each.outputs.values()]
        return max(*others, *(max(each.mean, each.worst / WORST_TAKES_SLACK) for each in found), 0)


class _Search:
    def __init__(self, study: Study, tolerance: float, count: Callable[[int], None]) -> None:
        self._study, self._tolerance, self._count = study, tolerance, count
        front_end = study.evidence[0].variant.front_end
        self._has_float_ports = front_end is None or front_end.has_float_ports
        self._trials: list[tuple[Plan, _Trial]] = []
        rounding = defaultdict[tuple[str, str], float](float)
        for harm in study.harms:
            rounding.update({name: max(rounding[name], value) for name, value in harm.rounding.items()})
        fragile = {
            name for (name, dtype), harm in rounding.items() if dtype == "float32" and harm > FRAGILE * tolerance
        }
        self._planner = Planner(study.graphs, rounding, self._has_float_ports, study.unbounded, fragile, study.fixed)

    def best(self, forced: str | None) -> _Trial:
        """Try uniform int8, and then mixed plans from the boldest on, until one is within the tolerance."""
        tolerance, cheapest = self._tolerance, self._planner.cheapest
        if not self._study.evidence[0].is_quick_to_judge:
            return self._trial(cheapest(forced, tolerance * BUDGETS[0]))
        uniform = cheapest(forced or "int8", tolerance * BUDGETS[1])
        if forced or (uniform.harm < HOPELESS * tolerance and self._trial(uniform).worst <= tolerance):
            return self._trial(uniform)
        trials = (self._trial(cheapest(None, tolerance * BUDGETS[at])) for at in (0, 2, 1))
        if (bold := next(trials)).worst <= tolerance:
            return bold
        # The weights alone may pass the tolerance. Then the aim is what the most careful plan reaches.
        careful = next(trials)
        aim = max(tolerance, NEARLY * careful.worst)
        return bold if bold.worst <= aim else next((each for each in trials if each.worst <= aim), careful)

    def reported(self, trial: _Trial, tolerance_db: float) -> list[Variant]:
        """Make the quantized widths, each with what was measured on it."""
        study, variants = self._study, []
        findings = zip(study.evidence, study.harms, study.overloads, *trial[:2], strict=True)
        for evidence, harm, overloads, width, distortion in findings:
            report = distortion and PrecisionReport(
                distortion_db=decibels(distortion.mean),
                worst_clip_db=decibels(distortion.worst),
                tolerance_db=tolerance_db,
                layers=[]
                if overloads is None
                else layer_errors(evidence.variant, overloads, width.forms, harm.rounding, trial.weight_harms),
                outputs=dict(distortion.outputs),
            )
            variants.append(replace(evidence.variant, graph=width.graph, precision=report or None))
        return variants

    def _trial(self, plan: Plan) -> _Trial:
        if not (known := [trial for other, trial in self._trials if other.precisions == plan.precisions]):
            self._count(len(self._trials))
            self._trials.append((plan, self._measured(plan)))
        return known[0] if known else self._trials[-1][1]

    def _measured(self, plan: Plan) -> _Trial:
        graphs, spans, weight_scales = self._study.graphs, self._study.spans, {}
        if not self._has_float_ports and all(plan.of_node(node) == "int8" for node in graphs[0].nodes):
            spans, weight_scales = self._from_nncf()
        # Compensation leans on columns that a narrower width lacks.
        may_compensate = self._has_float_ports and len(graphs) == 1
        weights = LayerWeights(self._study.harms[0].weights, may_compensate, weight_scales)
        widths = apply_plan(graphs, plan, Scales(graphs, spans), weights, self._has_float_ports)
        distortions = [
            each.distortion(replace(each.variant, graph=width.graph))
            for each, width in zip(self._study.evidence, widths, strict=True)
        ]
        return _Trial(widths, distortions, weights.harms)

    def _from_nncf(self) -> tuple[dict[str, Span], dict[str, np.ndarray]]:
        """Its ONNX back end has neither 16 bits nor float islands, so it serves only plans that are all int8."""
        from .calibrate.nncf_ranges import measure_ranges, narrower_ranges

        widest, *others = [
            (each.variant, [excerpt.first_step for excerpt in each.excerpts]) for each in self._study.evidence
        ]
        ranges = measure_ranges(*widest)
        return united([ranges.activations, *(narrower_ranges(*each) for each in others)]), ranges.weight_scales
