"""What differs between kinds of network in training: their loss, and how they enhance a validation clip."""

from abc import ABC, abstractmethod
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from ..audio.front_ends.base import BaseFrontEnd
from ..audio.front_ends.blocks import BlockFrontEnd, compressed, expanded
from ..audio.front_ends.features import FrontEnd
from ..audio.front_ends.framing import Enhancer, FloatFrameLoop
from ..audio.front_ends.kinds import AnyFrontEnd
from ..audio.front_ends.plain import PlainFrontEnd
from ..audio.front_ends.sde import TYPICAL_ERROR
from ..models.effdiffse import EffDiffSE
from .losses import CompressedSpectralLoss, EnhancementLoss
from .settings import TrainingSettings

GAIN_RANGE_DB = (-30, 12)
VALIDATION_STEPS = 10
PERCEPTUAL_SCALE = 15
"""Score matching's loss is several times the size of the other models'."""
FASTEST_SETTLING = 10
"""A sampler may take as little as a tenth of its time to move from the noisy spectrum to its estimate."""


def _in_bfloat16(device: torch.device) -> Any:
    if device.type == "cuda":
        has_it = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_it = any(present for name, present in torch.cpu.get_capabilities().items() if name.endswith("bf16"))
    return torch.autocast(device.type, torch.bfloat16, enabled=has_it)


def _planes(*spectra: Tensor) -> Tensor:
    return torch.stack([part for each in spectra for part in (each.real, each.imag)], 1)


class Recipe(nn.Module, ABC):
    """How one kind of network is trained and run."""

    average_decay = 0.0
    """Of the weights' moving average, which is then what is kept. Zero for none."""

    def __init__(self, front_end: BaseFrontEnd, settings: TrainingSettings) -> None:
        super().__init__()
        self.front_end, self.settings, self.judge = front_end, settings, EnhancementLoss(front_end.spectral)

    @abstractmethod
    def losses(self, network: nn.Module, features: Tensor, noisy: Tensor, clean: Tensor, widths: list[float]) -> Tensor:
        """One for each width."""

    @abstractmethod
    def enhanced(self, network: nn.Module, width: float, noisy: np.ndarray) -> np.ndarray:
        """From a clip's samples to enhanced ones in step with them. Those at the end may be missing."""

    def _run(self, network: nn.Module, width: float, *inputs: np.ndarray) -> np.ndarray:
        tensors = (torch.tensor(each, dtype=torch.float32, device=self.judge.analysis.device)[None] for each in inputs)
        return network(*tensors, width)[0].cpu().numpy()

    def _peaks(self, noisy: Tensor) -> Tensor:
        return self.judge.samples(noisy).abs().amax(1).clamp_min(1e-6)[:, None, None]


class UsersRecipe(Recipe):
    """The mask models' loss, for a network that goes from samples to samples and sees their level."""

    def losses(self, network: nn.Module, features: Tensor, noisy: Tensor, clean: Tensor, widths: list[float]) -> Tensor:
        judge, framing = self.judge, self.front_end
        gains = 10 ** (torch.empty(len(noisy), 1, device=noisy.device).uniform_(*GAIN_RANGE_DB) / 20)
        channels = judge.samples(noisy.flatten(0, -3)).unflatten(0, (len(noisy), -1))
        estimates = [network((channels * gains[..., None]).squeeze(1), width) / gains for width in widths]
        length = min(each.shape[1] for each in estimates)

        def spectra(samples: Tensor) -> Tensor:
            return torch.fft.rfft(samples[:, :length].unfold(1, framing.fft_size, framing.hop) * judge.analysis)

        return judge(list(map(spectra, estimates)), spectra(channels[:, 0]), spectra(judge.samples(clean)))

    def enhanced(self, network: nn.Module, width: float, noisy: np.ndarray) -> np.ndarray:
        return self._run(network, width, noisy)


class FramedRecipe(Recipe):
    """For a network that Stapes's own frame loop runs."""

    @abstractmethod
    def enhancer(self, network: nn.Module, width: float) -> Enhancer:
        """For one call on a whole clip."""

    def enhanced(self, network: nn.Module, width: float, noisy: np.ndarray) -> np.ndarray:
        delay, hop = self.front_end.delay, self.front_end.hop
        padded = np.pad(noisy, (0, delay + -(len(noisy) + delay) % hop))
        return FloatFrameLoop(self.front_end, self.enhancer(network, width))(padded)[delay:][: len(noisy)]


class MaskRecipe(FramedRecipe):
    """The losses of a network that gives a real mask."""

    spread: Tensor | None

    def __init__(self, front_end: FrontEnd, settings: TrainingSettings) -> None:
        super().__init__(front_end, settings)
        self._front_end, spread = front_end, front_end.spread()
        self.register_buffer("spread", None if spread is None else torch.tensor(spread))

    def losses(self, network: nn.Module, features: Tensor, noisy: Tensor, clean: Tensor, widths: list[float]) -> Tensor:
        with _in_bfloat16(noisy.device):
            masks = [network(features, width) for width in widths]
        gains = masks if self.spread is None else [mask @ self.spread for mask in masks]
        return self.judge([noisy * each for each in gains], noisy, clean)

    def enhancer(self, network: nn.Module, width: float) -> Enhancer:
        return self._front_end.enhancer([lambda frames: self._run(network, width, frames)])


class BridgeRecipe(FramedRecipe):
    """EffDiffSE+'s joint loss: Braun's on the condition network's estimate, and the final waveform's L1 error."""

    def __init__(self, front_end: PlainFrontEnd | BlockFrontEnd, settings: TrainingSettings) -> None:
        super().__init__(front_end, settings)
        self._front_end = front_end

    def losses(self, network: nn.Module, features: Tensor, noisy: Tensor, clean: Tensor, widths: list[float]) -> Tensor:
        settings, judge, in_blocks = self.settings, self.judge, bool(self._front_end.blocks)
        levels = torch.empty(len(noisy), 1, 1, device=noisy.device).uniform_(*GAIN_RANGE_DB)
        gains = 1 / self._peaks(noisy) if in_blocks else 10 ** (levels / 20)
        planes = _planes(compressed(noisy * gains) if in_blocks else noisy * gains, torch.randn_like(noisy))
        with _in_bfloat16(noisy.device):
            found = [cast(EffDiffSE, network).estimates(planes, width) for width in widths]

        def heard(x: Tensor) -> Tensor:
            spectra = torch.complex(*x.unbind(1))
            return (expanded(spectra) if in_blocks else spectra) / gains

        finals, wanted = [heard(each.final) for each in found], judge.samples(clean)
        losses = settings.waveform_weight * torch.stack(
            [(judge.samples(each) - wanted).abs().mean() for each in finals]
        )
        if settings.condition_weight:
            braun = CompressedSpectralLoss(judge.reanalysed(clean), removal_penalty=0)
            losses = losses + settings.condition_weight * torch.stack(
                [braun(judge.reanalysed(heard(each.condition))) for each in found]
            )
        return (
            losses + settings.perceptual_weight * judge(finals, noisy, clean) if settings.perceptual_weight else losses
        )

    def enhancer(self, network: nn.Module, width: float) -> Enhancer:
        if blocks := self._front_end.blocks:
            return blocks.through(blocks.sampler([lambda planes, _: self._run(network, width, planes)]))
        return cast(PlainFrontEnd, self._front_end).enhancer(
            [lambda frames: np.moveaxis(self._run(network, width, np.moveaxis(frames, 2, 0)), 0, 2)]
        )


class ScoreRecipe(FramedRecipe):
    """Denoising score matching. Every width sees the same times and the same noise."""

    average_decay = 0.999

    def __init__(self, front_end: BlockFrontEnd, settings: TrainingSettings) -> None:
        super().__init__(front_end, settings)
        assert front_end.sde is not None
        self._front_end, self._sde = front_end, front_end.sde

    def losses(self, network: nn.Module, features: Tensor, noisy: Tensor, clean: Tensor, widths: list[float]) -> Tensor:
        sde, frames = self._sde, noisy.shape[1] // self._front_end.block_frames * self._front_end.block_frames
        clean, noisy = (compressed(each[:, :frames] / self._peaks(noisy[:, :frames])) for each in (clean, noisy))
        # One time from each of as many equal stretches, which steadies a small batch.
        order = (torch.randperm(len(noisy), device=noisy.device) + torch.rand(len(noisy), device=noisy.device)) / len(
            noisy
        )
        t, source = (sde.last_time + (1 - sde.last_time) * order)[:, None, None], clean
        if own := round(self.settings.own_states * len(noisy)):
            source = torch.cat([self._as_sampled(network, noisy[:own], t[:own], min(widths)), clean[own:]])
        x = sde.mean(source, noisy, t) + sde.sigma(t) * torch.randn_like(noisy)
        true_score = sde.score_towards(clean, x, noisy, t)
        # By the score's own weight, the first steps would hardly count, and they settle the most.
        weight = 1 + (sde.predicts == "clean") * (sde.sigma(t) / sde.clean_share(t) / TYPICAL_ERROR) ** 2
        scores = [self._score(network, x, noisy, t, width) for width in widths]
        errors = (torch.view_as_real(sde.sigma(t) * (each - true_score)) for each in scores)
        losses = torch.stack([0.5 * (weight * each.square().sum(-1)).mean() for each in errors])
        if own and self.settings.perceptual_weight:
            estimates = [expanded(sde.estimate(each, x, noisy, t)[:own]) for each in scores]
            heard = self.judge(estimates, expanded(noisy[:own]), expanded(clean[:own]))
            losses = losses + self.settings.perceptual_weight * PERCEPTUAL_SCALE * heard
        return losses

    def _score(self, network: nn.Module, x: Tensor, noisy: Tensor, t: Tensor, width: float) -> Tensor:
        planes = torch.stack(self._sde.planes(x, noisy, t), 1)
        with _in_bfloat16(noisy.device):
            output = network(planes, t.flatten(), width)
        return self._sde.score(output[:, 0], output[:, 1], x, noisy, t)

    @torch.no_grad()
    def _as_sampled(self, network: nn.Module, noisy: Tensor, t: Tensor, width: float) -> Tensor:
        """What stands for the clean spectrum in a sampler's state: the noisy one at first, and soon its own estimate.

        A small network that sees true states alone reads the answer from them, and then believes the sampler's start.
        """
        first = torch.ones_like(t)
        x = noisy + self._sde.sigma(first) * torch.randn_like(noisy)
        estimate = self._sde.estimate(self._score(network, x, noisy, first, width), x, noisy, first)
        return noisy + (FASTEST_SETTLING * torch.rand_like(t) * (1 - t)).clamp_max(1) * (estimate - noisy)

    def enhancer(self, network: nn.Module, width: float) -> Enhancer:
        steps = [lambda planes, t: self._run(network, width, planes, np.array(t))] * VALIDATION_STEPS
        return self._front_end.through(self._front_end.sampler(steps))


RECIPES = {"features": MaskRecipe, "bands": MaskRecipe, "plain": BridgeRecipe, "blocks": BridgeRecipe}


def recipe_for(front_end: AnyFrontEnd, settings: TrainingSettings) -> Recipe:
    """Choose the recipe for a front end."""
    recipe: Any = ScoreRecipe if front_end.has_sampler else RECIPES[front_end.kind]
    return recipe(front_end, settings)
