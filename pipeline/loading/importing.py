"""Turns a user's own model into float TFLite files, one for each width, and caches them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...audio.front_ends.features import FrontEnd
from ...audio.front_ends.plain import LARGEST_FRAME, PlainFrontEnd
from ...core.cache import cached_folder, source_digest
from ...core.errors import InputError
from ...core.formats import parse_json
from ...core.progress import NOTICES, Progress
from ...export.factory import Factory
from ...export.foreign import bare, frames_of, with_front_end, with_look_ahead
from ...export.original import Original
from ...export.tflite import quantized
from ...export.tflite.original import TfliteOriginal
from ...export.tflite.writer import write_tflite
from ...export.transforms import without_transforms
from ...export.variant import METADATA_KEY, Description, Variant, width_name
from ...export.wiring import Told
from ...graph.passes.windows import with_sliding_windows
from ..settings import Settings
from .front_ends import NEEDED, flags_in_file, front_end_of, missing_flags, spectral_forms, stated_flags
from .locating import Source
from .widths import write_widths

if TYPE_CHECKING:
    from ...export.torch.original import Tuner


class Importer:
    """`sources` are a model's stages."""

    def __init__(
        self, sources: Sequence[Source], settings: Settings, told: Told, progress: Progress, tune: Tuner | None = None
    ) -> None:
        self._settings, self._told, self._progress = settings, told, progress
        self._stages = [_originals(source, told, progress, tune) for source in sources]
        if self._stages[0].keys() != self._stages[-1].keys():
            raise InputError("both stages must have the same widths")
        self._first = next(iter(self._stages[0].values()))

    def widths(self) -> list[Path]:
        """Import it under the front end that the settings and its file give it, or else under none."""
        settings, stated = self._settings, stated_flags(self._settings)
        if METADATA_KEY in self._first.metadata:
            return self._described(parse_json(Description, self._first.metadata[METADATA_KEY], self._first.origin))
        if settings.io == "none" or self._told.arrays is not None:
            return self._bare()
        found = {} if stated.keys() >= {*NEEDED, "rate"} else flags_in_file(self._first, stated, settings)
        is_whole = (flags := found | stated).keys() >= {*NEEDED}
        is_spectral = is_whole and any(spectral_forms(*self._first.port_shapes(), settings.channels or 1))
        if (
            not is_spectral
            and stated.get("io") != "waveform"
            and (paths := self._with_own_transforms(flags.get("rate")))
        ):
            return paths
        if is_whole:
            if taken := [f"--{name} {found[name]}" for name in (*NEEDED, "rate") if name in found.keys() - stated]:
                NOTICES.info(f"From {self._first.origin} itself: {' '.join(taken)}.")
            return self._imported(front_end_of(flags, settings))
        if stated or settings.second_stage or settings.channels or settings.audio or settings.features:
            raise InputError(f"{missing_flags(flags)}{self.advice()}")
        return self._bare()

    def advice(self) -> str:
        """Say which flags a short trial finds, as the end of an error's message."""
        from .trial import advice_on_flags

        if len(self._stages) > 1:
            return ""
        return advice_on_flags(self._first, stated_flags(self._settings), self._settings, self._told)

    def _with_own_transforms(self, rate: int | None) -> list[Path]:
        """Empty unless the model takes plain audio, and has a transform at each end."""
        if len(self._stages) > 1 or not (hop := self._first.own_hop()) or hop % 2 or not 16 <= hop <= LARGEST_FRAME:
            return []
        flags = {"io": "waveform", "fft": hop, "hop": hop, "window": "none", "rate": rate or 16000}
        front_end, is_enhancer = front_end_of(flags, self._settings), self._first.has_transform()
        # Such a model keeps transforms that cannot be cut out, unless flags ask for another front end.
        may_stay_whole = is_enhancer and stated_flags(self._settings).keys() <= {"rate"}

        def variant(width: float) -> Variant | None:
            try:
                cut = without_transforms(whole := self._whole(front_end, width))
                return with_look_ahead(cut or whole) if cut or may_stay_whole else None
            except InputError:
                if is_enhancer:
                    raise
                return None

        return self._cached([f"a guess, {may_stay_whole=}", *self._key(front_end)], variant)

    def _described(self, description: Description) -> list[Path]:
        """An ONNX file that Stapes wrote of a network that it trained."""
        front_end, told = description.front_end, replace(self._told, states=dict(description.states))
        assert isinstance(front_end, FrontEnd)

        def variant(_width: float) -> Variant:
            whole = with_front_end([self._first], front_end, told, description.width)
            return replace(whole, graph=with_sliding_windows(whole.graph))

        return self._cached(self._key(None), variant)

    def _bare(self) -> list[Path]:
        def convert(folder: Path) -> None:
            for width, original in self._stages[0].items():
                is_untold = self._told.identity == Told().identity
                content = original.as_it_is() if isinstance(original, TfliteOriginal) and is_untold else None
                (folder / f"{width_name(width)}.tflite").write_bytes(
                    content or write_tflite(bare(original, self._told, width))
                )

        return list(cached_folder("export", self._key(None), convert).iterdir())

    def _imported(self, front_end: PlainFrontEnd) -> list[Path]:
        def variant(width: float) -> Variant:
            whole = self._whole(front_end, width)
            return with_look_ahead(without_transforms(whole) or whole)

        return self._cached(self._key(front_end), variant)

    def _whole(self, front_end: PlainFrontEnd, width: float) -> Variant:
        return with_front_end([stage[width] for stage in self._stages], front_end, self._told, width)

    def _cached(self, key: list[str | bytes], variant: Callable[[float], Variant | None]) -> list[Path]:
        """The file of each width. Empty if one has no variant."""

        def convert(folder: Path) -> None:
            variants, count = list[Variant](), len(self._stages[0])
            for width in self._stages[0]:
                self._progress("export", len(variants), count)
                if (made := variant(width)) is None:
                    return
                variants.append(made)
            if len({(each.front_end, *(past.name for past, _ in each.graph.states)) for each in variants}) > 1:
                raise InputError(
                    f"the widths of {self._first.origin} must have the same states and delay, "
                    "or they could not share one stream"
                )
            write_widths(variants, folder)
            self._progress("export", count, count)

        return list(cached_folder("export", key, convert).iterdir())

    def _key(self, front_end: PlainFrontEnd | None) -> list[str | bytes]:
        key: list[str | bytes] = [repr(front_end), self._told.identity, source_digest("audio", "graph", "export")]
        for stage, frame in zip(self._stages, frames_of(front_end, self._told) if front_end else [None], strict=False):
            for width, original in stage.items():
                key += [repr(width), original.origin, original.identity(frame)]
        return key


def quantized_with_front_end(path: Path, settings: Settings, told: Told) -> list[Path]:
    """Give a user's quantized file the front end that the settings state."""
    if not (flags := stated_flags(settings)).keys() >= {*NEEDED}:
        raise missing_flags(flags)
    front_end, content = front_end_of(flags, settings), path.read_bytes()

    def describe(folder: Path) -> None:
        (folder / f"{width_name(1)}.tflite").write_bytes(quantized.with_front_end(content, path.name, front_end, told))

    key = [repr(front_end), told.identity, source_digest("audio", "graph", "export"), path.name, content]
    return list(cached_folder("export", key, describe).iterdir())


def _originals(source: Source, told: Told, progress: Progress, tune: Tuner | None) -> dict[float, Original]:
    """By width. A file is known by its name alone, since that is stored in what is exported."""
    if isinstance(source, Factory):
        progress("export", 0, 1)
        from ...export.torch.factory import build_models
        from ...export.torch.original import TorchOriginal

        return {width: TorchOriginal(model, told, tune) for width, model in build_models(source).items()}
    if source.suffix.lower() == ".onnx":
        from ...export.onnx.file import load_onnx
        from ...export.onnx.original import OnnxOriginal

        return {1.0: OnnxOriginal(load_onnx(source), source.name, told)}
    if source.suffix.lower() == ".tflite":
        return {1.0: TfliteOriginal(source.read_bytes(), source.name, told)}
    progress("export", 0, 1)
    from ...export.keras.reader import keras_original

    return {1.0: keras_original(source, told)}
