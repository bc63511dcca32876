"""The torch networks, their checkpoints and the bundled weights."""

from pathlib import Path

BUNDLED = {path.stem: path for path in (Path(__file__).parent / "bundled").glob("*.safetensors")}
