"""The constants of `sampler.c.j2`, the loop of a model that works in blocks."""

from collections.abc import Sequence

import numpy as np

from ...audio.front_ends import noise_source
from ...audio.front_ends.blocks import COMPRESSED_SCALE, MOST_STEPS, BlockFrontEnd
from ...core.errors import InputError
from ...graph.ir import Graph
from .constants import fft_stages


class Sampler:
    """`schedule` names the width of each step that a stream starts with."""

    noise, compressed_scale, most_steps = noise_source, COMPRESSED_SCALE, MOST_STEPS

    def __init__(self, front_end: BlockFrontEnd, schedule: Sequence[str], graph: Graph) -> None:
        stft, plane = front_end.stft, front_end.block_frames * front_end.stft.bins
        sizes = [4 * plane, *[1] * front_end.has_sampler, 2 * plane]
        ports = [(port.dtype, port.size) for port in (*graph.inputs, *graph.outputs)]
        if stft.fft_size % 2 or ports != [("float32", size) for size in sizes]:
            raise InputError(f"in blocks, the FFT's size must be even, and the network's ports {sizes} floats")
        self.description, self.schedule = front_end, tuple(schedule)
        self.stages = fft_stages(stft.fft_size // 2)
        # The windows undo the gains of the transforms, and that of expanding the spectrum.
        tables = {
            "analysis_window": stft.analysis_window() / 2,
            "synthesis_window": stft.synthesis_window() / (stft.fft_size * COMPRESSED_SCALE**2),
            "roots": np.exp(-2j * np.pi * np.arange(stft.fft_size) / stft.fft_size).view(float),
        }
        # Rounding keeps a last bit of one machine's sine out of the files.
        self.tables = {name: values.round(12).astype(np.float32) + 0 for name, values in tables.items()}
