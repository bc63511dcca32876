"""Rewrites that keep a graph's results."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from ..ir import ACTIVATION_RANGES, Graph, Node, Tensor
from ..ops import MOVING_OPS, WEIGHT_CHANNEL_AXIS
from ..verify import verified


@verified
def fold_activations(graph: Graph) -> Graph:
    """Move each ReLU of a float graph into the op before it, so that both get one quantized output."""
    graph = graph.substitute({})
    consumers = graph.consumers()
    producers = {node.output: node for node in graph.nodes}
    kept: list[Node] = []
    for node in graph.nodes:
        source = node.inputs[0]
        producer = producers.get(source)
        if (
            node.op in ACTIVATION_RANGES
            and producer is not None
            and producer.op in ("dense", "conv", "depthwise", "add", "sub", "mul")
            and producer.activation == "none"
            and len(consumers[source]) == 1
            and source not in graph.outputs
        ):
            producer.attributes["activation"] = node.op
            producer.output = node.output
            if node.output not in graph.outputs:
                node.output.name = source.name
        else:
            kept.append(node)
    graph.nodes = kept
    return graph


@verified
def fold_scaling(graph: Graph) -> Graph:
    """Move a float graph's gains and offsets per channel, as in batch normalisation, into the weights before them."""
    graph = graph.substitute({})
    consumers = graph.consumers()
    layers: dict[Tensor, Node] = {}
    kept: list[Node] = []
    for node in graph.nodes:
        source, constant = sorted((node.inputs[0], node.inputs[-1]), key=lambda tensor: tensor.data is not None)
        layer = layers.get(source)
        if (
            layer is None
            or node.op not in ("add", "mul")
            or node.loop
            or constant.data is None
            or constant.size not in constant.shape[-1:]
            or node.output.shape != source.shape
            or len(consumers[source]) > 1
            or source in graph.outputs
        ):
            kept.append(node)
        else:
            (_, weights, bias), values, axis = layer.inputs, constant.data.ravel(), WEIGHT_CHANNEL_AXIS[layer.op]
            if node.op == "mul":
                scaled = (weights.values.swapaxes(axis, -1) * values).swapaxes(axis, -1)
                layer.inputs[1] = Tensor.constant(f"{node.name}:weights", np.ascontiguousarray(scaled))
            folded = bias.values * values if node.op == "mul" else bias.values + values
            layer.inputs[2] = Tensor.constant(f"{node.name}:bias", folded)
            layer.output, layer.attributes["activation"], node = node.output, node.activation, layer
        if node.op in WEIGHT_CHANNEL_AXIS and node.activation == "none":
            layers[node.output] = node
    graph.nodes = kept
    return graph


@verified
def divide_once(graph: Graph) -> Graph:
    """Multiply by the reciprocal of a divisor that is constant or shared, since TFLM cannot divide in 16 bits."""
    nodes: list[Node] = []
    for node in graph.nodes:
        dividend, divisor = node.inputs[0], node.inputs[-1]
        if node.op == "div" and divisor.data is not None and divisor.data.all():
            node = replace(node, op="mul", inputs=[dividend, Tensor.constant(f"{node.name}:inverse", 1 / divisor.data)])
        elif node.op == "div" and divisor.data is None and divisor.size < node.output.size:
            one = Tensor.constant(f"{node.name}:one", np.ones(1, np.float32))
            nodes.append(Node("div", [one, divisor], Tensor(f"{node.name}:inverse", divisor.shape or (1,))))
            node = replace(node, op="mul", inputs=[dividend, nodes[-1].output])
        nodes.append(node)
    return replace(graph, nodes=nodes)


def part_for(graph: Graph, outputs: list[Tensor]) -> Graph:
    """Find what computing `outputs` needs, in this frame or through its state."""
    producers, states = {node.output: node for node in graph.nodes}, dict(graph.states)
    needed, pending = set[Tensor](), list(outputs)
    while pending:
        if (tensor := pending.pop()) not in needed:
            needed.add(tensor)
            pending += producers[tensor].inputs if tensor in producers else [states.get(tensor, tensor)]
    kept = [state for state in graph.states if state.input in needed]
    return Graph(
        [node for node in graph.nodes if node.output in needed],
        [port for port in graph.inputs if port in needed],
        [*outputs, *(state.output for state in kept)],
        kept,
    )


@verified
def side_by_side(first: Graph, second: Graph, prefix: str) -> Graph:
    """Join two graphs as one. The second's names gain `prefix`."""

    def prefixed(tensor: Tensor) -> Tensor:
        turn = tensor.turn._replace(loop=prefix + tensor.turn.loop) if tensor.turn else None
        return replace(tensor, name=prefix + tensor.name, turn=turn)

    second = second.substitute({each: prefixed(each) for each in second.tensors()})
    return Graph(*(getattr(first, part) + getattr(second, part) for part in ("nodes", "inputs", "outputs", "states")))


@verified
def drop_unused(graph: Graph) -> Graph:
    """Drop the nodes that no output needs."""
    needed = {*graph.outputs, *(new for _, new in graph.states)}
    kept: list[Node] = []
    for node in reversed(graph.nodes):
        if node.output in needed:
            needed.update(node.inputs)
            kept.append(node)
    return Graph(kept[::-1], graph.inputs, graph.outputs, graph.states)


@verified
def named_by_layer(graph: Graph) -> Graph:
    """Give a layer's result the layer's bare name, where that layer computes one tensor.

    The builder names each tensor `layer#op`. Ports and loops keep their names.
    """
    graph, layers = graph.substitute({}), defaultdict[str, list[Node]](list)
    for node in graph.nodes:
        if node.op not in MOVING_OPS:
            layers[node.name.partition("#")[0]].append(node)
    results: dict[Tensor, Tensor] = {}
    for name, (node, *others) in layers.items():
        if name and not others and not node.loop:
            results |= {} if node.output in graph.outputs else {node.output: node.output.renamed(name)}
            if node.op in WEIGHT_CHANNEL_AXIS:
                node.inputs[1:] = node.inputs[1].renamed(f"{name}.weight"), node.inputs[2].renamed(f"{name}.bias")
    return graph.substitute(results)
