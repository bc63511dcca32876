"""What a run may replace, and sizes and levels that must not be misread."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers import listing
from stapes import pipeline
from stapes.audio.metrics import si_sdr
from stapes.core.errors import InputError, ToolError
from stapes.firmware_harness.runners import board
from stapes.firmware_harness.targets.devices import Device, find_device
from stapes.pipeline.commands import stages


@pytest.mark.parametrize("command", ["export", "quantize"])
def test_a_folder_that_is_its_own_source_keeps_its_firmware(cli, deployed, command):
    before = listing(shutil.copytree(deployed, "out"))
    assert "would lose firmware/" in cli(command, "out", "--out", "out", status=2)
    assert "is part of out" in cli("quantize", "--calib", "out/audio", "--out", "out", status=2)
    assert listing("out") == before


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "opus", "mp3", "aiff"])
def test_enhance_replaces_its_output_until_the_user_edits_it(cli, deployed, noisy, suffix):
    soundfile.write("in.wav", noisy[:8000], 16000)
    target = Path(f"out.{suffix}")
    for _ in range(2):
        cli("enhance", deployed, "in.wav", target)
        assert soundfile.read(target)[0].any()
    edited = bytearray(target.read_bytes())
    edited[len(edited) // 2] ^= 1
    target.write_bytes(edited)
    assert "changed" in cli("enhance", deployed, "in.wav", target, status=2)
    assert target.read_bytes() == edited


def test_only_a_dead_runs_drafts_are_removed(cli, deployed, noisy):
    soundfile.write("in.wav", noisy[:800], 16000)
    (ended := subprocess.Popen([sys.executable, "-c", ""])).wait()
    dead, *kept = (Path(f".stapes-draft-{each}-{'a' * 32}.wav") for each in (ended.pid, os.getpid(), "mine"))
    for path in (dead, *kept):
        path.write_text("draft")
    cli("enhance", deployed, "in.wav", "out.wav")
    assert not dead.exists() and all(path.exists() for path in kept)


@pytest.mark.parametrize("runtime", ["firmware", "float"])
def test_float_audio_past_full_scale_is_not_clipped(cli, deployed, noisy, runtime):
    usual = noisy / np.abs(noisy).max() / 2
    for name, gain in (("usual", 1), ("loud", 12)):
        soundfile.write(f"{name}.wav", usual * gain, 16000, "FLOAT")
        cli("enhance", deployed, f"{name}.wav", f"{name}_out.wav", "--runtime", runtime)
    expected, actual = (soundfile.read(f"{name}_out.wav")[0] for name in ("usual", "loud"))
    assert si_sdr(expected, actual) > 30 and actual.std() == pytest.approx(12 * expected.std(), rel=0.02)
    assert "would clip it" in cli("enhance", deployed, "loud.wav", "out.flac", "--runtime", runtime, status=2)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("1,024 KiB", 2**20),
        ("1 024 KiB", 2**20),
        ("1,048,576", 2**20),
        ("1.048.576 bytes", 2**20),
        ("524,288", 2**19),
        ("1,5 MB", 1_500_000),
        ("1.536 MB", 1_536_000),
        ("4.2 MB", 4_200_000),
        ("512kb", 512_000),
        ("1,500 MB", None),
        ("1.024 KiB", None),
        ("2 x 512 KiB", None),
        ("512 KiB + 64", None),
        ("0 KiB", None),
    ],
)
def test_a_size_is_read_as_meant_or_refused(text, size):
    Path("part.toml").write_text(f'core = "cortex-m4"\nclock_mhz = 64\nram = 1000\nflash = "{text}"')
    if size:
        assert find_device("part.toml").flash == size
    else:
        with pytest.raises(InputError, match="flash: "):
            find_device("part.toml")


def test_seeded_sizes_with_separators_are_never_misread():
    rng = np.random.default_rng(0)
    for number, unit in zip(rng.integers(1, 10**4, 300) ** rng.integers(1, 3, 300), [1, 1000, 1024] * 100, strict=True):
        text = f"{number:,} { {1: 'B', 1000: 'kB', 1024: 'KiB'}[unit] }"
        try:
            assert Device(name="part", core="cortex-m4", clock_mhz=1, ram=1, flash=text).flash == number * unit
        except ValueError as error:
            assert "may mean" in str(error)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("Settings", {"widths": [2]}),
        ("Settings", {"devise": "host"}),
        ("TrainingSettings", {}),
        ("ModelSpec", {"widths": []}),
    ],
)
def test_wrong_settings_raise_our_own_error(kind, fields):
    with pytest.raises(InputError, match=kind):
        getattr(pipeline, kind)(**fields)


def test_torch_running_out_of_memory_is_status_3(cli, monkeypatch):
    import torch

    monkeypatch.setattr(stages, "open_model", lambda *_: torch.empty(2**55))
    assert "out of memory" in cli("export", status=3)
    with pytest.raises(ToolError, match="out of memory"):
        pipeline.export(pipeline.Settings())


def test_the_serial_port_is_configured_once(monkeypatch):
    import serial

    configured = []
    monkeypatch.setattr(board, "PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(serial.Serial, "_reconfigure_port", lambda *_, **__: configured.append(1))
    _, silent_end = os.openpty()
    with pytest.raises(ToolError), board.open_board(os.ttyname(silent_end), 115200):
        pass
    assert len(configured) == 1
