"""Finds what the user named as a model."""

from pathlib import Path

from .. import models
from ..core.errors import InputError, unknown_name
from ..export.factory import Factory

BUNDLED_MODELS = Path(models.__file__).parent / "bundled"
FOREIGN_SUFFIXES = (".onnx", ".tflite", ".keras", ".h5")

Source = Path | Factory


def locate(name: str) -> Source:
    bundled = {path.stem: path for path in BUNDLED_MODELS.glob("*.safetensors")}
    path = bundled.get(name, Path(name))
    if not path.exists():
        if factory := Factory.parse(name):
            return factory
        raise (
            InputError(f"{name} does not exist")
            if path.suffix or len(path.parts) > 1
            else unknown_name("model", name, bundled)
        )
    # A training run's folder stands for its checkpoint.
    path = path / "model.safetensors" if (path / "model.safetensors").is_file() else path
    if path.is_file() and path.suffix.lower() not in (".safetensors", *FOREIGN_SUFFIXES):
        raise InputError(
            f"cannot read {name}: a model is a bundled name, a .safetensors checkpoint, an .onnx, .tflite, .keras or "
            ".h5 file, a SavedModel or output folder, or module:factory for torch"
        )
    return path


def is_output_folder(source: Source) -> bool:
    return isinstance(source, Path) and source.is_dir() and not (source / "saved_model.pb").is_file()


def has_suffix(source: Source, suffix: str) -> bool:
    return isinstance(source, Path) and source.is_file() and source.suffix.lower() == suffix
