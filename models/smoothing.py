"""An average over time."""

import torch
from torch import Tensor
from torch.nn import functional


def smooth(x: Tensor, share: Tensor) -> Tensor:
    """Compute y += share * (x - y) along (batch, frames, channels), in a logarithmic number of passes."""
    if torch.compiler.is_exporting():
        # As a loop, which becomes one state.
        means = [torch.zeros_like(x[:, :1])]
        for frame in x.split(1, 1):
            means.append(means[-1] + share * (frame - means[-1]))
        return torch.cat(means[1:], 1)
    x, decay = x * share, 1 - share
    for doubling in range((x.shape[1] - 1).bit_length()):
        reach = 2**doubling
        x = x + decay**reach * functional.pad(x[:, :-reach], (0, 0, reach, 0))
    return x
