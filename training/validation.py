"""Scores every width on fixed mixtures of speech and noise that training never sees."""

import numpy as np
import torch
from pydantic import BaseModel

from ..audio.framing import FloatFrameLoop
from ..audio.frontend import FrontEnd
from ..audio.metrics import Scores, score
from ..audio.mixing import scale_to_snr
from .corpus import Corpus
from .losses import EnhancementLoss

CLIP_SECONDS = 3.5
SNR_RANGE_DB = (0, 20)


class Validation(BaseModel):
    step: int
    loss: float
    scores: dict[float, Scores]


class Validator:
    def __init__(self, front_end: FrontEnd, speech: Corpus, noise: Corpus, clips: int) -> None:
        rng = np.random.default_rng(0)
        length = round(CLIP_SECONDS / front_end.frame_seconds) * front_end.hop
        self._front_end, self._loss = front_end, EnhancementLoss(front_end)
        self._clean = [speech.crop(rng, length) for _ in range(clips)]
        self._noisy = [
            clean + scale_to_snr(noise.crop(rng, length), clean, rng.uniform(*SNR_RANGE_DB)) for clean in self._clean
        ]

    @torch.no_grad()
    def __call__(self, network: torch.nn.Module, widths: tuple[float, ...], step: int) -> Validation:
        front_end, device = self._front_end, next(network.parameters()).device

        def masks(features: np.ndarray, width: float) -> torch.Tensor:
            return network(torch.from_numpy(features).to(device), width).cpu()

        def mean_scores(width: float) -> Scores:
            rows = []
            for clean, noisy in zip(self._clean, self._noisy, strict=True):
                enhancer = front_end.enhancer([lambda frames: masks(frames[None], width)[0].numpy()])
                delayed = FloatFrameLoop(front_end, enhancer)(noisy)
                estimate = delayed[front_end.delay :]
                rows.append(score(clean[: len(estimate)], noisy[: len(estimate)], estimate, front_end.sample_rate))
            return {name: float(np.nanmean([row[name] for row in rows])) for name in rows[0]}

        clean, noisy = front_end.spectra(np.stack(self._clean)), front_end.spectra(np.stack(self._noisy))
        features = front_end.features(noisy)[0]
        losses = self._loss(
            [masks(features, each) for each in widths], torch.from_numpy(noisy), torch.from_numpy(clean)
        )
        return Validation(step=step, loss=losses.mean().item(), scores={each: mean_scores(each) for each in widths})
