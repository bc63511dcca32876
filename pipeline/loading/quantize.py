"""Quantizes a loaded model as its settings ask, through the cache. The heavy imports wait for a miss."""

import importlib.metadata
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...audio import BUNDLED_AUDIO
from ...audio.channels import with_channels
from ...audio.front_ends.plain import PlainFrontEnd
from ...core.cache import cached_folder, source_digest
from ...core.errors import InputError
from ...core.formats import parse_json, read_text
from ...core.progress import NOTICES, Progress, silent
from ...export.precision_report import BARE_TOLERANCE_DB, DEFAULT_TOLERANCE_DB
from ...export.tflite.runtime import Feed
from ...export.variant import Variant
from ...graph.gating.masks import masks_of
from ...graph.gating.probes import Probes, fingerprint
from ..commands.folder import PROBES_FILE
from .load import importer_of
from .locating import own_file
from .model import FRONT_END_FLAGS, Loaded, Quantized, Stored, chosen_widths, read_widths
from .telling import calibration_frames, told_by
from .widths import write_widths

if TYPE_CHECKING:
    from ...quantize.search import Study

FORCED_TYPES = {"int8": "int8", "int16x8": "int16"}

type Studies = dict[tuple[bytes | str, ...], Study]
"""By all that each depends on."""


def quantized(loaded: Loaded, progress: Progress = silent, studies: Studies | None = None) -> Quantized:
    """Quantize the chosen widths, unless they came quantized. `studies` keeps the calibration for another tolerance."""
    widths = loaded.already_quantized
    if not widths:
        # All widths are calibrated together, so that a width's integers do not depend on which were asked for.
        folder = _cached_widths(loaded, progress, {} if studies is None else studies)
        widths = chosen_widths(read_widths(list(folder.iterdir())), loaded.settings)
    return Quantized(**vars(loaded), quantized=widths, probes=_probes(loaded, widths))


def _probes(loaded: Loaded, widths: list[Stored]) -> Probes | None:
    """Those that the settings name, or else the model's own, if they still fit it."""
    given = loaded.settings.probes
    if (path := given or own_file(loaded.source, PROBES_FILE)) is None:
        return None
    path = path / PROBES_FILE if path.is_dir() else path
    probes = parse_json(Probes, read_text(path), path)
    gates = sum(mask.tensor.size for mask in masks_of(widths[0].variant.graph))
    fitted = {name: width.fingerprint for name, width in probes.widths.items()}
    if (
        max(probes.gates) < gates
        and all(each.variant.name in fitted for each in widths)
        and all(fitted[each.variant.name] == fingerprint(each.variant.graph) for each in loaded.floats)
    ):
        return probes
    if given:
        raise InputError(f"{path} was fitted on another model, other widths or another --max-open")
    return None


def _cached_widths(loaded: Loaded, progress: Progress, studies: Studies) -> Path:
    settings = loaded.settings
    variants = [each.variant for each in loaded.all_floats]
    key: list[bytes | str] = [source_digest("audio", "graph", "export", "quantize")]
    key += (each.path.read_bytes() for each in loaded.all_floats)
    key += map(
        importlib.metadata.version,
        ("nncf", "numpy", "onnxruntime", "ai-edge-litert", "scipy", *["torch"] * bool(settings.fine_tune)),
    )
    clips = calibration(loaded)
    forced = FORCED_TYPES.get(settings.precision or "auto")
    by_layer = settings.layer_precisions or {}
    usual_db = BARE_TOLERANCE_DB if isinstance(clips, dict) else DEFAULT_TOLERANCE_DB
    tolerance_db = usual_db if settings.tolerance_db is None else settings.tolerance_db

    def quantize(folder: Path) -> None:
        progress("calibrate", 0, len(variants))
        from ...quantize.search import Study

        if tuple(key) not in studies:
            tuned = _fine_tuned(loaded, clips, progress)
            studies[*key] = Study(tuned or variants, clips, progress, variants if tuned else (), by_layer)
        write_widths(studies[*key].quantized(forced, tolerance_db, progress), folder)

    key += [repr((settings.fine_tune or 0, by_layer))]
    key += (clip.tobytes() for clip in (clips.values() if isinstance(clips, dict) else clips))
    return cached_folder("quantize", [*key, repr((forced, tolerance_db))], quantize)


def calibration(loaded: Loaded) -> list[np.ndarray] | Feed:
    """Give clips of audio, or frames of each input. Neither for a network that states its own ranges."""
    from ...quantize.calibrate.recording import read_calibration, with_treble

    settings, variant = loaded.settings, loaded.all_floats[0].variant
    if (front_end := variant.front_end) is not None:
        if settings.calibrates_on_arrays:
            raise InputError(f"{loaded.source} has a front end, so --calib takes a folder of recordings")
        if settings.calib:
            return read_calibration(settings.calib, front_end.sample_rate, front_end.channels)
        clips = read_calibration(BUNDLED_AUDIO / "calibration", front_end.sample_rate)
        return [with_channels(with_treble(clip, front_end.sample_rate), front_end, at) for at, clip in enumerate(clips)]
    if not settings.asks_to_quantize and any(node.stated_type for node in variant.graph.nodes):
        return []
    if loaded.arrays is None:
        raise InputError(
            f"{loaded.source} is a float model that carries no front end, so Stapes cannot calibrate it; "
            f"give {FRONT_END_FLAGS}, or frames of its inputs with --calib FILE.npz{loaded.advice()}"
        )
    if settings.calib is None:
        NOTICES.info(f"{loaded.name} is calibrated on these inputs, since there is no --calib.")
    return calibration_frames(variant.graph, loaded.arrays, told_by(settings, None).controls)


def _fine_tuned(loaded: Loaded, clips: Sequence[np.ndarray] | Feed, progress: Progress) -> list[Variant]:
    settings, front_end = loaded.settings, loaded.front_end
    if not settings.fine_tune:
        return []
    if not isinstance(front_end, PlainFrontEnd) or isinstance(clips, dict):
        raise InputError("--fine-tune takes a model with a front end")
    from ...quantize.fine_tuning import fine_tune

    tune = partial(fine_tune, front_end=front_end.as_given(), clips=clips, steps=settings.fine_tune, progress=progress)
    importer = importer_of(loaded.source, settings, told_by(settings, None), progress, tune)
    return [each.variant for each in read_widths(importer.widths())]
