"""How late an enhancer's output is, found from the audio alone."""

import numpy as np
import scipy.fft

LEAST_PROMINENCE = 2
"""Of the peak over every other lag. Below it, the output is too unlike the input to say."""
PEAK_WIDTH = 8


def measure_delay(given: np.ndarray, heard: np.ndarray) -> int | None:
    """In samples. Every frequency has the same say, so that a voice's pitch makes no peaks of its own."""
    size = scipy.fft.next_fast_len(2 * len(given), real=True)
    cross = np.asarray(scipy.fft.rfft(heard, size)) * np.conj(np.asarray(scipy.fft.rfft(given, size)))
    likeness = np.abs(np.asarray(scipy.fft.irfft(cross / (np.abs(cross) + 1e-20), size)))[: len(given) // 2]
    lag = int(likeness.argmax())
    others = likeness[np.abs(np.arange(len(likeness)) - lag) > PEAK_WIDTH]
    return lag if likeness[lag] > LEAST_PROMINENCE * others.max() else None
