"""Softmax and its logarithm. Each exponential depends only on the gap to its row's largest value, so is a table."""

import numpy as np

from ..arithmetic.fixed_point import Multiplier
from ..arithmetic.transcendental import exp_of_negative, interpolation_table
from ..c_text import real_literal, times, total
from ..context import Function
from ..loops import Batch, Lanes, lanes
from ..plan.fusion import Layer
from .epilogue import finish

LOWEST_LOGARITHM = -16 << 26


def write_softmax(function: Function, layer: Layer) -> None:
    """Write a softmax, in the type of its input."""
    writers = {"float32": _write_in_float, "int8": _write_in_int8, "int16": _write_in_int16}
    writers[layer.head.inputs[0].dtype](function, layer)


def _write_in_float(function: Function, layer: Layer) -> None:
    node, code = layer.head, function.code
    source, length = node.inputs[0], node.output.shape[-1]
    powers = function.scratch("powers", 4 * length, "float")
    with code.loop("row", source.size // length) as row:
        values = f"{total(function.reads(source), times(row, length))}, {length}"
        code.line(
            f"const float whole = real_exponentials({powers}, {values}, {real_literal(node.attributes['beta'])});"
        )
        with code.loop("i", length) as column:
            finish(function, layer, row, Lanes(column), f"real_div(load_real({total(powers, column)}), whole)")


def _write_in_int8(function: Function, layer: Layer) -> None:
    node, code = layer.head, function.code
    source, length = node.inputs[0], node.output.shape[-1]
    to_q5 = Multiplier.of(min(node.attributes["beta"] * source.quant.scale * 2**26, 2**31 - 1))
    gaps = np.arange(256)
    is_near = gaps <= 31 * 2.0 ** (26 - to_q5.shift)
    exponents = to_q5.apply(-gaps * is_near)
    table = function.constant("exponentials", np.where(is_near, exp_of_negative(exponents, 5), 0).astype(np.int32))
    bits = 8 * node.output.itemsize
    function.needs("reductions.h")
    function.needs("softmax.h")
    with code.loop("row", source.size // length) as row:
        values = code.named("values", total(function.reads(source), times(row, length)), "const int8_t *")
        code.line(f"const int32_t largest = largest_of({values}, {length});")
        whole = f"sum_of_exponentials({values}, {length}, largest, {table})"
        gap = f"gap_below(largest, load_i8({values} + i))"
        if node.op == "softmax":
            code.line(f"const reciprocal whole = reciprocal_of({whole}, {bits});")
            value = f"softmax_code(look_up_i32({table}, {gap}), whole, {bits})"
        else:
            floored = np.where(is_near, np.maximum(exponents, LOWEST_LOGARITHM), LOWEST_LOGARITHM)
            code.line(f"const int32_t whole = logarithm_of({whole});")
            logarithms = function.constant("exponents", floored.astype(np.int32))
            value = f"log_softmax_code(look_up_i32({logarithms}, {gap}), whole)"
        for at in lanes(function, Batch.whole(length)):
            finish(function, layer, row, at, value)


def _write_in_int16(function: Function, layer: Layer) -> None:
    node, code = layer.head, function.code
    source, length = node.inputs[0], node.output.shape[-1]
    to_table = Multiplier.of(source.quant.scale * node.attributes["beta"] / (10 / 65535))
    exponentials = function.constant("exponentials", interpolation_table(np.exp, 10 / 65535, 32767))
    inverses = function.constant("inverses", interpolation_table(lambda x: 1 / (1 + x), 1 / 65535, -32768))
    shares = function.scratch("shares", 4 * Batch.whole(length).capacity, "int32_t")
    function.needs("softmax_16.h")
    with code.loop("row", source.size // length) as row:
        values = total(function.reads(source), times(row, length))
        code.line(f"softmax_16({shares}, {values}, {length}, {to_table}, {exponentials}, {inverses});")
        for at in lanes(function, Batch.whole(length)):
            finish(function, layer, row, at, f"load_i32({shares} + i)")
