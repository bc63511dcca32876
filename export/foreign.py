"""Gives a user's float network its front end, its state and its delay, and proves the result."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..audio.channels import with_channels
from ..audio.delay import look_ahead_of
from ..audio.front_ends.kinds import StreamingFrontEnd
from ..audio.front_ends.plain import PlainFrontEnd
from ..audio.front_ends.ports import SideOutput, holds
from ..audio.mixing import first_channel
from ..core.errors import InputError, some_of
from ..graph.gating.masks import masks_of, with_masks
from ..graph.ir import Graph, Tensor
from ..graph.pairing import fed_back, name_words
from ..graph.passes.cleaning import divide_once, fold_activations, fold_scaling, side_by_side
from ..graph.passes.delays import split_states, with_fewest_moves
from ..graph.passes.simplifying import spelt_out, starting_at, with_unique_names
from .features import after, features_for
from .original import Frame, Original, Step, streamed
from .proof import converted, prove_step, prove_stream, speech, trial_audio, trial_frames
from .tflite.runtime import Feed, Runtime
from .tflite.writer import write_tflite
from .variant import Variant
from .wiring import Told, Wiring, held_remark, spread_over, wired

SECOND_STAGE = "stage2/"
"""It goes before each of that stage's names."""
START_KEY = re.compile(r"(.+)_(init|initial|start)")
NOTHING_TOLD = Told()


def bare(original: Original, told: Told = NOTHING_TOLD, width: float = 1.0) -> Variant:
    """Import a network that gets no front end. It keeps its own ports."""
    step, origin = original.step(None), original.origin
    _check_names(told, [step])
    graph, wires = step.graph, []
    if told.arrays is not None or told.states:
        given = {*told.control_names, *(told.arrays or {port.name for port in graph.inputs} - told.states.keys())}
        pairing = fed_back(graph, given, told.states, origin)
        graph, wires = pairing.paired(), pairing.wires
    first, remarks = _first_values(original, step, graph, told)
    own_states = {past.name: new.name for past, new in graph.states}
    whole = with_unique_names(with_fewest_moves(spelt_out(graph)))
    graph = with_unique_names(_tidied(starting_at(whole, first)) if told.arrays else starting_at(whole, first))
    if step.clip or step.graph.states:
        shapes = {port.name: port.shape for port in graph.plain_inputs if port.name not in first}
        frames = trial_frames(shapes, (step.clip and step.clip.length) or 0)
        prove_stream(origin, partial(original.new_call, None), step.clip, own_states, first, graph, frames)
    else:
        prove_step(origin, original.new_call(None), whole)
    remarks += _lateness(step)
    wiring = Wiring(model=origin, audio_input="", audio_output="", states=wires, unused_outputs=[], remarks=remarks)
    starts = {past.name: first[past.name].ravel().tolist() for past, _ in graph.states if first[past.name].any()}
    return Variant(graph, width, wiring=(wiring,) if wires or remarks else (), starts=starts)


class _Stage(NamedTuple):
    graph: Graph
    wiring: Wiring
    lag: int
    """The rows by which its audio trails its input, where its form tells."""


def with_front_end(
    stages: Sequence[Original], front_end: StreamingFrontEnd, told: Told = NOTHING_TOLD, width: float = 1.0
) -> Variant:
    """Import a network's stages under a front end, and prove each."""
    parts = _told_by_stage(told, len(stages))
    frames = frames_of(front_end, told)
    steps = [original.step(frame) for original, frame in zip(stages, frames, strict=True)]
    _check_names(told, steps)
    done = [
        _imported(original, step, frame, own, front_end, stage)
        for stage, (original, step, frame, own) in enumerate(zip(stages, steps, frames, parts, strict=True))
    ]
    graph = done[0].graph if len(done) == 1 else side_by_side(done[0].graph, done[1].graph, SECOND_STAGE)
    if isinstance(front_end, PlainFrontEnd):
        front_end = _completed(front_end, done, told)
    elif done[0].lag:
        raise InputError(f"{stages[0].origin} looks ahead, which its front end cannot allow for")
    ports = sorted(graph.plain_outputs, key=lambda port: port.stage is None)
    graph = with_masks(replace(graph, outputs=list(dict.fromkeys([*ports, *graph.outputs]))))
    return Variant(with_unique_names(graph), width, front_end, wiring=tuple(each.wiring for each in done))


def frames_of(front_end: StreamingFrontEnd, told: Told) -> list[Frame]:
    """Describe what each stage gets at each of its audio inputs."""
    is_hop = isinstance(front_end, PlainFrontEnd) and front_end.io == "waveform" and not front_end.history
    shapes = enumerate(front_end.input_shapes)
    return [Frame(shape, 1 if stage or told.audio else front_end.channels, is_hop) for stage, shape in shapes]


def look_ahead_in(content: bytes, front_end: PlainFrontEnd) -> PlainFrontEnd:
    """Measure how far the network in a TFLite file holds the audio back, and make that part of the delay."""
    if front_end.io == "mask" and front_end.stages == 1:
        # Its mask meets the spectrum outside the network.
        return front_end
    samples = speech(front_end.sample_rate)
    # With an odd seed the references are silent, so an echo canceller lets the speech through.
    samples = with_channels(samples[: len(samples) // front_end.hop * front_end.hop], front_end, seed=1)
    measured = look_ahead_of(first_channel(samples), Runtime(content).frame_loop()(samples), front_end)
    known = front_end.look_ahead
    return front_end.looking_ahead(max(measured, known) if known else measured)


def with_look_ahead(variant: Variant) -> Variant:
    """Give a width the delay that is measured on it."""
    assert isinstance(variant.front_end, PlainFrontEnd)
    return replace(variant, front_end=look_ahead_in(write_tflite(variant), variant.front_end))


def _imported(
    original: Original, step: Step, frame: Frame, told: Told, front_end: StreamingFrontEnd, stage: int
) -> _Stage:
    origin, results = original.origin, [front_end.port_shapes[stage]]
    _refuse_forgetful_cells(step.graph, origin)
    if frame.shape == (front_end.fft_size,) and stage == front_end.stages - 1:
        results.append((front_end.hop,))
    graph, wiring = wired(step.graph, frame.shape, frame.channels, results, told, origin, stage)
    first, remarks = _first_values(original, step, graph, told)
    wiring.remarks += remarks
    own_states, sources = {past.name: new.name for past, new in graph.states}, graph.audio_inputs(stage)
    graph = with_unique_names(_tidied(split_states(starting_at(spelt_out(graph), first))))
    if not graph.audio_inputs(stage):
        raise InputError(f"{origin}: the output {wiring.audio_output!r} does not depend on the audio")
    # A port that the model never reads stays, so that the caller's channels and controls keep their places.
    graph.inputs = list(dict.fromkeys([*sources, *step.graph.named(told.control_names), *graph.inputs]))
    samples = trial_audio(front_end, (step.clip and step.clip.length) or 0)
    given = front_end.network_inputs(samples, stage, [port.shape for port in sources])
    frames = {port.name: values for port, values in zip(sources, given, strict=True)}
    features = features_for(sources, told.features) if told.features and not stage else None
    if features:
        values = streamed(converted(features, origin), {}, {}, frames)
        frames = {port.name: values[each.name] for port, each in zip(sources, features.outputs, strict=True)}
    for controls in _settings_to_try(told, first):
        prove_stream(origin, partial(original.new_call, frame), step.clip, own_states, first | controls, graph, frames)
    lag = step.clip.courses[wiring.audio_output].lag if step.clip else 0
    return _Stage(after(features, graph) if features else graph, wiring, lag * (1 if frame.is_hop else front_end.hop))


def _tidied(graph: Graph) -> Graph:
    return fold_activations(fold_scaling(divide_once(graph)))


def _settings_to_try(told: Told, first: Feed) -> Iterator[Feed]:
    yield {}
    own = [each for each in told.controls if each.name in first]
    for end in ("low", "high") if own else ():
        yield {each.name: np.full_like(first[each.name], getattr(each, end)) for each in own}


def _completed(front_end: PlainFrontEnd, stages: Sequence[_Stage], told: Told) -> PlainFrontEnd:
    """With what only the network tells."""
    controls, side_outputs = [], []
    for stage, ((graph, _, _), prefix) in enumerate(zip(stages, ("", SECOND_STAGE), strict=False)):
        names, masks = {port.name for port in graph.plain_inputs}, {mask.tensor for mask in masks_of(graph)}
        controls += [
            each.model_copy(update={"name": prefix + each.name}) for each in told.controls if each.name in names
        ]
        others = [port for port in graph.plain_outputs if port.stage is None and port not in masks]
        side_outputs += [SideOutput(name=prefix + port.name, size=port.size, stage=stage) for port in others]
    return front_end.model_copy(
        update={
            "controls": tuple(controls),
            "side_outputs": tuple(side_outputs),
            "gives_hop": not holds(stages[-1].graph.stage_outputs[0].shape, front_end.port_shapes[-1]),
            "look_ahead": sum(each.lag for each in stages),
            "mask_lag": stages[0].lag // front_end.hop * (front_end.io == "mask"),
        }
    )


def audio_by_stage(names: tuple[str, ...], stages: int) -> list[tuple[str, ...]]:
    """Share out what --audio names: the first stage's inputs, and then as many of the second's."""
    if len(names) % stages:
        raise InputError("with two stages, --audio names the first stage's audio inputs, and then the second's")
    count = len(names) // stages
    return [names[stage * count :][:count] for stage in range(stages)]


def _told_by_stage(told: Told, stages: int) -> list[Told]:
    return [replace(told, audio=names) for names in audio_by_stage(told.audio, stages)]


def _first_values(original: Original, step: Step, graph: Graph, told: Told) -> tuple[Feed, list[tuple[str, str]]]:
    """Those of the states and the controls, and what there is to say of them."""
    pasts = [past for past, _ in graph.states]
    if unpaired := graph.named(told.starts.keys() - {port.name for port in pasts}):
        raise InputError(f"--start names {unpaired[0].name!r}, which is not a state; for a setting, write --set")
    written = _starts_in(original.metadata, [past for past in pasts if past.name not in step.starts])
    given = {past.name: told.starts[past.name] for past in pasts if past.name in told.starts}
    first = {past.name: np.zeros(past.shape, np.float32) for past in pasts} | step.starts
    remarks = [(name, "starts as the file's metadata says") for name in written if name not in given]
    remarks += [(name, "starts as --start says") for name in given]
    remarks += [(name, held_remark(values)) for name, values in told.held.items() if name in step.inputs]
    for control in (each for each in told.controls if graph.named([each.name])):
        given[control.name] = np.array(control.value)
        remarks.append(
            (control.name, f"is a control from {control.low:g} to {control.high:g}, and {control.value:g} at first")
        )
    for port in graph.named(values := written | given):
        first[port.name] = spread_over(values[port.name], port.shape, port.name, original.origin).astype(np.float32)
    return first, remarks


def _starts_in(metadata: Mapping[str, str], pasts: list[Tensor]) -> Feed:
    """A key such as `level_init` starts the state of that name. A model's only state takes all such lists in turn."""
    lists = {}
    for key, text in metadata.items():
        if (found := START_KEY.fullmatch(key)) and re.fullmatch(r"[\s\[]*[-+]?[\d.][-+\d.eE,\s\]]*", text):
            lists[name_words(found[1])] = np.array(
                re.findall(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", text), np.float32
            )
    starts = {past.name: lists.pop(name_words(past.name)) for past in pasts if name_words(past.name) in lists}
    if lists and len(pasts) == 1 and not starts and (joined := np.concatenate([*lists.values()])).size <= pasts[0].size:
        return {pasts[0].name: np.pad(joined, (0, pasts[0].size - joined.size))}
    return starts


def _lateness(step: Step) -> Iterator[tuple[str, str]]:
    for name, (_, rows, lag) in step.clip.courses.items() if step.clip else ():
        if lag:
            yield name, f"comes {lag / rows:g} frames late, since the model looks ahead"


def _check_names(told: Told, steps: Sequence[Step]) -> None:
    inputs = {name for step in steps for name in step.inputs}
    outputs = {port.name for step in steps for port in step.graph.plain_outputs}
    named = {"--state": told.states, "--audio": told.audio, "--set": [*told.held, *told.control_names]}
    named |= {"--shape": told.shapes, "--start": told.starts, "--calib": told.arrays or ()}
    checks = [(flag, names, inputs, "input") for flag, names in named.items()]
    for flag, names, known, side in (*checks, ("--state", told.states.values(), outputs, "output")):
        if unknown := [name for name in names if name not in known]:
            raise InputError(
                f"{flag} names the {side} {unknown[0]!r}, but the model's are {some_of(sorted(known), 20)}"
            )


def _refuse_forgetful_cells(graph: Graph, origin: str) -> None:
    """Readers fold constants, so only a recurrent layer that takes one turn from a fixed state multiplies one."""
    for node in graph.nodes:
        if node.op == "dense" and node.inputs[0].data is not None and not node.loop:
            raise InputError(
                f"{origin}: the recurrent layer {node.name.partition('#')[0]!r} has no state input, so it would forget "
                "each frame; give --shape with several frames along the axis of time, export the model with its state "
                "as an input and an output, or name it as module:factory"
            )
