"""Finds the Fourier transforms at both ends of a waveform model, and leaves them to the front end's FFT.

No spelling is matched. Impulses show whether a layer's values are the bins of a windowed frame, and likewise whether
some values reach the output as such bins would.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from ..audio.channels import with_channels
from ..audio.front_ends.plain import LARGEST_FRAME, LARGEST_SYNTHESIS_GAIN, PlainFrontEnd
from ..audio.front_ends.windows import known_as
from ..graph.building.arithmetic import dense, pointwise
from ..graph.building.builder import ZERO, Builder, Places
from ..graph.ir import Graph, Node, State, Tensor
from ..graph.linear import is_linear, origins_of
from ..graph.ops import WEIGHT_CHANNEL_AXIS
from ..graph.passes.cleaning import part_for
from ..graph.passes.delays import split_states
from ..graph.passes.simplifying import with_unique_names
from .bins import Bins, as_bins, without_leaks
from .original import streamed
from .proof import converted, is_close, speech
from .tflite.runtime import Runtime
from .tflite.writer import write_tflite
from .variant import Variant

LEAST_VALUES = 8
MOST_LAYERS = 3
"""Between the audio and its transform, as where one layer cuts the frames."""
ORIGIN = "the model's transform"


class _End(NamedTuple):
    tensors: list[Tensor]
    bins: Bins
    lags: Sequence[int] = ()
    """The frames for which each tensor waits, as one that skips a look-ahead does."""
    leaks: np.ndarray | None = None
    """Weights that give two more values, which `bins` then ends with."""


def without_transforms(variant: Variant) -> Variant | None:
    """Give a waveform model the complex front end that does its transforms. None if it has no such pair."""
    old = variant.front_end
    assert isinstance(old, PlainFrontEnd)
    graph = _unclamped(variant.graph) if old.gives_hop or not old.overlap else variant.graph
    if (old.io, old.stages) != ("waveform", 1) or not (analysis := _analysis(graph, old)):
        return None
    if not (synthesis := _synthesis(graph, old, analysis.bins.size)):
        return None
    size, peak = analysis.bins.size, np.abs(analysis.bins.window).max()
    into, back = analysis.bins.scaled(1 if 0.5 < peak <= 1 + 1e-6 else peak), synthesis.bins.scaled(1 / size)
    peak = np.abs(back.window).max()
    back = back.scaled(1 if 0.25 < peak < LARGEST_SYNTHESIS_GAIN else peak)
    fields = {"io": "complex", "fft_size": size, "gives_hop": False, "look_ahead": 0, "cut_from": old}
    fields |= {
        "window": known_as(into.window, old.hop),
        "synthesis": tuple(np.where(np.abs(back.window) < 1e-6, 0, back.window)),
    }
    try:
        new = PlainFrontEnd(**dict(old) | fields)
    except ValidationError:
        # The FFT cannot have this size, so the matrices stay.
        return None
    usual = new.model_copy(update={"synthesis": ()})
    new = usual if np.allclose(usual.synthesis_window(), back.window, atol=1e-5) else new
    # The front end's frame ends at the newest sample, and its output starts at the first that synthesis reaches.
    input_shift, output_shift = -(into.start + size), back.start + new.unheard
    new = new.looking_ahead(max(0, old.delay - input_shift - output_shift - new.overlap))
    if (cut := _cut(graph, analysis._replace(bins=into), synthesis._replace(bins=back), new)) is None:
        return None
    remark = f"has a Fourier transform of {size} samples after it, which the front end's FFT replaces"
    wiring = variant.wiring[0].model_copy(
        update={"remarks": [*variant.wiring[0].remarks, (variant.wiring[0].audio_input, remark)]}
    )
    result = replace(variant, graph=cut, front_end=new, wiring=(wiring,))
    return result if _sounds_alike(variant, result, input_shift, output_shift) else None


def _unclamped(graph: Graph) -> Graph:
    """The front end saturates at full scale, so a model's own last clamp can go."""
    makers, passed = {node.output: node for node in graph.nodes}, dict[Node, Node]()
    node = makers.get(graph.stage_outputs[-1])
    while node and (node.op == "reshape" or _clamps_at_full_scale(node)):
        passed[node] = node if node.op == "reshape" else Node("reshape", node.inputs[:1], node.output)
        node = makers.get(node.inputs[0])
    return replace(graph, nodes=[passed.get(node, node) for node in graph.nodes])


def _clamps_at_full_scale(node: Node) -> bool:
    sign, limit = {"minimum": 1, "maximum": -1}.get(node.op, 0), node.inputs[-1].data
    return limit is not None and node.activation == "none" and bool((sign * limit > 0.999).all())


def _sounds_alike(old: Variant, new: Variant, input_shift: int, output_shift: int) -> bool:
    before, after = (Runtime(write_tflite(each)) for each in (old, new))
    front_end, margin = after.front_end, 2 * LARGEST_FRAME
    silence, sound = front_end.silence(margin), with_channels(speech(front_end.sample_rate)[8000:20000], front_end)
    samples = np.concatenate([silence, sound, silence])[: (2 * margin + len(sound)) // front_end.hop * front_end.hop]
    wanted, actual = before.frame_loop()(samples), after.frame_loop()(np.roll(samples, input_shift, 0))
    actual, wanted = (np.nan_to_num(each[margin:][: len(sound)]) for each in (actual, np.roll(wanted, -output_shift)))
    return is_close(actual, wanted, 1e-2)


def _steps_to_settle(graph: Graph, front_end: PlainFrontEnd) -> int:
    held = sum(past.size for past, _ in graph.states)
    return -(-(min(held, LARGEST_FRAME) + front_end.fft_size) // front_end.hop) + 1


def _layers_by_depth(graph: Graph, ends: Sequence[Tensor], is_forward: bool) -> Iterator[list[Node]]:
    """The layers with weights that linear ops alone lead to from `ends`, or from to them. The nearest come first."""
    following = defaultdict[Tensor, list[tuple[Tensor, Node | None]]](list)
    for node in filter(is_linear, graph.nodes):
        for source in node.inputs:
            following[source if is_forward else node.output].append((node.output if is_forward else source, node))
    for past, new in graph.states:
        following[new if is_forward else past].append((past if is_forward else new, None))
    seen, pending = set[Tensor](), list(ends)
    for _ in range(MOST_LAYERS):
        layers: dict[Node, Tensor] = {}
        while pending:
            for tensor, node in following[pending.pop()]:
                if node and node.op in WEIGHT_CHANNEL_AXIS and tensor.data is None:
                    layers[node] = tensor
                elif tensor not in seen:
                    seen.add(tensor)
                    pending.append(tensor)
        pending = list(layers.values())
        if large := [node for node in graph.nodes if node in layers and node.inputs[1].size >= LEAST_VALUES**2]:
            yield large


def _analysis(graph: Graph, front_end: PlainFrontEnd) -> _End | None:
    for layers in _layers_by_depth(graph, graph.audio_inputs(), is_forward=True):
        part = part_for(graph, tensors := [node.output for node in layers])
        if not all(map(is_linear, part.nodes)) or any(port.stage is None for port in part.plain_inputs):
            continue
        hop, channels, steps = front_end.hop, front_end.channels, _steps_to_settle(part, front_end)
        impulses = np.zeros((channels, hop, steps * hop, channels), np.float32)
        impulses[:, :, :hop] = np.eye(channels * hop).reshape(channels, hop, channels, hop).swapaxes(2, 3)
        samples = np.concatenate(
            [front_end.silence(front_end.history), impulses.reshape(-1, *front_end.silence(1).shape[1:])]
        )
        ports = graph.audio_inputs()
        frames = dict(
            zip(
                (port.name for port in ports),
                front_end.network_inputs(samples, 0, [port.shape for port in ports]),
                strict=True,
            )
        )
        # Oldest sample first.
        responses = (
            _responses(part, frames, tensors).reshape(channels, hop, steps, -1)[:, :, ::-1].transpose(3, 0, 2, 1)
        )
        if bins := as_bins(responses.reshape(len(responses), channels, -1)):
            return _End(tensors, bins._replace(start=bins.start - steps * hop))
    return None


def _synthesis(graph: Graph, front_end: PlainFrontEnd, size: int) -> _End | None:
    (result,) = graph.stage_outputs
    for layers in _layers_by_depth(graph, [result], is_forward=False):
        tensors = origins_of(graph, [node.inputs[0] for node in layers])
        open_graph = replace(
            graph, nodes=[node for node in graph.nodes if node.output not in tensors], inputs=tensors + graph.inputs
        )
        part = part_for(open_graph, [result])
        if (
            not all(map(is_linear, part.nodes))
            or set(part.plain_inputs) != set(tensors)
            or sum(each.size for each in tensors) > 8 * size
        ):
            continue
        ends, steps = (
            np.cumsum([each.size for each in tensors]),
            _steps_to_settle(part, front_end) + size // front_end.hop,
        )
        impulses = np.zeros((ends[-1] * steps, ends[-1]), np.float32)
        impulses[::steps] = np.eye(ends[-1])
        frames = {
            each.name: own.reshape(-1, *each.shape)
            for each, own in zip(tensors, np.split(impulses, ends[:-1], 1), strict=True)
        }
        given = _responses(part, frames, [result])
        given = np.pad(given, ((0, 0), (front_end.fft_size - given.shape[1], 0)))
        heard = front_end.overlap_add(given)[: len(given) * front_end.hop]
        responses = np.split(heard.reshape(ends[-1], -1), ends[:-1])
        # The middle of a window is the same for every bin.
        middles = [
            np.average(range(each.shape[1]), weights=np.square(each, dtype=float).sum(0) + 1e-30) for each in responses
        ]
        lags = [round((each - min(middles)) / front_end.hop) for each in middles]
        aligned = np.vstack([np.roll(each, -lag * front_end.hop, 1) for each, lag in zip(responses, lags, strict=True)])
        if bins := as_bins(aligned[:, None], size):
            return _End(tensors, bins, lags)
        if (split := without_leaks(aligned, size)) and (bins := as_bins(split[0][:, None], size)):
            return _End(tensors, bins, lags, split[1])
    return None


def _responses(part: Graph, frames: dict[str, np.ndarray], tensors: Sequence[Tensor]) -> np.ndarray:
    zeros = {past.name: np.zeros(past.shape, np.float32) for past, _ in part.states}
    outputs = streamed(converted(part, ORIGIN), {past.name: new.name for past, new in part.states}, zeros, frames)
    return np.hstack([outputs[each.name].reshape(len(outputs[each.name]), -1) for each in tensors])


def _cut(graph: Graph, analysis: _End, synthesis: _End, front_end: PlainFrontEnd) -> Graph | None:
    builder, (result,), bins = Builder(), graph.stage_outputs, front_end.bins
    builder.label = "spectrum"

    def scaled(values: Places, gains: np.ndarray) -> Places:
        is_one = np.allclose(gains, 1, atol=1e-4)
        return (
            values
            if is_one
            else pointwise(
                builder,
                "mul",
                values,
                builder.constant(gains.mean() if np.ptp(gains) < 1e-4 * np.abs(gains).max() else gains),
            )
        )

    def port_like(old: Tensor, channels: int, found: Bins) -> tuple[Tensor, np.ndarray]:
        """In the layout in which the model has its bins, so that nothing need move."""
        order = (0, 2, 1) if found.is_planar else (0, 1, 2)
        shape = tuple((channels, bins, 2)[axis] for axis in order)
        return Tensor(old.name, shape, stage=0), np.arange(np.prod(shape)).reshape(shape).transpose(order)

    old_ports = graph.audio_inputs()
    ports = [port_like(old, front_end.channels // len(old_ports), analysis.bins) for old in old_ports]
    spectra = np.concatenate([builder.place(port).ravel()[places] for port, places in ports])
    start, found = 0, analysis.bins
    for tensor in analysis.tensors:
        own = slice(start, start := start + tensor.size)
        values = np.where(
            found.gains[own] == 0, ZERO, spectra[found.channels[own], found.numbers[own], found.parts[own]]
        )
        values = scaled(
            values.reshape(tensor.shape), np.where(found.gains[own] == 0, 1, found.gains[own]).reshape(tensor.shape)
        )
        builder.nodes.append(Node("reshape", [builder.tensor(values)], tensor))
    builder.nodes += [node for node in graph.nodes if node.output not in analysis.tensors]

    builder.label, found = "enhanced", synthesis.bins
    states = list(graph.states)

    def delayed(tensor: Tensor, frames: int) -> Tensor:
        for _ in range(frames):
            past = Tensor(f"waiting{len(states)}", tensor.shape)
            states.append(State(past, builder.emit("reshape", [tensor], tensor.shape, f"{past.name}_next")))
            tensor = past
        return tensor

    sources = map(delayed, synthesis.tensors, synthesis.lags, strict=True)
    values = np.concatenate([builder.place(each).ravel() for each in sources])
    if synthesis.leaks is not None:
        values = np.append(values, dense(builder, values, synthesis.leaks))
    gains = found.gains * front_end.fft_size / np.where(found.numbers % (bins - 1), 2, 1)
    port, places = port_like(result, 1, found)
    targets, total = places[0, found.numbers, found.parts], np.full(port.size, ZERO)
    left = np.flatnonzero(gains)
    # A whole spectrum has two values for most bins.
    while len(left):
        own, first = np.unique(targets[left], return_index=True)
        terms, left = scaled(values[left[first]], gains[left[first]]), np.delete(left, first)
        total[own] = pointwise(builder, "add", total[own], terms) if total.any() else terms
    builder.nodes.append(Node("reshape", [builder.tensor(total.reshape(port.shape))], port))
    controls = [each for each in graph.plain_inputs if each.stage is None]
    inputs = [*(each for each, _ in ports), *controls]
    others = [each for each in graph.plain_outputs if each is not result]
    cut = part_for(
        Graph(builder.nodes, inputs + graph.inputs + [past for past, _ in states], [], states), [port, *others]
    )
    if not set(old_ports).isdisjoint(cut.inputs):
        return None
    cut = split_states(replace(cut, inputs=list(dict.fromkeys(cut.inputs))))
    return with_unique_names(replace(cut, inputs=list(dict.fromkeys([*inputs, *cut.inputs]))))
