"""Float islands: each op as TFLM's own sequence of single-precision operations."""

import math

from ...graph.ir import ACTIVATION_RANGES, CODE_LIMITS, Node
from ..c_text import real_literal
from ..context import Function

FORMULAS = {
    **{op: f"real_{op}({{0}}, {{1}})" for op in ("add", "sub", "mul", "div", "maximum", "minimum")},
    **{op: f"real_{op}({{0}})" for op in ("abs", "sqrt", "exp", "log", "sin", "cos", "sigmoid", "tanh", "elu")},
    **{op: f"real_{op}({{0}})" for op in ("floor", "round")},
    "rsqrt": "real_div(1.0f, real_sqrt({0}))",
    "step": "real_step({0})",
    "select": "is_less(0.0f, {0}) ? {1} : {2}",
    "relu": "real_maximum({0}, 0.0f)",
    "relu6": "real_clamp({0}, 0.0f, 6.0f)",
    "prelu": "real_leak({0}, {1})",
    "leaky_relu": "real_leak({0}, {1})",
    "hard_swish": "real_div(real_mul({0}, real_clamp(real_add({0}, 3.0f), 0.0f, 6.0f)), 6.0f)",
}


def real_formula(_function: Function, node: Node, _name: str, *operands: str) -> str:
    """Write a pointwise op's float expression."""
    if node.op == "requantize":
        return _converted(node, operands[0])
    return activated(FORMULAS[node.op].format(*operands, real_literal(node.attributes.get("slope", 0))), node)


def activated(value: str, node: Node) -> str:
    """Write a float `value` held within the node's activation."""
    for bound, limit in zip(("maximum", "minimum"), ACTIVATION_RANGES[node.activation], strict=True):
        value = f"real_{bound}({value}, {real_literal(limit)})" if math.isfinite(limit) else value
    return value


def _converted(node: Node, x: str) -> str:
    source, output = node.inputs[0], node.output
    if source.quantization:
        steps = f"{x} {-source.zero:+d}" if source.zero else x
        return f"real_mul(real_from_int({steps}), {real_literal(source.quant.scale)})"
    scale, (lowest, highest) = output.quant.scale, CODE_LIMITS[output.dtype]
    is_exact = math.frexp(scale)[0] == 0.5
    halves = f"real_mul({x}, {real_literal(2 / scale)})" if is_exact else f"real_div({x}, {real_literal(scale / 2)})"
    return f"code_from_halves({halves}, {output.zero}, {lowest}, {highest})"
