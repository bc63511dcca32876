"""Finds the tensors that no integer range can hold, because a stream that goes on long enough takes them anywhere.

A frame counter is one, and so is a running sum. Calibration's few seconds would give them far too little room.
"""

from collections.abc import Callable

import numpy as np

from ...export.tflite.runtime import Feed
from ..rewrite.scales import HEADROOM, Span
from .exposing import Watcher
from .recording import Recorder

REPEATS = 4
"""Of one second. A state that forgets is the same after each, and one that adds up has moved on by as much again."""
STEADY_RATIOS = (0.8, 1.25)
LEAST_DRIFT = 1e-4
HORIZON_SECONDS = 3600
SHARE_OF_WAY = 3 / 4
"""A state that nears a limit is taken this far, so that it still moves."""
STOPPED = 1 / 8
"""Of its early speed."""
RETREATS = 8
AUDIBLE_POWER = 1e-4
VANISHED = 1 / 8


Play = Callable[[Watcher, Feed], np.ndarray]
"""Plays about a second from some states, and gives the output."""


def unbounded_tensors(recording: Recorder, play: Play) -> set[str]:
    """Find the tensors that outgrow any range.

    By role. Empty unless holding the states within their calibrated range would be heard.
    """
    exposed, spans, states = recording.exposed, recording.spans, dict[str, np.ndarray]()

    def keep_states(stage: int, feed: Feed, _values: np.ndarray) -> None:
        states.update({past.name: feed[past.name] for past, _ in exposed.stages[stage].states})

    seen = list[Feed]()
    for _ in range(REPEATS):
        play(keep_states, dict(states))
        seen.append(dict(states))
    late = {name: _extrapolated(np.array([each[name] for each in seen])) for name in states}
    for _ in range(RETREATS):
        if all(np.array_equal(late[name], _held(late[name], spans[name]), equal_nan=True) for name in states):
            return set()
        # At a value that it cannot reach, a bounded state such as a GRU's falls back, or shuts its own gate.
        play(keep_states, late)
        is_too_far = {name: _has_stopped(seen[-1][name] - seen[-2][name], states[name] - late[name]) for name in states}
        if not any(each.any() for each in is_too_far.values()):
            break
        late = {name: np.where(is_too_far[name], (late[name] + 3 * seen[-1][name]) / 4, late[name]) for name in states}
    held = {name: _held(values, spans[name]) for name, values in late.items()}
    peaks = exposed.filled(0)

    def keep_peaks(stage: int, _feed: Feed, values: np.ndarray) -> None:
        np.fmax(peaks[stage], np.abs(values), out=peaks[stage])

    wanted, actual = play(keep_peaks, late), play(lambda *_: None, held)
    if np.square(actual - wanted).sum() <= AUDIBLE_POWER * np.square(wanted).sum():
        return set()
    return {
        name
        for columns, peak in zip(exposed.columns, peaks, strict=True)
        for name, own in columns.items()
        if not VANISHED * np.abs(spans[name]).max() <= peak[own].max() <= HEADROOM * np.abs(spans[name]).max()
    }


def _held(values: np.ndarray, span: Span) -> np.ndarray:
    return values.clip(*np.multiply(span, HEADROOM)).astype(np.float32)


def _has_stopped(early_move: np.ndarray, late_move: np.ndarray) -> np.ndarray:
    return late_move * np.sign(early_move) < STOPPED * np.abs(early_move)


def _extrapolated(values: np.ndarray) -> np.ndarray:
    """From a state after each repeat, to where it will be at the horizon."""
    moves = np.diff(values.astype(np.float64), axis=0)
    with np.errstate(all="ignore"):
        ratios = moves[1:] / moves[:-1]
        is_steady = ((STEADY_RATIOS[0] < ratios) & (ratios < STEADY_RATIOS[1])).all(axis=0)
        is_steady &= np.abs(moves[-1]) > LEAST_DRIFT * np.abs(values[-1])
        repeats = np.minimum(SHARE_OF_WAY * ratios[-1] / (1 - np.minimum(ratios[-1], 1)), HORIZON_SECONDS)
    return (values[-1] + np.where(is_steady, moves[-1] * repeats, 0)).astype(np.float32)
