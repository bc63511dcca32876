"""TFLite's SVDF: a filter across the input, and then one along the last so many of that filter's results."""

import numpy as np

from ...graph.ir import CODE_LIMITS
from ..arithmetic.fixed_point import Multiplier
from ..arithmetic.pointwise import requantized
from ..c_text import c_type, round_up, times, total
from ..context import Function
from ..loops import MOST_LANES, Batch, batches, lanes
from ..plan.fusion import Layer
from .epilogue import finish


def write_svdf(function: Function, layer: Layer) -> None:
    """Write an integer SVDF. One pass over its memory both moves it along and filters it."""
    node, code = layer.head, function.code
    x, across, along, bias, memory = node.inputs
    (filters, length), units, kind = along.shape, bias.size, memory.dtype
    matrix = function.isa.matrix(function, across.name, across.values, np.zeros(filters), x.zero)
    to_memory = Multiplier.of(x.quant.scale * across.quant.scale / memory.quant.scale)
    to_output = Multiplier.of(memory.quant.scale * along.quant.scale / node.output.quant.scale)
    taps, biases = function.constant("taps", along.values), function.constant("bias", bias.values)
    totals = function.scratch("totals", 4 * round_up(units, MOST_LANES), "int32_t")
    with code.loop("row", x.shape[0]) as row:
        vector = matrix.prepare(total(function.reads(x), times(row, x.shape[1])))
        code.line(f"copy_bytes({totals}, {biases}, {4 * round_up(units, MOST_LANES)});")
        with batches(function, filters, matrix.block_rows) as batch:
            code.line(f"int32_t newest[{batch.capacity}];")
            matrix.multiply("newest", vector, batch)
            with code.block(f"for (int i = 0; i < {batch.size}; i += LANES)"):
                scaled = f"clamp(rescale(load_i32(newest + i), {to_memory}), {', '.join(map(str, CODE_LIMITS[kind]))})"
                code.line(f"store_i32(newest + i, {scaled});")
            with code.block(f"for (int i = 0; i < {batch.size}; i++)"):
                code.line(f"const int filter = {total(batch.first, 'i')};")
                start = total(function.writes(memory, "memory"), times(row, filters * length), times("filter", length))
                code.line(f"{c_type(kind)} *past = {start};")
                code.line(f"uint32_t sum = (uint32_t){totals}[filter / {filters // units}];")
                code.line("UNROLL_FULLY")
                with code.block(f"for (int age = 0; age < {length}; age++)"):
                    newest = f"({c_type(kind)})({total('newest[i]', memory.zero)})"
                    code.line(f"const int32_t value = age < {length - 1} ? one_{kind}(past + age + 1) : {newest};")
                    code.line(f"put_{kind}(past + age, value);")
                    code.line(f"sum += (uint32_t)({taps}[filter * {length} + age] * ({total('value', -memory.zero)}));")
                code.line(f"{totals}[filter / {filters // units}] = (int32_t)sum;")
        for at in lanes(function, Batch.whole(units)):
            finish(function, layer, row, at, requantized(f"load_i32({totals} + i)", to_output, node))
