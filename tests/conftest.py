import functools
import gc
import logging
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from helpers import require_core
from remembered import remember_repeated_work
from stapes import pipeline
from stapes.audio.files import read_mono
from stapes.cli.main import main
from stapes.pipeline.loading.build import built
from stapes.pipeline.loading.model import BUNDLED_AUDIO
from stapes.pipeline.report import page

SHARED = Path(__file__).parents[2] / "shared"

# They are long, and fill the cache for the others. Started last, one would run alone at the end.
FIRST_FILES = ("test_published_models", "test_targets", "test_effdiffse", "test_slimdiffuse", "test_training")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: (*FIRST_FILES, item.path.stem).index(item.path.stem))


def pytest_collection_finish():
    remember_repeated_work()
    if "torch" in sys.modules:
        from torch.onnx._internal.exporter._registration import ONNXRegistry

        # torch builds the same table of operators for every export, which is most of a small model's time.
        ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))
        # pytest would give a logger that keeps to itself a handler, and torch then writes out every graph for it.
        logging.getLogger("torch.__trace").propagate = True
    # The collector need not keep searching all that was imported.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Parallel workers share it, as two runs on one machine would."""
    own = tmp_path_factory.getbasetemp()
    os.environ["STAPES_CACHE"] = str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache")


@pytest.fixture(autouse=True)
def empty_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def rough_pictures(request, monkeypatch):
    """Every plot is still drawn, but its slow layout is only worth having where the page is looked at."""
    if request.path.stem not in ("test_report", "test_compare", "test_probes"):
        monkeypatch.setattr(page, "LAYOUT", None)
        monkeypatch.setattr(page, "DOTS_PER_INCH", 30)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the public data in ../shared, which docs/benchmarks.md lists")
    return SHARED


@pytest.fixture(params=["host", "cortex-m4", "cortex-m55", "rv32imc"])
def core(request):
    """One core for each instruction set."""
    return require_core(request.param)


@pytest.fixture(scope="session")
def deployed(tmp_path_factory):
    out = tmp_path_factory.mktemp("deployed") / "out"
    pipeline.deploy(pipeline.Settings(out=out))
    return out


@pytest.fixture(scope="session")
def model(deployed):
    return built(pipeline.Settings(model=deployed))


@pytest.fixture(scope="session")
def gated_folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("gated") / "out"
    return pipeline.compile_firmware(pipeline.Settings(model="conv-fsenet-dyncp", out=out))


@pytest.fixture(scope="session")
def gated(gated_folder):
    return built(pipeline.Settings(model=gated_folder))


@pytest.fixture(scope="session")
def hearing_aid(tmp_path_factory):
    out = tmp_path_factory.mktemp("hearing-aid") / "out"
    return pipeline.compile_firmware(pipeline.Settings(model="hearing-aid", device="hearing-aid", out=out))


@pytest.fixture(scope="session")
def noisy():
    """Two seconds of noisy speech, a whole number of hops."""
    return read_mono(BUNDLED_AUDIO / "demo" / "noisy" / "water.flac", 16000)[: 125 * 256]


@pytest.fixture(scope="session")
def one_pair(tmp_path_factory):
    """The flags that score one clip of the demo, where the whole would only take longer."""
    folder = tmp_path_factory.mktemp("one pair")
    for side in ("clean", "noisy"):
        (folder / side).mkdir()
        shutil.copy(BUNDLED_AUDIO / "demo" / side / "water.flac", folder / side)
    return "--clean", folder / "clean", "--noisy", folder / "noisy"


@pytest.fixture(scope="session")
def short_calibration(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibration")
    soundfile.write(
        folder / "one.wav", read_mono(BUNDLED_AUDIO / "calibration" / "3_water.flac", 16000)[8000:20000], 16000
    )
    return folder


@pytest.fixture
def cli(capsys):
    """Runs the command, checks its status, and returns what it printed: the error, if it should fail."""

    def run(*arguments, status=0):
        capsys.readouterr()
        actual = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert actual == status, printed.err
        if status < 2:
            return printed.out
        assert printed.err.count("stapes: ") == 1 and printed.err.splitlines()[-1].startswith("stapes: ")
        return printed.err.splitlines()[-1]

    return run


@pytest.fixture
def settings():
    rng = np.random.default_rng(0)
    for folder in ("noise", "rir"):
        Path(folder).mkdir()
    for index in range(3):
        soundfile.write(f"noise/{index}.wav", rng.normal(0, 0.1, 9000), 16000)
    soundfile.write("rir/room.wav", rng.normal(0, 0.1, 2000) * np.exp(-np.arange(2000) / 300), 16000)
    folders = {"speech": [BUNDLED_AUDIO / "demo" / "clean"], "noise": ["noise"], "rir": ["rir"]}
    return pipeline.TrainingSettings(
        **folders, steps=120, batch_size=4, seconds=0.6, learning_rate=0.01, validate_every=40, validation_clips=2
    )
