"""The tables and constants of the integer front end. Its fixed-point formats are explained in frame_loop.c."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...audio.front_ends.kinds import FirmwareFrontEnd
from ..loops import MOST_LANES
from ..plan.reading import Read
from .treble import IntegerTreble

LEVEL_BITS = 19
RATIO_BITS = 17
# Enough to bring one step of 16-bit PCM near to full scale.
MOST_BOOST = 14


@dataclass(frozen=True)
class FftStage:
    """One pass of the FFT, which joins `radix` transforms of `done` points."""

    radix: int
    done: int

    def twiddles(self) -> np.ndarray:
        """Scaled so that the high half of a product with one is divided by the radix."""
        turns = np.outer(range(1, self.radix), range(self.done)) / (self.radix * self.done)
        return _planes(np.exp(-2j * np.pi * turns) / self.radix, 32)

    def cosine(self, turn: int) -> int:
        return round(math.cos(2 * math.pi * turn / self.radix) * 2**31)

    def sine(self, turn: int) -> int:
        return round(math.sin(2 * math.pi * turn / self.radix) * 2**31)


def fft_stages(points: int) -> list[FftStage]:
    """Take radix 4 while it divides what is left, and then the prime factors."""
    stages, done = [], 1
    while (rest := points // done) > 1:
        radix = next((each for each in (4, *range(2, math.isqrt(rest) + 1)) if rest % each == 0), rest)
        stages.append(FftStage(radix, done))
        done *= radix
    return stages


def fixed(values: np.ndarray, bits: int, dtype: type[np.integer]) -> np.ndarray:
    """Round to `bits` fractional bits, within the type's range."""
    limits = np.iinfo(dtype)
    return np.rint(values * 2.0**bits).clip(-limits.max if limits.min else 0, limits.max).astype(dtype)


def _planes(values: np.ndarray, bits: int) -> np.ndarray:
    return fixed(np.stack([np.real(values), np.imag(values)], axis=-2), bits, np.int32)


class IntegerFrontEnd:
    """What every kind shares. `template` turns a spectrum or frame into the enhanced frame."""

    template: str
    has_level = has_noise = False
    mask_lag = 0
    controls: Sequence[tuple] = ()
    side_outputs: Sequence[tuple] = ()
    treble: IntegerTreble | None = None
    """Only for a product at another rate than the model's."""

    def __init__(self, front_end: FirmwareFrontEnd, has_fft: bool, synthesis_bits: int) -> None:
        self.description, self.most_boost, self.has_fft = front_end, MOST_BOOST, has_fft
        self.points = points = front_end.fft_size // 2
        # The first stage writes sixteen values at a time.
        self.spare = max(-points % 16, MOST_LANES)
        # Whether some loop ends part of the way through a vector.
        self.is_ragged = any(each // 2 % MOST_LANES for each in (front_end.hop, front_end.fft_size, front_end.overlap))
        # The first stage is of radix 4, and needs no twiddles.
        self.stages = fft_stages(points)[1:] if has_fft else []
        self.tables = {
            # Windows hold the even samples, then the odd ones. The inverse transform leaves the odd ones negated.
            "analysis_window": _planes(front_end.analysis_window().view(complex), 31),
            "synthesis_window": _planes(front_end.synthesis_window().view(complex).conj(), synthesis_bits),
            **{f"twiddles_{stage.done}": stage.twiddles() for stage in self.stages},
        }
        if has_fft:
            self.tables["real_twiddles"] = _planes(-1j * np.exp(-1j * np.pi * np.arange(points // 2) / points), 30)
        if self.is_ragged or points // 2 % MOST_LANES:
            self.tables = {name: np.pad(each.ravel(), (0, MOST_LANES)) for name, each in self.tables.items()}

    def reads(self) -> tuple[list[list[Read]], list[list[Read]]]:
        """What each of its loops reads of the tables: those before the network, and those after it."""

        def whole(name: str, times: int = 1) -> list[Read]:
            return [Read(name, self.tables[name].size * times)]

        transform = [whole(f"twiddles_{each.done}", self.points // (each.radix * each.done)) for each in self.stages]
        transform += [whole("real_twiddles")] * self.has_fft
        analysis, synthesis = [whole("analysis_window"), *transform], [*transform, whole("synthesis_window")]
        # Any other table gives a value for each bin.
        others = self.tables.keys() - {read.array for (read,) in (*analysis, *synthesis)}
        features = [[Read(name, self.points)] for name in sorted(others)]
        return analysis * self.description.channels + features, synthesis
