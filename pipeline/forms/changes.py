"""What `fit` changed in each layer."""

import numpy as np

from ...codegen.isa.four_bits import packed_bytes
from ...graph.ir import Graph, Node
from ...graph.ops import LARGEST_NIBBLE, WEIGHT_CHANNEL_AXIS
from ..report.fit_results import LayerChange, LayerForm


def layer_changes(before: Graph, after: Graph) -> list[LayerChange]:
    """Set each layer with weights beside what it became. Both graphs are quantized."""
    old, new = _layers(before), _layers(after)
    return [LayerChange(name=name, before=_form(old[name]), after=_form(new[name])) for name in old if name in new]


def _layers(graph: Graph) -> dict[str, Node]:
    return {node.output.role.removesuffix(":inner"): node for node in graph.nodes if node.op in WEIGHT_CHANNEL_AXIS}


def _form(node: Node) -> LayerForm:
    weights = node.inputs[1]
    outputs = weights.shape[WEIGHT_CHANNEL_AXIS[node.op]]
    is_packed = (
        weights.dtype == "int8"
        and node.op != "depthwise"
        and np.abs(weights.values.astype(int)).max() <= LARGEST_NIBBLE
        and packed_bytes(outputs, weights.size // outputs)
    )
    bits = 4 if is_packed else 8 * weights.itemsize
    return LayerForm(inputs=weights.shape[-1], outputs=outputs, weight_bits=bits, activations=node.inputs[0].dtype)
