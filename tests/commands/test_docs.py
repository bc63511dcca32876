"""The docs' commands run as they are written, with no shell, and their links lead somewhere."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from corpora import write_corpus
from helpers import require, require_core
from stapes.pipeline.loading.model import BUNDLED_AUDIO, DEMO_CLIP
from stapes.pipeline.measure import scoring
from stapes.training import validation

CHECKOUT = Path(__file__).parents[2]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
# These install, wait for a board or take hours. test_install, test_board and test_training run their like.
RUN_ELSEWHERE = re.compile(r"^(python|\.venv|qemu-system-arm|torchrun)|--port")
SHORTER = {
    "train": "--steps 1 --batch-size 1 --validation-clips 1 --seconds 1.1",
    "probe": "--minutes 1 --target voice --width 0.25",
    "schedule": "--steps 3",
    "deploy effdiffse": "--width 0.5",
    "deploy conv-fsenet-dyncp": "--width 0.25",
}
USERS_CODE = """import torch
def build():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(161, 161), torch.nn.Sigmoid())
"""


def commands_of(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    return [line.partition("  #")[0].strip() for block in blocks for line in block.splitlines()]


@pytest.fixture
def users_files(shared, deployed, monkeypatch, page):
    require(shutil.which("arm-none-eabi-gcc") and shutil.which("make"), "needs arm-none-eabi-gcc and make")
    require_core("cortex-m55")
    for name, source in {"stapes-out": deployed, "examples": CHECKOUT / "examples"}.items():
        shutil.copytree(source, name)
    for path in (shared / "models/gtcrn/gtcrn.onnx", *shared.glob("models/dtln/*.onnx")):
        shutil.copy(path, ".")
    shutil.copy(shared / "peers/kws.tflite", "model.tflite")
    shutil.copy(DEMO_CLIP, "noisy.wav")
    samples, rate = soundfile.read(DEMO_CLIP)
    soundfile.write("stereo.wav", np.stack([samples, samples], 1), rate)
    Path("my_code.py").write_text(USERS_CODE)
    write_corpus()
    for name in ("speech/snsd_pool", "noise/mixed_everyday", "valid/speech", "valid/noise/mixed_everyday"):
        shutil.copytree(BUNDLED_AUDIO / "demo/clean", name)
    shutil.copytree(shared / "audio/train/rir", "rooms")
    shutil.copytree(BUNDLED_AUDIO / "demo", "pairs")
    for split in ("test", "valid"):
        for side in ("clean", "noisy"):
            Path(split, side).mkdir(parents=True)
            shutil.copy(BUNDLED_AUDIO / "demo" / side / DEMO_CLIP.name, Path(split, side))
    # The commands are on trial, so one clip will do. Only the real demo is spread over several microphones.
    if page.stem != "your-model":
        shutil.copytree("test", "short/demo")
        monkeypatch.setattr(scoring, "BUNDLED_AUDIO", Path("short").absolute())
    monkeypatch.setattr(validation, "CLIP_SECONDS", 1.1)


@pytest.mark.parametrize(
    "page",
    [pytest.param(each, marks=[pytest.mark.long] * (each.stem == "papers")) for each in PAGES if commands_of(each)],
    ids=lambda page: page.stem,
)
def test_the_commands_run(cli, users_files, page):
    for line in commands_of(page):
        assert not re.search(r"[$*|&<>]|\\$", line), f"{line} needs a shell"
        if RUN_ELSEWHERE.search(line):
            continue
        program, *arguments = shlex.split(line)
        if program == "stapes":
            shorter = next((flags for start, flags in SHORTER.items() if line.startswith(f"stapes {start}")), "")
            assert cli(*arguments, *shorter.split())
        else:
            subprocess.run([program, *arguments], check=True)


def test_the_python_example_runs(capsys, deployed):
    (example,) = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/commands.md").read_text("utf-8"), re.DOTALL)
    exec(example)
    assert re.fullmatch(r"w(50|25) \d+\n", capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    for name, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor
