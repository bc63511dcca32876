"""The constants of `front_plain.c.j2`."""

import math
from typing import NamedTuple

import numpy as np

from ...audio.front_ends import noise_source
from ...audio.front_ends.plain import PlainFrontEnd
from ...audio.front_ends.ports import Shape, holds, positions
from ...core.errors import InputError
from ...graph.ir import Graph, Tensor
from ..c_text import constant_names
from .constants import IntegerFrontEnd


class Slot(NamedTuple):
    """Where one channel of one frame lies among the network's ports."""

    port: int
    offset: int
    spacing: int
    """From one bin or sample to the next."""
    gap: int
    """From one part of a complex bin to the next."""


class IntegerPlain(IntegerFrontEnd):
    """Frames, spectra or magnitudes, as floats."""

    template = "front_plain.c.j2"

    def __init__(self, front_end: PlainFrontEnd, graph: Graph) -> None:
        super().__init__(front_end, front_end.io != "waveform", 29)
        self.has_noise, self.noise, self.mask_lag = front_end.has_noise, noise_source, front_end.mask_lag
        # For each stage, a slot for each channel that it takes.
        self.inputs = [
            [slot for port in graph.audio_inputs(stage) for slot in _slots(port, graph.plain_inputs, frame)]
            for stage, frame in enumerate(front_end.input_shapes)
        ]
        self.outputs = [
            _slots(port, graph.plain_outputs, frame)[0]
            for port, frame in zip(graph.stage_outputs, front_end.port_shapes, strict=True)
        ]
        if len(self.inputs[0]) != front_end.channels:
            raise InputError(f"the front end has {front_end.channels} channels, and the network {len(self.inputs[0])}")
        self.layouts = list(dict.fromkeys((slot.spacing, slot.gap) for slot in self.inputs[0]))
        inputs = {port.name: (at, port.size) for at, port in enumerate(graph.plain_inputs)}
        names = constant_names([each.name for each in front_end.controls])
        self.controls = [(name, each, *inputs[each.name]) for name, each in zip(names, front_end.controls, strict=True)]
        outputs = [port.name for port in graph.plain_outputs]
        names = constant_names([each.name for each in front_end.side_outputs])
        self.side_outputs = [
            (name, each, outputs.index(each.name)) for name, each in zip(names, front_end.side_outputs, strict=True)
        ]
        most_gain = np.abs(front_end.synthesis_window()).max() * math.ceil(front_end.fft_size / front_end.hop)
        self.sample_limit = int((2**31 - 1) / max(1, most_gain / 4))


def _slots(port: Tensor, ports: list[Tensor], frame: Shape) -> list[Slot]:
    if port.dtype != "float32" or not holds(port.shape, frame, port.size // math.prod(frame)):
        raise InputError(f"the front end needs floats of the shape {list(frame)} at '{port.name}'")
    channels = positions(port.shape, frame).reshape(-1, frame[0], math.prod(frame[1:])).tolist()
    return [Slot(ports.index(port), bins[0][0], bins[1][0] - bins[0][0], _gap(bins[0])) for bins in channels]


def _gap(parts: list[int]) -> int:
    return parts[1] - parts[0] if len(parts) > 1 else 0
