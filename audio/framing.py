"""How audio is cut into overlapping frames and put together again."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import scipy.fft
from pydantic import BaseModel, ConfigDict, Field

Window = Literal["sqrt-hann", "hann", "none"]
Network = Callable[[np.ndarray], np.ndarray]
"""From frames of input to frames of output. It keeps its state between calls."""
Enhancer = Callable[[np.ndarray], np.ndarray]
"""From (frames, samples) under the analysis window to the same, before the synthesis window."""


class Framing(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    sample_rate: int = Field(default=16000, ge=8000, le=48000)
    fft_size: int = 512
    hop: int = Field(default=256, gt=0)
    window: Window = "sqrt-hann"

    @property
    def bins(self) -> int:
        return self.fft_size // 2 + 1

    @property
    def delay(self) -> int:
        """Samples by which the output stream trails the input stream."""
        return self.fft_size - self.hop

    @property
    def frame_seconds(self) -> float:
        return self.hop / self.sample_rate

    @property
    def algorithmic_latency_ms(self) -> float:
        """The delay, plus the wait for one hop of input."""
        return 1000 * self.fft_size / self.sample_rate

    def analysis_window(self) -> np.ndarray:
        hann = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(self.fft_size) / self.fft_size)
        return hann ** {"sqrt-hann": 0.5, "hann": 1, "none": 0}[self.window]

    def window_overlap(self) -> np.ndarray:
        """The sum of the squared windows that cover each sample of a hop."""
        return np.pad(self.analysis_window() ** 2, (0, -self.fft_size % self.hop)).reshape(-1, self.hop).sum(axis=0)

    def synthesis_window(self) -> np.ndarray:
        """Scaled so that overlap-add undoes the analysis, as `torch.istft` does."""
        return self.analysis_window() / np.resize(self.window_overlap(), self.fft_size)

    def frames(self, samples: np.ndarray) -> np.ndarray:
        """Every whole frame in `samples` (..., time), windowed, with no padding."""
        frames = np.lib.stride_tricks.sliding_window_view(samples, self.fft_size, axis=-1)
        return frames[..., :: self.hop, :] * self.analysis_window().astype("f4")

    def spectra(self, samples: np.ndarray) -> np.ndarray:
        return np.asarray(scipy.fft.rfft(self.frames(samples)))


class FloatFrameLoop:
    """The frame loop in floating point."""

    def __init__(self, framing: Framing, enhance: Enhancer) -> None:
        self._framing, self._enhance = framing, enhance
        self._history = np.zeros(framing.delay, np.float32)
        self._overlap = np.zeros(framing.delay, np.float32)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Process a whole number of hops. The output trails the input by the framing's delay."""
        framing, count = self._framing, len(samples)
        joined = np.concatenate([self._history, samples])
        self._history = joined[count:]
        frames = self._enhance(framing.frames(joined)) * framing.synthesis_window()
        frames = np.pad(frames, ((0, 0), (0, -framing.fft_size % framing.hop)))
        output = np.concatenate([self._overlap, np.zeros(count + framing.hop, np.float32)])
        for start in range(0, framing.fft_size, framing.hop):
            output[start : start + count] += frames[:, start : start + framing.hop].ravel()
        self._overlap = output[count : count + framing.delay]
        return output[:count]
