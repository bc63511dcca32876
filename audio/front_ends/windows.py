"""The windows that have names, and the synthesis window that undoes an analysis window."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, get_args

import numpy as np

WindowName = Literal["sqrt-hann", "hann", "hamming", "vorbis", "none", "low-delay"]
"""The last is Mauler and Martin's asymmetric pair: it analyses a whole frame, but synthesises only two hops."""
Window = WindowName | tuple[float, ...]


def hann(length: int) -> np.ndarray:
    """Make a periodic Hann window."""
    return 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(length) / length)


def _low_delay(length: int, hop: int) -> np.ndarray:
    return np.sqrt(np.append(hann(2 * (length - hop))[: length - hop], hann(2 * hop)[hop:]))


_NAMED: dict[str, Callable[[int, int], np.ndarray]] = {
    "sqrt-hann": lambda length, _: hann(length) ** 0.5,
    "hann": lambda length, _: hann(length),
    "hamming": lambda length, _: 0.08 + 0.92 * hann(length),
    "vorbis": lambda length, _: np.sin(np.pi / 2 * np.sin(np.pi * (np.arange(length) + 0.5) / length) ** 2),
    "none": lambda length, _: np.ones(length),
    "low-delay": _low_delay,
}


def window_values(window: Window, length: int, hop: int) -> np.ndarray:
    """Give a window's samples."""
    return _NAMED[window](length, hop) if isinstance(window, str) else np.array(window)


def known_as(values: np.ndarray, hop: int) -> Window:
    """Give a window by its name, if it has one."""
    names: Iterator[Any] = (name for name in get_args(WindowName) if name != "low-delay" or 2 * hop < len(values))
    found: Any = next((name for name in names if np.allclose(_NAMED[name](len(values), hop), values, atol=1e-5)), None)
    return found or tuple(values.clip(-1, 1).tolist())


def overlapped(values: np.ndarray, hop: int) -> np.ndarray:
    """Sum the values of all frames that cover each sample of a hop."""
    return np.pad(values, (0, -len(values) % hop)).reshape(-1, hop).sum(axis=0)


def undoing(analysis: np.ndarray, synthesis: Window, hop: int) -> np.ndarray:
    """Scale a synthesis window so that overlap-add undoes the analysis, as `torch.istft` does."""
    length = len(analysis)
    if synthesis == "low-delay":
        return np.pad(hann(2 * hop), (length - 2 * hop, 0)) / np.maximum(analysis, 1e-9)
    shape = window_values(synthesis, length, hop)
    return shape / np.maximum(np.resize(overlapped(analysis * shape, hop), length), 1e-9)
