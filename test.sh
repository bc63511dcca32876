#!/usr/bin/env bash
# Installs all that the tests need into .venv, and QEMU, the Arm gcc, CMake and Chromium if they are missing, then runs the tests.
# Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")"

missing=""
for tool in qemu-system-arm arm-none-eabi-gcc gcc g++ git make cmake chromium; do
    command -v "$tool" >/dev/null || missing="$missing $tool"
done
if [ -n "$missing" ] && command -v apt-get >/dev/null; then
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        qemu-system-arm gcc-arm-none-eabi libnewlib-arm-none-eabi build-essential git cmake chromium
elif [ -n "$missing" ]; then
    echo "Not found:$missing. The tests that need them will be skipped." >&2
fi

[ -d .venv ] || python3 -m venv .venv
.venv/bin/pip install --quiet --constraint constraints.txt --editable ".[test]"
# One worker for each core, and so one thread for each worker.
OMP_NUM_THREADS=1 exec .venv/bin/pytest --numprocesses auto --dist loadfile "$@"
