"""Enhances a file or a folder of them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Literal

from ...audio.files import find_audio, has_over_16_bits, rate_of
from ...audio.front_ends.base import BaseFrontEnd
from ...audio.front_ends.rates import at_rate, rate_for_file
from ...audio.streaming import FrameLoop, enhance_file
from ...core.atomic import remove_leftover_drafts
from ...core.errors import InputError
from ...core.progress import NOTICES, Progress, silent
from ...core.seals import check_replaceable
from ...firmware_harness.runners.real_time import DoubleBuffer
from ...firmware_harness.targets.devices import Device
from ..loading.build import build
from ..loading.load import find_source, load
from ..loading.model import Loaded, Model, Quantized
from ..loading.quantize import quantized
from ..loading.systems import firmware_systems, float_systems
from ..measure.real_time import real_time_stream
from ..report.results import VariantReport
from ..settings import Settings
from .frame_log import Columns, FrameLog, Watcher, frame_log, probe_columns, side_output_columns

Runtime = Literal["firmware", "float"]


def enhance(
    settings: Settings,
    source: Path,
    target: Path,
    runtime: Runtime = "firmware",
    progress: Progress = silent,
    probes_csv: Path | None = None,
    on_dropouts: Callable[[Path, int, int], object] | None = None,
    side_outputs_csv: Path | None = None,
) -> list[Path]:
    """Enhance a file or a folder.

    At the widest chosen width. Names, rate, channels, length and timing are kept, but a model of several channels
    gives one. Returns the audio written. Each file goes through the product's rate. If none is set, one at a higher
    rate than the model's goes through the nearest that keeps its treble.

    With `on_dropouts`, the settings' device sets the pace: a frame that it would finish late is silent. That is called
    with each output, its late frames and all its frames.
    """
    find_source(settings)
    jobs = _jobs(source, target)
    loaded = load(settings, progress)
    front_end = loaded.require_front_end()
    model = quantized(loaded, progress) if runtime == "firmware" else None
    if model is None:
        loaded.require_floats()
    # Only firmware that streams has probes and a pace.
    streaming = model if model and not model.blocks else None
    device = None
    if on_dropouts is not None:
        from ..measure.measuring import ready_device

        if streaming is None or (device := ready_device(settings)).clock_mhz is None:
            raise InputError(
                "playing in real time needs the firmware of a model that streams, and a part or a --clock-mhz"
            )
    tables = _tables(streaming, front_end, probes_csv, side_outputs_csv)
    if tables and on_dropouts is not None:
        raise InputError("--probes-csv and --side-outputs-csv need every frame, so they do not go with --device")
    if taken := [path for path in tables if path.resolve() in map(Path.resolve, (*jobs, *jobs.values()))]:
        raise InputError(f"{taken[0]} is one of the audio files")
    players = _Players(model or loaded, device, progress)
    with ExitStack() as opened:
        logs = [
            opened.enter_context(frame_log(path, columns, front_end.frame_seconds)) for path, columns in tables.items()
        ]
        for done, (noisy, enhanced) in enumerate(jobs.items()):
            progress("enhance", done, len(jobs))
            name = noisy.relative_to(source).as_posix() if source.is_dir() else noisy.name
            watchers, buffers = _watchers(logs, name), list[DoubleBuffer]()
            rate = loaded.product_rate or _rate_for(noisy, front_end)
            if model:
                new_loop = players.firmware_loops(rate, 32 if has_over_16_bits(noisy) else 16, watchers, buffers)
            else:
                new_loop = partial(_watched_loop, players.in_float(rate), watchers) if logs else players.in_float(rate)
            enhance_file(noisy, enhanced, new_loop, at_rate(front_end, rate), saturates=model is not None)
            if on_dropouts is not None:
                on_dropouts(enhanced, sum(each.dropped for each in buffers), sum(each.frames for each in buffers))
    progress("enhance", len(jobs), len(jobs))
    return list(jobs.values())


def _tables(
    model: Quantized | None, front_end: BaseFrontEnd, probes: Path | None, side_outputs: Path | None
) -> dict[Path, Columns]:
    tables = {}
    if probes is not None:
        if model is None or model.probes is None:
            raise InputError("--probes-csv needs the firmware of a model that has probes; `stapes probe` fits them")
        tables[probes] = probe_columns(model.probes)
    if side_outputs is not None:
        if not front_end.side_outputs or (probes and probes.resolve() == side_outputs.resolve()):
            raise InputError("--side-outputs-csv needs a model that has side outputs, and a file of its own")
        tables[side_outputs] = side_output_columns(front_end.side_outputs)
    return tables


def _watchers(logs: Sequence[FrameLog], name: str) -> Iterator[Watcher | None]:
    def show(watchers: Sequence[Watcher], ports: object) -> None:
        for watch in watchers:
            watch(ports)

    channels = zip(*(log.watchers(name) for log in logs), strict=True)
    return (partial(show, each) for each in channels) if logs else itertools.repeat(None)


def _watched_loop(new_loop: Callable[..., FrameLoop], watchers: Iterator[Watcher | None]) -> FrameLoop:
    return new_loop(watch=next(watchers))


def _rate_for(path: Path, front_end: BaseFrontEnd) -> int | None:
    """None stands for the model's own rate."""
    own = rate_of(path)
    rate = rate_for_file(front_end, own)
    if rate < own:
        NOTICES.info(
            f"{path} goes through {rate} Hz, the highest rate that suits the model, and keeps nothing above half that."
        )
    return rate if rate != front_end.sample_rate else None


class _Players:
    """Makes a model's frame loops at any rate. Each is built once, when a file first needs it."""

    def __init__(self, model: Loaded, device: Device | None, progress: Progress) -> None:
        self._model, self._device, self._progress = model, device, progress
        self._built, self._paced = cache(self._build), cache(self._measure)
        self.in_float = cache(self._float_loops)

    def firmware_loops(
        self, rate: int | None, bits: Literal[16, 32], watchers: Iterator[Watcher | None], buffers: list[DoubleBuffer]
    ) -> Callable[[], FrameLoop]:
        """Each loop that a device paces adds its buffer to `buffers`."""
        model, paced = self._built(rate, bits), self._paced(rate)
        if model.blocks:
            return next(iter(firmware_systems(model).values()))()

        def new_loop() -> FrameLoop:
            if paced is None:
                return model.host.stream(0, next(watchers))
            stream = real_time_stream(model, model.host, 0, paced)
            buffers.append(stream.buffer)
            return stream

        return new_loop

    def _float_loops(self, rate: int | None) -> Callable[..., FrameLoop]:
        return next(iter(float_systems(replace(self._model, product_rate=rate)).values()))()

    def _build(self, rate: int | None, bits: Literal[16, 32]) -> Model:
        assert isinstance(self._model, Quantized)
        return build(replace(self._model, product_rate=rate), bits)

    def _measure(self, rate: int | None) -> VariantReport | None:
        if self._device is None:
            return None
        from ..measure.measuring import measure

        return measure(self._built(rate, 16), self._device, self._progress).variants[0]


def _jobs(source: Path, target: Path) -> dict[Path, Path]:
    if not source.exists():
        raise InputError(f"{source} does not exist")
    if not source.is_dir():
        jobs = {source: target / source.name if target.is_dir() else target}
    elif target.is_file():
        raise InputError(f"{source} is a folder, so {target} must be one too")
    else:
        # An output folder inside the input folder holds earlier results, not input.
        is_inside = source.resolve() in target.resolve().parents
        found = (path for path in find_audio(source) if not (is_inside and target.resolve() in path.resolve().parents))
        jobs = {path: target / path.relative_to(source) for path in found}
    inputs = {path.resolve() for path in jobs}
    for output in jobs.values():
        if output.resolve() in inputs:
            raise InputError(f"the output would overwrite the input {output}")
        check_replaceable(output)
    remove_leftover_drafts(jobs.values())
    return jobs
