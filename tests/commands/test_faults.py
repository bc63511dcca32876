"""Stops, kills, damage and broken tools: a clear message, nothing left running, and earlier output whole."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
import soundfile
from helpers import listing, require_core
from stapes.core.cache import cached_folder
from stapes.core.errors import ToolError
from stapes.firmware_harness.building import toolchain
from stapes.firmware_harness.building.image import build_image
from stapes.firmware_harness.runners import emulation, qemu_runner
from stapes.firmware_harness.targets.cores import CORES
from stapes.pipeline.commands import folder

STAPES = [sys.executable, "-m", "stapes.cli"]


@pytest.fixture(autouse=True)
def hearing_ctrl_c():
    """A shell's background job ignores it, and so would its children."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def start(*arguments, **environment):
    return psutil.Popen(
        [*STAPES, *map(str, arguments)], stderr=subprocess.PIPE, text=True, env=os.environ | environment
    )


def descendants(process, word):
    with contextlib.suppress(psutil.Error):
        everyone = process.children(recursive=True)
        return any(word in " ".join(each.cmdline()) for each in everyone) and everyone


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def stop(process, number, children=()):
    process.send_signal(number)
    printed = process.communicate(timeout=120)[1]
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number and "Traceback" not in printed
        assert printed.splitlines()[-1].startswith("stapes: stopped")
    wait_for(lambda: all(map(has_ended, children)))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stop_ends_an_emulator_that_hangs_and_keeps_the_earlier_output(deployed, number):
    emulator, hanging = Path("bin", qemu_runner.PROGRAM).absolute(), Path("hanging").absolute()
    emulator.parent.mkdir()
    emulator.write_text(f"#!{sys.executable}\nimport time\nopen({str(hanging)!r}, 'x')\ntime.sleep(600)\n")
    emulator.chmod(0o755)
    before = listing(shutil.copytree(deployed, "stapes-out"))
    process = start(
        "deploy", deployed, "--width", 0.25, "--device", "cortex-m55", "--clock-mhz", 77, PATH=str(emulator.parent)
    )
    stop(process, number, wait_for(lambda: hanging.exists() and descendants(process, str(emulator))))
    assert listing("stapes-out") == before


@pytest.mark.skipif(os.cpu_count() < 2, reason="one core takes no workers")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stop_leaves_no_scoring_worker(deployed, noisy, number):
    Path("audio").mkdir()
    soundfile.write("one.wav", noisy, 16000)
    for index in range(300):
        os.link("one.wav", f"audio/{index}.wav")
    process = start("evaluate", deployed, "--clean", "audio", "--noisy", "audio")
    wait_for(lambda: descendants(process, "LokyProcess-2"))
    time.sleep(1)
    stop(process, number, process.children(recursive=True))


def test_ctrl_c_during_enhance_keeps_the_earlier_file(cli, deployed, noisy):
    soundfile.write("in.wav", noisy, 16000)
    cli("enhance", deployed, "in.wav", "out/out.wav")
    before = listing("out")
    soundfile.write("in.wav", np.tile(noisy, 300), 16000)
    process = start("enhance", deployed, "in.wav", "out/out.wav", "--runtime", "float")
    wait_for(lambda: len(os.listdir("out")) > 1)
    stop(process, signal.SIGINT)
    assert listing("out") == before


def test_ctrl_c_while_files_are_swapped_in_waits_for_the_last(monkeypatch):
    folder.write_folder(Path("out"), {"a": "old", "b": "old"})
    monkeypatch.setattr(os, "replace", lambda *paths: (os.rename(*paths), signal.raise_signal(signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        folder.write_folder(Path("out"), {"a": "new", "b": "new"})
    assert Path("out/a").read_text() == Path("out/b").read_text() == "new"
    assert folder.read_manifest(Path("out")).is_complete


def with_code(model, core, code):
    library = model.library(CORES[core].instruction_set, model.quantized[-1:])
    head, call, tail = library.files["stapes.c"].rpartition("    stapes_network_step(")
    assert call
    return build_image(replace(library, files=library.files | {"stapes.c": head + code + call + tail}), CORES[core])


@pytest.mark.parametrize("core", ["cortex-m4", "cortex-m55"])
@pytest.mark.parametrize(("code", "outcome"), [("for (;;) {}", "hangs"), ("__builtin_trap();", "faulted|QEMU failed")])
def test_firmware_that_hangs_or_faults_is_named(model, monkeypatch, core, code, outcome):
    monkeypatch.setattr(emulation, "MOST_INSTRUCTIONS_PER_MAC", 0)
    monkeypatch.setattr(emulation, "MOST_INSTRUCTIONS_PER_BYTE", 0)
    monkeypatch.setattr(qemu_runner, "START_SECONDS", 3)
    with pytest.raises(ToolError, match=outcome):
        emulation.emulate(with_code(model, require_core(core), code), 0, np.zeros(256, np.int16))


def test_ctrl_c_is_heard_inside_the_emulator(model):
    image = with_code(model, "cortex-m4", "for (;;) {}")
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        emulation.emulate(image, 0, np.zeros(256 * 100, np.int16))


def test_a_missing_compiler_is_status_3(cli, deployed, monkeypatch):
    monkeypatch.setenv("STAPES_CACHE", "cache")
    monkeypatch.setattr(toolchain, "zig_folder", lambda: Path("nowhere"))
    assert "cannot start" in cli("deploy", deployed, status=3)
    assert not Path("stapes-out").exists()


def test_a_file_that_the_user_changed_is_neither_replaced_nor_deleted(cli, deployed):
    shutil.copytree(deployed, "out")
    header, example = Path("out/firmware/stapes.h"), Path("out/firmware/examples/dma.c")
    header.write_bytes(header.read_bytes().replace(b"\n", b"\r\n"))
    example.write_text("mine")
    assert "dma.c was changed after Stapes wrote it" in cli("compile", deployed, "--out", "out", status=2)
    cli("export", deployed, "--out", "out")
    assert listing("out/firmware") == {"examples/dma.c": b"mine"}


def test_two_runs_at_once_share_an_empty_cache_and_one_output_folder(cli, deployed):
    runs = [start("compile", deployed, "--width", 0.25, STAPES_CACHE="cache") for _ in range(2)]
    assert [each.wait() for each in runs] == [0, 0]
    cli("compile", deployed, "--width", 0.25, "--out", "alone")
    assert listing("stapes-out") == listing("alone")


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: path.write_text("2"), lambda path: shutil.rmtree(path.parent)]
)
def test_a_damaged_cache_entry_is_made_again(monkeypatch, damage):
    monkeypatch.setenv("STAPES_CACHE", "cache")
    made = []

    def entry():
        return cached_folder("test", ["key"], lambda draft: made.append((draft / "a").write_text("1"))) / "a"

    assert entry() == entry() and len(made) == 1
    damage(entry())
    assert entry().read_text() == "1" and len(made) == 2


@pytest.mark.parametrize("location", ["../secret.bin", "absolute", "link.bin"])
def test_external_data_comes_only_from_the_models_folder(cli, location):
    Path("model").mkdir()
    Path("secret.bin").write_bytes(bytes(16))
    Path("model/link.bin").symlink_to("../secret.bin")
    weights = onnx.TensorProto(name="w", dims=[1, 4], data_type=onnx.TensorProto.FLOAT, data_location=1)
    weights.external_data.add(key="location", value=location.replace("absolute", str(Path("secret.bin").absolute())))
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 4]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Add", ["x", "w"], ["y"])], "step", [x], [y], [weights])
    Path("model/step.onnx").write_bytes(onnx.helper.make_model(graph).SerializeToString())
    assert "cannot read the external data" in cli("export", "model/step.onnx", status=2)


@pytest.mark.parametrize("name", ["huge.onnx", "huge.tflite", "huge.safetensors", "huge.keras"])
def test_a_model_past_the_size_limit_is_refused_unread(cli, name):
    with Path(name).open("wb") as file:
        file.truncate(2**36)
    assert "over the limit" in cli("export", name, status=2)
