"""ONNX's control flow. A loop is unrolled, and a choice that depends on the audio computes both branches."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import onnx
from onnx import helper

from ...core.limits import MOST_NODES
from ...graph.building.builder import Builder
from ..unsupported import expect
from .operator import OnnxOperator, Value


class Scope(Protocol):
    """The values that a reader has found so far."""

    builder: Builder
    values: dict[str, Value]

    def value(self, name: str) -> Value: ...

    def read(self, graph: onnx.GraphProto) -> None: ...


def applied(scope: Scope, kind: str, operands: Sequence[Value], **attributes: Any) -> Value:
    """Read one more node, on values that have no names."""
    label, names = scope.builder.label, [f"operand {at}" for at in range(len(operands))]
    scope.values |= zip(names, operands, strict=True)
    scope.read(helper.make_graph([helper.make_node(kind, names, ["result"], label, **attributes)], "", [], []))
    return scope.value("result")._replace(name="")


def rearranged(scope: Scope, parts: Sequence[Value], move: Callable[[list[np.ndarray]], np.ndarray]) -> Value:
    """Make the same move on the samples and on the places of some values."""
    if all(each.places is None for each in parts):
        return Value(move([each.sample for each in parts]))
    places = [scope.builder.constant(each.sample) if each.places is None else each.places for each in parts]
    return Value(move([each.sample for each in parts]), move(places))


def _results(scope: Scope, body: onnx.GraphProto, inputs: Sequence[Value] = ()) -> list[Value]:
    label = scope.builder.label
    scope.values |= zip((port.name for port in body.input), inputs, strict=False)
    scope.read(body)
    scope.builder.label = label
    return [scope.value(port.name) for port in body.output]


def _if(scope: Scope, op: OnnxOperator) -> list[Value]:
    if op.is_constant(0):
        return _results(scope, op.get("then_branch" if op.constant(0).item() else "else_branch"))
    test = rearranged(scope, [op.operand(0)], lambda parts: parts[0].reshape(()))
    branches = list(zip(*(_results(scope, op.get(name)) for name in ("then_branch", "else_branch")), strict=True))
    is_alike = all(np.shape(first.sample) == np.shape(second.sample) for first, second in branches)
    expect(is_alike, "the audio decides between results of different shapes")
    return [applied(scope, "Where", [test, *pair]) for pair in branches]


def _stacked(scope: Scope, turns: Sequence[Sequence[Value]], axes: Mapping[int, int]) -> list[Value]:
    columns = enumerate(zip(*turns, strict=True))
    return [rearranged(scope, parts, lambda each, at=at: np.stack(each, axes.get(at, 0))) for at, parts in columns]


def _loop(scope: Scope, op: OnnxOperator) -> list[Value]:
    most = op.constant(0).item() if op.has(0) else MOST_NODES
    going, carried = op.operand(1) if op.has(1) else Value(np.array(True)), list(filter(None, op.operands[2:]))
    turns: list[list[Value]] = []
    while len(turns) < most and going.sample.item():
        expect(going.places is None, "the audio decides how many turns it takes")
        expect(
            (len(turns) + 1) * len(op.get("body").node) < MOST_NODES, f"unrolled, it has over {MOST_NODES} operators"
        )
        following, *results = _results(scope, op.get("body"), [Value(np.array(len(turns))), going, *carried])
        going, carried = following if op.has(1) else going, results[: len(carried)]
        turns.append(results[len(carried) :])
    expect(turns and going.places is None, "it takes no turn, or the audio decides how many")
    return [*carried, *_stacked(scope, turns, {})]


def _scan(scope: Scope, op: OnnxOperator) -> list[Value]:
    count, operands = op.get("num_scan_inputs"), list(filter(None, op.operands))
    carried, sequences, turns = operands[:-count], operands[-count:], list[list[Value]]()
    axes, backwards = (op.get(f"scan_input_{name}", [0] * count) for name in ("axes", "directions"))
    length = sequences[0].sample.shape[axes[0]]
    expect(length * len(op.get("body").node) < MOST_NODES, f"unrolled, it has over {MOST_NODES} operators")
    for turn in range(length):
        parts = [
            rearranged(
                scope,
                [each],
                lambda arrays, at=~turn if is_back else turn, axis=axis: np.asarray(arrays[0].take(at, axis)),
            )
            for each, axis, is_back in zip(sequences, axes, backwards, strict=True)
        ]
        results = _results(scope, op.get("body"), [*carried, *parts])
        carried = results[: len(carried)]
        turns.append(results[len(carried) :])
    flipped = [at for at, is_back in enumerate(op.get("scan_output_directions", [])) if is_back]
    turns = [
        [turns[~turn if at in flipped else turn][at] for at in range(len(each))] for turn, each in enumerate(turns)
    ]
    return [*carried, *_stacked(scope, turns, dict(enumerate(op.get("scan_output_axes", []))))]


FLOW: dict[str, Callable[[Scope, OnnxOperator], list[Value]]] = {"If": _if, "Loop": _loop, "Scan": _scan}
