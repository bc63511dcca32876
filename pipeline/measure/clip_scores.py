"""The figures of each clip under each system: against its clean recording, or with none against float."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ...audio.channels import read_input, read_reference
from ...audio.dnsmos import dnsmos, has_dnsmos
from ...audio.files import fitting_gain, peak_of
from ...audio.front_ends.base import BaseFrontEnd
from ...audio.levels import speech_by_band
from ...audio.metrics import TO_FLOAT, Scores, score, si_sdr
from ...audio.mixing import first_channel
from ...audio.pairs import Pair
from ...audio.streaming import enhance_samples
from ..loading.systems import Loops


def score_clips(
    pairs: Sequence[Pair],
    enhancers: Sequence[Loops],
    follows_float: Sequence[bool],
    metrics: list[str],
    front_end: BaseFrontEnd,
) -> np.ndarray:
    """Give (clips, systems, figures). The first system is no processing, and the others are `enhancers`.

    `follows_float` tells for each enhancer whether the one before it is its float form.
    The figures are `metrics`, SI-SDR against the system before, and `speech_by_band`, which for the first is whole.
    """
    new_loops, rows, rate = [enhancer() for enhancer in enhancers], [], front_end.sample_rate
    for pair in pairs:
        gain = np.float32(fitting_gain(peak_of(pair.noisy)))
        # With no clean recording, levels are taken against the input.
        heard = read_input(pair.noisy, front_end)
        given = (
            pair.matched(read_reference(pair.clean, front_end), heard, rate)
            if pair.clean
            else (first_channel(heard), heard)
        )
        reference, heard = (samples * gain for samples in given)
        estimates = [
            noisy := first_channel(heard),
            *(enhance_samples(heard, new_loop(), front_end) for new_loop in new_loops),
        ]
        closeness = [si_sdr(before, after) if before.any() else np.nan for before, after in pairwise(estimates)]
        if pair.clean:
            scores = [score(reference, noisy, estimate, rate) for estimate in estimates]
        else:
            floats = [
                None,
                *(before if follows else None for before, follows in zip(estimates, follows_float, strict=False)),
            ]
            scores = [
                _without_clean(own, noisy, estimate, rate) for own, estimate in zip(floats, estimates, strict=True)
            ]
        speech = (speech_by_band(reference, each, rate) for each in (reference, *estimates[1:]))
        rows.append(
            [
                [*(own.get(metric, np.nan) for metric in metrics), close, *bands]
                for own, close, bands in zip(scores, [np.nan, *closeness], speech, strict=True)
            ]
        )
    return np.array(rows)


def _without_clean(in_float: np.ndarray | None, noisy: np.ndarray, estimate: np.ndarray, rate: int) -> Scores:
    against = {} if in_float is None else score(in_float, noisy, estimate, rate)
    ratings = dnsmos(estimate, rate) if has_dnsmos() else {}
    return {name + TO_FLOAT: value for name, value in against.items()} | ratings
