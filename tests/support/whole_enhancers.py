"""Small enhancers from samples to samples, in the forms that published ones take."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

SIZE, HOP, BINS = 64, 32, 33
WINDOW = torch.hann_window(SIZE).sqrt()


def analysed(samples):
    return torch.stft(samples, SIZE, HOP, window=WINDOW, return_complex=True)


def synthesised(spectra, samples):
    return torch.istft(spectra, SIZE, HOP, window=WINDOW, length=samples.shape[-1])


class DeepFilter(nn.Module):
    """The low bins look a frame ahead, and the high ones wait for them."""

    def __init__(self):
        super().__init__()
        self.taps, self.mask = nn.Linear(BINS, 16 * 3 * 2), nn.Linear(BINS, BINS)

    def forward(self, samples):
        spectra = analysed(samples).mT
        result = spectra * self.mask(spectra.abs()).sigmoid()
        taps = torch.view_as_complex(self.taps(spectra.abs()).tanh().unflatten(-1, (16, 3, 2)))
        around = F.pad(spectra[..., :16], (0, 0, 1, 1)).unfold(1, 3, 1)
        result[..., :16] = torch.einsum("...tfn,...tfn->...tf", around, taps)
        return synthesised(result.mT, samples)


class Compressed(nn.Module):
    def forward(self, samples):
        real, imaginary = torch.view_as_real(analysed(samples)).unbind(-1)
        size, phase = (real**2 + imaginary**2 + 1e-9) ** 0.15, torch.atan2(imaginary + 1e-10, real + 1e-5)
        return synthesised((size * size.sigmoid()) ** (1 / 0.3) * torch.exp(1j * (phase + 0.1 * size)), samples)


class PseudoInverse(nn.Module):
    """Convolutions with a window that is shorter than the transform, and a clamp at the end."""

    def __init__(self):
        super().__init__()
        waves, window = np.fft.rfft(np.eye(SIZE))[:48], torch.hann_window(48)
        planes = torch.tensor(np.hstack([waves.real, waves.imag]).T, dtype=torch.float32)
        self.into, self.back = (planes * window)[:, None], (planes.pinverse().T * window)[:, None]
        self.squares, self.mask = window[None, None] ** 2, nn.Conv1d(2 * BINS, 2 * BINS, 1)

    def forward(self, samples):
        spectra = F.conv1d(F.pad(samples[:, None], [32, 32]), self.into, stride=16)
        summed = F.conv_transpose1d(spectra * self.mask(spectra).sigmoid(), self.back, stride=16)
        envelope = F.conv_transpose1d(torch.ones(1, 1, spectra.shape[-1]), self.squares, stride=16)
        return (summed / (envelope + 1e-8))[:, 0, 32:-32].clamp(-1, 1)


class Folded(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(BINS, BINS)

    def forward(self, samples):
        spectra = torch.fft.rfft(F.pad(samples, (HOP, 0)).unfold(-1, SIZE, HOP) * WINDOW)
        states = [samples.new_zeros(1, BINS)]
        for frame in torch.log1p(spectra.abs()).unbind(1):
            states.append(self.cell(frame, states[-1]))
        frames = torch.fft.irfft(spectra * torch.stack(states[1:], 1).sigmoid(), SIZE) * WINDOW
        return F.fold(frames.mT, (1, samples.shape[-1] + HOP), (1, SIZE), stride=(1, HOP))[:, 0, 0, HOP:]


class LearnedFilters(nn.Module):
    """With a cumulative layer norm."""

    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Conv1d(1, 8, 32, 16, bias=False), nn.ConvTranspose1d(8, 1, 32, 16, bias=False)

    def forward(self, samples):
        bands = self.encoder(samples.view(1, 1, -1)).relu()
        means = bands.sum(1).cumsum(1) / torch.arange(8, 8 * bands.shape[2] + 1, 8)
        return self.decoder(bands * (30 * (bands - means)).sigmoid())[:, 0]


class Beamformer(nn.Module):
    def forward(self, samples):
        spectra = analysed(samples[0])
        left, right = spectra
        taps = F.pad(torch.cat([left[None], right[None].conj()]), (1, 0)).unfold(-1, 2, 1)
        beam = torch.einsum("cftk,cft->ft", taps, spectra / (spectra.abs() + 0.1)) + spectra.mean(0).roll(1, 0)
        return synthesised(beam[None], samples)
