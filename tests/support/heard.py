"""The firmware's output on the test pairs, for claims that need neither the float model nor every metric."""

import numpy as np
from stapes.audio.metrics import wideband_pesq
from stapes.audio.pairs import pair_folders
from stapes.audio.streaming import enhance_samples
from stapes.pipeline.loading.systems import firmware_systems

RATE = 16000


def clean_and_noisy(shared, every=1):
    return [each.read(RATE) for each in pair_folders(shared / "audio/test/clean", shared / "audio/test/noisy")[::every]]


def clean_and_enhanced(model, pairs):
    """At the widest width, or under a sampler's schedule."""
    new_loop = next(iter(firmware_systems(model).values()))()
    return [(clean, enhance_samples(noisy, new_loop(), model.front_end)) for clean, noisy in pairs]


def mean_pesq(pairs):
    return np.mean([wideband_pesq(*each, RATE) for each in pairs])
