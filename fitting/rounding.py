"""Weights of four bits: whole numbers within seven of zero, with a step for each output channel."""

import numpy as np

from ..graph.ops import LARGEST_NIBBLE

CLIPPINGS = np.linspace(0.3, 1, 15)


def best_steps(weights: np.ndarray) -> np.ndarray:
    """Find the step of least error for each row. It may clip the row's largest weights."""
    rows = weights.reshape(len(weights), -1)
    tried = CLIPPINGS[:, None, None] * np.maximum(np.abs(rows).max(1, keepdims=True), 1e-12) / LARGEST_NIBBLE
    errors = [np.square(_on_grid(rows, steps) - rows).sum(1) for steps in tried]
    return tried[np.argmin(errors, 0), np.arange(len(rows))].reshape(-1, *[1] * (weights.ndim - 1)).astype(np.float32)


def rounded(weights: np.ndarray) -> np.ndarray:
    """Round a layer's weights to four bits, and keep them as floats."""
    return _on_grid(weights, best_steps(weights))


def _on_grid(weights: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return np.rint(weights / steps).clip(-LARGEST_NIBBLE, LARGEST_NIBBLE) * steps
