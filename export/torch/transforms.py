"""Spells `torch.stft` and `torch.istft` as convolutions, which can be exported and streamed like any others."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .complex_ops import by_parts

SHARED = ("input", "n_fft", "hop_length", "win_length", "window", "center")
ARGUMENTS = {
    "stft": (*SHARED, "pad_mode", "normalized", "onesided", "return_complex", "align_to_window"),
    "istft": (*SHARED, "normalized", "onesided", "length", "return_complex"),
}
LEAST_TAPS = 16


class Transforms(TorchFunctionMode):
    """Before a stream there is silence, so a centred transform pads with zeros. It notes the first hop that it sees."""

    def __init__(self, spells_out: bool = False) -> None:
        super().__init__()
        self._spells_out = spells_out
        self.hop: int | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "conv1d" and args[1].shape[1] == 1 and args[1].shape[2] >= LEAST_TAPS:
            self.hop = self.hop or int(torch.tensor([*args[3:4], kwargs.get("stride", 1)][0]).max())
        if func is Tensor.unfold and len(args) == 4 and args[2] >= LEAST_TAPS:
            self.hop = self.hop or args[3]
        if name not in ARGUMENTS:
            return by_parts(func, args, kwargs) if self._spells_out else func(*args, **kwargs)
        given = (
            dict(zip(ARGUMENTS[name], args, strict=False))
            | kwargs
            | ({"pad_mode": "constant"} if name == "stft" else {})
        )
        self.hop = self.hop or given.get("hop_length") or given["n_fft"] // 4
        return (_forward if name == "stft" else _inverse)(given) if self._spells_out else func(**given)


def _basis(given: dict[str, Any], bins: int) -> tuple[Tensor, Tensor, int]:
    """The filters of each bin's real and imaginary part, the window, and the hop."""
    size = given["n_fft"]
    window = torch.ones(given.get("win_length") or size) if given.get("window") is None else given["window"]
    window = functional.pad(window, ((size - len(window)) // 2, (size - len(window) + 1) // 2))
    angles = (torch.outer(torch.arange(bins), torch.arange(size)) % size).float() * (2 * math.pi / size)
    filters = torch.stack([angles.cos(), -angles.sin()], 1) * window
    return filters, window, given.get("hop_length") or size // 4


def _forward(given: dict[str, Any]) -> Tensor:
    samples, size = given["input"], given["n_fft"]
    filters, _, hop = _basis(given, size if given.get("onesided") is False else size // 2 + 1)
    filters = filters * size**-0.5 if given.get("normalized") else filters
    padding = size // 2 * given.get("center", True)
    parts = functional.conv1d(
        samples.reshape(-1, 1, samples.shape[-1]), filters.reshape(-1, 1, size), None, hop, padding
    )
    parts = parts.reshape(*samples.shape[:-1], len(filters), 2, -1).transpose(-1, -2)
    return torch.view_as_complex(parts.contiguous()) if given.get("return_complex") else parts


def _inverse(given: dict[str, Any]) -> Tensor:
    spectra, size = given["input"], given["n_fft"]
    *batch, bins, frames = spectra.shape
    filters, window, hop = _basis(given, bins)
    mirrors = torch.tensor([1.0 if bins == size or 2 * each % size == 0 else 2.0 for each in range(bins)])
    filters = filters * (mirrors[:, None, None] * size ** (-0.5 if given.get("normalized") else -1))
    parts = torch.view_as_real(spectra).transpose(-1, -2).reshape(-1, 2 * bins, frames)
    summed = functional.conv_transpose1d(parts, filters.reshape(-1, 1, size), None, hop)
    envelope = functional.conv_transpose1d(torch.ones(1, 1, frames), (window * window)[None, None], None, hop)
    start = size // 2 * given.get("center", True)
    length = given.get("length") or summed.shape[-1] - 2 * start
    samples = (summed * (1 / envelope.clamp_min(1e-11)))[..., start : start + length]
    return functional.pad(samples, (0, length - samples.shape[-1])).reshape(*batch, length)
