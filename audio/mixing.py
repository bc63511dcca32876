"""Levels and mixtures of speech and noise."""

import numpy as np

SPEECH_RMS = 0.05
"""-26 dBFS, the usual active level of speech in test sets."""


def amplitude(decibels: float) -> float:
    """Convert decibels to a gain."""
    return 10 ** (decibels / 20)


def first_channel(samples: np.ndarray) -> np.ndarray:
    """Give the channel that is enhanced, of (time,) or (time, channels)."""
    return samples[:, 0] if samples.ndim > 1 else samples


def repeated_to(samples: np.ndarray, length: int) -> np.ndarray:
    """Repeat or cut audio to a length, with all its channels."""
    return np.resize(samples, (length, *samples.shape[1:]))


def active_rms(samples: np.ndarray, block: int = 256) -> float:
    """Measure the RMS of the blocks within 30 dB of the loudest, so that pauses do not count."""
    samples = first_channel(samples)
    powers = np.square(np.pad(samples, (0, block - len(samples) % block))).reshape(-1, block).mean(axis=1)
    return float(np.sqrt(powers[powers >= powers.max() * 1e-3].mean()))


def energy(signal: np.ndarray) -> float:
    """Sum the squared magnitudes."""
    return float(np.vdot(signal, signal).real)


def scale_to_snr(noise: np.ndarray, speech: np.ndarray, snr_db: float) -> np.ndarray:
    """Give `noise`, scaled to lie `snr_db` under `speech`. Both are waveforms, or both spectra."""
    return noise * ((energy(speech) / (energy(noise) + 1e-12)) ** 0.5 * amplitude(-snr_db))
