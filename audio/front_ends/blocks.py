"""The front end of a model that cannot stream: long blocks, each with a spectrogram of its own, faded together."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import scipy  # It loads `scipy.fft` on first use, which a run of the firmware alone never comes to.
from pydantic import Field, model_validator

from .base import BaseFrontEnd
from .framing import Enhancer, Framing
from .noise_source import block_noise
from .sde import Array, Denoiser, Noise, Sde

COMPRESSED_SCALE = 0.15
FADE_HOPS = 4
MOST_STEPS = 200

Transform = Callable[[np.ndarray, int], np.ndarray]
"""From a block's compressed spectrogram and its number in the stream, to the enhanced one."""


def compressed(spectra: Array) -> Array:
    """Take the root of each magnitude, and scale it as SGMSE+ does."""
    return COMPRESSED_SCALE * spectra * (abs(spectra) + 1e-12) ** -0.5


def expanded(spectra: Array) -> Array:
    """Undo `compressed`."""
    return spectra * abs(spectra) / COMPRESSED_SCALE**2


class Block(Protocol):
    """One block under a schedule, in float or in the firmware."""

    def start(self) -> np.ndarray:
        """The estimate before the first step."""
        ...

    def step(self, estimate: np.ndarray, index: int) -> np.ndarray:
        """The estimate after the step of that index."""
        ...


Walk = Callable[[Block], np.ndarray]
"""Takes a block through its steps, and gives the last estimate."""


class _FloatBlock(NamedTuple):
    sde: Sde
    networks: Sequence[Denoiser]
    noisy: np.ndarray
    noise: Noise

    def start(self) -> np.ndarray:
        return self.sde.start(self.noisy, self.noise)

    def step(self, estimate: np.ndarray, index: int) -> np.ndarray:
        return self.sde.step(estimate, self.noisy, index, len(self.networks), self.networks[index], self.noise)


class BlockFrontEnd(BaseFrontEnd):
    """Its own frames are the blocks. With an `sde` a sampler calls the network, and without one it is called once."""

    kind: ClassVar[str] = "blocks"

    stft: Framing
    block_frames: int = Field(ge=16, le=1024)
    sde: Sde | None = None

    @classmethod
    def of(cls, stft: Framing, block_frames: int, sde: Sde | None = None) -> BlockFrontEnd:
        length = block_frames * stft.hop + stft.history
        sizes: Any = {"fft_size": length, "hop": length - 2 * stft.history - FADE_HOPS * stft.hop, "window": "none"}
        return cls(sample_rate=stft.sample_rate, stft=stft, block_frames=block_frames, sde=sde, **sizes)

    @model_validator(mode="after")
    def _holds_whole_frames(self) -> Self:
        length = self.block_frames * self.stft.hop + self.stft.history
        if (self.fft_size, self.history) != (length, 2 * self.stft.history + FADE_HOPS * self.stft.hop):
            raise ValueError("the block's length and hop must follow from its STFT")
        return self

    @property
    def stages(self) -> int:
        return 1

    @property
    def spectral(self) -> Framing:
        return self.stft

    @property
    def blocks(self) -> Self:
        return self

    @property
    def has_sampler(self) -> bool:
        return self.sde is not None

    @property
    def calls_per_step(self) -> int:
        return 2 if self.sde else 1

    def synthesis_window(self) -> np.ndarray:
        """Zero at both ends, where a block's own frames do not add up."""
        fade = FADE_HOPS * self.stft.hop
        rise = np.clip((np.arange(self.fft_size) + 0.5 - self.stft.history) / fade, 0, 1)
        return rise * rise[::-1]

    def analysed(self, block: np.ndarray) -> tuple[np.ndarray, float]:
        """Its compressed spectrogram at full scale, and its peak."""
        peak = float(np.abs(block).max())
        return compressed(self.stft.spectra(block / (peak or 1))), peak

    def synthesised(self, spectra: np.ndarray, peak: float) -> np.ndarray:
        return peak * self.stft.overlap_add(np.asarray(scipy.fft.irfft(expanded(spectra), self.stft.fft_size)))

    def through(self, transform: Transform) -> Enhancer:
        """A fresh stream."""
        count = 0

        def enhance(blocks: np.ndarray) -> np.ndarray:
            nonlocal count
            analysed, first, count = map(self.analysed, blocks), count, count + len(blocks)
            return np.array(
                [self.synthesised(transform(each, at), peak) for at, (each, peak) in enumerate(analysed, first)]
            )

        return enhance

    def sampler(self, networks: Sequence[Denoiser], seed: int = 0, walk: Walk | None = None) -> Transform:
        """`networks` holds one for each step."""

        def sample(noisy: np.ndarray, number: int) -> np.ndarray:
            noise = partial(block_noise, seed, number, noisy.shape)
            if self.sde is None:
                planes = np.stack([part(each) for each in (noisy, noise(0)) for part in (np.real, np.imag)])
                real, imaginary = networks[0](planes, 0)
                return real + 1j * imaginary
            block = _FloatBlock(self.sde, networks, noisy, noise)
            return walk(block) if walk else reduce(block.step, range(len(networks)), block.start())

        return sample
