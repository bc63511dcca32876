"""Folders of audio, read from disk a piece at a time and cropped at random."""

import itertools
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr

from ..audio.files import find_audio, open_audio, read_mono
from ..audio.mixing import SPEECH_RMS, active_rms
from ..core.errors import InputError
from ..core.progress import Progress, silent

PIECE_SECONDS = 15
"""A longer file is read in pieces of one to two times this."""
KEPT_SAMPLES = 6 * 3600 * 16000
"""Of decoded audio: six hours at 16 kHz, in 690 MB."""


class Piece(NamedTuple):
    """A stretch of an audio file."""

    path: Path
    start_seconds: float
    seconds: float


class Reader:
    """Decodes pieces at the usual level, and keeps those that were last asked for."""

    def __init__(self, sample_rate: int, kept_samples: int = KEPT_SAMPLES) -> None:
        self._sample_rate, self._room = sample_rate, kept_samples
        self._kept = OrderedDict[Piece, np.ndarray]()

    def __call__(self, piece: Piece) -> np.ndarray:
        """Give its samples, or none if it is silent."""
        if piece in self._kept:
            self._kept.move_to_end(piece)
            return self._kept[piece]
        # Half precision halves the memory, and its rounding lies 65 dB down.
        self._kept[piece] = samples = self._decoded(piece).astype(np.float16)
        self._room -= samples.size
        while self._room < 0:
            self._room += self._kept.popitem(last=False)[1].size
        return samples

    def _decoded(self, piece: Piece) -> np.ndarray:
        samples = read_mono(piece.path, self._sample_rate, piece.seconds, piece.start_seconds)
        return samples * (SPEECH_RMS / active_rms(samples)) if samples.any() else samples[:0]


class Corpus:
    """Each folder gets an equal share of the crops, and within a folder each second does."""

    def __init__(self, folders: Sequence[Sequence[Piece]], read: Reader) -> None:
        self._folders, self._read = folders, read
        self.pieces = [piece for pieces in folders for piece in pieces]
        durations = [np.array([piece.seconds for piece in pieces]) for pieces in folders]
        self._cumulative_share = np.cumsum(np.concatenate([each / each.sum() for each in durations]))

    @classmethod
    def listed(cls, folders: Sequence[Path], read: Reader, least_seconds: float, progress: Progress = silent) -> Corpus:
        """Read the files' headers alone. No file is cut into pieces under `least_seconds`."""
        listings = [[path.resolve() for path in find_audio(folder)] for folder in folders]
        paths, pieces = sorted(set(itertools.chain(*listings))), dict[Path, list[Piece]]()
        for done, path in enumerate(paths, 1):
            pieces[path] = pieces_of(path, max(PIECE_SECONDS, least_seconds))
            progress(f"list {folders[0].name}", done, len(paths))
        by_folder = [[piece for path in listing for piece in pieces[path]] for listing in listings]
        for folder, found in zip(folders, by_folder, strict=True):
            if not _is_audible(found, read):
                raise InputError(f"every audio file in {folder} is empty or silent")
        return cls(by_folder, read)

    def split(self) -> tuple[Corpus, Corpus]:
        """Give the files to train on, and every twentieth file to validate on."""
        paths = list(dict.fromkeys(piece.path for piece in self.pieces))
        first = next(piece.path for piece in self.pieces if len(self._read(piece)))
        held_out = set(paths[paths.index(first) :: 20])
        remaining = [[piece for piece in pieces if piece.path not in held_out] for pieces in self._folders]
        if not (remaining := [pieces for pieces in remaining if _is_audible(pieces, self._read)]):
            raise InputError("one file is too few to hold any out: add files, or name validation folders")
        kept_apart = [piece for piece in dict.fromkeys(self.pieces) if piece.path in held_out]
        return Corpus(remaining, self._read), Corpus([kept_apart], self._read)

    def pick(self, rng: np.random.Generator) -> np.ndarray:
        """Draw a piece that is not silent."""
        while True:
            share = rng.random() * self._cumulative_share[-1]
            if len(samples := self._read(self.pieces[np.searchsorted(self._cumulative_share, share)])):
                return samples

    def crop(self, rng: np.random.Generator, length: int, speed: float = 1.0) -> np.ndarray:
        """Draw `length` samples, played at `speed`."""
        return cropped(self.pick(rng), rng, length, speed)


def cropped(clip: np.ndarray, rng: np.random.Generator, length: int, speed: float = 1.0) -> np.ndarray:
    """Take `length` samples from anywhere in a clip, looped if it is short, played at `speed`."""
    needed = length if speed == 1 else int(length * speed) + 16
    start = rng.integers(len(clip) - needed + 1 if len(clip) >= needed else len(clip))
    stretch = clip[start : start + needed]
    if len(stretch) < needed:
        stretch = np.resize(np.roll(clip, -start), needed)
    samples = stretch.astype(np.float32)
    return samples if speed == 1 else soxr.resample(samples, speed, 1, quality="MQ")[:length]


def pieces_of(path: Path, least_seconds: float) -> list[Piece]:
    """Cut a file into equal pieces, by its header."""
    with open_audio(path) as audio:
        if not audio.states_its_length:
            # Nothing can seek in such a file, so it is one piece.
            return [Piece(path, 0, frames / audio.samplerate)] if (frames := sum(map(len, audio))) else []
        seconds = audio.frames / audio.samplerate
    count = max(1, int(seconds // least_seconds))
    return [Piece(path, index * seconds / count, seconds / count) for index in range(count) if seconds]


def _is_audible(pieces: Sequence[Piece], read: Reader) -> bool:
    return any(len(read(piece)) for piece in pieces)
