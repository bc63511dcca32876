"""Runs a frame loop over audio of any length, rate and channel count, and keeps its timing."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr

from ..core.atomic import replacing
from ..core.errors import InputError, ToolError
from ..core.seals import BLANK_SEAL, seal
from .files import FINE_SUBTYPES, FLOAT_SUBTYPES, fitting_gain, open_audio, peak_of, raw_name, to_pcm
from .front_ends.framing import Framing

FrameLoop = Callable[[np.ndarray], np.ndarray]
"""Takes whole hops and gives as many samples, late by the front end's delay. It keeps its state between calls."""

CONTAINERS = {".opus": ("OGG", "OPUS"), ".aif": ("AIFF", None)}


def enhance_samples(samples: np.ndarray, loop: FrameLoop, front_end: Framing) -> np.ndarray:
    """Enhance audio at the front end's rate, and with its channels."""
    return np.concatenate(list(_aligned([samples.reshape(len(samples), front_end.channels)], [loop], front_end)))[:, 0]


def _aligned(blocks: Iterable[np.ndarray], loops: list[FrameLoop], front_end: Framing) -> Iterator[np.ndarray]:
    """Each channel through its own loop, or all through one, with the delay taken out and the length kept."""
    pending, to_skip = np.zeros((0, len(loops) * front_end.channels), np.float32), front_end.delay

    def process(whole: np.ndarray, wanted: int) -> np.ndarray:
        nonlocal to_skip
        parts = [whole] if front_end.channels > 1 else whole.T
        output = np.stack([loop(part) for loop, part in zip(loops, parts, strict=True)], axis=1)[to_skip:wanted]
        to_skip = max(0, to_skip - wanted)
        return output

    for block in blocks:
        pending = np.concatenate([pending, block])
        if ready := len(pending) // front_end.hop * front_end.hop:
            yield process(pending[:ready], ready)
            pending = pending[ready:]
    wanted = len(pending) + front_end.delay
    whole = max(1, -(-wanted // front_end.hop)) * front_end.hop
    yield process(np.pad(pending, ((0, whole - len(pending)), (0, 0))), wanted)


def _resampled(blocks: Iterable[np.ndarray], source_rate: int, rate: int, channels: int) -> Iterator[np.ndarray]:
    if source_rate == rate:
        yield from blocks
        return
    resampler = soxr.ResampleStream(source_rate, rate, channels)
    for block in blocks:
        yield resampler.resample_chunk(np.ascontiguousarray(block, np.float32))
    # The zeros make up for rounding, so that the way back is never short.
    yield resampler.resample_chunk(np.zeros((source_rate // 1000, channels), np.float32), last=True)


def enhance_file(
    source: Path, target: Path, new_loop: Callable[[], FrameLoop], front_end: Framing, saturates: bool = True
) -> None:
    """Block by block, so that memory does not grow with the file.

    A loop that `saturates` at full scale is given louder audio turned down, and its output is turned up again.
    """
    peak = peak_of(source)
    gain = np.float32(fitting_gain(peak) if saturates else 1)
    with open_audio(source) as audio, ExitStack() as opened:
        audio.expect_channels(front_end.channels)
        rate, channels = audio.samplerate, audio.channels // front_end.channels
        output = opened.enter_context(_open_output(opened.enter_context(replacing(target)), target, audio, channels))
        blocks = _resampled((block * gain for block in audio), rate, front_end.sample_rate, audio.channels)
        blocks = _aligned(blocks, [new_loop() for _ in range(channels)], front_end)
        for block in _resampled(blocks, front_end.sample_rate, rate, channels):
            kept = block[: audio.frames_read - output.frames] / gain
            if not np.isfinite(loudest := np.abs(kept).max(initial=0)):
                raise InputError(f"the float model gives NaN or infinite values on {source}")
            if min(peak, loudest) > 1 and output.subtype not in FLOAT_SUBTYPES:
                raise InputError(f"{source} passes full scale, and {target} would clip it; name a .wav file")
            output.write(to_pcm(kept) if output.subtype == "PCM_16" else kept)


@contextmanager
def _open_output(draft: Path, target: Path, like: soundfile.SoundFile, channels: int) -> Iterator[soundfile.SoundFile]:
    container, subtype = CONTAINERS.get(target.suffix.lower(), (target.suffix[1:].upper(), None))
    if container not in soundfile.available_formats():
        raise InputError(f"{target} needs an audio extension, such as .wav or .flac")
    if like.subtype in FINE_SUBTYPES:
        subtype = next((each for each in (like.subtype, "PCM_24") if soundfile.check_format(container, each)), subtype)
    try:
        output = soundfile.SoundFile(raw_name(draft), "w", like.samplerate, channels, subtype, format=container)
    except soundfile.LibsndfileError as error:
        raise InputError(f"cannot write {target}: {error.error_string}") from error
    cut_short = ToolError(f"cannot finish writing {target}; is the disk full?")
    try:
        with output:
            output.comment = BLANK_SEAL
            yield output
        if draft.stat().st_size:
            seal(draft)
        # The FLAC, Ogg and MP3 encoders do not report a failed write.
        if output.frames and _readable_frames(draft) < output.frames:
            raise cut_short
    except soundfile.LibsndfileError as error:
        raise cut_short from error


def _readable_frames(path: Path) -> int:
    try:
        with open_audio(path) as audio:
            return sum(map(len, audio))
    except InputError:
        return 0
