"""New noisy audio out of a few recordings, once the original model has told their speech from their noise."""

import numpy as np
import scipy

from ..audio.mixing import SPEECH_RMS, active_rms, amplitude, scale_to_snr
from ..training import synthetic
from ..training.corpus import cropped

KEPT_SHARE = 0.3
"""Of the examples, those that are recordings as they were made."""
SNRS_DB = (-5, 20)
SPEEDS = (0.85, 1.15)
MADE_NOISES = (synthetic.tones, synthetic.clicks, synthetic.singing)


class Remixer:
    """`noisy` is (segments, time) or (segments, time, channels), and `speech` is what the model makes of it."""

    def __init__(self, noisy: np.ndarray, speech: np.ndarray, sample_rate: int) -> None:
        self._noisy, self._speech, self._rate = noisy, speech, sample_rate

    def example(self, rng: np.random.Generator) -> np.ndarray:
        """Draw one segment, at the usual level."""
        noisy = self._noisy[rng.integers(len(self._noisy))]
        # The speech of the other microphones is unknown.
        if noisy.ndim > 1 or rng.random() < KEPT_SHARE:
            return np.roll(noisy, rng.integers(len(noisy)), 0)
        speech = self._coloured(rng, self._played(rng, self._speech[rng.integers(len(self._speech))]))
        mixture = speech + scale_to_snr(self._coloured(rng, self._noise(rng)), speech, rng.uniform(*SNRS_DB))
        return (mixture * (SPEECH_RMS / max(active_rms(mixture), 1e-6))).astype(np.float32)

    def _noise(self, rng: np.random.Generator) -> np.ndarray:
        at, kind = rng.integers(len(self._noisy)), rng.random()
        noise = self._played(rng, self._noisy[at] - self._speech[at])
        if kind < 0.1:
            made = MADE_NOISES[rng.integers(len(MADE_NOISES))](rng, len(noise), self._rate)
            return made + scale_to_snr(noise, made, rng.uniform(0, 20))
        if kind < 0.2:
            voices = self._speech[rng.integers(len(self._speech), size=rng.integers(4, 12))]
            return np.sum([np.roll(each, rng.integers(len(each))) for each in voices], 0)
        return noise

    def _played(self, rng: np.random.Generator, samples: np.ndarray) -> np.ndarray:
        return cropped(np.tile(samples, 2), rng, len(samples), rng.uniform(*SPEEDS) if rng.random() < 0.5 else 1)

    def _coloured(self, rng: np.random.Generator, samples: np.ndarray) -> np.ndarray:
        """As by another microphone: a gentle random filter, after Valin's RNNoise."""
        if rng.random() < 0.5:
            return samples
        zeros, poles = np.c_[[1, 1], rng.uniform(-3 / 8, 3 / 8, (2, 2))]
        return np.asarray(scipy.signal.lfilter(zeros, poles, samples), np.float32)


def random_gain(rng: np.random.Generator) -> float:
    """Draw a level. Most lie near the usual one, and some reach as far down as calibration does."""
    return amplitude(rng.uniform(-35, -10) if rng.random() < 0.15 else rng.uniform(-10, 10))
