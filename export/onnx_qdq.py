"""Reads a model that is already quantized, in ONNX's QDQ form, as the float model that keeps the same ranges."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..core.errors import InputError
from ..graph.ir import STATED_RANGE
from .onnx_file import RUNTIME_ERRORS, opset_of, run_node


def with_ranges_for_rounding(model: onnx.ModelProto, origin: str) -> onnx.ModelProto:
    """Each activation's QuantizeLinear becomes a Clip. Weights need nothing: they fold like any constant."""
    if not any(node.op_type == "QuantizeLinear" for node in model.graph.node):
        return model
    result = onnx.ModelProto()
    result.CopyFrom(model)
    graph, clipped = result.graph, set[str]()
    known = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    for node in graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear") and node.input[0] not in known:
            if node.op_type == "QuantizeLinear":
                limits = [
                    numpy_helper.from_array(each, f"{node.output[0]}:{at}")
                    for at, each in enumerate(_limits(node, known, origin))
                ]
                graph.initializer.extend(limits)
                clipped.add(node.output[0])
                inputs = [node.input[0], *(each.name for each in limits)]
                node.CopyFrom(
                    helper.make_node("Clip", inputs, node.output, f"{node.name or node.output[0]}{STATED_RANGE}")
                )
            elif node.input[0] in clipped:
                node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output, node.name))
        elif all(name in known for name in node.input if name) and not node.op_type.startswith(("Random", "If")):
            try:
                results = run_node(model, node, {name: known[name] for name in node.input if name})
            except RUNTIME_ERRORS as error:
                raise InputError(
                    f"ONNX Runtime cannot run {node.name!r} of {origin}, in opset {opset_of(model)}"
                ) from error
            known |= zip(filter(None, node.output), results, strict=True)
    del graph.value_info[:]
    return result


def _limits(node: onnx.NodeProto, known: dict[str, np.ndarray], origin: str) -> list[np.ndarray]:
    scale, zero_point = (*(known.get(name) for name in node.input[1:] if name), np.zeros((), np.uint8))[:2]
    if scale is None or zero_point is None or scale.size > 1 or zero_point.dtype.kind not in "iu":
        raise InputError(f"{origin}: {node.name!r} must round to integers, with one constant scale")
    codes = np.iinfo(zero_point.dtype)
    return [np.array((end - zero_point.item()) * scale.item(), np.float32) for end in (codes.min, codes.max)]
