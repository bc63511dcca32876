"""Time and peak memory of a command, and the times of the usual ones."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import soundfile
from costs import Table
from stapes.audio.files import read_mono
from stapes.pipeline.loading.model import DEMO_CLIP

STAPES = Path(sys.executable).with_name("stapes")


class Usage(NamedTuple):
    seconds: float
    megabytes: float
    cpu_seconds: float


def measured(command: list, folder: Path, cache: str = "cache") -> Usage:
    """Memory is the peak over the process and its workers together, sampled five times a second."""
    environment, peak, start = os.environ | {"STAPES_CACHE": str(folder / cache)}, 0, time.perf_counter()
    before = sum(os.times()[2:4])
    with psutil.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
            # Each look goes through every process, so more would slow the command down.
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.2)
    assert process.returncode in (0, 1), command
    return Usage(time.perf_counter() - start, peak / 1e6, sum(os.times()[2:4]) - before)


def flags(settings: dict) -> list[str]:
    return [str(value) if key == "model" else f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]


def write_speech(path: Path, minutes: int, rate: int = 16000) -> None:
    speech = read_mono(DEMO_CLIP, rate)
    soundfile.write(path, np.resize(speech, 60 * minutes * rate), rate)


def command_table(shared: Path) -> Table:
    """Each command twice, starting from an empty cache."""
    commands = [
        "--help",
        "devices",
        "deploy",
        "deploy gtcrn.onnx --io complex --fft 512 --hop 256 --window sqrt-hann --out gtcrn",
        "profile kws.tflite --device cortex-m4",
        "profile tcn_w100.tflite",
        "profile gru.tflite --device cortex-m55",
        "export gtcrn.onnx --out converted",
        "enhance stapes-out 3_seconds.flac short.wav",
        "enhance stapes-out hour.wav long.wav",
        "enhance conv-fsenet-dyncp hour.wav long.wav --probes-csv long.csv",
        "enhance effdiffse hour.wav long.wav",
        "enhance slimdiffuse 3_seconds.flac short.wav",
        "check stapes-out --clean test/clean --noisy test/noisy --baseline base.json --update",
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_speech(folder / "hour.wav", 60)
        shutil.copy(DEMO_CLIP, folder / "3_seconds.flac")
        shutil.copytree(shared / "audio/test", folder / "test")
        for path in (*shared.glob("peers/*.tflite"), shared / "models/gtcrn/gtcrn.onnx"):
            shutil.copy(path, folder)
        return [["seconds", "first run", "repeat"]] + [
            [f"`{each}`", *(f"{measured([STAPES, *each.split()], folder).seconds:.2f}" for _ in range(2))]
            for each in commands
        ]
