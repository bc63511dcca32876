"""SOAP (Vyas et al., 2024): Adam along the principal axes of each matrix's gradients.

A stranger's layers may read values that are far from white, such as samples. Adam alone then needs many more steps.
"""

from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
MEMORY = 0.98
STEPS_BETWEEN_AXES = 20
LONGEST_SIDE = 640
"""A longer side keeps its own axes, since finding others would cost more than the rest of a step."""


class Soap(torch.optim.Optimizer):
    """It takes matrices."""

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for matrix in (each for each in group["params"] if each.grad is not None):
                matrix.sub_(_direction(matrix.grad, self.state[matrix]), alpha=group["lr"])


def _direction(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    count = state["count"] = state.get("count", 0) + 1
    for side, vectors in (("rows", gradient), ("columns", gradient.T)):
        if len(vectors) <= LONGEST_SIDE and (count < 8 or count % 2 == 0):
            spread = state[f"{side} spread"] = MEMORY * state.get(f"{side} spread", 0) + vectors @ vectors.T
            if count % STEPS_BETWEEN_AXES == 0 or count in (1, 4, 10):
                state[side] = torch.linalg.eigh((spread / spread.trace().clamp_min(1e-30)).double())[1].float()
    rows, columns = state.get("rows"), state.get("columns")

    def turned(x: Tensor, is_back: bool = False) -> Tensor:
        x = x if rows is None else (rows if is_back else rows.T) @ x
        return x if columns is None else x @ (columns.T if is_back else columns)

    momentum = state.setdefault("momentum", torch.zeros_like(gradient)).lerp_(gradient, 1 - MOMENTUM)
    power = state.setdefault("power", torch.zeros_like(gradient)).lerp_(turned(gradient).square(), 1 - MEMORY)
    sizes = (power / (1 - MEMORY**count)).sqrt()
    return turned((turned(momentum) / (sizes + 1e-4 * sizes.mean() + 1e-20)).clamp(-1, 1), is_back=True)
