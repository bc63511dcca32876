"""Tells a model's audio ports from its states, settings and side outputs."""

import operator
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from pydantic import BaseModel, Field

from ..audio.front_ends.ports import Control, holds
from ..core.errors import InputError
from ..graph.ir import Graph, Shape, Tensor
from ..graph.pairing import STATE_WORDS, Pairing, Wire, is_named_as_state, listed, name_words


@dataclass(frozen=True)
class Told:
    """What the user says of a model's ports, by their names."""

    states: Mapping[str, str] = field(default_factory=dict)
    """From input to output."""
    audio: tuple[str, ...] = ()
    channels: int = 1
    held: Mapping[str, np.ndarray] = field(default_factory=dict)
    controls: tuple[Control, ...] = ()
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    example_shapes: Mapping[str, Shape] = field(default_factory=dict)
    """Those of the arrays that are given, which settle open axes alone."""
    starts: Mapping[str, np.ndarray] = field(default_factory=dict)
    features: str | None = None
    """A formula that turns the magnitudes into what the model takes."""
    arrays: tuple[str, ...] | None = None
    """With no front end, the inputs that have values to calibrate on. The others are states."""

    @property
    def control_names(self) -> list[str]:
        return [each.name for each in self.controls]

    @property
    def identity(self) -> str:
        """It differs between any two that say other things."""
        listing = [{name: values.tolist() for name, values in each.items()} for each in (self.held, self.starts)]
        return repr((replace(self, held={}, starts={}), listing))


def held_remark(values: np.ndarray) -> str:
    """Say at what an input is held, so that another value reads differently."""
    return (
        f"is held at {values.item():.9g}"
        if values.size == 1
        else f"is held at values whose CRC is {zlib.crc32(values.tobytes()):08x}"
    )


def spread_over(values: np.ndarray, shape: Shape, name: str, origin: str) -> np.ndarray:
    """Give a user's one number, or their array of any shape with the right size, the shape of a port."""
    if values.size not in (1, np.prod(shape)):
        raise InputError(f"{origin}: {name!r} has the shape {list(shape)}, but {values.size} values are given for it")
    return np.resize(values, shape)


class Wiring(BaseModel):
    """How one stage's ports are connected, by the names that its author gave them."""

    model: str
    audio_input: str
    audio_output: str
    states: list[Wire]
    unused_outputs: list[str]
    remarks: list[tuple[str, str]] = Field(default=[], exclude_if=operator.not_)
    """Each is a port, and what else there is to say of it."""

    def lines(self) -> list[str]:
        audio = f"the audio goes in at {self.audio_input!r} and comes out at {self.audio_output!r}"
        return [
            f"{self.model}: {audio if self.audio_output else 'it has no front end'}.",
            *(f"  {each.line()}" for each in self.states),
            *(f"  {name!r} {remark}." for name, remark in self.remarks),
            *(f"  {name!r} is not used." for name in self.unused_outputs),
        ]


def wired(
    graph: Graph, frame: Shape, channels: int, results: Sequence[Shape], told: Told, origin: str, stage: int = 0
) -> tuple[Graph, Wiring]:
    """Mark the audio ports with their stage, and pair the states. What is left are controls and side outputs.

    Each audio input holds `channels` of `frame`. The audio output has one of the shapes in `results`.
    """
    inputs = [port for port in graph.plain_inputs if port.name not in told.control_names]
    pairing = Pairing(graph, inputs, graph.plain_outputs, origin)
    pairing.join_stated(told.states)
    alike = {port for state in pairing.named_alike() for port in state}
    by_name = {port.name: [port] for port in pairing.pasts}
    choices = [by_name.get(name, []) for name in told.audio] or [pairing.pasts]
    sources = [_audio_port(ports, [frame], channels, alike, "input", origin) for ports in choices]
    result = _audio_port(pairing.news, results, 1, alike, "output", origin)
    pairing.pasts = [port for port in pairing.pasts if port not in sources]
    pairing.news.remove(result)
    pairing.join_evident()
    pairing.refuse_the_rest()
    for port in (*sources, result):
        port.stage = stage
    remarks = [(port.name, f"takes channel {at}") for at, port in enumerate(sources[1:], 2)]
    if channels > 1:
        remarks.append((sources[0].name, f"holds {channels} channels, along its first axis that fits them"))
    wiring = Wiring(
        model=origin,
        audio_input=sources[0].name,
        audio_output=result.name,
        states=pairing.wires,
        unused_outputs=[],
        remarks=remarks + [(port.name, "is a side output") for port in pairing.news],
    )
    paired = pairing.paired()
    paired.inputs = list(dict.fromkeys([*sources, *graph.inputs]))
    paired.outputs = list(dict.fromkeys([result, *graph.outputs]))
    return paired, wiring


def _audio_port(
    ports: list[Tensor], frames: Sequence[Shape], channels: int, alike: set[Tensor], side: str, origin: str
) -> Tensor:
    fitting = [port for port in ports if any(holds(port.shape, frame, channels) for frame in frames)]
    if not fitting:
        shape = [channels, *frames[0]] if channels > 1 else list(frames[0])
        raise InputError(
            f"{origin}: the front end needs an {side} of the shape {shape}, give or take axes of length 1, "
            f"but the model has {listed(ports)}; check --fft and --io{', and --channels' * (side == 'input')}"
        )
    for is_state in (
        lambda port: not STATE_WORDS.isdisjoint(name_words(port.name)),
        lambda port: is_named_as_state(port.name),
        alike.__contains__,
    ):
        fitting = [port for port in fitting if not is_state(port)] or fitting
    if len(fitting) > 1:
        advice = "name each audio input with --audio, the one to enhance first, or " * (side == "input")
        raise InputError(
            f"{origin}: cannot tell which {side} is the audio: it may be {listed(fitting)}; "
            f"{advice}write --state INPUT=OUTPUT for each state"
        )
    return fitting[0]
