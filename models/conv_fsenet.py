"""Causal Conv-FSENet (arXiv 2412.17121), slimmable in its inner channels."""

import math
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional


class ResidualBlock(nn.Module):
    """Pointwise, depthwise over time, pointwise. A narrower width uses the first inner channels."""

    def __init__(self, channels: int, inner_channels: int, kernel: int, dilation: int) -> None:
        super().__init__()
        self.expand = nn.Linear(channels, inner_channels)
        # A 2-D convolution, because torch's 1-D one has no channels-last path and trains half as fast.
        self.depthwise = nn.Conv2d(inner_channels, inner_channels, (1, kernel), groups=inner_channels)
        # Its input is never negative, so a channel whose taps start all negative would never fire, or learn.
        taps = self.depthwise.weight.data
        taps.add_(0.1 - taps.mean(dim=-1, keepdim=True))
        nn.init.zeros_(cast(Tensor, self.depthwise.bias))
        self.project = nn.Linear(inner_channels, channels, bias=False)
        # Blocks that start small keep the residual stream's level without any normalisation.
        self.project.weight.data.mul_(0.3)
        self.dilation = dilation
        self.history = (kernel - 1) * dilation

    def inner(self, x: Tensor, width: float) -> Tensor:
        kept = math.ceil(width * self.expand.out_features)
        inner = functional.relu(functional.linear(x, self.expand.weight[:kept], self.expand.bias[:kept]))
        taps, bias = self.depthwise.weight[:kept], cast(Tensor, self.depthwise.bias)[:kept]
        if self.training:
            # With the frames in rows of one dilation each, no convolution is dilated. A CPU trains that far faster.
            rows = functional.pad(inner, (0, 0, self.history, -x.shape[1] % self.dilation)).unflatten(
                1, (-1, self.dilation)
            )
            rows = functional.conv2d(rows.permute(0, 3, 1, 2), taps.mT, bias, groups=kept)
            return functional.relu(rows.permute(0, 2, 3, 1).flatten(1, 2)[:, : x.shape[1]])
        inner = functional.pad(inner, (0, 0, self.history, 0)).transpose(1, 2).unsqueeze(2)
        inner = functional.conv2d(inner, taps, bias, dilation=(1, self.dilation), groups=kept)
        return functional.relu(inner.squeeze(2).transpose(1, 2))

    def forward(self, x: Tensor, width: float) -> Tensor:
        inner = self.inner(x, width)
        return x + functional.linear(inner, self.project.weight[:, : inner.shape[-1]])


class ConvFSENet(nn.Module):
    """Maps (batch, frames, bins) features to a mask of the same shape.

    The paper's BatchNorm layers are biases here. Folded, they are the same network, and their
    statistics would differ by width, which one set of weights cannot hold.
    """

    def __init__(
        self,
        bins: int = 257,
        channels: int = 128,
        inner_channels: int = 256,
        stacks: int = 3,
        blocks_per_stack: int = 3,
        kernel: int = 3,
        dilation_growth: int = 2,
        block: Callable[[int, int, int, int], nn.Module] = ResidualBlock,
    ) -> None:
        super().__init__()
        self.front = nn.Linear(bins, channels)
        self.blocks = nn.ModuleList(
            block(channels, inner_channels, kernel, dilation_growth**depth)
            for _ in range(stacks)
            for depth in range(blocks_per_stack)
        )
        self.back = nn.Linear(channels, bins)

    def forward(self, features: Tensor, width: float = 1.0) -> Tensor:
        x = functional.relu(self.front(features))
        for block in self.blocks:
            x = block(x, width)
        return torch.sigmoid(self.back(x).float())
