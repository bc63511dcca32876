"""Finds the axis along which a model takes many frames, and reads its step.

No one says which axis is time. It is the open one along which something carries over, or the one that a frame lacks.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from ....audio.front_ends.ports import holds
from ....core.errors import InputError
from ....graph.pairing import is_named_as_state
from ...original import Frame, grown_axis
from ...proof import TOLERANCE, is_close
from ...tflite.runtime import Feed
from ..file import OnnxCall, input_shapes, sample_feed
from ..inputs import Lengths, lengths_of, with_lengths
from .ages import TooShortError

CLIP_FRAMES = (13, 53, 211, 853)
"""Each is tried in turn. Primes, so that no other axis is likely to match them."""
LEAST_BLOCK = 8
END_FRAMES = 6


class Timing(NamedTuple):
    """Where a model's inputs have their frames."""

    axes: Mapping[str, int]
    """By input."""
    rows: int = 1
    """In each frame."""
    frames: int | None = None
    """Unless any number serves."""


def shortest_reading[Result](read: Callable[[int], Result], frames: int | None, origin: str) -> Result:
    """Read a model on the shortest clip that shows its pattern. `frames` is the one length that it may need."""
    failures: list[Exception] = []
    for count in (frames,) if frames else CLIP_FRAMES:
        try:
            return read(count)
        except TooShortError as error:
            failures.append(error)
    raise InputError(f"{origin} cannot be run frame by frame: {failures[-1]}") from failures[-1]


def clip_feed(model: onnx.ModelProto, timing: Timing, frames: int) -> Feed:
    """Make a sample of each input that has frames. Shorter ones are the openings of longer ones."""
    feed, shapes = {}, input_shapes(model)
    for number, (name, axis) in enumerate(timing.axes.items()):
        others = np.delete(shapes[name], axis)
        rows = np.random.default_rng(number).uniform(0.05, 1, (frames * timing.rows, *others))
        feed[name] = np.ascontiguousarray(np.moveaxis(rows, 0, axis), np.float32)
    return feed


def with_timing(model: onnx.ModelProto, frame: Frame | None, origin: str) -> tuple[onnx.ModelProto, Timing | None]:
    """Find a model's frames. The model that is returned has the front end's lengths where it had left them open."""
    lengths, shapes = lengths_of(model), input_shapes(model)
    if frame and not _has_frame(shapes, frame):
        if samples := dict(_open_samples(lengths, frame)):
            sized = {name: _replaced(lengths[name], axis, frame.shape[0]) for name, axis in samples.items()}
            if frame.is_hop and _carries_over(model, timing := Timing(samples, frame.shape[0]), origin):
                return model, timing
            return with_timing(with_lengths(model, sized), frame, origin)
        if block := block_of(shapes, frame):
            opened = with_lengths(
                model, {name: _replaced(lengths[name], axis, "time") for name, axis in block.axes.items()}
            )
            if _whole_clip(opened, block, origin, CLIP_FRAMES[:-1]):
                return opened, block._replace(frames=None)
            return model, block if (block.frames or 0) >= LEAST_BLOCK else None
    by_name = defaultdict[str, dict[str, int]](dict)
    for name, axis, length in ((name, *each) for name, own in lengths.items() for each in enumerate(own)):
        if isinstance(length, str):
            by_name[length][name] = axis
    carrying = [timing for timing in map(Timing, by_name.values()) if _carries_over(model, timing, origin)]
    if len(carrying) > 1:
        raise InputError(f"{origin} has several open axes that are not a batch; fix all but time with --shape")
    return model, next(iter(carrying), None)


def _replaced(lengths: Lengths, axis: int, length: int | str) -> Lengths:
    return [*lengths[:axis], length, *lengths[axis + 1 :]]


def _open_samples(lengths: Mapping[str, Lengths], frame: Frame) -> Iterator[tuple[str, int]]:
    """The last open axis of each input that would hold the frame, if that axis had its samples or bins."""
    for name, own in lengths.items():
        for axis in [axis for axis, length in enumerate(own) if isinstance(length, str)][-1:]:
            shape = tuple(1 if isinstance(each, str) else each for each in _replaced(own, axis, frame.shape[0]))
            if holds(shape, *frame[:2]):
                yield name, axis


def _has_frame(shapes: Mapping[str, tuple[int, ...]], frame: Frame) -> bool:
    return any(holds(shape, *frame[:2]) and not is_named_as_state(name) for name, shape in shapes.items())


def block_of(shapes: Mapping[str, tuple[int, ...]], frame: Frame) -> Timing | None:
    """Find the inputs that hold a fixed number of frames, unless some input holds one."""
    rows, found = frame.shape[0] if frame.is_hop else 1, dict[str, int]()
    for name, shape in shapes.items():
        for axis, length in enumerate(shape):
            one = (*shape[:axis], rows, *shape[axis + 1 :])
            if length > rows and length % rows == 0 and holds(one, *frame[:2]) and not is_named_as_state(name):
                found.setdefault(name, axis)
    counts = {math.prod(shapes[name]) // math.prod(frame.shape) // frame.channels for name in found}
    return Timing(found, rows, counts.pop()) if len(counts) == 1 and not _has_frame(shapes, frame) else None


def _whole_clip(
    model: onnx.ModelProto, timing: Timing, origin: str, lengths: Sequence[int]
) -> tuple[OnnxCall, Feed, Feed] | None:
    """What runs it, the first clip that it takes and its outputs. None if it takes none of these lengths."""
    try:
        call = OnnxCall(model, origin)
    except InputError:
        # The reader names the node.
        return None
    for frames in lengths:
        feed = sample_feed(model) | clip_feed(model, timing, frames)
        try:
            return call, feed, call(feed)
        except InputError:
            continue
    return None


def _carries_over(model: onnx.ModelProto, timing: Timing, origin: str) -> bool:
    """Only a clip that is longer than the model's reach can show it."""
    if not (ran := _whole_clip(model, timing, origin, CLIP_FRAMES[::-1])):
        return False
    call, feed, whole = ran
    frames = next(feed[name].shape[axis] for name, axis in timing.axes.items()) // timing.rows

    def ends(values: np.ndarray, axis: int) -> list[np.ndarray]:
        parts = np.array_split(values, frames, axis)
        return parts[:END_FRAMES] + parts[-END_FRAMES:]

    parts = {name: ends(feed[name], axis) for name, axis in timing.axes.items()}
    try:
        singles = [call(feed | dict(zip(parts, each, strict=True))) for each in zip(*parts.values(), strict=True)]
    except InputError:
        return True
    grown = {name: grown_axis(np.shape(singles[0][name]), np.shape(values)) for name, values in whole.items()}
    return set(grown.values()) == {None} or not all(
        is_close(
            np.concatenate([each[name] for each in singles], axis),
            np.concatenate(ends(whole[name], axis), axis),
            TOLERANCE / 10,
        )
        for name, axis in grown.items()
        if axis is not None
    )
