"""Rewrites the standard operators that ONNX Runtime cannot run, or runs otherwise than ONNX defines them."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnx.parser
from onnx import helper

OWN_DOMAIN = "stapes"
_SWISH = """
    single = Constant <value_float: float = @alpha> ()  slope = CastLike (single, x)
    scaled = Mul (x, slope)  gate = Sigmoid (scaled)"""
_SCATTERED_MEAN = """{attributes} (x, places, updates) => (y) {{
    single = Constant <value_float = 1.0> ()  one = CastLike (single, x)
    whole = Shape (x)  ones = Expand (one, whole)  part = Shape (updates)  more = Expand (one, part)
    total = {scatter} (x, places, updates)  count = {scatter} (ones, places, more)  y = Div (total, count)
}}"""
DEFINITIONS = {
    # Double precision keeps these two exact near zero, as a reference must be.
    "Log1p": """(x) => (y) {
        wide = Cast <to = 11> (x)  one = Constant <value = double {1}> ()
        total = Add (wide, one)  result = Log (total)  y = CastLike (result, x)
    }""",
    "Expm1": """(x) => (y) {
        wide = Cast <to = 11> (x)  one = Constant <value = double {1}> ()
        power = Exp (wide)  result = Sub (power, one)  y = CastLike (result, x)
    }""",
    "Swish": f"<alpha> (x) => (y) {{ {_SWISH}  y = Mul (x, gate) }}",
    "SwiGLU": f"<alpha> (x, other) => (y) {{ {_SWISH}  gated = Mul (x, gate)  y = Mul (gated, other) }}",
    "GlobalLpPool": """<p> (x) => (y) {
        whole = Constant <value_int: int = @p> ()  order = CastLike (whole, x)  root = Reciprocal (order)
        size = Abs (x)  powers = Pow (size, order)  mean = GlobalAveragePool (powers)
        values = Size (x)  results = Size (mean)  each = Div (values, results)  count = CastLike (each, x)
        total = Mul (mean, count)  y = Pow (total, root)
    }""",
    "ScatterNDMean": _SCATTERED_MEAN.format(attributes="", scatter='ScatterND <reduction = "add">'),
    "ScatterElementsMean": _SCATTERED_MEAN.format(
        attributes="<axis>", scatter='ScatterElements <reduction = "add", axis: int = @axis>'
    ),
}
WINDOWED = ("Conv", "AveragePool", "MaxPool", "LpPool")


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """List the standard nodes, with those in branches and loops."""
    for node in graph.node:
        if node.domain in ("", "ai.onnx"):
            yield node
        for each in node.attribute:
            yield from nodes_of(each.g)


def with_own_definitions(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """Spell out the operators of `DEFINITIONS`."""
    if not (nodes := [node for node in nodes_of(model.graph) if _defined_as(node) in DEFINITIONS]):
        return model
    for node in nodes:
        stated, known = {each.name for each in node.attribute}, onnx.defs.get_schema(node.op_type).attributes
        node.attribute.extend(known[name].default_value for name in known.keys() - stated)
        node.domain, node.op_type = OWN_DOMAIN, _defined_as(node)
    header = f'<domain: "{OWN_DOMAIN}", opset_import: ["": {opset}]>'
    model.functions.extend(onnx.parser.parse_function(f"{header} {name} {body}") for name, body in DEFINITIONS.items())
    model.opset_import.append(helper.make_opsetid(OWN_DOMAIN, 1))
    return onnx.inliner.inline_local_functions(model)


def _defined_as(node: onnx.NodeProto) -> str:
    return node.op_type + "Mean" * any(each.name == "reduction" and each.s == b"mean" for each in node.attribute)


def put_time_first(graph: onnx.GraphProto) -> None:
    """ONNX Runtime cannot run a recurrent layer whose `layout` has the batch first."""
    for at, node in reversed(list(enumerate(graph.node))):
        for layout in [each for each in node.attribute if each.name == "layout" and each.i and not node.domain]:
            layout.i = 0
            for slot, name in [(slot, name) for slot, name in enumerate(node.output) if name]:
                node.output[slot], order = f"{name} by time", (1, 0, 2) if slot else (2, 0, 1, 3)
                graph.node.insert(at + 1, helper.make_node("Transpose", [node.output[slot]], [name], perm=order))
            for slot, name in [(slot, name) for slot, name in enumerate(node.input) if name and slot in (0, 5, 6)]:
                node.input[slot] = f"{name} by time {at} {slot}"
                graph.node.insert(at, helper.make_node("Transpose", [name], [node.input[slot]], perm=(1, 0, 2)))


def state_dilated_pads(model: onnx.ModelProto) -> None:
    """ONNX Runtime leaves the dilation out when it works out a window's pads."""

    @functools.cache
    def shapes() -> dict[str, list[int]]:
        graph = onnx.shape_inference.infer_shapes(model).graph
        return {each.name: list(each.dims) for each in graph.initializer} | {
            each.name: [axis.dim_value for axis in each.type.tensor_type.shape.dim]
            for each in (*graph.input, *graph.value_info, *graph.output)
        }

    for node in (node for node in nodes_of(model.graph) if node.op_type in WINDOWED):
        given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if max(given.get("dilations") or [1]) > 1 and given.get("auto_pad", b"").startswith(b"SAME"):
            sizes, *kernel = (shapes().get(name, [])[2:] for name in node.input[:2])
            given |= _stated_pads(given, sizes, given.get("kernel_shape", kernel[0] if kernel else []))
            del node.attribute[:]
            node.attribute.extend(helper.make_attribute(name, value) for name, value in given.items())


def _stated_pads(given: dict[str, Any], sizes: list[int], kernel: list[int]) -> dict[str, Any]:
    """Nothing, where they depend on a length that is open."""
    gaps = np.array(given["dilations"])
    strides, lengths = np.array(given.get("strides", [1] * len(gaps))), np.array(sizes or [0] * len(gaps))
    if not len(gaps) == len(kernel) == len(strides) == len(lengths) or (strides < 1).any():
        return {}
    if (strides[lengths < 1] > 1).any():
        return {}
    total = np.maximum((np.array(kernel) - 1) * gaps - (lengths - 1) % strides, 0)
    before = total // 2 if given["auto_pad"] == b"SAME_UPPER" else total - total // 2
    return {"auto_pad": b"NOTSET", "pads": [*before.tolist(), *(total - before).tolist()]}
