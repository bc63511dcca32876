"""Recognises impulse responses as those of a windowed Fourier transform's bins."""

from typing import NamedTuple

import numpy as np

TOLERANCE = 2e-3
"""Of the largest response. Matrices that were computed in single precision are this rough."""


class Bins(NamedTuple):
    """Each value is `gain` times one part of one bin of one channel. A gain of zero stands for a value that is none.

    The real part's response is the window times a cosine, and the imaginary part's times minus a sine.
    """

    start: int
    window: np.ndarray
    channels: np.ndarray
    numbers: np.ndarray
    parts: np.ndarray
    gains: np.ndarray

    @property
    def size(self) -> int:
        return len(self.window)

    @property
    def is_planar(self) -> bool:
        return bool(np.count_nonzero(np.diff(self.parts[self.gains != 0])) < self.size // 4)

    def scaled(self, factor: float) -> Bins:
        """Move a factor from the window to the gains."""
        return self._replace(window=self.window / factor, gains=self.gains * factor)


def as_bins(responses: np.ndarray, size: int | None = None) -> Bins | None:
    """Explain responses of (values, channels, samples), with a transform of `size` if that is known."""
    peaks = np.abs(responses).max(axis=2)
    channels, floor = peaks.argmax(axis=1), TOLERANCE * peaks.max()
    rows = responses[np.arange(len(responses)), channels].astype(np.float64)
    is_live = peaks.max(axis=1) > floor
    window, live = _window_among(rows), rows[is_live]
    if window is None or is_live.sum() < 8 or ((peaks > floor).sum(axis=1) > 1).any():
        return None
    reached = np.flatnonzero(window > 1e-6 * window.max())
    if (speeds := _speeds(live, window)) is None:
        return None
    gaps = np.diff(np.sort(speeds))
    size = size or round(2 * np.pi / np.median(gaps[gaps > gaps.max() / 2]))
    numbers = np.rint(speeds * size / (2 * np.pi)).astype(int)
    starts = np.arange(reached[-1] + 1 - size, reached[0] + 1)
    waves = window * np.exp(-2j * np.pi * numbers[:, None] * np.arange(len(window)) / size)
    amounts = _amounts(live, waves)
    for start in starts[np.argsort(np.abs(starts - starts.mean() + 0.25), kind="stable")] if len(starts) else ():
        turned = amounts * np.exp(2j * np.pi * numbers * start / size)
        parts = (np.abs(turned.imag) > np.abs(turned.real)).astype(int)
        gains = np.where(parts, turned.imag, turned.real)
        if np.abs(turned - gains * 1j**parts).max() * window.max() < floor:
            fitted = np.real(amounts.conj()[:, None] * waves)
            if np.abs(fitted - live).max() > floor:
                return None
            own = np.pad(window, size)[start + size :][:size]
            return _with_idle_values(Bins(int(start), own, channels[is_live], numbers, parts, gains), is_live)
    return None


def without_leaks(rows: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The pseudo-inverse of a transform with a short window leaks each bin into the lowest and the highest.

    Returns the responses without that, followed by those two, and how much each value leaks into them.
    """
    if (window := _window_among(rows := rows.astype(np.float64))) is None:
        return None
    edges = np.stack([window, window * (-1) ** np.arange(len(window))])
    is_clear = window > window.max() / 10
    bare = rows[:, is_clear] / window[is_clear]
    # Neither leak changes over two samples.
    changes = bare[:, 2:] - bare[:, :-2]
    is_inner = np.abs(changes).max(axis=1, initial=0) > 1e-4
    if not is_inner.any() or (speeds := _speeds(changes[is_inner], np.ones(changes.shape[1]))) is None:
        return None
    angles = np.rint(speeds * size / (2 * np.pi))[:, None] * np.arange(len(window)) * (2 * np.pi / size)
    leaks = np.zeros((2, len(rows)))
    for at, angle in zip(np.flatnonzero(is_inner), angles, strict=True):
        parts = np.vstack([edges, window * np.cos(angle), window * np.sin(angle)])
        leaks[:, at] = np.linalg.lstsq(parts.T, rows[at])[0][:2]
    return np.vstack([rows - leaks.T @ edges, edges]), leaks


def _window_among(rows: np.ndarray) -> np.ndarray | None:
    """The lowest bin's response is the window itself."""
    floor = TOLERANCE * np.abs(rows).max()
    return next(iter(rows[(rows.max(axis=1) > floor) & (rows.min(axis=1) > -floor)]), None)


def _speeds(rows: np.ndarray, window: np.ndarray) -> np.ndarray | None:
    """In radians for each sample. A sinusoid's neighbours add up to twice its cosine times itself."""
    is_clear = window > window.max() / 10
    inner = np.flatnonzero(is_clear[:-2] & is_clear[1:-1] & is_clear[2:]) + 1
    if len(inner) < 4:
        return None
    before, own, after = (rows[:, inner + step] / window[inner + step] for step in (-1, 0, 1))
    cosines = ((before + after) * own).sum(axis=1) / np.maximum(2 * np.square(own).sum(axis=1), 1e-300)
    speeds = np.arccos(cosines.clip(-1, 1))
    return speeds if np.ptp(speeds) > 1e-3 else None


def _amounts(rows: np.ndarray, waves: np.ndarray) -> np.ndarray:
    """By least squares: each row as a complex number times its wave's two parts."""
    parts = np.stack([np.real(waves), np.imag(waves)], 1)
    solved = np.linalg.pinv(parts @ parts.swapaxes(1, 2), rcond=1e-9) @ (parts @ rows[..., None])
    return solved[:, 0, 0] + 1j * solved[:, 1, 0]


def _with_idle_values(bins: Bins, is_live: np.ndarray) -> Bins:
    """The first and last bins have no imaginary part. Values that stand where those would keep the layout whole."""
    live, whole = np.flatnonzero(is_live), [np.zeros(len(is_live), each.dtype) for each in bins[2:]]
    for values, own in zip(whole, bins[2:], strict=True):
        values[live] = own
    imaginary, last = np.flatnonzero(bins.parts), bins.size // 2
    for at in np.flatnonzero(~is_live) if len(imaginary) else ():
        near = imaginary[np.abs(live[imaginary] - at).argmin()]
        if abs(live[near] - at) <= 2 and bins.numbers[near] in (1, last - 1):
            number = last * (bins.numbers[near] > 1)
            twin = np.flatnonzero((bins.numbers == number) & (bins.parts == 0))
            gain = bins.gains[twin[0] if len(twin) else near]
            for values, value in zip(whole, (bins.channels[near], number, 1, gain), strict=True):
                values[at] = value
    return Bins(bins.start, bins.window, *whole)
