"""Multiply-accumulates by weights, the figure that papers quote."""

from .gating.skipping import skip_closed_channels
from .ir import Graph, Node
from .ops import WEIGHT_CHANNEL_AXIS


def node_macs(node: Node) -> int:
    """Count a node's multiply-accumulates. A gated layer counts at its worst case."""
    if node.op == "lstm":
        return node.output.size // node.output.shape[-1] * sum(weights.size for weights in node.inputs[1:9])
    if node.op == "svdf":
        return node.inputs[0].shape[0] * (node.inputs[1].size + node.inputs[2].size)
    if node.op == "matmul":
        return node.output.size * node.inputs[0].shape[-1]
    if node.op == "probes":
        return node.attributes["weights"].size
    if skipping := node.attributes.get("skipping"):
        return skipping.most_open * skipping.original.macs_per_channel
    if node.op not in WEIGHT_CHANNEL_AXIS:
        return 0
    # A transposed convolution applies its kernel once per input pixel, the others once per output pixel.
    visited = node.inputs[0] if node.op == "transposed_conv" else node.output
    return visited.size // visited.shape[-1] * node.inputs[1].size


def graph_macs(graph: Graph) -> int:
    """Count one frame's multiply-accumulates. With gates, at the most that can be open."""
    return sum(map(node_macs, skip_closed_channels(graph).nodes))
