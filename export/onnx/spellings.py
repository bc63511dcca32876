"""Operators that simpler ones can spell: by ONNX's own definitions, or by those here."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper

from ..unsupported import expect
from .file import alone, opset_of

Feed = Mapping[str, np.ndarray]


class _Spelling:
    def __init__(self, node: onnx.NodeProto) -> None:
        self.node, self.graph = node, helper.make_graph([], "", [], [])
        self.attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}

    def add(self, kind: str, *operands: str | np.ndarray, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in operands]
        self.graph.node.append(helper.make_node(kind, names, [self._free()], **attributes))
        return self.graph.node[-1].output[0]

    def _constant(self, values: np.ndarray) -> str:
        self.graph.initializer.append(numpy_helper.from_array(values, self._free()))
        return self.graph.initializer[-1].name

    def _free(self) -> str:
        return f"{self.node.output[0]} {len(self.graph.node) + len(self.graph.initializer)}"


def _short_time_transform(spelling: _Spelling, feed: Feed) -> None:
    signal, hop, window, length = [*spelling.node.input, "", ""][:4]
    size = feed[length].item() if length else len(feed[window])
    starts = np.arange(0, feed[signal].shape[1] - size + 1, feed[hop].item())
    expect(len(starts), "its input is shorter than one frame")
    frames = spelling.add("Gather", signal, starts[:, None] + np.arange(size), axis=1)
    frames = spelling.add(
        "Reshape", frames, np.array([-1, size, feed[signal].shape[2] if feed[signal].ndim > 2 else 1])
    )
    frames = spelling.add("Mul", frames, spelling.add("Unsqueeze", window, np.array([1]))) if window else frames
    spectra = spelling.add("DFT", frames, onesided=spelling.attributes.get("onesided", 1))
    spelling.add("Reshape", spectra, np.array([len(feed[signal]), len(starts), -1, 2]))


def _fused(spelling: _Spelling, _feed: Feed) -> None:
    """ONNX Runtime's optimiser writes these."""
    attributes, inputs = dict(spelling.attributes), list(spelling.node.input)
    activation, limits = attributes.pop("activation").decode(), attributes.pop("activation_params", [])
    named = {key.removeprefix("activation_"): attributes.pop(key) for key in list(attributes) if "activation_" in key}
    result = spelling.add(spelling.node.op_type.removeprefix("Fused"), *inputs[:3], **attributes)
    result = spelling.add("Add", result, inputs[3]) if len(inputs) > 3 else result
    if activation == "Clip":
        spelling.add(activation, result, *(np.array(each, np.float32) for each in limits))
    else:
        spelling.add(activation, result, **named | dict(zip(("alpha", "beta"), limits, strict=False)))


def _overlap_add(spelling: _Spelling, feed: Feed) -> None:
    """As a transposed convolution, which streams."""
    columns, image, block = (feed[name] for name in spelling.node.input)
    defaults = {"strides": [1] * len(image), "dilations": [1] * len(image), "pads": [0] * 2 * len(image)}
    strides, gaps, pads = (np.array(each) for each in (defaults | spelling.attributes).values())
    counts, left_over = np.divmod(image + pads.reshape(2, -1).sum(axis=0) - gaps * (block - 1) - 1, strides)
    channels = columns.shape[1] // block.prod()
    spelling.add(
        "ConvTranspose",
        spelling.add("Reshape", spelling.node.input[0], np.array([*columns.shape[:2], *counts + 1])),
        np.tile(np.eye(block.prod(), dtype=np.float32), (channels, 1)).reshape(-1, 1, *block),
        **defaults | spelling.attributes | {"group": int(channels), "output_padding": left_over.tolist()},
    )


def _norm_pool(spelling: _Spelling, _feed: Feed) -> None:
    attributes, x = dict(spelling.attributes), spelling.node.input[0]
    order, kernel = np.float32(attributes.pop("p", 2)), attributes["kernel_shape"]
    powers = spelling.add("Pow", spelling.add("Abs", x), np.array(order))
    means = spelling.add("AveragePool", powers, count_include_pad=1, **attributes)
    spelling.add("Pow", spelling.add("Mul", means, np.array(np.prod(kernel), np.float32)), np.array(1 / order))


OWN_SPELLINGS: dict[tuple[str, str], Callable[[_Spelling, Feed], None]] = {
    ("", "STFT"): _short_time_transform,
    ("", "Col2Im"): _overlap_add,
    ("", "LpPool"): _norm_pool,
    ("com.microsoft", "FusedConv"): _fused,
    ("com.microsoft", "FusedGemm"): _fused,
}


def can_be_spelt_out(model: onnx.ModelProto, node: onnx.NodeProto) -> bool:
    """Tell whether an operator has a definition."""
    if (node.domain, node.op_type) in OWN_SPELLINGS:
        return True
    if node.domain or not onnx.defs.has(node.op_type, opset_of(model)):
        return False
    schema: Any = onnx.defs.get_schema(node.op_type, opset_of(model))
    return schema.has_function or schema.has_context_dependent_function


def spelt_out(model: onnx.ModelProto, node: onnx.NodeProto, feed: Feed) -> onnx.GraphProto | None:
    """ONNX defines many operators by simpler ones, such as Gelu, Attention and RMSNormalization."""
    if not can_be_spelt_out(model, node):
        return None
    if spell := OWN_SPELLINGS.get((node.domain, node.op_type)):
        spell(spelling := _Spelling(node), feed)
        graph = spelling.graph
        graph.node[-1].output[0] = node.output[0]
    else:
        single = alone(model, node, feed)
        graph = onnx.inliner.inline_selected_functions(single, [("", node.op_type)], inline_schema_functions=True).graph
    for each in graph.node:
        each.name, each.doc_string = node.name or node.output[0], node.doc_string
    return None if any(each.op_type == node.op_type for each in graph.node) else graph
