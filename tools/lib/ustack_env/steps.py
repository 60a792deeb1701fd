# SPDX-License-Identifier: GPL-2.0
"""Long set-up steps: their progress, their logs and their failures."""

import os
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from tempfile import TemporaryFile
from typing import TypeVar

T = TypeVar("T")

JOBS = f"-j{len(os.sched_getaffinity(0))}"
PROGRESS_SECONDS = 15
TAIL_LINES = 40


class Failure(Exception):
    """We cannot go on. The message names the cause."""


def say(message: str) -> None:
    """Tell the user, and leave standard output to the command."""
    print(f"ustack: {message}", file=sys.stderr, flush=True)


def own_environment() -> dict[str, str]:
    """The environment, without what a calling make would pass on to ours."""
    return {k: v for k, v in os.environ.items() if k not in ("MAKEFLAGS", "MFLAGS", "MAKELEVEL")}


def output(*command: str | Path) -> str:
    """Run a short command and return what it printed."""
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise Failure(f"{shlex.join(map(str, command))} failed:\n{done.stderr.strip()}")
    return done.stdout.strip()


def step(
    title: str,
    *command: str | Path,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    prepare: Callable[[], None] | None = None,
    quiet: bool = False,
) -> str:
    """Run a command, showing its latest line now and then, and its last lines if it fails.

    A quiet step is named only if it takes long. Returns all that it printed.
    """
    if not quiet:
        say(title)
    start = time.monotonic()
    with TemporaryFile("a+b") as log:

        def printed() -> str:
            size = os.fstat(log.fileno()).st_size
            return os.pread(log.fileno(), size, 0).decode(errors="replace")

        with subprocess.Popen(
            ("setpriv", "--pdeathsig=TERM", *command),
            cwd=cwd,
            env={**own_environment(), **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            preexec_fn=prepare,
        ) as child:
            try:
                while not _ends_within(child, PROGRESS_SECONDS):
                    latest = printed().strip().rpartition("\n")[2].strip()
                    say(f"{title}, {time.monotonic() - start:.0f} s: {latest[:70]}")
            except BaseException:
                child.terminate()
                child.wait()
                raise
        text = printed()
    if "No space left on device" in text and child.returncode:
        raise Failure(f"{title}: no disk space left; free some, or set USTACK_CACHE")
    if child.returncode:
        shown = text.splitlines() if quiet else text.splitlines()[-TAIL_LINES:]
        raise Failure("\n".join([f"{title} failed:", *shown]))
    return text


def beside(job: Callable[[], T]) -> Future[T]:
    """Start `job` in a thread that does not keep this process from ending."""
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def _ends_within(child: "subprocess.Popen[bytes]", seconds: float) -> bool:
    try:
        child.wait(seconds)
    except subprocess.TimeoutExpired:
        return False
    return True
