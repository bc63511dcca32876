"""The output folder. Its manifest lists what Stapes wrote, and nothing else there is ever replaced or deleted."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import BaseModel, field_validator

from ..core.atomic import replacing, write_file
from ..core.errors import InputError
from ..core.formats import parse_json

MANIFEST_FILE = "stapes.json"
PROBES_FILE = "probes.json"


class Manifest(BaseModel):
    format: Literal[1] = 1
    files: list[str]
    # False only while files are being swapped in, so that a kill just then cannot pass for a whole folder.
    is_complete: bool = True

    @field_validator("files")
    @classmethod
    def _stay_inside(cls, files: list[str]) -> list[str]:
        if any(PurePosixPath(name).is_absolute() or ".." in name or set(name) & set(":\\") for name in files):
            raise ValueError("a listed file lies outside the folder")
        return files


def read_manifest(folder: Path) -> Manifest | None:
    path = folder / MANIFEST_FILE
    return (
        parse_json(Manifest, path.read_text(encoding="utf-8-sig", errors="replace"), path) if path.is_file() else None
    )


def model_files(folder: Path, quantized: bool) -> list[Path]:
    manifest = read_manifest(folder)
    if manifest is None:
        raise InputError(f"{folder} is not a folder that Stapes wrote: it has no {MANIFEST_FILE}")
    if not manifest.is_complete:
        raise InputError(f"the run that wrote {folder} was stopped part-way; run it again")
    return [
        folder / name
        for name in manifest.files
        if name.startswith("tflite/") and name.endswith("_int8.tflite") == quantized
    ]


def holds_int8(path: Path) -> bool:
    """Whether `path` is a quantized `.tflite` file, or a folder of quantized widths."""
    if path.suffix.lower() == ".tflite" and path.is_file():
        from ..export.tflite_reader import read_tflite_file

        return read_tflite_file(path).graph.is_quantized
    return (path / MANIFEST_FILE).is_file() and bool(model_files(path, quantized=True))


def check_free(folder: Path, names: Iterable[str]) -> list[str]:
    """Refuse if any of `names` is someone else's file. Returns the files that Stapes wrote there before."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, so {folder} cannot be the output folder")
    manifest = read_manifest(folder)
    ours = manifest.files if manifest else []
    for name in names:
        if name not in ours and (folder / name).exists():
            raise InputError(f"{folder / name} was not written by Stapes; move it, or use another --out")
    return ours


def write_folder(folder: Path, files: Mapping[str, bytes | str]) -> None:
    """Every file is drafted before any is replaced, so a failure leaves the earlier output whole."""
    earlier = check_free(folder, files)

    def record(manifest: Manifest) -> None:
        write_file(folder / MANIFEST_FILE, manifest.model_dump_json(indent=2) + "\n")

    with ExitStack() as drafts:
        for name, content in files.items():
            drafts.enter_context(replacing(folder / name)).write_bytes(
                content.encode() if isinstance(content, str) else content
            )
        record(Manifest(files=sorted({*earlier, *files}), is_complete=False))
    for name in set(earlier) - set(files):
        (folder / name).unlink(missing_ok=True)
    record(Manifest(files=sorted(files)))
