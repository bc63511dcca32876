"""The package as users install it, away from the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import require

CHECKOUT = Path(__file__).parents[2]
# It refuses the network and hides the pesq extra and all that the light install lacks, then runs the installed command.
LAUNCHER = """
import os, runpy, sys
from importlib.machinery import PathFinder
def guard(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        os._exit(70)
sys.addaudithook(guard)
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in ("pesq", "torch", "onnxscript") else find(name, *rest)
import stapes.pipeline
assert stapes.pipeline.__file__.startswith(os.environ["PYTHONPATH"])
sys.argv = ["stapes", "deploy", *sys.argv[1:]]
runpy.run_path(os.environ["PYTHONPATH"] + "/bin/stapes", run_name="__main__")
"""


def pip(*arguments):
    subprocess.run(
        [sys.executable, "-m", "pip", *map(str, arguments), "--no-deps", "--no-build-isolation", "--quiet"], check=True
    )


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_deploy_runs_offline_with_python_packages_alone(source, tmp_path, short_calibration):
    require((CHECKOUT / ".git").exists(), "needs a git checkout")
    requirement = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        pip("wheel", requirement, "--wheel-dir", "dist")
        (requirement,) = Path("dist").iterdir()
    pip("install", requirement, "--target", "site")
    assert {path.name for path in Path("site").iterdir() if not path.name.endswith("dist-info")} == {"bin", "stapes"}
    assert sum(path.stat().st_size for path in Path("site/stapes/audio/bundled").rglob("*.flac")) < 2_000_000
    environment = os.environ | {
        "PYTHONPATH": str(tmp_path / "site"),
        "PATH": "",
        # The first source does all the work, and the second finds it done.
        "STAPES_CACHE": str(tmp_path.parent / "installed cache"),
    }
    assert len(list(Path("site/stapes/audio/bundled/calibration").iterdir())) == 8
    quick = ["--width", "0.25", "--calib", short_calibration]
    subprocess.run([sys.executable, "-c", LAUNCHER, *quick], env=environment, check=True)
    report = json.loads(Path("stapes-out/report.json").read_text())
    assert report["widest_that_fits"] == "w25"
    assert set(report["variants"][0]["quality"]["int8"]) == {"estoi", "si_sdr", "si_sir"}
