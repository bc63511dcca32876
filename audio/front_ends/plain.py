"""The front end of a user's own model."""

import math
import operator
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np
import scipy  # It loads `scipy.fft` on first use, which a run of the firmware alone never comes to.
from pydantic import Field, FiniteFloat, model_validator

from .base import BaseFrontEnd
from .framing import Enhancer, Network
from .noise_source import NoiseSource
from .ports import Shape, into_ports

Io = Literal["complex", "mask", "waveform"]
LARGEST_FRAME = 4096
LARGEST_SYNTHESIS_GAIN = 4
"""The C holds that window with two integer bits."""


def _unless_empty(default: Any, **limits: Any) -> Any:
    return Field(default=default, exclude_if=operator.not_, **limits)


class PlainFrontEnd(BaseFrontEnd):
    """A user's own model's: nothing but the frame, its spectrum or its magnitudes, with full scale at 1.

    A second stage takes the first one's frame of samples, and gives another.
    """

    kind: ClassVar[str] = "plain"

    io: Io
    stages: Literal[1, 2] = 1
    has_noise: bool = False
    """Whether each complex bin is followed by a value of complex Gaussian noise, for a generative model."""
    synthesis: tuple[FiniteFloat, ...] = _unless_empty(())
    """The synthesis window as it is applied, unless it follows from the analysis window."""
    gives_hop: bool = _unless_empty(False)
    """Whether a waveform network gives one finished hop, in place of a frame to overlap."""
    look_ahead: int = _unless_empty(0, le=48000)
    """The samples by which the network itself holds the audio back. It is measured when the model is imported."""
    mask_lag: int = _unless_empty(0, ge=0)
    """The frames by which a mask comes after the spectrum that it is for."""
    cut_from: PlainFrontEnd | None = _unless_empty(None)
    """The front end that the model had while it did its own Fourier transforms."""

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        multiple = 2 if self.io == "waveform" else 8
        if not (16 <= self.fft_size <= LARGEST_FRAME and self.fft_size % multiple == 0):
            raise ValueError(f"the frame (--fft) must be a multiple of {multiple}, from 16 to {LARGEST_FRAME}")
        if self.has_noise and (self.io, self.stages) != ("complex", 1):
            raise ValueError("noise goes with one stage of complex frames")
        if self.io != "waveform" and 30**12 % self.fft_size:
            raise ValueError("the FFT size must have no prime factor but 2, 3 and 5")
        if self.hop % 2 or self.hop > self.fft_size:
            raise ValueError("the hop must be even, and no longer than the frame")
        if self.window == "low-delay" and 2 * self.hop > self.fft_size:
            raise ValueError("the low-delay window needs a frame of at least two hops")
        if len(self.analysis_window()) != self.fft_size or len(self.synthesis) not in (0, self.fft_size):
            raise ValueError("a window must have a value for each sample of the frame")
        if not np.abs(self.analysis_window()).max() <= 1 + 1e-6:
            raise ValueError("the window's values must lie between -1 and 1")
        if np.abs(self.synthesis_window()).max() > LARGEST_SYNTHESIS_GAIN or not self.synthesis_window().any():
            raise ValueError("with this window, frames must overlap by more than this hop lets them")
        if self.delay < 0:
            raise ValueError("the output cannot lead the input")
        return self

    @property
    def overlap(self) -> int:
        if self.gives_hop:
            return 0
        if not self.synthesis:
            return self.history if self.stages == 2 else super().overlap
        # In whole vectors where the frame is, which the C handles most quickly.
        step, silent = (
            math.gcd(8, self.hop, self.fft_size),
            int(np.flatnonzero(self.synthesis).min(initial=self.history)),
        )
        return self.history - silent // step * step

    @property
    def delay(self) -> int:
        return self.overlap + self.look_ahead

    def looking_ahead(self, samples: int) -> Self:
        return self.model_copy(update={"look_ahead": samples})

    def as_given(self) -> PlainFrontEnd:
        return self.cut_from or self

    @property
    def input_shapes(self) -> list[Shape]:
        """What each stage takes of one channel."""
        parts = 4 if self.has_noise else 2
        first = {"complex": (self.bins, parts), "mask": (self.bins,), "waveform": (self.fft_size,)}[self.io]
        return [first, (self.fft_size,)][: self.stages]

    @property
    def port_shapes(self) -> list[Shape]:
        """What each stage gives."""
        shapes = [(self.bins, 2)] if self.has_noise else self.input_shapes
        return [*shapes[:-1], (self.hop,)] if self.gives_hop else shapes

    def network_inputs(self, samples: np.ndarray, stage: int, ports: Sequence[Shape]) -> list[np.ndarray]:
        """Give what a stage's ports would take for each whole frame of `samples`."""
        frames = self.frames(samples)
        if stage == 0 and self.io != "waveform":
            frames = self._from_spectra(np.asarray(scipy.fft.rfft(frames)), NoiseSource())
        return into_ports(frames, self.input_shapes[stage], ports)

    def _from_spectra(self, spectra: np.ndarray, noise: NoiseSource) -> np.ndarray:
        if self.io == "mask":
            return np.abs(spectra)
        parts = np.stack([np.real(spectra), np.imag(spectra)], -1)
        return np.concatenate([parts, noise.draw(parts.shape)], -1) if self.has_noise else parts

    def synthesis_window(self) -> np.ndarray:
        """A second stage has learnt its own, as DTLN's has."""
        if self.gives_hop:
            return np.pad(np.ones(self.hop), (self.history, 0))
        if self.synthesis:
            return np.array(self.synthesis)
        return np.ones(self.fft_size) if self.stages == 2 else super().synthesis_window()

    def enhancer(self, networks: Sequence[Network]) -> Enhancer:
        """A complex frame is (bins, 2). Several channels lie along the axis after the frames'."""
        noise, waiting = NoiseSource(), np.zeros((self.mask_lag, self.bins), np.complex64)

        def masked(spectra: np.ndarray, mask: np.ndarray) -> np.ndarray:
            nonlocal waiting
            due, waiting = np.split(np.concatenate([waiting, first_channel(spectra)]), [len(spectra)])
            return due * mask

        def first_channel(frames: np.ndarray) -> np.ndarray:
            return frames[:, 0] if self.channels > 1 else frames

        def enhance(given: np.ndarray) -> np.ndarray:
            if self.io == "waveform":
                frames = networks[0](given)
            else:
                spectra = np.asarray(scipy.fft.rfft(given))
                result = networks[0](self._from_spectra(spectra, noise))
                spectra = masked(spectra, result) if self.io == "mask" else result @ np.array([1, 1j], np.complex64)
                frames = np.asarray(scipy.fft.irfft(spectra))
            if self.stages == 2:
                first_channel(given := given.copy())[:] = frames
                frames = networks[1](given)
            return np.pad(frames, ((0, 0), (self.history, 0))) if self.gives_hop else frames

        return enhance
