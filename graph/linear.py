"""The parts of a graph whose results are sums of their inputs."""

from collections.abc import Sequence

from .ir import Graph, Node, Tensor
from .ops import MOVING_OPS, WEIGHT_CHANNEL_AXIS


def is_linear(node: Node) -> bool:
    """Tell whether a node's result is a weighted sum of its computed inputs, with nothing added."""
    constants = [each.data for each in node.inputs if each.data is not None]
    if node.activation != "none" or node.loop:
        return False
    if node.op in WEIGHT_CHANNEL_AXIS:
        return not node.inputs[2].values.any()
    if node.op == "mul":
        return len(constants) == 1
    return node.op in (*MOVING_OPS, "add", "sub", "sum", "mean") and not any(each.any() for each in constants)


def origins_of(graph: Graph, tensors: Sequence[Tensor]) -> list[Tensor]:
    """Find the computed tensors whose values reach `tensors` by moves alone, in this frame or through states."""
    makers, states = {node.output: node for node in graph.nodes}, dict(graph.states)
    seen, pending = set[Tensor](), list(tensors)
    while pending:
        if (tensor := pending.pop()) not in seen:
            seen.add(tensor)
            is_moved = tensor in makers and makers[tensor].op in MOVING_OPS and not makers[tensor].loop
            pending += makers[tensor].inputs if is_moved else [states.get(tensor, tensor)]
    return [node.output for node in graph.nodes if node.output in seen and (node.op not in MOVING_OPS or node.loop)]
