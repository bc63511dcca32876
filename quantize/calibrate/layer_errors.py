"""Ranks a quantized width's layers by the harm that they do, and counts where loud audio saturates them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ...audio.mixing import repeated_to
from ...export.precision_report import FRAME_SCALED, OVERLOAD_DB, OVERLOAD_FRAMES, LayerError, decibels
from ...export.tflite.runtime import Feed
from ...export.variant import Variant
from ...graph.gating.masks import gated_layers
from ...graph.ir import CODE_LIMITS, Tensor
from ...graph.ops import MOVING_OPS, OPS, WEIGHT_CHANNEL_AXIS
from ..rewrite.scales import Span, key
from .exposing import Exposed
from .recording import at_level


def layer_errors(
    original: Variant,
    peaks: Mapping[str, np.ndarray],
    forms: Mapping[Tensor, list[Tensor]],
    rounding: Mapping[tuple[str, str], float],
    weight_harms: Mapping[str, float],
) -> list[LayerError]:
    """Rank the layers by their harm.

    `forms` are what each tensor of the float `original` became. Each turn of a loop adds to one row.
    `peaks` are what `overloaded` gives.
    """
    graph, consumers = original.graph, original.graph.consumers()
    rows = {(key(state.input), "state"): (state.input, forms[state.input][0]) for state in graph.states}
    rows |= {
        (key(node.output), node.op): (node.output, forms[node.output][0])
        for node in graph.nodes
        if node.op not in MOVING_OPS
    }
    for tensor, (made, *converted) in forms.items():
        rows |= {
            (key(tensor), f"to {each.dtype}"): (tensor, each) for each in converted if each.itemsize < made.itemsize
        }
    unseen = {each.layer.output for each in gated_layers(graph)}
    limits = {
        (name, op): _limits(form)
        for (name, op), (tensor, form) in rows.items()
        # A sigmoid's input is cut short on purpose, and its output cannot overflow.
        if form.quantization
        and not (op in OPS and form.dtype in OPS[op].fixed_scales)
        and {node.op for node in consumers[tensor]} not in ({"sigmoid"}, {"tanh"}, {"step"})
        and tensor not in unseen
    }
    layers = []
    for (name, op), (_, form) in rows.items():
        has_weights, (lows, highs) = op in WEIGHT_CHANNEL_AXIS, peaks.get(name, np.zeros((2, 1)))
        low, high = limits.get((name, op), (-math.inf, math.inf))
        harm = rounding.get((name, form.dtype), 0) + has_weights * weight_harms.get(name, 0)
        is_frame_scaled = has_weights and form.dtype == "float32" and name in weight_harms
        harm = harm if form.quantization or is_frame_scaled else 0
        precision = FRAME_SCALED if is_frame_scaled else form.dtype
        distortion = decibels(harm) if harm and op != "state" else None
        layers.append(
            LayerError(
                name=name,
                op=op,
                precision=precision,
                distortion_db=distortion,
                saturated_frames=int(((lows < low) | (highs > high)).sum()),
            )
        )
    return sorted(layers, key=lambda layer: math.inf if layer.distortion_db is None else -layer.distortion_db)


def overloaded(exposed: Exposed, clips: Sequence[np.ndarray], hop: int) -> dict[str, np.ndarray]:
    """Give each tensor's lowest and highest value in each frame of audio that is too loud."""
    starts = [[own.start for own in columns.values()] for columns in exposed.columns]
    seen: list[list[list[np.ndarray]]] = [[] for _ in starts]

    def watch(stage: int, _feed: Feed, values: np.ndarray) -> None:
        seen[stage].append([extreme.reduceat(values, starts[stage]) for extreme in (np.fmin, np.fmax)])

    loud = np.concatenate([at_level(clip, OVERLOAD_DB, hop)[: OVERLOAD_FRAMES * hop // len(clips)] for clip in clips])
    exposed.frame_loop(watch)(repeated_to(loud, OVERLOAD_FRAMES * hop))
    return {
        name: ends
        for columns, frames in zip(exposed.columns, seen, strict=True)
        for name, ends in zip(columns, np.array(frames).T, strict=True)
    }


def _limits(tensor: Tensor) -> Span:
    low, high = (np.add(CODE_LIMITS[tensor.dtype], (-0.5, 0.5)) - tensor.zero) * tensor.quant.scale
    return float(low), float(high)
