"""Tries the usual front ends on a model whose flags are missing, to tell the user which to give."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...audio.channels import read_input, read_reference
from ...audio.delay import look_ahead_of
from ...audio.front_ends.plain import PlainFrontEnd
from ...audio.metrics import si_sdr
from ...audio.mixing import first_channel
from ...core.errors import StapesError
from ...export.foreign import with_front_end
from ...export.original import Original
from ...export.tflite.runtime import Runtime
from ...export.tflite.writer import write_tflite
from ...export.variant import Variant
from ...export.wiring import Told
from ..settings import Settings
from .front_ends import Flags, front_end_of, spectral_forms
from .model import DEMO_CLIP

SECONDS = 2
LEAST_GAIN_DB = 2
WINDOWS = ("sqrt-hann", "hann", "vorbis", "hamming", "none")
FULL_BAND_FFT = 720
"""From this size on, a frame is more likely one of 48 kHz."""


def advice_on_flags(original: Original, stated: Flags, settings: Settings, told: Told) -> str:
    """Say which front end enhances, as the end of an error's message. Empty if none was found to."""
    gains = sorted(_gains(original, stated, settings, told), key=lambda each: -each[0])
    if not (good := [(gain, flags) for gain, flags in gains if gain >= LEAST_GAIN_DB]):
        return ""
    best = f"{' '.join(f'--{name} {value}' for name, value in good[0][1].items())}, by {good[0][0]:.1f} dB of SI-SDR"
    if len(good) == 1:
        return f". In a short trial, just one front end enhanced: {best}"
    return (
        f". In a short trial, this enhanced most: {best}. {len(good) - 1} others did too, "
        f"by up to {good[1][0]:.1f} dB, so check it against the model's own code"
    )


def _gains(original: Original, stated: Flags, settings: Settings, told: Told) -> Iterator[tuple[float, Flags]]:
    forms = (
        [(stated["io"], stated["fft"])]
        if stated.keys() >= {"io", "fft"}
        else spectral_forms(*original.port_shapes(), settings.channels or 1)
    )
    for io, size in forms:
        variant = None
        hops, windows = (
            [stated[name]] if name in stated else usual
            for name, usual in (("hop", (size // 2, size // 4)), ("window", WINDOWS))
        )
        for hop, window in itertools.product(hops, windows):
            flags = {"io": io, "fft": size, "hop": hop, "window": window} | (
                {"rate": 48000} if size >= FULL_BAND_FFT else {}
            )
            if any(flags.get(name, value) != value for name, value in stated.items() if name in ("io", "fft")):
                continue
            try:
                front_end = front_end_of(flags := flags | stated, settings)
                variant = variant or with_front_end([original], front_end, told)
            except StapesError:
                break
            yield _gain(variant, front_end), flags


def _gain(variant: Variant, framing: PlainFrontEnd) -> float:
    assert isinstance(variant.front_end, PlainFrontEnd)
    front_end = variant.front_end.model_copy(update=framing.model_dump(include={"hop", "window", "sample_rate"}))
    noisy = read_input(DEMO_CLIP, front_end, SECONDS)
    noisy = noisy[: len(noisy) // front_end.hop * front_end.hop]
    heard = np.nan_to_num(Runtime(write_tflite(replace(variant, front_end=front_end))).frame_loop()(noisy))
    heard = heard[max(0, front_end.overlap + look_ahead_of(first_channel(noisy), heard, front_end)) :]
    clean = read_reference(DEMO_CLIP.parents[1] / "clean" / DEMO_CLIP.name, front_end)[: len(heard)]
    return si_sdr(clean, heard) - si_sdr(clean, first_channel(noisy)[: len(heard)])
