"""How audio is cut into overlapping frames and put together again."""

from collections.abc import Callable

import numpy as np
import scipy  # It loads `scipy.fft` on first use, which a run of the firmware alone never comes to.
from pydantic import BaseModel, ConfigDict, Field

from .windows import Window, undoing, window_values

MOST_CHANNELS = 16

Network = Callable[[np.ndarray], np.ndarray]
"""From frames of input to frames of output. It keeps its state between calls."""
Enhancer = Callable[[np.ndarray], np.ndarray]
"""From (frames, samples) under the analysis window to the same, before the synthesis window."""


class Framing(BaseModel):
    """A sample rate, a frame, a hop and a window."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    sample_rate: int = Field(default=16000, ge=8000, le=48000)
    fft_size: int = 512
    hop: int = Field(default=256, gt=0)
    window: Window = "sqrt-hann"
    channels: int = Field(default=1, ge=1, le=MOST_CHANNELS, exclude_if=lambda count: count == 1)
    """Of the input. With more than one, its samples are (time, channels). The output has one."""

    @property
    def bins(self) -> int:
        return self.fft_size // 2 + 1

    @property
    def history(self) -> int:
        """The samples of a frame that came before its hop."""
        return self.fft_size - self.hop

    @property
    def overlap(self) -> int:
        """The samples of a frame that wait for later frames to be added to them."""
        return self.hop if self.window == "low-delay" else self.history

    @property
    def delay(self) -> int:
        """Samples by which the output stream trails the input stream."""
        return self.overlap

    @property
    def unheard(self) -> int:
        """The samples at a frame's start that synthesis leaves out."""
        return self.history - self.overlap

    @property
    def frame_seconds(self) -> float:
        return self.hop / self.sample_rate

    @property
    def algorithmic_latency_ms(self) -> float:
        """The delay, plus the wait for one hop of input."""
        return 1000 * (self.delay + self.hop) / self.sample_rate

    def analysis_window(self) -> np.ndarray:
        return window_values(self.window, self.fft_size, self.hop)

    def synthesis_window(self) -> np.ndarray:
        return undoing(self.analysis_window(), self.window, self.hop)

    def silence(self, length: int) -> np.ndarray:
        """Make that many samples of silent input."""
        return np.zeros((length, self.channels) if self.channels > 1 else length, np.float32)

    def frames(self, samples: np.ndarray) -> np.ndarray:
        """Every whole frame in `samples` (..., time) or (time, channels), windowed, with no padding."""
        axis = 0 if self.channels > 1 else samples.ndim - 1
        frames = np.lib.stride_tricks.sliding_window_view(samples, self.fft_size, axis)
        return frames[*[slice(None)] * axis, :: self.hop] * self.analysis_window().astype("f4")

    def spectra(self, samples: np.ndarray) -> np.ndarray:
        return np.asarray(scipy.fft.rfft(self.frames(samples)))

    def overlap_add(self, frames: np.ndarray) -> np.ndarray:
        """From enhanced frames to samples, from the first one's first that is heard. Both ends are unfinished."""
        heard, count = (frames * self.synthesis_window())[:, self.unheard :], len(frames) * self.hop
        heard = np.pad(heard, ((0, 0), (0, -heard.shape[1] % self.hop)))
        samples = np.zeros(count + self.overlap + self.hop, np.float32)
        for start in range(0, heard.shape[1], self.hop):
            samples[start : start + count] += heard[:, start : start + self.hop].ravel()
        return samples[: count + self.overlap]


class FloatFrameLoop:
    """The frame loop in floating point."""

    def __init__(self, framing: Framing, enhance: Enhancer) -> None:
        self._framing, self._enhance = framing, enhance
        self._history = framing.silence(framing.history)
        self._overlap = np.zeros(framing.overlap, np.float32)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Process a whole number of hops. The output trails the input by the framing's delay."""
        framing, count = self._framing, len(samples)
        joined = np.concatenate([self._history, samples])
        self._history = joined[count:]
        output = framing.overlap_add(self._enhance(framing.frames(joined)))
        output[: framing.overlap] += self._overlap
        self._overlap = output[count:]
        return output[:count]
