"""The probes: a small matrix over the chosen gates, then an average over time."""

import numpy as np

from ..c_text import round_up
from ..context import Function
from ..loops import MOST_LANES, Batch, lanes
from ..plan.fusion import Layer


def write_probes(function: Function, layer: Layer) -> None:
    """Write the probes' sums and their averages over time."""
    node, code = layer.head, function.code
    (gates, smoothed), probes, weights = node.inputs, node.attributes["probes"], node.attributes["weights"]

    def table(role: str, values: list[int]) -> str:
        return function.constant(role, np.array(values, np.int32))

    chosen, count = function.scratch("chosen", len(probes.gates) + MOST_LANES), len(probes.gates)
    for at in lanes(function, Batch.whole(round_up(count, MOST_LANES))):
        gate = f"look_up_i8({function.reads(gates, 'gates')}, load_i32({table('positions', probes.gates)} + i))"
        code.line(at.store(gates, chosen, gate))
    matrix = function.isa.matrix(
        function, f"probes {function.shared.width}", weights, np.zeros(len(weights)), gates.zero
    )
    code.line(f"int32_t sums[{round_up(round_up(len(weights), matrix.block_rows), MOST_LANES)}];")
    code.line("fill_bytes(sums, 0, (int)sizeof sums);")
    matrix.multiply("sums", matrix.prepare(chosen), Batch.whole(len(weights)))
    state, values = function.writes(smoothed, "smoothed"), function.writes(node.output)
    steps, offsets = (
        table(f"{key}s", [getattr(each, key) for each in node.attributes["sums"]]) for key in ("step", "offset")
    )
    means, halvings = (
        table("means", [each.mean for each in probes.outputs]),
        table("halvings", [each.halvings for each in probes.outputs]),
    )
    for _ in lanes(function, Batch.whole(node.output.size)):
        code.line(f"lanes sum = add(mul(load_i32(sums + i), load_i32({steps} + i)), load_i32({offsets} + i));")
        code.line(f"lanes before = load_i32({state} + i);")
        code.line(f"lanes after = add(before, sub(sum, before) >> load_i32({halvings} + i));")
        code.line(f"store_i32({state} + i, after);")
        code.line(f"store_i32({values} + i, add(after, load_i32({means} + i)));")
