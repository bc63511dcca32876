"""Finding, reading and pairing audio files."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from numpy.typing import DTypeLike

from ..core.errors import InputError

AUDIO_SUFFIXES = frozenset({".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff"})
FINE_SUBTYPES = ("PCM_24", "PCM_32", "FLOAT", "DOUBLE")
BLOCK_FRAMES = 1 << 16
LONGEST_HEADER_BYTES = 1 << 14


def find_audio(folder: Path) -> list[Path]:
    """Every audio file below `folder`, sorted. Hidden files, such as macOS's `._a.wav`, are not audio."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    found = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in AUDIO_SUFFIXES and not path.name.startswith(".") and path.is_file()
    )
    if not found:
        raise InputError(f"{folder} holds no audio files ({', '.join(sorted(AUDIO_SUFFIXES))})")
    return found


def raw_name(path: Path) -> Any:
    """soundfile cannot encode a name that is invalid in the locale. It takes bytes, though its types omit them."""
    return os.fsencode(path)


@contextmanager
def open_audio(path: Path) -> Iterator[soundfile.SoundFile]:
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    try:
        source = soundfile.SoundFile(raw_name(path))
    except soundfile.LibsndfileError as error:
        raise InputError(f"cannot read {path} as audio: {error.error_string}") from error
    with source:
        if not source.frames and path.stat().st_size > LONGEST_HEADER_BYTES:
            raise InputError(
                f"the header of {path} gives a length of zero, as after an unfinished recording; repair it"
            )
        yield source


def read_blocks(source: soundfile.SoundFile) -> Iterator[np.ndarray]:
    """The file as (samples, channels) blocks of float32."""
    try:
        while len(block := source.read(BLOCK_FRAMES, dtype="float32", always_2d=True)):
            if not np.isfinite(block).all():
                raise InputError(f"{os.fsdecode(source.name)} holds samples that are NaN or infinite")
            yield block
    except soundfile.LibsndfileError as error:
        raise InputError(f"{os.fsdecode(source.name)} is damaged: {error.error_string}") from error


def read_mono(path: Path, sample_rate: int, most_seconds: float = np.inf) -> np.ndarray:
    with open_audio(path) as source:
        blocks = [np.zeros(0, np.float32)]
        for block in read_blocks(source):
            blocks.append(block.mean(axis=1))
            if source.tell() >= most_seconds * source.samplerate:
                break
        samples = np.concatenate(blocks)
        if source.samplerate != sample_rate:
            samples = soxr.resample(samples, source.samplerate, sample_rate)
    return samples[: int(min(len(samples), most_seconds * sample_rate))]


def to_pcm(samples: np.ndarray, pcm_type: DTypeLike = np.int16) -> np.ndarray:
    full_scale = 2.0 ** (8 * np.dtype(pcm_type).itemsize - 1)
    return np.clip(np.rint(samples.astype(np.float64) * full_scale), -full_scale, full_scale - 1).astype(pcm_type)


def wav_bytes(samples: np.ndarray, sample_rate: int) -> bytes:
    buffer = io.BytesIO()
    soundfile.write(buffer, to_pcm(samples), sample_rate, format="WAV")
    return buffer.getvalue()


def from_pcm(pcm: np.ndarray) -> np.ndarray:
    return pcm.astype(np.float32) / 2 ** (8 * pcm.itemsize - 1)


def has_over_16_bits(path: Path) -> bool:
    with open_audio(path) as audio:
        return audio.subtype in FINE_SUBTYPES
