"""Small untrained torch enhancers, as a user would write them. Each function is a factory."""

import torch
from torch import nn
from torch.nn import functional

BINS = 33


def seeded(module_type, *arguments):
    torch.manual_seed(0)
    return module_type(*arguments)


class Masker(nn.Module):
    """(batch, frames, bins), with each way of padding a causal convolution."""

    def __init__(self, units=12, recurrent=nn.GRU, looks_ahead=None):
        super().__init__()
        self.first, self.chomped = (
            nn.Conv1d(BINS, units, 3, dilation=2),
            nn.Conv1d(units, units, 3, padding=2, groups=units),
        )
        self.joined, self.norm = nn.Conv1d(units, units, 2), nn.LayerNorm(units)
        self.cell = recurrent(units, units, 2, batch_first=True, bidirectional=looks_ahead == "cell")
        self.centred = nn.Conv1d(units, units, 3, padding=1) if looks_ahead == "centred" else nn.Identity()
        self.last = nn.Linear(units * (1 + (looks_ahead == "cell")), BINS)

    def forward(self, magnitudes):
        x = self.first(functional.pad((magnitudes + 1e-4).log().transpose(1, 2) / 4, (4, 0))).relu()
        x = self.centred(x + self.chomped(x)[..., :-2].tanh())
        x = self.joined(torch.cat([torch.zeros_like(x[..., :1]), x], -1))
        return (4 * self.last(self.cell(self.norm(x.transpose(1, 2)))[0])).sigmoid()


class DualPath(nn.Module):
    """(batch, bins, frames, 2): a GRU across frequency both ways, an LSTM along time, and attention."""

    def __init__(self):
        super().__init__()
        self.down, self.leak = nn.Conv2d(2, 8, (2, 3), (1, 2), groups=2), nn.PReLU(8)
        self.across, self.along = nn.GRU(8, 4, batch_first=True, bidirectional=True), nn.LSTM(8, 8)
        self.norm, self.up = nn.GroupNorm(2, 8), nn.ConvTranspose2d(8, 2, (2, 3), (1, 2))

    def forward(self, spectra):
        compressed = spectra * (spectra.square().sum(-1, keepdim=True) + 1e-9) ** -0.35
        x = self.leak(self.down(functional.pad(compressed.permute(0, 3, 2, 1), (0, 0, 1, 0))))[0].permute(1, 2, 0)
        x = x + self.norm(self.across(x)[0].transpose(1, 2)).transpose(1, 2)
        x = x + self.along(x)[0]
        x = x + (x @ x.transpose(1, 2) / 8).softmax(-1) @ x
        mask = self.up(x.permute(2, 0, 1)[None])[:, :, :-1].tanh().permute(0, 3, 2, 1)
        return spectra * mask


class Waveform(nn.Module):
    """Samples in and out, eight to a stride."""

    def __init__(self):
        super().__init__()
        self.encode, self.gate, self.decode = (
            nn.Conv1d(1, 12, 16, 8),
            nn.Conv1d(12, 12, 1),
            nn.ConvTranspose1d(12, 1, 16, 8),
        )

    def forward(self, samples):
        x = self.encode(functional.pad(samples, (8, 0)))
        return self.decode(x * self.gate(x).sigmoid())[..., :-8]


class Step(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.last = nn.GRUCell(BINS, 10), nn.Linear(10, BINS)

    def forward(self, magnitudes, hidden):
        hidden = self.cell(magnitudes.sqrt(), hidden)
        return self.last(hidden).sigmoid(), hidden


class Averaging(nn.Module):
    """Running means, in the three ways that they are written."""

    def forward(self, magnitudes):
        level = magnitudes.sqrt()
        counted = level.cumsum(1) / torch.arange(1, level.shape[1] + 1)[:, None]
        decayed, mean, rows = torch.full_like(level[:, 0], 0.5), torch.zeros_like(level[:, 0]), []
        for at, frame in enumerate(level.unbind(1)):
            decayed, mean = 0.9 * decayed + 0.1 * frame, mean + (frame - mean) / (at + 1)
            rows.append(frame - decayed + mean)
        return (3 * torch.stack(rows, 1) - counted).sigmoid()


class DeepFilter(nn.Module):
    """(batch, bins, frames, 2), in complex tensors: three taps along time, of which one is in the future."""

    def __init__(self):
        super().__init__()
        self.ahead, self.cell, self.taps = nn.Conv1d(BINS, 8, 3, padding=1), nn.GRU(8, 8), nn.Linear(8, BINS * 6)

    def forward(self, parts):
        spectra = torch.view_as_complex(parts.contiguous())
        hidden = self.cell(self.ahead(spectra.abs().sqrt()).permute(2, 0, 1))[0]
        taps = torch.view_as_complex(self.taps(hidden).tanh().reshape(-1, 1, BINS, 3, 2)).permute(1, 2, 0, 3)
        frames = functional.pad(spectra, (1, 1)).unfold(2, 3, 1)
        return torch.view_as_real(spectra + 0.3 * (frames * taps.conj()).sum(-1))


class Unusual(nn.Module):
    def forward(self, magnitudes):
        return torch.special.i0(magnitudes).sigmoid() * torch.digamma(magnitudes + 1)


def masker():
    return seeded(Masker)


def with_lstm():
    return seeded(Masker, 12, nn.LSTM)


def slimmable(width):
    return seeded(Masker, round(16 * width))


slimmable.widths = (1.0, 0.5)


def dual_path():
    return seeded(DualPath), torch.zeros(1, BINS, 9, 2)


def dual_path_41():
    return seeded(DualPath), torch.zeros(1, 41, 9, 2)


def waveform():
    return seeded(Waveform), torch.zeros(1, 1, 320)


def step():
    return seeded(Step), (torch.zeros(1, BINS), torch.zeros(1, 10))


def centred():
    return seeded(Masker, 12, nn.GRU, "centred")


def bidirectional():
    return seeded(Masker, 12, nn.GRU, "cell")


def averaging():
    return Averaging(), torch.zeros(1, 9, BINS)


def deep_filter():
    return seeded(DeepFilter), torch.zeros(1, BINS, 9, 2)


def unusual():
    return Unusual(), torch.zeros(1, 5, 33)


def broken():
    raise FileNotFoundError("weights.pt")


class Gated(nn.Module):
    """A gated dense layer with a residual, and a convolution over frequency whose gates a `where` applies."""

    def __init__(self):
        super().__init__()
        self.first, self.score, self.branch = nn.Linear(BINS, 22), nn.Linear(22, 22), nn.Linear(22, 22)
        self.plane_score, self.planes, self.last = nn.Linear(22, 10), nn.Conv1d(2, 10, 3), nn.Linear(90, BINS)
        self.score.weight.data[::3], self.score.bias.data[::3] = 0, -1

    def forward(self, magnitudes):
        x = self.first((magnitudes[0] + 1e-3).log() / 2).tanh()
        x = x + self.branch(x) * (self.score(x) > 0).float()
        planes = self.planes(x.unflatten(1, (2, 11))).relu()
        planes = torch.where(self.plane_score(x)[..., None] > 0, planes, 0)
        return (4 * self.last(planes.flatten(1))).sigmoid()[None]


def gated():
    return seeded(Gated)


class TwoFramesLate(nn.Module):
    def forward(self, spectra):
        return 0.5 * functional.pad(spectra, (0, 0, 2, 0))[:, :, :-2]


def two_frames_late():
    return TwoFramesLate(), torch.zeros(1, BINS, 9, 2)


class Bands(nn.Module):
    """The logarithm of a filter bank's powers, whose matrix also spreads the gains back by `.T`."""

    def __init__(self):
        super().__init__()
        centres = torch.linspace(0, 1, 10) ** 2 * (BINS - 1)
        self.register_buffer("bank", (1 - (torch.arange(BINS)[:, None] - centres).abs() / (1 + centres / 4)).relu())
        self.first, self.last = nn.Linear(10, 16), nn.Linear(16, 10)

    def forward(self, magnitudes):
        levels = (magnitudes.square() @ self.bank + 1e-10).log10()
        return (4 * self.last(self.first(levels).tanh())).sigmoid() @ self.bank.T


def bands():
    return seeded(Bands)


class Branching(nn.Module):
    """A trace keeps only the branch that its example takes."""

    def forward(self, magnitudes):
        return magnitudes.tanh() if magnitudes.max() > 0 else magnitudes + 0.5


def branching():
    return Branching(), torch.ones(1, BINS)
