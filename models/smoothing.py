"""An average over time."""

import torch
from torch import Tensor
from torch.nn import functional

# An operator of its own, so that it stays whole in a traced graph, where it becomes a state.
torch.library.define("stapes::smooth", "(Tensor x, Tensor share) -> Tensor")


@torch.library.impl("stapes::smooth", "CompositeImplicitAutograd")
def _smooth(x: Tensor, share: Tensor) -> Tensor:
    """y += share * (x - y) along (batch, frames, channels), in a logarithmic number of passes."""
    x, decay = x * share, 1 - share
    for doubling in range((x.shape[1] - 1).bit_length()):
        reach = 2**doubling
        x = x + decay**reach * functional.pad(x[:, :-reach], (0, 0, reach, 0))
    return x


smooth = torch.ops.stapes.smooth
