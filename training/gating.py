"""Pulls a gated network's use of channels to a target, and fixes shut the gates that it stops using."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ..models.dyncp import Gates
from .team import Team

RAMP_SHARE = 0.2
USAGE_DECAY = 0.98
# A gate that opens this rarely does nothing for the sound, yet costs flash and raises the worst case.
LEAST_USAGE = 0.02
LOSS_WEIGHT = 1.0


class GateTrainer(torch.nn.Module):
    """Does nothing for a network without gates."""

    usage: Tensor

    def __init__(self, network: torch.nn.Module, open_share: float) -> None:
        super().__init__()
        self._layers = [module for module in network.modules() if isinstance(module, Gates)]
        self._open_share, self._seen = open_share, []
        if self._layers:
            self.register_buffer("usage", torch.stack([layer.live for layer in self._layers]))

    @property
    def has_gates(self) -> bool:
        return bool(self._layers)

    @contextmanager
    def watching(self) -> Iterator[None]:
        def keep(_layer: torch.nn.Module, _inputs: object, gates: Tensor) -> None:
            self._seen.append(gates.mean((0, 1)))

        self._seen = []
        hooks = [layer.register_forward_hook(keep) for layer in self._layers]
        yield
        for hook in hooks:
            hook.remove()

    def loss(self, progress: float) -> Tensor | float:
        """The paper's term for each channel, and the same for each layer, so that one cap suits them all."""
        if not self._layers:
            return 0.0
        target = 1 + (self._open_share - 1) * min(1, progress / RAMP_SHARE)
        excess = self._shares() - target
        return LOSS_WEIGHT * (excess.mean(1).square().mean() + excess.mean(2).square().mean())

    @torch.no_grad()
    def shut_idle_gates(self, team: Team) -> None:
        if self._layers:
            team.average([self.usage.lerp_(self._shares().amax(0), 1 - USAGE_DECAY)])
            for layer, usage in zip(self._layers, self.usage, strict=True):
                layer.live *= usage > LEAST_USAGE

    def _shares(self) -> Tensor:
        """(widths, layers, channels)"""
        return torch.stack(self._seen).unflatten(0, (-1, len(self._layers)))
