"""Scores every width on fixed clips of audio that training never sees."""

import numpy as np
import torch
from pydantic import BaseModel

from ..audio.front_ends.base import BaseFrontEnd
from ..audio.front_ends.framing import Framing
from ..audio.metrics import Scores, score
from ..audio.mixing import first_channel, scale_to_snr
from .corpus import Corpus
from .examples import ExampleMixer
from .pairs import cropped_pair
from .recipes import Recipe

CLIP_SECONDS = 3.5
SNR_RANGE_DB = (0, 20)
CLIPS_AT_ONCE = 8

Clips = list[tuple[np.ndarray, np.ndarray]]
"""Clean and noisy samples."""


class Validation(BaseModel):
    """The loss and each width's scores at one step."""

    step: int
    loss: float
    scores: dict[float, Scores]


def _clip_length(framing: Framing) -> int:
    return round(CLIP_SECONDS / framing.frame_seconds) * framing.hop


def mixed_clips(front_end: BaseFrontEnd, speech: Corpus, noise: Corpus, count: int) -> Clips:
    """Mix validation clips, plain and hard."""
    rng, length = np.random.default_rng(0), _clip_length(front_end.spectral)
    clips = [
        (clean, clean + scale_to_snr(noise.crop(rng, length), clean, rng.uniform(*SNR_RANGE_DB)))
        for clean in [speech.crop(rng, length) for _ in range(count)]
    ]
    if count < 2:
        return clips
    # Every second clip is made as an example is, with its narrow bands, tones and other voices.
    mixer = ExampleMixer(front_end, speech, noise, None, batch_size=1, seconds=CLIP_SECONDS + 0.1, seed=0)
    for clip in range(1, count, 2):
        clean, noisy = mixer.waveforms(rng)
        clips[clip] = clean[:length], noisy[:length]
    return clips


def paired_clips(front_end: BaseFrontEnd, pairs: Corpus, count: int) -> Clips:
    """Cut validation clips from pairs."""
    rng = np.random.default_rng(0)
    return [cropped_pair(pairs, rng, _clip_length(front_end.spectral)) for _ in range(count)]


class Validator:
    """Holds the validation clips, and scores a network on them."""

    def __init__(self, front_end: BaseFrontEnd, clips: Clips) -> None:
        self._front_end, self._framing = front_end, front_end.spectral
        self._clean, self._noisy = zip(*clips, strict=True)

    @torch.no_grad()
    def __call__(self, recipe: Recipe, network: torch.nn.Module, widths: tuple[float, ...], step: int) -> Validation:
        front_end, device = self._front_end, next(network.parameters()).device

        def mean_scores(width: float) -> Scores:
            rows = []
            for clean, noisy in zip(self._clean, self._noisy, strict=True):
                estimate = recipe.enhanced(network, width, noisy)
                given = first_channel(noisy.T)[: len(estimate)]
                rows.append(score(clean[: len(estimate)], given, estimate, front_end.sample_rate))
            return {name: float(np.nanmean([row[name] for row in rows])) for name in rows[0]}

        # The same noise and times at every validation.
        torch.manual_seed(0)
        losses = []
        for start in range(0, len(self._clean), CLIPS_AT_ONCE):
            clean, noisy = (
                self._framing.spectra(np.stack(each[start : start + CLIPS_AT_ONCE]))
                for each in (self._clean, self._noisy)
            )
            features, noisy, clean = (
                torch.from_numpy(each).to(device) for each in (front_end.example_features(noisy), noisy, clean)
            )
            losses += [recipe.losses(network, features, noisy, clean, list(widths)).mean().item()] * len(clean)
        return Validation(step=step, loss=float(np.mean(losses)), scores={each: mean_scores(each) for each in widths})
