"""An enhancer for a talker straight ahead of two microphones. It has no weights, so it works untrained.

The talker is the same in both, so their difference shows the noise that is left in their sum.
"""

import torch
from torch import nn

FFT, HOP = 512, 256
AVERAGED_FRAMES = 4
LEAST_GAIN = 0.2


def recent_power(spectra: torch.Tensor) -> torch.Tensor:
    power = nn.functional.pad(spectra.abs().square(), (AVERAGED_FRAMES - 1, 0))
    return nn.functional.avg_pool1d(power, AVERAGED_FRAMES, stride=1)


class TwoMicrophones(nn.Module):
    def forward(self, samples: torch.Tensor, strength: torch.Tensor) -> dict[str, torch.Tensor]:
        window = torch.hann_window(FFT).sqrt()
        left, right = torch.stft(samples, FFT, HOP, window=window, return_complex=True)
        beam, noise = (left + right) / 2, (left - right) / 2
        gain = (1 - strength * recent_power(noise) / (recent_power(beam) + 1e-8)).clamp(min=LEAST_GAIN)
        enhanced = torch.istft(beam * gain, FFT, HOP, window=window, length=samples.shape[-1])
        return {"enhanced": enhanced, "voice": gain.mean(dim=0)}


def build() -> tuple[nn.Module, tuple[torch.Tensor, ...]]:
    return TwoMicrophones(), (torch.zeros(2, 16000), torch.ones(1))
