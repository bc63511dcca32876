"""The front end of the models that Stapes trains, whose features are the same at any level."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import scipy  # It loads `scipy.fft` on first use, which a run of the firmware alone never comes to.
from pydantic import BaseModel, ConfigDict, Field, model_validator

from .base import BaseFrontEnd
from .framing import Enhancer, Network
from .ports import Shape, into_ports


class LevelTracker(BaseModel):
    """A causal estimate of the mean compressed magnitude, by which features are divided.

    It makes the features the same at any microphone gain. Rates are per frame.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    attack: float = Field(default=1 / 8, gt=0, lt=1)
    release: float = Field(default=1 / 128, gt=0, lt=1)
    # The level never trails a frame by more than this share, which bounds the features at an onset.
    least_share: float = Field(default=5 / 8, gt=0, lt=1)
    # Just under the rounding noise of 16-bit PCM, so that silence is not blown up.
    floor: float = Field(default=0.05, ge=0.01, lt=1)

    def follow(self, frame_means: np.ndarray, level: np.ndarray | float) -> np.ndarray:
        """The level after each frame of `frame_means` (..., frames), starting from `level`."""
        levels = np.empty_like(frame_means)
        least = np.maximum(self.least_share * frame_means, self.floor)
        for frame in range(frame_means.shape[-1]):
            gap = frame_means[..., frame] - level
            moved = level + gap * np.where(gap > 0, self.attack, self.release)
            level = levels[..., frame] = np.maximum(moved, least[..., frame])
        return levels


class FrontEnd(BaseFrontEnd):
    """The one that Stapes trains with: compressed magnitudes to the network, and a real mask back."""

    kind: ClassVar[str] = "features"
    has_float_ports: ClassVar[bool] = False

    compression: float = Field(default=0.3, ge=0.2, le=0.5)
    # Rare tonal peaks would otherwise take most of the int8 range from the quiet bins.
    feature_limit: float = Field(default=6.0, gt=1, le=16)
    level: LevelTracker = LevelTracker()

    @model_validator(mode="after")
    def _frames_overlap(self) -> Self:
        if self.fft_size not in (128, 256, 512, 1024) or self.window == "none":
            raise ValueError("the FFT size must be 128, 256, 512 or 1024, with a window")
        if self.fft_size % self.hop or self.hop == self.fft_size or self.hop < 16:
            raise ValueError("the hop must be the FFT size over 2, 4, 8, ..., and at least 16")
        return self

    @property
    def stages(self) -> int:
        return 1

    @property
    def port_shapes(self) -> list[tuple[int, ...]]:
        """What its one stage takes, and gives."""
        return [(self.feature_count,)]

    input_shapes = port_shapes

    def network_inputs(self, samples: np.ndarray, stage: int, ports: Sequence[Shape]) -> list[np.ndarray]:
        """Give the features of each whole frame of `samples`, in the port's shape."""
        return into_ports(self.features(self.spectra(samples))[0], self.input_shapes[stage], ports)

    def example_features(self, noisy: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """With `rng`, half the examples start in mid-stream, at the level that earlier speech would have left."""
        if rng is None:
            return self.features(noisy)[0]
        loudest = self.compress(noisy[:, ::4]).mean(axis=-1).max(axis=-1)
        return self.features(noisy, loudest * rng.uniform(0.5, 1.2, len(noisy)) * (rng.random(len(noisy)) < 0.5))[0]

    def grouped(self, values: np.ndarray) -> np.ndarray:
        """Turn a value for each bin into one for each feature."""
        return values

    def spread(self) -> np.ndarray | None:
        """Give the matrix that turns a mask into a gain for each bin, unless it is that already."""
        return None

    def compress(self, spectra: np.ndarray) -> np.ndarray:
        return (np.abs(spectra) + 1e-9) ** self.compression

    def features(self, spectra: np.ndarray, level: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """The network's input for `spectra` (..., frames, bins), and the level to go on from."""
        compressed = self.compress(spectra)
        levels = self.level.follow(compressed.mean(axis=-1), level)
        return np.minimum(self.grouped(compressed) / levels[..., None], self.feature_limit), levels[..., -1]

    def enhancer(self, networks: Sequence[Network]) -> Enhancer:
        """A fresh stream."""
        level: np.ndarray | float = 0.0

        def enhance(frames: np.ndarray) -> np.ndarray:
            nonlocal level
            spectra = np.asarray(scipy.fft.rfft(frames))
            features, level = self.features(spectra, level)
            mask, spread = networks[0](features), self.spread()
            return np.asarray(scipy.fft.irfft(spectra * (mask if spread is None else mask @ spread)))

        return enhance
