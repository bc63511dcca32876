"""Shows that an imported graph computes what its original does, or refuses it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from ..audio import BUNDLED_AUDIO
from ..audio.channels import with_channels
from ..audio.files import read_mono
from ..audio.front_ends.base import BaseFrontEnd
from ..audio.mixing import SPEECH_RMS, active_rms, amplitude
from ..core.errors import InputError, ToolError
from ..graph.ir import Graph, Shape
from .original import Call, Clip, streamed
from .tflite.runtime import Feed, call_in_litert
from .tflite.writer import write_tflite
from .variant import Variant

TOLERANCE = 1e-3
"""Of a result's largest value. Rounding stays far below it, and a misread op far above."""
NUDGE = 1e-6
NUDGES_ALLOWED = 30
"""Some models magnify rounding. They may differ by this many times what a nudge to their input does."""
STRETCHES = (("usual", 0), ("quiet", -40), ("loud", 20), ("silent", -np.inf), ("usual", 0))
STRETCH_FRAMES = 20


def speech(sample_rate: int) -> np.ndarray:
    """Read noisy speech at the usual level, with a hiss that reaches every bin."""
    samples = read_mono(BUNDLED_AUDIO / "calibration" / "3_water.flac", sample_rate)
    hiss = np.random.default_rng(0).normal(0, SPEECH_RMS * amplitude(-40), len(samples))
    return (samples * (SPEECH_RMS / active_rms(samples)) + hiss).astype(np.float32)


def trial_audio(front_end: BaseFrontEnd, least_frames: int = 0) -> np.ndarray:
    """Make speech at each level of `STRETCHES` in turn, after the silence that comes before a stream."""
    length = max(STRETCH_FRAMES + front_end.fft_size // front_end.hop, -(-least_frames // len(STRETCHES)))
    gains = np.repeat([amplitude(level) for _, level in STRETCHES], length * front_end.hop)
    heard = with_channels(np.resize(speech(front_end.sample_rate)[front_end.sample_rate // 2 :], len(gains)), front_end)
    return np.concatenate([front_end.silence(front_end.history), (heard.T * gains).T.clip(-1, 1)], dtype=np.float32)


def trial_frames(shapes: Mapping[str, Shape], least_frames: int = 0) -> Feed:
    """Make positive frames at those levels, for a network whose inputs could be anything."""
    length, rng = max(STRETCH_FRAMES, -(-least_frames // len(STRETCHES))), np.random.default_rng(0)
    gains = np.repeat([amplitude(level) for _, level in STRETCHES], length)
    return {
        name: (rng.uniform(0.05, 1, (len(gains), *shape)).T * gains).T.astype("f4") for name, shape in shapes.items()
    }


def prove_stream(
    origin: str,
    new_call: Callable[[], Call],
    clip: Clip | None,
    states: Mapping[str, str],
    first: Feed,
    graph: Graph,
    frames: Feed,
) -> None:
    """Refuse a graph that differs from its original over a stream of `frames`, at the levels of `STRETCHES`.

    `states` are the original's own pairs. `first` starts them, and holds its controls. The graph's start at zero.
    """
    own_states, call = {past.name: new.name for past, new in graph.states}, converted(graph, origin)
    own_first = {port.name: first[port.name] for port in graph.plain_inputs if port.name not in frames}
    own_first |= {past.name: np.zeros(past.shape, np.float32) for past, _ in graph.states}
    count = len(next(iter(frames.values())))
    length = (clip and clip.length) or count
    blocks = [slice(start, start + length) for start in range(0, count - length + 1, length)]

    def in_blocks(run: Callable[[Feed], Feed], given: Feed) -> Feed:
        parts = [run({name: values[block] for name, values in given.items()}) for block in blocks]
        return {port.name: np.concatenate([each[port.name] for each in parts]) for port in graph.plain_outputs}

    def as_written(given: Feed) -> Feed:
        return clip.run(new_call(), first, given) if clip else streamed(new_call(), states, first, given)

    def first_miss(given: Feed) -> tuple[str, np.ndarray] | None:
        wanted, actual = in_blocks(as_written, given), in_blocks(partial(streamed, call, own_states, own_first), given)

        def sensitivity(name: str) -> np.ndarray:
            return in_blocks(as_written, {key: _nudged(values) for key, values in given.items()})[name] - wanted[name]

        for name, values in wanted.items():
            if not np.isfinite(values.reshape(len(values), -1)).all(axis=1).any():
                raise InputError(f"{origin} gives NaN or infinite values at {name!r} for all that was tried")
            if (errors := _misses(actual[name], values, partial(sensitivity, name))).any():
                return name, errors
        return None

    # A comparison that falls within rounding of a tie may go either way, but not at two levels.
    if not (miss := first_miss(frames)) or not first_miss(
        {name: each * np.float32(1.01) for name, each in frames.items()}
    ):
        return
    if clip:
        raise carries_the_past(origin)
    frame = int(np.flatnonzero(miss[1])[0])
    raise ToolError(
        f"converting {origin} changed its output {miss[0]!r} by {miss[1][frame]:.2g}, "
        f"on {STRETCHES[frame * len(STRETCHES) // count][0]} audio; nothing was written"
    )


def carries_the_past(origin: str) -> InputError:
    """Make the error for a model whose frames cannot be run one at a time."""
    return InputError(
        f"{origin} takes many frames at once, and frame by frame it differs from its output on a whole clip; "
        "export its step for one frame, with what it keeps from earlier frames as inputs and outputs"
    )


def prove_step(origin: str, call: Call, graph: Graph) -> None:
    """Refuse a graph that differs from its original in one step.

    For a network with no front end, whose inputs could be anything.
    """
    calls = [(feed, call(feed)) for feed in _trial_feeds({port.name: port.shape for port in graph.inputs})]
    prove_calls(origin, converted(graph, origin), calls)


def prove_calls(origin: str, call: Call, calls: Sequence[tuple[Feed, Feed]]) -> None:
    """Hold `call` against the original's outputs for some inputs."""
    for feed, wanted in calls:
        actual, nudged = call(feed), call({name: _nudged(values) for name, values in feed.items()})
        for name, values in actual.items():
            if error := _misses(values[None], wanted[name][None], partial(np.abs, nudged[name] - values)).item():
                raise ToolError(f"converting {origin} changed its output {name!r} by {error:.2g}; nothing was written")
    if not any(all(np.isfinite(values).all() for values in wanted.values()) for _, wanted in calls):
        raise InputError(f"{origin} gives NaN or infinite values for every input that was tried")


def is_close(actual: np.ndarray, wanted: np.ndarray, tolerance: float = TOLERANCE) -> bool:
    """Tell whether two results agree, within a share of the larger values."""
    most = tolerance * np.nan_to_num(np.abs(wanted), posinf=0).max(initial=0)
    return actual.shape == wanted.shape and np.allclose(actual, wanted, 0, most, equal_nan=True)


def _trial_feeds(shapes: Mapping[str, Shape]) -> Iterator[Feed]:
    """Make inputs that are positive, then of either sign and quiet, usual, loud and silent."""
    rng = np.random.default_rng(0)
    yield {name: rng.uniform(0.05, 1, shape).astype(np.float32) for name, shape in shapes.items()}
    for level in (0.01, 1, 10, 0):
        yield {name: np.asarray(rng.normal(0, level, shape), np.float32) for name, shape in shapes.items()}


def _nudged(values: np.ndarray) -> np.ndarray:
    """A zero among other values moves too, since a phase can flip there."""
    noise = np.random.default_rng(0).normal(0, NUDGE, values.shape)
    least = np.abs(values).min(axis=tuple(range(1, values.ndim)), keepdims=True, initial=np.inf, where=values != 0)
    return np.asarray(values + noise * np.where(values != 0, values, np.nan_to_num(least, posinf=0)), np.float32)


def _misses(actual: np.ndarray, wanted: np.ndarray, sensitivity: Callable[[], np.ndarray]) -> np.ndarray:
    """For each frame its largest error, or zero if that is rounding. Where the original has no number, any serves."""
    if actual.size != wanted.size:
        return np.full(len(actual), np.inf)
    actual, wanted = (each.reshape(len(wanted), -1).astype(np.float64) for each in (actual, wanted))
    is_number = np.isfinite(wanted).all(axis=1, keepdims=True)

    def largest(values: np.ndarray) -> np.ndarray:
        return np.where(is_number, np.nan_to_num(np.abs(values), nan=np.inf), 0).max(axis=1)

    with np.errstate(invalid="ignore"):
        errors, sizes = largest(actual - wanted), largest(wanted)
        allowed = TOLERANCE * (sizes + TOLERANCE * sizes.max()) + 1e-6
        if (errors > allowed).any():
            allowed += NUDGES_ALLOWED * np.maximum.accumulate(
                largest(np.nan_to_num(sensitivity(), posinf=0).reshape(wanted.shape))
            )
    return np.where(errors > allowed, errors, 0)


def converted(graph: Graph, origin: str) -> Call:
    """Load a graph into LiteRT."""
    try:
        return call_in_litert(write_tflite(Variant(graph)))
    except (RuntimeError, ValueError) as error:
        raise ToolError(f"LiteRT cannot run the conversion of {origin}: {str(error).splitlines()[0]}") from error
