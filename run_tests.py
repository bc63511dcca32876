"""Installs all that the tests need into .venv, and with apt any missing tool, then runs pytest with these arguments."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

CHECKOUT = Path(__file__).absolute().parent
PYTHON = CHECKOUT / ".venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
DEBIAN_PACKAGES = {
    "qemu-system-arm": ["qemu-system-arm"],
    "arm-none-eabi-gcc": ["gcc-arm-none-eabi", "libnewlib-arm-none-eabi"],
    "g++": ["build-essential"],
    "make": ["make"],
    "git": ["git"],
    "cmake": ["cmake"],
    "chromium": ["chromium"],
}


def run(*command: str | Path, **environment: str) -> None:
    if status := subprocess.call(command, cwd=CHECKOUT, env=os.environ | environment):
        sys.exit(status)


missing = [tool for tool in DEBIAN_PACKAGES if not shutil.which(tool)]
if missing and shutil.which("apt-get"):
    apt = [*(["sudo"] if os.getuid() else []), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    run(*apt, "update")
    run(*apt, "install", "--no-install-recommends", *(each for tool in missing for each in DEBIAN_PACKAGES[tool]))
elif missing:
    print(f"Not found: {', '.join(missing)}. The tests that need them will be skipped.", file=sys.stderr)

if not PYTHON.parent.exists():
    venv.create(CHECKOUT / ".venv", with_pip=True, symlinks=os.name != "nt")
run(PYTHON, "-m", "pip", "install", "--quiet", "--constraint", "constraints.txt", "--editable", ".[test]")
# One worker for each core, and so one thread for each worker.
run(PYTHON, "-m", "pytest", "--numprocesses", "auto", "--dist", "loadfile", *sys.argv[1:], OMP_NUM_THREADS="1")
