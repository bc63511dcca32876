"""Puts a user's formula before a model that was trained on a function of the magnitudes, such as their logarithm."""

import ast
import math
from dataclasses import replace

import numpy as np

from ..core.errors import InputError
from ..graph.building.arithmetic import pointwise, power
from ..graph.building.builder import Builder, Places
from ..graph.ir import Graph, Node, Tensor

OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}
FUNCTIONS = {"log": ("log", 1), "sqrt": ("sqrt", 1), "max": ("maximum", 2), "min": ("minimum", 2)}
BASES = {"log10": 10, "log2": 2}
HELP = "write it with x, numbers, + - * / **, log, log2, log10, sqrt, max and min"


def features_for(ports: list[Tensor], formula: str) -> Graph:
    """Make the graph that takes magnitudes, at ports like these, and gives the formula's values."""
    try:
        tree = ast.parse(formula.strip().replace("^", "**"), mode="eval").body
    except (SyntaxError, ValueError) as error:
        raise InputError(f"--features is not a formula; {HELP}") from error
    builder, inputs, outputs = Builder(), [replace(port) for port in ports], list[Tensor]()
    for port in inputs:
        builder.label = f"{port.name}:features"
        if not isinstance(result := _computed(builder, tree, builder.place(port)), np.ndarray):
            raise InputError(f"--features must use x, the magnitudes; {HELP}")
        outputs.append(Tensor(builder.label, port.shape))
        builder.nodes.append(Node("reshape", [builder.tensor(result)], outputs[-1]))
    return Graph(builder.nodes, inputs, outputs)


def after(features: Graph, graph: Graph) -> Graph:
    """Feed a graph's audio inputs from `features`."""
    ports = [port for port in graph.inputs if port.stage is not None]
    fed = graph.substitute(dict(zip(ports, features.outputs, strict=True)))
    others = [port for port in graph.inputs if port.stage is None]
    return replace(fed, nodes=features.nodes + fed.nodes, inputs=features.inputs + others)


def _computed(builder: Builder, node: ast.expr, x: Places) -> Places | float:
    def applied(op: str, *operands: Places | float) -> Places:
        if all(isinstance(each, float) for each in operands):
            raise InputError(f"--features: write {ast.unparse(node)!r} as one number")
        return pointwise(
            builder, op, *(each if isinstance(each, np.ndarray) else builder.constant(each) for each in operands)
        )

    match node:
        case ast.Name("x"):
            return x
        case ast.Constant(int(number) | float(number)):
            return float(number)
        case ast.UnaryOp(ast.USub(), operand):
            return -value if isinstance(value := _computed(builder, operand, x), float) else applied("mul", value, -1.0)
        case ast.BinOp(left, ast.Pow(), right):
            base, exponent = (_computed(builder, each, x) for each in (left, right))
            if isinstance(exponent, float) and exponent and isinstance(base, np.ndarray):
                return power(builder, base, exponent)
        case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
            return applied(OPERATORS[type(operator)], _computed(builder, left, x), _computed(builder, right, x))
        case ast.Call(ast.Name(name), [argument], []) if name in BASES:
            return applied("mul", applied("log", _computed(builder, argument, x)), 1 / math.log(BASES[name]))
        case ast.Call(ast.Name(name), arguments, []) if name in FUNCTIONS and len(arguments) == FUNCTIONS[name][1]:
            return applied(FUNCTIONS[name][0], *(_computed(builder, each, x) for each in arguments))
    raise InputError(f"--features cannot hold {ast.unparse(node)!r}; {HELP}")
