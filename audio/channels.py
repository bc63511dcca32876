"""Reads audio for a model of several channels. The bundled audio has one, so the others are simulated."""

from pathlib import Path

import numpy as np

from . import BUNDLED_AUDIO
from .files import open_audio, read_channels, read_mono
from .front_ends.base import BaseFrontEnd
from .mixing import amplitude, first_channel, scale_to_snr

MOST_LAG_SECONDS = 2e-4
"""Between microphones that are 7 cm apart."""
ECHO_SECONDS = 0.01


def read_input(path: Path, front_end: BaseFrontEnd, most_seconds: float = np.inf) -> np.ndarray:
    """Read noisy audio as the front end takes it.

    In the bundled demo, every microphone hears the same speech and another stretch of the noise. References are silent.
    """
    rate, channels = front_end.sample_rate, front_end.channels
    if channels == 1 or not path.is_relative_to(BUNDLED_AUDIO):
        return read_channels(path, rate, channels, most_seconds)
    noisy, clean = (read_mono(each, rate) for each in (path, path.parents[1] / "clean" / path.name))
    samples = front_end.silence(len(noisy))
    for channel in range(channels - front_end.references):
        samples[:, channel] = clean + np.roll(noisy - clean, channel * len(noisy) // channels)
    return samples[: round(min(len(samples), most_seconds * rate))]


def read_reference(path: Path, front_end: BaseFrontEnd) -> np.ndarray:
    """Read clean speech. Of a recording through all the model's channels, the first counts."""
    with open_audio(path) as audio:
        count = front_end.channels if audio.channels == front_end.channels else 1
    return first_channel(read_channels(path, front_end.sample_rate, count))


def with_channels(clip: np.ndarray, front_end: BaseFrontEnd, seed: int = 0) -> np.ndarray:
    """Give a clip the other channels, in a way that varies with `seed`. It is to stir a network, not to be scored.

    Each microphone hears the clip a little earlier or later, and a sound of its own. With an even `seed`, the
    references play, and the microphones hear their echo.
    """
    if front_end.channels == 1:
        return clip
    rng, rate = np.random.default_rng(seed), front_end.sample_rate
    others = [np.roll(clip, at * len(clip) // (front_end.channels + 1)) for at in range(1, front_end.channels + 1)]
    microphones, most_lag = front_end.channels - front_end.references, round(MOST_LAG_SECONDS * rate)
    references = [each * amplitude(rng.uniform(-6, 6)) * (1 - seed % 2) for each in others[microphones:]]
    heard = clip + 0.5 * np.roll(np.sum([0 * clip, *references], axis=0), round(ECHO_SECONDS * rate))
    near = [
        np.roll(heard, rng.integers(-most_lag, most_lag + 1)) * amplitude(rng.uniform(-3, 3))
        + scale_to_snr(own, heard, rng.uniform(5, 25))
        for own in others[1:microphones]
    ]
    return np.stack([heard, *near, *references], axis=1, dtype=np.float32)
