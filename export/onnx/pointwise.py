"""Lowers the ONNX operators that treat each value by itself."""

import functools
from collections.abc import Callable

import numpy as np

from ...graph.building.arithmetic import leak, power
from ...graph.building.builder import Places
from .choices import CHOICES, sign
from .operator import OnnxOperator
from .time.ages import ageless

UNARY_OPS = ("Abs", "Cos", "Exp", "Floor", "Log", "Relu", "Round", "Sigmoid", "Sin", "Sqrt", "Tanh")
CHAINED_OPS = {"Add": "add", "Sum": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Max": "maximum", "Min": "minimum"}
ERF_TERMS = (1.128371, 0.1028341, -0.0003231857, -0.0005227757, 5.788256e-05, -1.975106e-06)


def _chained(op: OnnxOperator, kind: str) -> Places:
    if kind in ("add", "sub") and len(op.operands) == 2 and (kept := _nonzero_product(op)) is not None:
        return np.broadcast_to(op.input(kept), op.result_shape)
    return functools.reduce(functools.partial(op.apply, kind), map(op.input, range(len(op.operands))))


def _nonzero_product(op: OnnxOperator) -> int | None:
    """A real mask on a complex tensor comes as sums of two products, of which one is with zero."""
    products = [each for each in map(op.maker, (0, 1)) if each and each.kind == "Mul"]
    is_zero = [
        any(not each.sample(at).any() and op.builder.is_constant(ageless(each.input(at))) for at in (0, 1))
        for each in products
    ]
    return 0 if is_zero == [False, True] else 1 if is_zero == [True, False] and op.kind != "Sub" else None


def _power(op: OnnxOperator) -> Places:
    if not op.is_constant(1):
        logarithm = op.builder.constant(np.log(op.constant(0))) if op.is_constant(0) else op.apply("log", op.input())
        return op.apply("exp", op.apply("mul", logarithm, op.input(1)))
    x, exponents = (np.broadcast_to(each, op.result_shape) for each in (op.input(), op.constant(1)))
    if np.ptp(exponents) == 0 and exponents.any():
        return power(op.builder, x, float(exponents.flat[0]))
    result = np.full(x.shape, op.builder.constant(1))
    for exponent in set(exponents.ravel().tolist()) - {0}:
        result[exponents == exponent] = power(op.builder, x[exponents == exponent], float(exponent))
    return result


def _clip(op: OnnxOperator) -> Places:
    result, attributes = op.input(), {"stated_type": op.stated_type} if op.stated_type else {}
    for index, bound in ((1, "maximum"), (2, "minimum")):
        result = op.apply(bound, result, op.input(index), **attributes) if op.has(index) else result
    return result


def _hard_sigmoid(op: OnnxOperator) -> Places:
    ramp = op.apply("add", op.apply("mul", op.input(), op.get("alpha", 0.2)), op.get("beta", 0.5))
    return op.apply("minimum", op.apply("relu", ramp), 1.0)


def _elu(op: OnnxOperator, alpha: float) -> Places:
    bent = op.apply("elu", op.input())
    return bent if alpha == 1 else op.apply("leaky_relu", bent, slope=alpha)


def _softplus(op: OnnxOperator) -> Places:
    """In the form that cannot overflow."""
    tail = op.apply("exp", op.apply("mul", op.apply("abs", op.input()), -1.0))
    return op.apply("add", op.apply("relu", op.input()), op.apply("log", op.apply("add", tail, 1.0)))


def _error_function(op: OnnxOperator) -> Places:
    """TFLM has none. The tanh of this odd polynomial is within 3e-6 of it."""
    inside = op.apply("minimum", op.apply("maximum", op.input(), -4.0), 4.0)
    return op.apply("tanh", op.odd_polynomial(inside, ERF_TERMS))


def _hyperbolic(op: OnnxOperator) -> Places:
    rising, falling = op.apply("exp", op.input()), op.apply("exp", op.apply("mul", op.input(), -1.0))
    return op.apply("mul", op.apply("add" if op.kind == "Cosh" else "sub", rising, falling), 0.5)


def _inverse_hyperbolic(op: OnnxOperator) -> Places:
    x = op.input()
    if op.kind == "Atanh":
        return op.apply("mul", op.apply("log", op.apply("div", op.apply("add", x, 1.0), op.apply("sub", 1.0, x))), 0.5)
    root = op.apply("sqrt", op.apply("add", op.apply("mul", x, x), 1.0 if op.kind == "Asinh" else -1.0))
    # For a negative value, the sum would cancel.
    size = op.apply("log", op.apply("add", op.apply("abs", x), root))
    return op.apply("mul", size, sign(op, x)) if op.kind == "Asinh" else size


def _shrink(op: OnnxOperator) -> Places:
    x, threshold = op.input(), op.get("lambd", 0.5)
    if op.get("bias", 0) == threshold:
        return op.apply("sub", x, op.apply("minimum", op.apply("maximum", x, -threshold), threshold))
    moved = op.apply("sub", x, op.apply("mul", sign(op, x), op.get("bias"))) if op.get("bias") else x
    return op.apply("mul", moved, op.apply("step", op.apply("sub", op.apply("abs", x), threshold)))


def _remainder(op: OnnxOperator) -> Places:
    """With `fmod` it has the dividend's sign, and otherwise the divisor's."""
    x, divisor = (op.apply("abs", op.input(at)) if op.get("fmod") else op.input(at) for at in (0, 1))
    left = op.apply("sub", x, op.apply("mul", op.apply("floor", op.apply("div", x, divisor)), divisor))
    return op.apply("mul", left, sign(op, op.input())) if op.get("fmod") else left


POINTWISE: dict[str, Callable[[OnnxOperator], Places]] = {
    **dict.fromkeys(UNARY_OPS, lambda op: op.apply(op.kind.lower(), op.input())),
    **dict.fromkeys(CHAINED_OPS, lambda op: _chained(op, CHAINED_OPS[op.kind])),
    **CHOICES,
    "Mean": lambda op: op.apply("mul", _chained(op, "add"), 1 / len(op.operands)),
    "Neg": lambda op: op.apply("mul", op.input(), -1.0),
    "Reciprocal": lambda op: op.apply("div", 1.0, op.input()),
    "Pow": _power,
    "Clip": _clip,
    "PRelu": lambda op: leak(op.builder, op.input(), op.constant(1)),
    "Erf": _error_function,
    "Tan": lambda op: op.apply("div", op.apply("sin", op.input()), op.apply("cos", op.input())),
    **dict.fromkeys(("Sinh", "Cosh"), _hyperbolic),
    **dict.fromkeys(("Asinh", "Acosh", "Atanh"), _inverse_hyperbolic),
    "Shrink": _shrink,
    "Ceil": lambda op: op.apply("mul", op.apply("floor", op.apply("mul", op.input(), -1.0)), -1.0),
    "Mod": _remainder,
    "LeakyRelu": lambda op: op.apply("leaky_relu", op.input(), slope=op.get("alpha", 0.01)),
    "HardSwish": lambda op: op.apply("hard_swish", op.input()),
    "HardSigmoid": _hard_sigmoid,
    "Elu": lambda op: _elu(op, op.get("alpha", 1.0)),
    "Selu": lambda op: op.apply("mul", _elu(op, op.get("alpha", 1.67326324)), op.get("gamma", 1.05070102)),
    "Softplus": _softplus,
    "Softsign": lambda op: op.apply("div", op.input(), op.apply("add", op.apply("abs", op.input()), 1.0)),
}
