"""Lowers each node of a clip for one step alone: the rows whose last input that step brings."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from ....graph.building.arithmetic import pointwise
from ....graph.building.builder import Builder, Places
from ....graph.ir import Tensor
from ...original import Course
from ...proof import is_close
from ...unsupported import UnsupportedError, expect
from ..operator import OnnxOperator, Value
from ..pointwise import POINTWISE
from ..recurrent import RECURRENT
from .ages import TIMELESS, TooShortError, ages_of, along, is_timed, row_ages, time_axis, with_age
from .memory import STAND_IN, Memory, Rows
from .windows import WINDOWED, lower_window

Lower = Callable[[OnnxOperator], list[Places]]
Run = Callable[[OnnxOperator], list[np.ndarray]]
"""Gives the samples of every result that the node can have, for other operands."""
LOOKS_AHEAD = "it looks ahead to the end of the clip, so it cannot stream"


class Timeline:
    """A clip of `frames`, as seen from the step `now`."""

    def __init__(self, builder: Builder, frames: int) -> None:
        self.memory, self.now = Memory(builder), 2 * frames // 3
        self._builder, self._frames = builder, frames
        # By age and kind, each node with no time axis and its results. Those of one number are one node of a loop.
        self._turns = defaultdict[tuple[int, Hashable], list[tuple[OnnxOperator, list[Places]]]](list)

    def input(self, name: str, shape: tuple[int, ...], axis: int) -> tuple[Tensor, Places]:
        """Make the port for one frame of an input, and the places of its whole clip."""
        rows = shape[axis] // self._frames
        port = Tensor(name, (*shape[:axis], rows, *shape[axis + 1 :]))
        places = self._builder.place(port).take(np.arange(shape[axis]) % rows, axis)
        return port, with_age(places, along(self.now - np.arange(shape[axis]) // rows, axis, len(shape)))

    def output(self, value: Value) -> tuple[Places, Course] | None:
        """Give an output's rows for this step. None if it does not follow time, as the last value of a state."""
        assert value.places is not None
        ages = ages_of(value.places)
        if (axis := self._time_axis(ages)) is None:
            return None
        by_row = row_ages(ages, axis)
        newest = np.flatnonzero(by_row == 0)
        if not len(newest) or np.ptp(newest) >= len(newest) or (by_row == 1).sum() != len(newest):
            raise TooShortError("its output does not have as many values for each frame")
        rows = len(newest)
        lag = max(0, (self.now + 1) * rows - 1 - int(newest[-1]))
        own = (self.now + 1) * rows - lag + np.arange(-rows, 0)
        steps = [own - back * rows for back in range(own[0] // rows + 1)]
        places = self._present(value, axis, steps).places
        return None if places is None else (places, Course(axis, rows, lag))

    def check_move(self, source: Places, result: Places) -> None:
        """A delay as long as the clip would leave nothing but its padding."""
        if result.size < source.size and not is_timed(source).all() and is_timed(source).any():
            ages = ages_of(source)
            if (axis := self._time_axis(ages)) is not None:
                by_row = row_ages(ages, axis)
                if (by_row != TIMELESS).argmax() >= (self.now - 2) * (by_row == 0).sum():
                    raise TooShortError("it delays its input by more frames than were tried")

    def lowered(self, op: OnnxOperator, samples: list[np.ndarray], lower: Lower, run: Run) -> list[Places]:
        """Give the places of a node's results, for the whole clip."""
        timed = {at: ages_of(op.input(at)) for at in op.computed if is_timed(op.input(at)).any()}
        if not timed:
            return lower(op)
        if op.kind in POINTWISE:
            return [self._pointwise(op, timed, samples[0], lower)]
        axes = {at: axis for at, ages in timed.items() if (axis := self._time_axis(ages)) is not None}
        if not axes:
            return self._turn(op, min(int(ages.min()) for ages in timed.values()), samples, lower)
        if op.kind in WINDOWED and axes.get(0, 0) >= 2:
            expect(len(timed) == 1, "its weights change along the axis that it moves on")
            places, ages = lower_window(op, axes[0], self.now, self.memory, lambda own: lower(own)[0])
            return [self._whole(places, ages, axes[0], samples[0])]
        if len({timed[at].shape[axis] for at, axis in axes.items()}) > 1 or len(axes) < len(timed):
            raise TooShortError(LOOKS_AHEAD)
        ages = np.min([row_ages(timed[at], axis) for at, axis in axes.items()], axis=0)
        if op.kind in RECURRENT:
            if axes.get(0) == 0:
                return self._recurrent(op, axes[0], ages, samples, lower, run)
            axes |= {at: 1 for at in (5, 6) if op.has(at)} | ({4: 0} if op.has(4) else {})
        if op.kind == "CumSum" and op.constant(1).item() % op.sample(0).ndim == axes[0]:
            return [self._running_sum(op, axes[0], ages, samples[0], lower)]
        return self._row_by_row(op, axes, ages, samples, lower, run)

    def _time_axis(self, ages: np.ndarray) -> int | None:
        return time_axis(ages, max(3, self._frames // 3))

    def _steps(self, ages: np.ndarray) -> list[np.ndarray]:
        """The rows of this step, and of each earlier one that has as many."""
        steps = [np.flatnonzero(ages == age) for age in range(self.now + 1)]
        if not len(steps[0]) or len(steps[1]) not in (0, len(steps[0])):
            raise TooShortError("it does not treat every frame alike")
        return steps[: next((age for age, rows in enumerate(steps) if len(rows) != len(steps[0])), len(steps))]

    def _present(self, value: Value, axis: int | None, steps: Sequence[np.ndarray]) -> Value:
        """An operand as this step reads it. One with no `axis` is the same in every step."""
        if axis is None or not isinstance(value.sample, np.ndarray):
            is_from_stream = value.places is not None and is_timed(value.places).any()
            if is_from_stream:
                raise TooShortError(LOOKS_AHEAD)
            return value
        samples = [value.sample.take(rows, axis) for rows in steps]
        if value.places is None and all(np.array_equal(samples[0], each) for each in samples):
            return value._replace(sample=samples[0])
        places = self._builder.constant(value.sample) if value.places is None else value.places
        now, *earlier = (Rows(places.take(rows, axis), sample) for rows, sample in zip(steps, samples, strict=True))
        present = self.memory.present(now, earlier, self.now)
        is_kept = value.places is None and np.array_equal(present, now.places)
        return value._replace(sample=samples[0], places=None if is_kept else present)

    def _sliced(self, op: OnnxOperator, axes: dict[int, int], ages: np.ndarray) -> OnnxOperator:
        steps = self._steps(ages)
        return replace(
            op, operands=[each and self._present(each, axes.get(at), steps) for at, each in enumerate(op.operands)]
        )

    def _whole(self, places: Places, ages: np.ndarray, axis: int, sample: np.ndarray) -> Places:
        """A result's places in every row, from those of this step's. A first step that lacks some has the last."""
        count, ranks = places.shape[axis], np.zeros(len(ages), int)
        for age in np.unique(ages):
            own = ages == age
            ranks[own] = (np.arange(own.sum()) - own.sum() * (age > 0)) % count
        whole = with_age(places.take(ranks, axis), along(ages, axis, sample.ndim))
        if (is_fixed := ages == TIMELESS).any():
            np.moveaxis(whole, axis, 0)[is_fixed] = self._builder.constant(np.moveaxis(sample, axis, 0)[is_fixed])
        return whole

    def _pointwise(self, op: OnnxOperator, timed: dict[int, np.ndarray], sample: np.ndarray, lower: Lower) -> Places:
        spread = np.min([np.broadcast_to(ages, sample.shape) for ages in timed.values()], axis=0)
        if (axis := self._time_axis(spread)) is None:
            return self._turn(op, int(spread.min()), [sample], lower)[0]
        ages, back = row_ages(spread, axis), axis - sample.ndim
        shapes = {at: np.shape(each.sample) for at, each in enumerate(op.operands) if each}
        axes = {at: len(shape) + back for at, shape in shapes.items() if len(shape) >= -back and shape[back] > 1}
        shape = (*sample.shape[:axis], (ages == 0).sum(), *sample.shape[axis + 1 :])
        (places,) = lower(replace(self._sliced(op, axes, ages), result_shape=shape))
        return self._whole(places.reshape(shape), ages, axis, sample)

    def _row_by_row(
        self,
        op: OnnxOperator,
        axes: dict[int, int],
        ages: np.ndarray,
        samples: list[np.ndarray],
        lower: Lower,
        run: Run,
    ) -> list[Places]:
        """Any node that treats each row by itself. The samples show whether it does, and where the rows come out."""
        own = self._sliced(op, axes, ages)
        try:
            parts = run(own)
        except UnsupportedError as error:
            raise TooShortError(LOOKS_AHEAD) from error
        results = []
        for places, part, sample in zip(lower(replace(own, result_shape=parts[0].shape)), parts, samples, strict=False):
            changed = [
                axis for axis, lengths in enumerate(zip(part.shape, sample.shape, strict=True)) if len(set(lengths)) > 1
            ]
            is_alike = len(changed) == 1 and sample.shape[changed[0]] == len(ages)
            if not (is_alike and is_close(part, sample.compress(ages == 0, changed[0]))):
                raise TooShortError(LOOKS_AHEAD)
            results.append(self._whole(places.reshape(part.shape), ages, changed[0], sample))
        return results

    def _carried(self, start: np.ndarray, ages: np.ndarray, following: Callable[[], Places]) -> Places:
        first_step = self.now - int(ages[ages != TIMELESS].max())
        return self.memory.state(
            start, lambda: self.memory.from_step(first_step, following().reshape(start.shape), start)
        )

    def _running_sum(self, op: OnnxOperator, axis: int, ages: np.ndarray, sample: np.ndarray, lower: Lower) -> Places:
        expect(not op.get("reverse"), LOOKS_AHEAD)
        own, self.memory.is_all_in_ports = self._sliced(op, {0: axis}, ages), False
        lead = op.sample(0).take(np.arange((ages != TIMELESS).argmax()), axis).sum(axis, keepdims=True)
        past = self._carried(lead, ages, lambda: sums.take([-1], axis))
        (within,) = lower(replace(own, attributes={}))
        sums = pointwise(self._builder, "add", within.reshape(own.sample(0).shape), past)
        given = np.concatenate([past, np.delete(sums, -1, axis)], axis) if op.get("exclusive") else sums
        return self._whole(given, ages, axis, sample)

    def _recurrent(
        self, op: OnnxOperator, axis: int, ages: np.ndarray, samples: list[np.ndarray], lower: Lower, run: Run
    ) -> list[Places]:
        expect(op.get("direction", b"forward") == b"forward", LOOKS_AHEAD)
        operands: list[Value | None] = [*op.operands, *[None] * (5 - len(op.operands))]
        expect(not op.has(4) or (op.constant(4) == len(ages)).all(), "its sequences must all have the full length")
        operands[4], lead = None, np.arange((ages != TIMELESS).argmax())
        # What it makes of any padding before the first frame is where it starts.
        padded = replace(op, operands=[Value(op.sample(0).take(lead if len(lead) else [0], axis)), *operands[1:]])
        lasts, states, results = run(padded)[1:], list[Value](), list[Places]()
        for at, last in enumerate(lasts, 5):
            start = last if len(lead) else op.sample(at) if op.has(at) else np.zeros_like(last)
            self.memory.note_start(op.input(at) if op.has(at) else self._builder.constant(0))
            states.append(Value(start, self._carried(start, ages, lambda at=at: results[at - 4])))
        own = self._sliced(replace(op, operands=operands[:5]), {0: axis}, ages)
        results += lower(replace(own, operands=[*own.operands, *states, *operands[5 + len(states) :]]))
        shape = (*samples[0].shape[:axis], -1, *samples[0].shape[axis + 1 :])
        # Its last states are those at the end of the clip.
        ends = [with_age(places, self.now - self._frames) for places in results[1:]]
        return [self._whole(results[0].reshape(shape), ages, axis, samples[0]), *ends]

    def _turn(self, op: OnnxOperator, age: int, samples: list[np.ndarray], lower: Lower) -> list[Places]:
        """A node of one step alone, as in a loop over frames. That of another step stands for its like in this one."""
        kind = op.kind, samples[0].shape
        number = len(self._turns[age, kind])
        if age:
            results = [self._builder.place(Tensor(STAND_IN, sample.shape)) for sample in samples]
        else:
            alike = [self._turns[back, kind] for back in range(1, self.now + 1)]
            earlier = [
                turns[number]
                for turns in alike[: next((at for at, each in enumerate(alike) if len(each) <= number), None)]
            ]
            operands = [
                each and self._in_turn(op, at, [other for other, _ in earlier]) for at, each in enumerate(op.operands)
            ]
            lowered = lower(replace(op, operands=operands))
            results = [places.reshape(sample.shape) for places, sample in zip(lowered, samples, strict=False)]
            for _, stand_ins in earlier:
                for stand_in, places in zip(stand_ins, results, strict=False):
                    self.memory.aliases.update(zip(stand_in.ravel().tolist(), places.ravel().tolist(), strict=True))
        self._turns[age, kind].append((op, results))
        return [with_age(places, age) for places in results]

    def _in_turn(self, op: OnnxOperator, at: int, earlier: Sequence[OnnxOperator]) -> Value:
        value, shape = op.operands[at], np.shape(op.sample(at))
        assert value is not None
        try:
            samples = [np.broadcast_to(each.sample(at), shape) for each in (op, *earlier)]
        except ValueError as error:
            raise TooShortError("it does not treat every frame alike") from error
        if value.places is None and all(np.array_equal(samples[0], each) for each in samples):
            return value
        now, *before = (
            Rows(np.broadcast_to(each.input(at), shape), own) for each, own in zip((op, *earlier), samples, strict=True)
        )
        return value._replace(places=self.memory.present(now, before, self.now))
