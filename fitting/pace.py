"""Turns minutes into steps by an estimate of each step's time, and never by the clock, so that a run repeats."""

import math
from typing import NamedTuple

import torch

from ..export.variant import Variant
from ..graph.macs import graph_macs
from .player import Player

# Seconds on one AVX2 core, for the student's pass forwards and backwards.
A_CALL = 40e-6
A_MAC = 1e-10
A_VALUE = 3e-9
A_SAMPLE = 2e-7
A_WEIGHT = 1e-7

SHORT_BATCH, LONG_BATCH = (32, 0.25), (64, 1.0)
"""The least frames and seconds. Gradients reach no further back, but a recurrent layer makes calls in each frame."""
STREAMS = (8, 32)
GPU_STREAMS = 256
"""There a step takes about as long as its calls do, whatever its size."""


class Pace(NamedTuple):
    """Each step takes a batch of `streams` by `frames`."""

    streams: int
    frames: int
    device: torch.device

    @classmethod
    def of(cls, variant: Variant, has_gpu: bool) -> Pace:
        """Take enough streams that the arithmetic is not lost among the calls."""
        frames, seconds = SHORT_BATCH if Player(variant.graph).is_recurrent else LONG_BATCH
        if variant.front_end is not None:
            frames = max(frames, math.ceil(seconds / variant.front_end.frame_seconds))
        elif not variant.graph.states:
            frames = 4
        fixed, each = _seconds(variant, frames)
        streams = min(max(STREAMS[0], 4 * round(fixed / each / 8)), STREAMS[1])
        return cls(GPU_STREAMS, frames, torch.device("cuda")) if has_gpu else cls(streams, frames, torch.device("cpu"))

    def step_seconds(self, variant: Variant) -> float:
        fixed, each = _seconds(variant, self.frames)
        return fixed + each * (self.streams if self.device.type == "cpu" else STREAMS[0])


def _seconds(variant: Variant, frames: int) -> tuple[float, float]:
    """Those of any step, and those that each stream adds."""
    graph, player = variant.graph, Player(variant.graph)
    weights = sum(each.size for each in graph.tensors() if each.data is not None)
    values = sum(node.output.size for node in graph.nodes if node.op != "reshape")
    samples = variant.front_end.hop if variant.front_end else 0
    fixed = A_CALL * (100 + player.calls + frames * player.calls_a_frame) + A_WEIGHT * weights
    return fixed, frames * (A_MAC * graph_macs(graph) + A_VALUE * values + A_SAMPLE * samples)
