"""What a model gives for each frame besides the audio, as CSV: its probes, or its side outputs."""

import csv
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ...audio.front_ends.ports import SideOutput
from ...core.atomic import remove_leftover_drafts, replacing
from ...core.seals import check_replaceable, seal
from ...core.tables import as_text
from ...graph.gating.probes import ONE, Probes

PLACE_COLUMNS = ("file", "channel", "seconds")

Watcher = Callable[[Any], None]
"""Sees the network's outputs in some frames, each by its name as (frames, values)."""


class Columns(NamedTuple):
    """Their names, and what makes their rows from the network's outputs."""

    names: list[str]
    rows: Callable[[Any], Iterable[Sequence[object]]]


def probe_columns(probes: Probes) -> Columns:
    """Each target with labels also gets a column for the one that wins."""
    targets, labels = (
        [each.target for each in probes.outputs],
        np.array([as_text(each.label) for each in probes.outputs]),
    )
    contests = {
        name: [at for at, each in enumerate(targets) if each == name] for name in targets if targets.count(name) > 1
    }

    def rows(ports: Any) -> Iterator[list[object]]:
        values = ports["probes"][:, : len(targets)] / ONE
        winners = [labels[own][values[:, own].argmax(axis=1)].tolist() for own in contests.values()]
        return ([*row, *won] for row, *won in zip(values.round(3).tolist(), *winners, strict=True))

    return Columns([*(each.name for each in probes.outputs), *contests], rows)


def side_output_columns(outputs: Sequence[SideOutput]) -> Columns:
    """An output of several values has a column for each."""
    names = [each.name + f"[{at}]" * (each.size > 1) for each in outputs for at in range(each.size)]
    return Columns(names, lambda ports: np.char.mod("%.7g", np.hstack([ports[each.name] for each in outputs])).tolist())


class FrameLog:
    """A row's time is where its frame ends."""

    def __init__(self, file: IO[str], columns: Columns, frame_seconds: float) -> None:
        self._writer, self._rows, self._frame_seconds = csv.writer(file), columns.rows, frame_seconds
        self._writer.writerow([*PLACE_COLUMNS, *map(as_text, columns.names)])

    def watchers(self, name: str) -> Iterator[Watcher]:
        """One for each of a file's channels."""
        for channel in itertools.count():
            yield partial(self._write, [as_text(name), channel], itertools.count(1))

    def _write(self, place: list[str | int], frames: Iterator[int], ports: Any) -> None:
        for row in self._rows(ports):
            self._writer.writerow([*place, round(next(frames) * self._frame_seconds, 4), *row])


@contextmanager
def frame_log(path: Path, columns: Columns, frame_seconds: float) -> Iterator[FrameLog]:
    """Open the CSV file, which appears only if the run ends well."""
    check_replaceable(path)
    remove_leftover_drafts([path])
    with replacing(path) as draft:
        with draft.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
            yield FrameLog(file, columns, frame_seconds)
        seal(draft)
