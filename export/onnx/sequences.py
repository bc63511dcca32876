"""Lists of tensors, which exporters use for `chunk`, `unbind` and a loop's results. Such a value's sample is a list."""

from collections.abc import Callable

import numpy as np

from .flow import Scope, rearranged
from .operator import OnnxOperator, Value


def _split(_scope: Scope, op: OnnxOperator) -> Value:
    axis, lengths = op.get("axis", 0), op.constant(1) if op.has(1) else np.array(1)
    cuts = np.cumsum(lengths)[:-1] if lengths.ndim else np.arange(0, op.sample(0).shape[axis], lengths.item())[1:]
    is_squeezed = not op.has(1) and not op.get("keepdims", 1)

    def parts(array: np.ndarray) -> list[np.ndarray]:
        return [part.squeeze(axis) if is_squeezed else part for part in np.split(array, cuts, axis)]

    sides = [op.sample(0)] if op.is_constant(0) else [op.sample(0), op.input()]
    return Value(list(map(Value, *map(parts, sides), strict=True)))


def _inserted(_scope: Scope, op: OnnxOperator) -> Value:
    values = list(op.sample(0))
    values.insert(op.constant(2).item() if op.has(2) else len(values), op.operand(1))
    return Value(values)


def _joined(scope: Scope, op: OnnxOperator) -> Value:
    join = np.stack if op.get("new_axis") else np.concatenate
    return rearranged(scope, op.sample(0), lambda parts: join(parts, op.get("axis")))


SEQUENCE_OPS: dict[str, Callable[[Scope, OnnxOperator], Value]] = {
    "SplitToSequence": _split,
    "SequenceEmpty": lambda _scope, _op: Value([]),
    "SequenceConstruct": lambda _scope, op: Value(list(op.operands)),
    "SequenceInsert": _inserted,
    "SequenceAt": lambda _scope, op: op.sample(0)[op.constant(1).item()],
    "SequenceLength": lambda _scope, op: Value(np.array(len(op.sample(0)))),
    "ConcatFromSequence": _joined,
}
