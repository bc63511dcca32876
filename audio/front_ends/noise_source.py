"""Gaussian noise that the C can make too, bit for bit. `noise.c.j2` is its twin."""

import math

import numpy as np

GOLDEN, MIXERS = 0x9E3779B9, (0x85EBCA6B, 0xC2B2AE35)
MEAN_SUM = 4 * 255 // 2
SCALE = np.float32((4 * (256**2 - 1) / 12 * 2) ** -0.5)
"""To a variance of a half, that of each part of complex noise."""


def _hashed(values: np.ndarray) -> np.ndarray:
    """MurmurHash3's finaliser, of the low 32 bits."""
    bits = values.astype(np.uint32)
    for mixer, shift in zip(MIXERS, (16, 13), strict=True):
        bits = (bits ^ bits >> shift) * np.uint32(mixer)
    return bits ^ bits >> 16


class NoiseSource:
    """Each value is the sum of the four bytes of a hashed counter."""

    def __init__(self, count: int = 0) -> None:
        self._count = count

    def draw(self, shape: tuple[int, ...]) -> np.ndarray:
        first, self._count = self._count, self._count + math.prod(shape)
        bits = _hashed(np.arange(first + 1, self._count + 1).astype(np.uint32) * np.uint32(GOLDEN))
        sums = bits.view(np.uint8).reshape(*shape, 4).sum(axis=-1, dtype=np.int32)
        return (sums - MEAN_SUM).astype(np.float32) * SCALE


def block_noise(seed: int, block: int, shape: tuple[int, ...], draw: int) -> np.ndarray:
    """Make one of a block's arrays of complex noise, of variance one.

    Each can be made without those before it, so that a sampler can resume at any step.
    """
    start = _hashed(_hashed(np.array([seed % 2**32])) + np.array([block])).item()
    return NoiseSource(start + 2 * draw * math.prod(shape)).draw((*shape, 2)).view(np.complex64)[..., 0]
