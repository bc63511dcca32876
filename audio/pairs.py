"""Matches clean recordings with their noisy versions."""

import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..core.errors import InputError, some_of
from .files import find_audio, read_mono

# Codecs pad their last block, so the two lengths may differ a little.
LENGTH_SLACK_SECONDS = 0.1


class Pair(NamedTuple):
    """A clean recording and its noisy version. A recording from the field has no clean one."""

    clean: Path | None
    noisy: Path

    def absolute(self) -> Pair:
        return Pair(self.clean and self.clean.absolute(), self.noisy.absolute())

    def read(self, sample_rate: int) -> tuple[np.ndarray, np.ndarray]:
        if self.clean is None:
            raise InputError(f"this needs the clean recording of {self.noisy}; give --clean")
        return self.matched(read_mono(self.clean, sample_rate), read_mono(self.noisy, sample_rate), sample_rate)

    def matched(self, clean: np.ndarray, noisy: np.ndarray, sample_rate: int) -> tuple[np.ndarray, np.ndarray]:
        """Cut the two files' samples to one length."""
        self.check_lengths(len(clean) / sample_rate, len(noisy) / sample_rate)
        length = min(len(clean), len(noisy))
        return clean[:length], noisy[:length]

    def check_lengths(self, clean_seconds: float, noisy_seconds: float) -> None:
        """Refuse two files that cannot be the same recording."""
        if round(abs(clean_seconds - noisy_seconds), 9) > LENGTH_SLACK_SECONDS:
            raise InputError(
                f"{self.clean} and {self.noisy} are not one recording: "
                f"they last {clean_seconds:.2f} s and {noisy_seconds:.2f} s"
            )


def pair_folders(clean: Path, noisy: Path) -> list[Pair]:
    """Pair clean files with noisy ones.

    By path without its extension, as in VoiceBank-DEMAND, or by `fileid_N`, as in the DNS Challenge.
    """
    cleans, noisies = _by_key(clean), _by_key(noisy)
    unpaired = [
        str(path)
        for own, other in ((cleans, noisies), (noisies, cleans))
        for key, path in own.items()
        if key not in other
    ]
    if unpaired:
        raise InputError(f"no partner in the other folder for {some_of(unpaired)}")
    return [Pair(path, noisies[key]) for key, path in cleans.items()]


def _by_key(folder: Path) -> dict[Path, Path]:
    files: dict[Path, Path] = {}
    for path in find_audio(folder):
        file_id = re.search(r"fileid_\d+$", path.stem)
        key = path.relative_to(folder).with_name(file_id[0] if file_id else path.stem)
        # macOS spells an accent as a character of its own.
        key = Path(unicodedata.normalize("NFC", str(key)))
        if files.setdefault(key, path) != path:
            raise InputError(f"{files[key]} and {path} would pair with the same file; remove one")
    return files
