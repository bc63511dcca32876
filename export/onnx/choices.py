"""Lowers ONNX's comparisons and what follows from them. A truth value is a float: one or zero."""

import math
from collections.abc import Callable

import numpy as np

from ...graph.building.arithmetic import leak
from ...graph.building.builder import Places
from .operator import OnnxOperator

ARCTANGENT_TERMS = (0.9999956, -0.33316, 0.1979688, -0.1319586, 0.0789991, -0.03310461, 0.006658075)
"""Within 1e-6 from -1 to 1."""


def _not(op: OnnxOperator, x: Places) -> Places:
    return op.apply("sub", 1.0, x)


def _exceeds(op: OnnxOperator, first: int, second: int) -> Places:
    is_zero = op.is_constant(second) and op.constant(second).size == 1 and not op.constant(second).any()
    return op.apply("step", op.input(first) if is_zero else op.apply("sub", op.input(first), op.input(second)))


def _as_leak(op: OnnxOperator) -> Places | None:
    """A PReLU that is spelt as where(x > 0, x, slope * x), or as its mirror."""
    test = op.maker(0)
    if (
        test is None
        or not test.kind.startswith(("Greater", "Less"))
        or not test.is_constant(1)
        or test.constant(1).any()
    ):
        return None
    kept, leaked = (1, 2) if test.kind.startswith("Greater") else (2, 1)
    x, product = test.operand(0).name, op.maker(leaked)
    if op.operand(kept).name != x or product is None or product.kind != "Mul":
        return None
    sides = [side for side in (0, 1) if product.operand(side).name == x and product.is_constant(1 - side)]
    return leak(op.builder, op.input(kept), product.constant(1 - sides[0])) if sides else None


def _where(op: OnnxOperator) -> Places:
    return op.apply("select", *map(op.input, range(3))) if (leaked := _as_leak(op)) is None else leaked


def _arctangent(op: OnnxOperator) -> Places:
    """atan(x) = pi / 4 + atan((x - 1) / (x + 1)) for positive x."""
    x = op.apply("minimum", op.apply("maximum", op.input(), -1e9), 1e9)
    size = op.apply("abs", x)
    folded = op.apply("div", op.apply("sub", size, 1.0), op.apply("add", size, 1.0))
    angle = op.apply("add", op.odd_polynomial(folded, ARCTANGENT_TERMS), math.pi / 4)
    return op.apply("mul", angle, sign(op, x))


def _arcsine(op: OnnxOperator) -> Places:
    """asin(x) = 2 atan(x / (1 + sqrt(1 - x^2))), and that tangent lies from -1 to 1."""
    x = op.input()
    cosine = op.apply("sqrt", op.apply("relu", op.apply("sub", 1.0, op.apply("mul", x, x))))
    return op.odd_polynomial(op.apply("div", x, op.apply("add", cosine, 1.0)), 2 * np.array(ARCTANGENT_TERMS))


def sign(op: OnnxOperator, x: Places) -> Places:
    """Add what gives -1, 0 or 1."""
    return op.apply("sub", op.apply("step", x), op.apply("step", op.apply("mul", x, -1.0)))


CHOICES: dict[str, Callable[[OnnxOperator], Places]] = {
    "Greater": lambda op: _exceeds(op, 0, 1),
    "Less": lambda op: _exceeds(op, 1, 0),
    "GreaterOrEqual": lambda op: _not(op, _exceeds(op, 1, 0)),
    "LessOrEqual": lambda op: _not(op, _exceeds(op, 0, 1)),
    "Equal": lambda op: _not(op, op.apply("add", _exceeds(op, 0, 1), _exceeds(op, 1, 0))),
    "Not": lambda op: _not(op, op.input()),
    "And": lambda op: op.apply("minimum", op.input(), op.input(1)),
    "Or": lambda op: op.apply("maximum", op.input(), op.input(1)),
    "Xor": lambda op: op.apply("abs", op.apply("sub", op.input(), op.input(1))),
    **dict.fromkeys(("Cast", "CastLike"), lambda op: op.apply("step", op.apply("abs", op.input()))),
    # Fixed point has no such values.
    **dict.fromkeys(("IsNaN", "IsInf"), lambda op: op.builder.constant(np.zeros(op.result_shape))),
    "Where": _where,
    "Sign": lambda op: sign(op, op.input()),
    "Atan": _arctangent,
    "Asin": _arcsine,
    "Acos": lambda op: op.apply("sub", math.pi / 2, _arcsine(op)),
}
