"""Keras files and SavedModels, through TensorFlow's own converter."""

import importlib.util
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from ..core.errors import InputError, ToolError
from ..core.processes import run_tool

CONVERSION = Path(__file__).with_name("keras_conversion.py")


def model_files(source: Path) -> list[Path]:
    return sorted(path for path in source.rglob("*") if path.is_file()) if source.is_dir() else [source]


def keras_to_tflite(source: Path) -> bytes:
    if importlib.util.find_spec("tensorflow") is None:
        raise ToolError(f'reading {source} needs TensorFlow: pip install "stapes[tensorflow]"')
    # In a process of its own: TensorFlow and LiteRT hold copies of one library, and it logs past any setting.
    with TemporaryDirectory() as scratch:
        result, complaint = Path(scratch, "step.tflite"), Path(scratch, "complaint.txt")
        run = run_tool([sys.executable, "-P", CONVERSION, source, result, complaint])
        if complaint.exists():
            raise InputError(f"cannot convert {source}: {complaint.read_text(encoding='utf-8')}")
        if run.returncode:
            raise ToolError(f"TensorFlow failed on {source}, with status {run.returncode}")
        return result.read_bytes()
