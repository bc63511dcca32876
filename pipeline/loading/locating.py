"""Finds what the user named as a model."""

import zlib
from pathlib import Path

from ...core.atomic import write_file
from ...core.errors import InputError, unknown_name
from ...core.limits import MOST_MODEL_BYTES
from ...export.factory import Factory
from ...models import BUNDLED

FOREIGN_SUFFIXES = (".onnx", ".tflite", ".keras", ".h5")
EXPORT_FOLDER = "export"
"""In the folder of a run on a user's torch model. It needs none of their code."""
EXPORT_MARK = "exported.crc"

Source = Path | Factory


def locate(given: str | Path | Factory) -> Source:
    """Resolve a bundled name, a path or a factory."""
    if isinstance(given, Factory):
        return given
    path = BUNDLED.get(name := str(given), Path(name))
    if not path.exists():
        if factory := Factory.parse(name):
            return factory
        raise (
            InputError(f"{name} does not exist")
            if path.suffix or len(path.parts) > 1
            else unknown_name("model", name, BUNDLED)
        )
    # A training run's folder stands for its checkpoint.
    path = path / "model.safetensors" if (path / "model.safetensors").is_file() else path
    if _was_exported(path):
        return path.parent / EXPORT_FOLDER
    if path.is_file() and path.suffix.lower() not in (".safetensors", *FOREIGN_SUFFIXES):
        raise InputError(
            f"cannot read {name}: a model is a bundled name, a .safetensors checkpoint, an .onnx, .tflite, .keras or "
            ".h5 file, a SavedModel or output folder, or module:factory for torch"
        )
    if path.stat().st_size > MOST_MODEL_BYTES:
        raise InputError(f"{path} is over the limit of {MOST_MODEL_BYTES >> 20} MiB for a model")
    return path


def mark_as_exported(checkpoint: Path) -> None:
    """Let the export beside a checkpoint stand for it, until training changes it."""
    write_file(checkpoint.with_name(EXPORT_MARK), _mark_of(checkpoint))


def _was_exported(path: Path) -> bool:
    mark = path.parent / EXPORT_MARK
    has_export = has_suffix(path, ".safetensors") and mark.is_file() and (path.parent / EXPORT_FOLDER).is_dir()
    return has_export and mark.read_bytes() == _mark_of(path)


def _mark_of(checkpoint: Path) -> bytes:
    return b"%08x" % zlib.crc32(checkpoint.read_bytes())


def is_output_folder(source: Source) -> bool:
    """Tell whether the source is a folder, other than a SavedModel."""
    return isinstance(source, Path) and source.is_dir() and not (source / "saved_model.pb").is_file()


def own_file(source: Source, name: str) -> Path | None:
    """Find a file that belongs to the model.

    An output folder holds its probes or its schedule, and a checkpoint's lie beside it.
    """
    if not isinstance(source, Path):
        return None
    path = source / name if source.is_dir() else source.with_suffix(f".{name}")
    return path if path.is_file() else None


def has_suffix(source: Source, suffix: str) -> bool:
    """Tell whether the source is a file with this suffix, in either case."""
    return isinstance(source, Path) and source.is_file() and source.suffix.lower() == suffix
