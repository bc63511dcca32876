"""The harm in rounding each tensor of a float graph: the output's distortion, to first order.

The output is projected on random signs, so one backward pass gives every tensor's gradient. A tensor's rounding errors,
summed under it, are then a sample of their effect.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch

from ...audio.mixing import amplitude
from ...export.variant import Variant
from ...graph.ir import CODE_LIMITS, Graph, Node, Tensor
from ...graph.ops import WEIGHT_CHANNEL_AXIS
from ..rewrite.frame_scaling import LEAST_PEAK, UNIT_SCALE, can_be_frame_scaled, products_scale
from ..rewrite.scales import Scales, computed_inputs, key
from ..rewrite.weights import WeightUse
from .distortion import JUDGED_LEVELS_DB, compressed, heard, rms_of
from .evidence import Excerpt
from .exposing import roles
from .simulation import Values, computed, patches, simulate

VALUES_AT_ONCE = 2**24
"""In one frame of a batch of excerpts. It bounds the memory."""
MOST_EXCERPTS = 128


@dataclass
class Harm:
    """What rounding would do to the output."""

    rounding: defaultdict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))
    """By tensor and precision."""
    weights: dict[str, WeightUse] = field(default_factory=dict)
    """By the layer's output."""


def measure_harm(variant: Variant, excerpts: Sequence[Excerpt], scales: Scales) -> Harm:
    """Estimate the harm in rounding each tensor to each precision, and each layer's weights."""
    graph, harm, signs = variant.graph, Harm(), torch.Generator().manual_seed(0)
    judged = [each for each in excerpts if each.level_db in JUDGED_LEVELS_DB]
    judged = [judged[at] for at in torch.randperm(len(judged), generator=signs)[:MOST_EXCERPTS]]
    layers, tensors_by_role = defaultdict[str, list[Node]](list), roles(graph)
    for node in graph.nodes:
        layers[key(node.output)].extend([node] * (node.op in WEIGHT_CHANNEL_AXIS))
    chains = _chains_through_logarithms(graph)
    count = -(-len(judged) * sum(node.output.size for node in graph.nodes) // VALUES_AT_ONCE)

    def add(batch: Sequence[Excerpt]) -> None:
        frames = simulate(graph, batch)
        projection = _projection(variant, batch, frames, signs) * (len(batch) / len(judged)) ** 0.5
        live = [each for role in tensors_by_role.values() for each in role if frames[0][each].requires_grad]
        found = iter(
            torch.autograd.grad(
                projection, [values[each] for values in frames for each in live], materialize_grads=True
            )
        )
        gradients: list[Values] = [{each: next(found) for each in live} for _ in frames]
        studied = _Batch(frames, gradients, chains)
        with torch.no_grad():
            for name, tensors in tensors_by_role.items():
                if tensors := [each for each in tensors if each in gradients[0]]:
                    studied.add_rounding(harm, name, scales, tensors)
                if nodes := [node for node in layers[name] if node.inputs[0] in gradients[0]]:
                    studied.add_layer(harm, name, nodes)

    for start in range(min(count, len(judged))):
        add(judged[start::count])
    return harm


def _projection(
    variant: Variant, batch: Sequence[Excerpt], frames: list[Values], signs: torch.Generator
) -> torch.Tensor:
    """Its change has the distortion as its variance."""
    graph, front_end = variant.graph, variant.front_end
    gains, total = torch.tensor([amplitude(each.level_db) for each in batch]), torch.zeros(())
    sides = {each.name for each in front_end.side_outputs} if front_end else {port.name for port in graph.plain_outputs}
    judged = [torch.stack([each[port] for each in frames]) for port in graph.plain_outputs if port.name in sides]
    for stage, result in enumerate(graph.stage_outputs):
        assert front_end is not None
        source = graph.audio_inputs(stage)[0]
        spectra = torch.stack([heard(front_end, stage, each[source], each[result], gains) for each in frames])
        judged.append(compressed(spectra, gains, rms_of(spectra)))
    for sounds in judged:
        random = torch.randint(2, sounds.shape, generator=signs) * 2 - 1
        total = total + (sounds * random).sum() / sounds.detach().norm().clamp_min(1e-10)
    return total


class _Batch:
    """Every tensor's values in some excerpts, and the projection's gradient at each."""

    def __init__(self, frames: list[Values], gradients: list[Values], chains: Mapping[Tensor, list[Node]]) -> None:
        self._frames, self._gradients, self._chains = frames, gradients, chains

    def add_rounding(self, harm: Harm, name: str, scales: Scales, tensors: list[Tensor]) -> None:
        values = _gathered(self._frames, tensors)
        for dtype, limits in CODE_LIMITS.items():
            chosen = scales.of(tensors[0], dtype)
            assert chosen is not None
            codes = (values / chosen.scale).round_().clamp_(*(end - chosen.zero_point for end in limits))
            harm.rounding[name, dtype] += self._effect(tensors, codes * chosen.scale - values)

    def add_layer(self, harm: Harm, name: str, nodes: list[Node]) -> None:
        node, sources, results = nodes[0], [each.inputs[0] for each in nodes], [each.output for each in nodes]
        x, slopes = _gathered(self._frames, sources), _gathered(self._gradients, results).nan_to_num(0)
        harm.weights.setdefault(name, WeightUse(node.op)).add(
            patches(node, x.flatten(0, 1)).flatten(0, 1), slopes.flatten(0, -2)
        )
        if can_be_frame_scaled(node):
            peaks = x.flatten(2).abs().amax(2, keepdim=True).clamp_min(LEAST_PEAK)
            for tensors, scale in ((sources, UNIT_SCALE), (results, products_scale(node))):
                values, steps = _gathered(self._frames, tensors), peaks * scale.scale
                errors = ((values.flatten(2) / steps).round() * steps - values.flatten(2)).clamp(-steps, steps)
                harm.rounding[name, "float32"] += self._effect(tensors, errors.view_as(values))

    def _effect(self, tensors: list[Tensor], errors: torch.Tensor) -> float:
        effect = _summed(_gathered(self._gradients, tensors), errors)
        if not (chain := self._chains.get(tensors[0])) or chain[-1].output not in self._gradients[0]:
            return effect
        changes = []
        for frame, error in zip(self._frames, errors.unbind(1), strict=True):
            changed = {tensors[0]: frame[tensors[0]] + error}
            for node in chain:
                changed[node.output] = computed(node, [changed.get(each, frame[each]) for each in node.inputs])
            changes.append(changed[chain[-1].output] - frame[chain[-1].output])
        return max(effect, _summed(_gathered(self._gradients, [chain[-1].output]), torch.stack(changes, 1)))


def _gathered(frames: Sequence[Values], tensors: list[Tensor]) -> torch.Tensor:
    """(streams, frames and turns, the tensor's shape)."""
    return torch.stack([values[tensor] for values in frames for tensor in tensors], 1)


def _summed(slopes: torch.Tensor, errors: torch.Tensor) -> float:
    return float((slopes * errors).nan_to_num(0).flatten(1).sum(1).double().square().sum().clamp_max(1e9))


def _chains_through_logarithms(graph: Graph) -> dict[Tensor, list[Node]]:
    """For each tensor that alone decides a logarithm: the ops from it to that, and on for as long as they stay alone.

    A small value that is rounded to zero changes a logarithm by far more than its slope says.
    """
    unary = [
        node
        for node in graph.nodes
        if len(set(computed_inputs(node))) == 1 and node.op not in WEIGHT_CHANNEL_AXIS and not node.loop
    ]
    makers, consumers, chains = {node.output: node for node in unary}, graph.consumers(), dict[Tensor, list[Node]]()
    for logarithm in (node for node in unary if node.op == "log"):
        chain = [logarithm]
        while len(readers := consumers[chain[-1].output]) == 1 and readers[0].output in makers:
            chain.append(readers[0])
        while not (source := computed_inputs(chain[0])[0]).turn:
            chains[source] = chain
            if source not in makers:
                break
            chain = [makers[source], *chain]
    return chains
