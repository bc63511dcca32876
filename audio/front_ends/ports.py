"""A network's ports as a front end sees them: how audio lies in one, and those that carry no audio."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, FiniteFloat, model_validator

Shape = tuple[int, ...]


class Control(BaseModel):
    """An input that the caller sets while the stream runs. All its values are that one number."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    value: FiniteFloat
    low: FiniteFloat
    high: FiniteFloat

    @model_validator(mode="after")
    def _starts_in_range(self) -> Self:
        if not self.low <= self.value <= self.high:
            raise ValueError(f"{self.name} must lie between {self.low:g} and {self.high:g}, but is {self.value:g}")
        return self


class SideOutput(BaseModel):
    """A result for each frame that is neither audio nor state, such as voice activity."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    size: int
    stage: int = 0


def squeezed(shape: Sequence[int]) -> Shape:
    """Leave out the axes of length 1."""
    return tuple(length for length in shape if length != 1)


def holds(port: Shape, frame: Shape, channels: int = 1) -> bool:
    """Tell whether a port's shape is that of some channels of a frame. Real frames may also lie end to end."""
    own = sorted(squeezed(port))
    return own == sorted(squeezed((channels, *frame))) or (len(frame) == 1 and own == [channels * frame[0]])


def positions(port: Shape, frame: Shape) -> np.ndarray:
    """Find where a port holds each value of (channels, *frame).

    Axes are told apart by their lengths. Of two that are equally long, the channels come first.
    """
    wanted = math.prod(port) // math.prod(frame), *frame
    if len(own := squeezed(port)) == 1:
        return np.arange(own[0]).reshape(wanted)
    order = np.argsort(own, kind="stable")[np.argsort(np.argsort(squeezed(wanted), kind="stable"))]
    return np.arange(math.prod(port)).reshape(own).transpose(order).reshape(wanted)


def into_ports(frames: np.ndarray, frame: Shape, ports: Sequence[Shape]) -> list[np.ndarray]:
    """Deal the channels of some frames out to ports, in turn. Each result is (frames, *port)."""
    flat, start, results = frames.reshape(len(frames), -1), 0, []
    for port in ports:
        own = flat[:, start + np.argsort(positions(port, frame), axis=None)]
        results.append(np.ascontiguousarray(own, np.float32).reshape(-1, *port))
        start += math.prod(port)
    return results
