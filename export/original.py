"""A user's network in the form that they gave it, against which its import is proved."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ..graph.ir import Graph, Shape
from .tflite.runtime import Feed

Call = Callable[[Feed], Feed]
"""Runs a network once, from its inputs to its outputs, both by name."""


class Frame(NamedTuple):
    """What a front end gives a stage in each step: `channels` of `shape` at each audio input."""

    shape: Shape
    channels: int = 1
    is_hop: bool = False
    """Whether it is just the new samples, so that frames laid end to end are the audio."""


class Course(NamedTuple):
    """How an output follows time: along `axis`, by `rows` in each step, and `lag` rows behind the input."""

    axis: int
    rows: int
    lag: int


class Clip(NamedTuple):
    """How a model that takes many frames at once lays them out."""

    axes: Mapping[str, int]
    """By input."""
    courses: Mapping[str, Course]
    """By output."""
    length: int | None = None
    """The frames that it takes, unless any number serves."""
    unsettled: int = 0
    """The first frames, which it scales in a way of their own, as `torch.istft` does."""

    def run(self, call: Call, others: Feed, frames: Feed) -> Feed:
        """Give the outputs for each frame, as a stream would have them. What it cannot have yet is NaN."""
        count = len(next(iter(frames.values())))
        whole = call(others | {name: np.concatenate(frames[name], axis) for name, axis in self.axes.items()})
        results = {}
        for name, (axis, rows, lag) in self.courses.items():
            values = np.moveaxis(whole[name], axis, 0)[: count * rows - lag]
            late = np.full((count * rows, *values.shape[1:]), np.nan, np.float32)
            late[lag:][: len(values)] = values
            late[: self.unsettled * rows] = np.nan
            results[name] = np.moveaxis(late.reshape(count, rows, *late.shape[1:]), 1, axis + 1)
        return results


class Step(NamedTuple):
    """A network's step for one frame, with the ports that its author named."""

    graph: Graph
    starts: Feed
    """The first value of each state that has one of its own."""
    clip: Clip | None = None
    """For a model that takes many frames at once."""
    inputs: tuple[str, ...] = ()
    """The names of all the inputs that its author gave it, with those that the graph no longer has."""


class Original(ABC):
    """`origin` names it in messages."""

    metadata: Mapping[str, str] = {}
    """What its file says of it."""

    def __init__(self, origin: str) -> None:
        self.origin = origin

    @abstractmethod
    def identity(self, frame: Frame | None) -> bytes:
        """Give what differs between any two originals that could give other results."""

    @abstractmethod
    def step(self, frame: Frame | None) -> Step:
        """Read its step, for a front end's frame or for none."""

    @abstractmethod
    def new_call(self, frame: Frame | None) -> Call:
        """Load it into the runtime that it was made for, with any state of its own at the start."""

    @abstractmethod
    def port_shapes(self) -> tuple[list[Shape], list[Shape]]:
        """List the shapes of its inputs and of its outputs, with 1 for an open axis."""

    def own_hop(self) -> int | None:
        """Give the samples between frames, if it may take plain audio and do its own Fourier transform."""
        return None

    def has_transform(self) -> bool:
        """Tell whether it surely transforms plain audio and back, so that it can be nothing but an enhancer."""
        return False


def streamed(call: Call, states: Mapping[str, str], first: Feed, frames: Feed) -> Feed:
    """Call a network on each frame in turn. `first` starts its `states`, and holds any other input."""
    feed, results = dict(first), defaultdict[str, list[np.ndarray]](list)
    for frame in zip(*frames.values(), strict=True):
        outputs = call(feed | dict(zip(frames, map(np.asarray, frame), strict=True)))
        feed |= {past: outputs[new].reshape(feed[past].shape) for past, new in states.items() if new in outputs}
        for name in outputs.keys() - states.values():
            results[name].append(outputs[name])
    return {name: np.array(values) for name, values in results.items()}


def grown_axis(short: Shape, long: Shape) -> int | None:
    """Find the axis along which a tensor grew with the number of frames."""
    return next((axis for axis, lengths in enumerate(zip(short, long, strict=False)) if len(set(lengths)) > 1), None)
