"""Training examples cut from recorded pairs of clean and noisy audio."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..audio.files import open_audio, read_channels
from ..audio.front_ends.base import BaseFrontEnd
from ..audio.mixing import SPEECH_RMS, active_rms, amplitude, first_channel
from ..audio.pairs import Pair, pair_folders
from ..core.errors import InputError, some_of
from ..core.progress import Progress
from .corpus import PIECE_SECONDS, Corpus, Piece, Reader, pieces_of
from .examples import Batch

LEAST_SPEECH_DB = -20
"""Against the noisy level. A piece with less speech is levelled by its noise, which would otherwise be made huge."""


class PairReader(Reader):
    """Takes pieces of noisy files. It gives (time, channels), of which the first is clean and the rest are noisy."""

    def __init__(self, partners: Mapping[Path, Path], sample_rate: int, channels: int) -> None:
        super().__init__(sample_rate)
        self._partners, self._channels = partners, channels

    def _decoded(self, piece: Piece) -> np.ndarray:
        def read(path: Path, channels: int) -> np.ndarray:
            return read_channels(path, self._sample_rate, channels, piece.seconds, piece.start_seconds)

        with open_audio(self._partners[piece.path]) as audio:
            # As in scoring, of a clean recording through all the model's channels the first counts.
            count = self._channels if audio.channels == self._channels else 1
        clean, noisy = first_channel(read(audio.path, count)), read(piece.path, self._channels)
        length = min(len(clean), len(noisy))
        both = np.column_stack([clean[:length], noisy[:length]])
        if not both[:, 0].any():
            return both[:0]
        return both * (SPEECH_RMS / max(active_rms(clean), active_rms(noisy) * amplitude(LEAST_SPEECH_DB)))


def listed_pairs(
    clean: Sequence[Path], noisy: Sequence[Path], rate: int, channels: int, least_seconds: float, progress: Progress
) -> Corpus:
    """Check every pair by its headers and its first sound. No file is cut into pieces under `least_seconds`."""
    partners, folders = dict[Path, Path](), list[list[Piece]]()
    for clean_folder, noisy_folder in zip(clean, noisy, strict=True):
        pairs, pieces, silent = pair_folders(clean_folder, noisy_folder), list[Piece](), list[str]()
        if clean_folder.samefile(noisy_folder):
            raise InputError(f"{clean_folder} is given as both the clean and the noisy audio")
        for done, pair in enumerate(pairs, 1):
            assert pair.clean is not None
            partners[pair.noisy] = pair.clean
            silent += [str(path) for path in (pair.clean, pair.noisy) if _is_silent(path)]
            pieces += [] if silent else _pieces_of(pair, channels, max(PIECE_SECONDS, least_seconds))
            progress(f"list {noisy_folder.name}", done, len(pairs))
        if silent:
            raise InputError(f"there is no sound in {some_of(silent)}; remove each, with its partner")
        folders.append(pieces)
    return Corpus(folders, PairReader(partners, rate, channels))


def _is_silent(path: Path) -> bool:
    with open_audio(path) as audio:
        return not any(block.any() for block in audio)


def _pieces_of(pair: Pair, channels: int, least_seconds: float) -> list[Piece]:
    with open_audio(pair.noisy) as audio:
        audio.expect_channels(channels)
    sides = [pieces_of(path, least_seconds) for path in pair if path]
    pair.check_lengths(*(sum(piece.seconds for piece in pieces) for pieces in sides))
    # A file in which nothing can seek is one piece, and so its partner must be.
    return [piece._replace(path=pair.noisy) for piece in min(sides, key=len)]


def cropped_pair(pairs: Corpus, rng: np.random.Generator, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw the same stretch of a pair's two sides, looped if it is short. Several noisy channels come before time."""
    both = pairs.pick(rng)
    start = rng.integers(len(both) - length + 1 if len(both) >= length else len(both))
    clean, *noisy = both.take(np.arange(start, start + length), 0, mode="wrap").T.astype(np.float32)
    return clean, np.stack(noisy) if len(noisy) > 1 else noisy[0]


class PairExamples:
    """A map-style data set of batches. A batch depends on the seed and its index alone, so runs resume."""

    def __init__(self, front_end: BaseFrontEnd, pairs: Corpus, *, batch_size: int, seconds: float, seed: int) -> None:
        self._front_end, self._pairs, self._batch_size, self._seed = front_end, pairs, batch_size, seed
        framing = front_end.spectral
        self._length = round(seconds / framing.frame_seconds) * framing.hop + framing.history

    def __getitem__(self, index: int) -> Batch:
        rng = np.random.default_rng([self._seed, index])
        examples = [cropped_pair(self._pairs, rng, self._length) for _ in range(self._batch_size)]
        clean, noisy = (self._front_end.spectral.spectra(np.stack(side)) for side in zip(*examples, strict=True))
        return Batch(self._front_end.example_features(noisy, rng), noisy, clean)
