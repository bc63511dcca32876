"""Other programs and worker processes, none of which outlives Stapes."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .errors import ToolError

Command = Sequence[str | Path]


@contextmanager
def started(command: Command, **options: Any) -> Iterator[subprocess.Popen]:
    """Start a program. It is killed when the block ends, and on Linux also when Stapes is killed outright."""
    with _lifeline() as ends:
        try:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=ends, **options)
        except OSError as error:
            raise ToolError(f"cannot start {command[0]}: {error.strerror}") from error
        with process:
            try:
                for end in ends:
                    _kill_when_cut(end, process.pid)
                yield process
            finally:
                process.kill()


@contextmanager
def _lifeline() -> Iterator[list[int]]:
    """On Linux, a child's end of a pipe whose other end closes with this process.

    The parent-death signal would need a `preexec_fn`, and so a fork, which takes longer than a small compile.
    """
    ends = os.pipe() if sys.platform == "linux" else ()
    try:
        yield [*ends[:1]]
    finally:
        for end in ends:
            os.close(end)


def _kill_when_cut(end: int, child: int) -> None:
    import fcntl

    fcntl.fcntl(end, fcntl.F_SETOWN, child)
    fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)


def run_tool(command: Command, timeout: float | None = None, **options: Any) -> subprocess.CompletedProcess[str]:
    """Run a program to its end, and collect what it prints."""
    with started(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, errors="replace", **options) as process:
        printed = process.communicate(timeout=timeout)
    return subprocess.CompletedProcess(command, process.returncode, *printed)


def in_parallel(
    function: Callable[..., Any],
    tasks: Iterable[Sequence[Any]],
    is_worth_it: bool = True,
    meanwhile: Callable[[], object] = lambda: None,
) -> Iterator[Any]:
    """Give `function`'s result for each task's arguments, in order.

    Through joblib, so that a cluster can take them. This process calls `meanwhile` before it waits for any.
    """
    if not is_worth_it:
        meanwhile()
        yield from (function(*task) for task in tasks)
        return
    from concurrent.futures.process import BrokenProcessPool

    import joblib

    run = joblib.Parallel(n_jobs=-1, return_as="generator", initializer=serve_parent, initargs=(os.getpid(),))
    try:
        results: Any = run(joblib.delayed(function)(*task) for task in tasks)
        try:
            meanwhile()
        except BaseException as error:
            # joblib then ends its workers, and raises it again.
            results.throw(error)
        yield from results
    except BrokenProcessPool as error:
        raise ToolError("a worker process was killed; is the machine out of memory?") from error


def serve_parent(parent: int) -> None:
    """A worker leaves Ctrl-C to its parent, and ends with it."""
    import psutil

    def follow() -> None:
        with suppress(psutil.NoSuchProcess):
            # A killed parent stays a zombie for as long as its own parent waits for our end of their pipe.
            process = psutil.Process(parent)
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()
