"""SGMSE+'s diffusion from clean speech towards noisy, and the sampler that walks it back.

Spectra are complex, compressed, and (..., frames, bins). All but the sampler take numpy or torch alike.
`sde.c.j2` is the sampler's twin.
"""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

Array = Any
Denoiser = Callable[[np.ndarray, float], np.ndarray]
"""From four planes of (frames, bins) and a time, to two."""
Noise = Callable[[int], np.ndarray]
"""A block's complex noise, by the number of the draw."""

TYPICAL_ERROR = 0.03
"""Of a good estimate of the clean spectrum."""


class Sde(BaseModel):
    """The network gives the `score`, as in the papers, or two shares from which the `clean` spectrum follows.

    The second needs far less training: the shares are of the noisy spectrum, and of what the state adds to that.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    predicts: Literal["score", "clean"] = "score"
    stiffness: float = Field(default=1.5, gt=0)
    least_sigma: float = Field(default=0.05, gt=0)
    most_sigma: float = Field(default=0.5, gt=0)
    last_time: float = Field(default=0.03, gt=0, lt=1)
    corrector_snr: float = Field(default=0.5, gt=0)

    @property
    def growth(self) -> float:
        return math.log(self.most_sigma / self.least_sigma)

    def clean_share(self, t: Array) -> Array:
        return math.e ** (-self.stiffness * t)

    def mean(self, clean: Array, noisy: Array, t: Array) -> Array:
        return noisy + self.clean_share(t) * (clean - noisy)

    def sigma(self, t: Array) -> Array:
        spread = math.e ** (2 * self.growth * t) - self.clean_share(2 * t)
        return self.least_sigma * (spread * self.growth / (self.stiffness + self.growth)) ** 0.5

    def diffusion(self, t: Array) -> Array:
        return self.least_sigma * math.e ** (self.growth * t) * (2 * self.growth) ** 0.5

    def planes(self, x: Array, noisy: Array, t: Array) -> list[Array]:
        """The network's input."""
        if self.predicts == "score":
            return [x.real, x.imag, noisy.real, noisy.imag]
        # In the noisy spectrum's own phase, and at much the same size at every time.
        size, spread = abs(noisy) + 1e-6, (self.sigma(t) / self.clean_share(t)) ** 2 + 0.1**2
        turned = self._unmixed(x, noisy, t) * noisy.conj() / size * spread**-0.5
        return [*(part / (1 + abs(part) / 4) for part in (turned.real, turned.imag)), size**0.6 * 4 - 1, size * 2]

    def score(self, first: Array, second: Array, x: Array, noisy: Array, t: Array) -> Array:
        """From the network's two planes of output."""
        if self.predicts == "score":
            return -(first + 1j * second) / t
        return self.score_towards(self.clean(first, second, x, noisy, t), x, noisy, t)

    def score_towards(self, clean: Array, x: Array, noisy: Array, t: Array) -> Array:
        return (self.mean(clean, noisy, t) - x) / self.sigma(t) ** 2

    def clean(self, kept: Array, doubt: Array, x: Array, noisy: Array, t: Array) -> Array:
        """A masked guess, moved towards the state as a Gaussian posterior with that `doubt` would move it."""
        guess, variance = kept * noisy, (doubt * (abs(noisy) / 2 + 0.002)) ** 2
        trust = variance / (variance + (self.sigma(t) / self.clean_share(t)) ** 2)
        return guess + trust * (self._unmixed(x, noisy, t) - guess)

    def estimate(self, score: Array, x: Array, noisy: Array, t: Array) -> Array:
        """The clean spectrum that a score points to."""
        return self._unmixed(x + self.sigma(t) ** 2 * score, noisy, t)

    def _unmixed(self, x: Array, noisy: Array, t: Array) -> Array:
        """The clean spectrum plus Gaussian noise."""
        return noisy + (x - noisy) / self.clean_share(t)

    def start(self, noisy: np.ndarray, noise: Noise) -> np.ndarray:
        return noisy + self.sigma(1.0) * noise(0)

    def step(
        self, x: np.ndarray, noisy: np.ndarray, index: int, count: int, network: Denoiser, noise: Noise
    ) -> np.ndarray:
        """The corrector, then the predictor. The last of `count` steps adds no noise."""
        times = [*np.linspace(1, self.last_time, count).tolist(), 0]
        t, gap = times[index], times[index] - times[index + 1]

        def score(state: np.ndarray) -> np.ndarray:
            first, second = network(np.stack(self.planes(state, noisy, t)), t)
            return self.score(first, second, state, noisy, t)

        stride = 2 * (self.corrector_snr * self.sigma(t)) ** 2
        x = x + stride * score(x) + (2 * stride) ** 0.5 * noise(2 * index + 1)
        x = x + gap * (self.diffusion(t) ** 2 * score(x) - self.stiffness * (noisy - x))
        return x if index == count - 1 else x + self.diffusion(t) * gap**0.5 * noise(2 * index + 2)
