"""Brings a float width within a budget: rounds of cutting and training, and then training under the rounding."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from ..codegen.isa.four_bits import packed_bytes
from ..core.errors import InputError
from ..core.progress import Progress
from ..export.variant import Variant
from ..graph.gating.masks import gated_layers
from .choosing import SCARCITY, Choice, choose
from .costs import Cost, Estimate, Standing
from .distilling import LESSONS_A_STAGE, distil
from .pruning import pruned, reordered, with_own_constants, with_values
from .rounding import rounded
from .student import Student, trainable
from .survey import Survey, mended, survey
from .tasks import Task
from .units import Units, find_units

MOST_ROUNDS = 8
CUTTING_SHARE = 0.35
"""Of the time. The rest is for the final form."""
LEAST_STEPS_A_ROUND = 10
MOST_RETRIES = 3
RETRY_SHARE = 0.15
MARGINS = Cost(cycles=0.99, flash=0.997, ram=0.99)
"""Of the budget. They cover the error in foretelling a build from a similar one."""


class Bench(Protocol):
    """Builds and judges what is tried."""

    def measure(self, widths: Sequence[Variant], is_trained: bool) -> Standing:
        """Build these float widths."""
        ...

    def note(self, width: Variant, foretold: Cost) -> None:
        """See a step on the way, which is not built."""


@dataclass(frozen=True)
class _Study:
    """A width, with what each of its units is worth and costs."""

    variant: Variant
    units: Units
    found: Survey
    estimate: Estimate


class Shrinker:
    """`widths` are shares of the original's cycles, widest first. `folder` keeps the training's place."""

    def __init__(
        self, task: Task, standing: Standing, bench: Bench, widths: Sequence[float], folder: Path, progress: Progress
    ) -> None:
        self._task, self._bench, self._widths, self._folder, self._progress = task, bench, widths, folder, progress
        self._first = self._variant = replace(task.original, graph=with_own_constants(task.original.graph))
        self._stages = itertools.count()
        self._anchor(standing, self._variant, ())
        self._first_rows = {each.name: len(each.values) for each in trainable(self._variant.graph)}

    def run(self, seconds: float) -> Cost | None:
        """Try forms until one fits. Where none can, give the least that any would use."""
        steps = seconds * CUTTING_SHARE / self._task.pace.step_seconds(self._variant)
        rounds, is_checked = int(np.clip(steps // LEAST_STEPS_A_ROUND, 2, MOST_ROUNDS)), False
        study = self._study()
        if not study.units.bundles and list(self._widths) != [self._first.width]:
            raise InputError("the model has no channels that could be cut, so it cannot be given other widths")
        if not (choice := self._choice(study)).is_enough:
            return self._foretold(self._cut(study, choice.kept(study.units)), choice.four_bits)
        left = seconds
        for to_go in range(rounds, 0, -1):
            if not is_checked and (to_go <= 2 or not choice.cuts):
                self._check(self._cut(study, choice.kept(study.units)), choice.four_bits)
                choice, is_checked = self._choice(study), True
            if not choice.cuts:
                break
            self._variant = self._cut(study, choice.kept(study.units, min(1, 1.5 / to_go)))
            if to_go == 1:
                break
            spent = seconds * CUTTING_SHARE / (rounds - 1)
            self._train(f"prune, round {rounds - to_go + 1} of {rounds}", spent)
            self._bench.note(self._variant, self._foretold(self._variant, ()))
            study, left = self._study(), left - spent
            choice = self._choice(study)
        self._finish("distil", left, choice.four_bits)
        for _ in range(MOST_RETRIES):
            if np.less_equal(self._standing.used, self._standing.allowed).all():
                break
            choice = self._choice(study := self._study(), kept_bits := choice.four_bits)
            if not choice.cuts and choice.four_bits == kept_bits:
                break
            self._variant = self._cut(study, choice.kept(study.units))
            self._finish("distil again", seconds * RETRY_SHARE, choice.four_bits)
        return None

    def _study(self) -> _Study:
        variant = self._variant
        units = find_units(variant.graph, variant.starts)
        found = survey(variant, units, self._task, next(self._stages) * LESSONS_A_STAGE)
        return _Study(variant, units, found, Estimate(variant.graph, units, self._standing.types))

    def _choice(self, study: _Study, rounded_already: Collection[str] = ()) -> Choice:
        standing, graph = self._standing, study.variant.graph
        gated = {each.layer.inputs[1] for each in gated_layers(graph)}
        harms = {
            each.name: 0 if each.name in rounded_already else harm
            for each, harm in study.found.rounding_harms.items()
            if each not in gated and packed_bytes(each.shape[0], each.size // each.shape[0])
        }

        def excess(removed: np.ndarray, four_bits: Collection[str]) -> float:
            cost = study.estimate(removed, four_bits)
            shares = np.divide(standing.foretold(self._measured, cost), np.multiply(standing.allowed, MARGINS))
            return float((np.append(shares, cost.cycles / self._most_cycles) - 1 - 1e-9).clip(0).sum())

        shrinkage = np.ones(study.units.count)
        for weights in study.found.rounding_harms:
            shrinkage[study.units.along[weights][0]] = self._first_rows[weights.name] / weights.shape[0]
        return choose(study.units, study.found.unit_harms * shrinkage**SCARCITY, harms, excess)

    def _cut(self, study: _Study, is_kept: np.ndarray) -> Variant:
        graph = mended(study.variant.graph, study.units, study.found, is_kept)
        return replace(study.variant, graph=pruned(graph, find_units(graph, study.variant.starts), is_kept))

    def _train(
        self, stage: str, seconds: float, four_bits: Collection[str] | None = None, narrower: Sequence[np.ndarray] = ()
    ) -> None:
        student, number = Student(self._variant, self._task.pace.device, four_bits or (), narrower), next(self._stages)
        steps = max(1, round(seconds / sum(map(self._task.pace.step_seconds, self._nested(self._variant, narrower)))))
        is_last, path = four_bits is not None, self._folder / f"{number}.pt"
        if trainable(self._variant.graph):
            distil(student, self._task, number, steps, is_last, path, lambda done: self._progress(stage, done, steps))
        self._variant = student.result()

    def _check(self, draft: Variant, four_bits: Collection[str]) -> None:
        """Build a form before it is trained, so that the estimates start from near their goal."""
        weights = (each for each in draft.graph.tensors() if each.name in four_bits)
        draft = replace(draft, graph=with_values(draft.graph, {each: rounded(each.values) for each in weights}))
        self._anchor(self._bench.measure(self._nested(*self._ordered(draft)), False), draft, four_bits)

    def _finish(self, stage: str, seconds: float, four_bits: Collection[str]) -> None:
        self._variant, narrower = self._ordered(self._variant)
        self._train(stage, seconds, four_bits, narrower)
        self._anchor(self._bench.measure(self._nested(self._variant, narrower), True), self._variant, four_bits)

    def _anchor(self, standing: Standing, variant: Variant, four_bits: Collection[str]) -> None:
        self._standing = standing
        self._measured, share = self._estimate(variant, four_bits), self._widths[0] / self._task.original.width
        self._most_cycles = share * self._estimate(self._first, ()).cycles if share < 1 else math.inf

    def _foretold(self, variant: Variant, four_bits: Collection[str]) -> Cost:
        return self._standing.foretold(self._measured, self._estimate(variant, four_bits))

    def _estimate(self, variant: Variant, four_bits: Collection[str]) -> Cost:
        return Estimate(variant.graph, find_units(variant.graph, variant.starts), self._standing.types)(None, four_bits)

    def _ordered(self, variant: Variant) -> tuple[Variant, list[np.ndarray]]:
        """The same width with its best units first, and those that each narrower width keeps."""
        if len(self._widths) == 1:
            return variant, []
        units = find_units(variant.graph, variant.starts)
        harms = survey(variant, units, self._task, next(self._stages) * LESSONS_A_STAGE).unit_harms
        estimate, narrower = Estimate(variant.graph, units, self._standing.types), list[np.ndarray]()
        for width in self._widths[1:]:
            most = estimate().cycles * width / self._widths[0]
            narrower.append(
                choose(units, harms, {}, lambda removed, _, most=most: estimate(removed).cycles - most).kept(units)
            )
        graph, origin = reordered(variant.graph, units, np.sum(narrower, 0))
        return replace(variant, graph=graph), [each[origin] for each in narrower]

    def _nested(self, variant: Variant, narrower: Sequence[np.ndarray]) -> list[Variant]:
        units = find_units(variant.graph, variant.starts) if narrower else None
        graphs = [variant.graph, *(pruned(variant.graph, units, each) for each in narrower if units)]
        return [replace(variant, graph=graph, width=width) for graph, width in zip(graphs, self._widths, strict=False)]
