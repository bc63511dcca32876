"""The folders import one another as docs/architecture.md says, and the quick commands load nothing heavy."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
ROWS = re.findall(r"^\| `(\w+)/` \|.*\|(.*)\|$", (CHECKOUT / "docs/architecture.md").read_text(), re.MULTILINE)
FOLDERS = [folder for folder, _ in ROWS]


def imported_folders(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level == len(path.relative_to(CHECKOUT).parts):
            yield from [node.module.split(".")[0]] if node.module else (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom | ast.Import):
            assert not re.match(r"(from|import) stapes\b", ast.unparse(node)), f"{path} must import relatively"


def test_the_table_names_every_folder():
    assert {*FOLDERS, "namespace"} == {path.parent.name for path in CHECKOUT.glob("*/__init__.py")}


@pytest.mark.parametrize(("folder", "stated"), ROWS)
def test_a_folder_imports_only_what_it_may(folder, stated):
    allowed = FOLDERS[: FOLDERS.index(folder)] if "all above" in stated else ["core", *re.findall(r"\w+", stated)]
    found = {(path.name, other) for path in (CHECKOUT / folder).rglob("*.py") for other in imported_folders(path)}
    assert not {(name, other) for name, other in found if other not in (folder, *allowed)}


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("--help", {"numpy", "pydantic"}),
        ("devices", {"numpy"}),
        ("enhance {} in.wav out.wav", {"torch", "nncf", "onnx", "onnxruntime", "matplotlib", "sklearn"}),
    ],
)
def test_a_quick_command_loads_no_heavy_library(deployed, command, unwanted):
    Path("in.wav").write_bytes((deployed / "audio/noisy.wav").read_bytes())
    arguments = [each.format(deployed) for each in command.split()]
    script = f"import sys; from stapes.cli.main import main; assert not main({arguments}); print(*sys.modules)"
    assert not unwanted & set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
