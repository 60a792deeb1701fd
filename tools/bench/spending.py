# SPDX-License-Identifier: GPL-2.0
"""The CPU time that tasks have had so far, in the guest. Under --icount it counts instructions."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple


class Spent(NamedTuple):
    instructions: float
    peak_kib: int
    # Its standard error.
    said: str


def measure(*command: object) -> Spent:
    """Runs a command that must succeed. Its children count."""
    with tempfile.TemporaryFile("w+") as errors:
        words = list(map(str, command))
        child = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=errors)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        errors.seek(0)
        if child.returncode:
            raise SystemExit(f"{shlex.join(words)}: {errors.read()}")
        return Spent((usage.ru_utime + usage.ru_stime) * 1e9, usage.ru_maxrss, errors.read())


def by_process(pid: object) -> int:
    """By the threads that it has now."""
    files = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(file.read_text().split()[0]) for file in files)


def by_kernel_threads() -> int:
    return sum(map(by_process, Path("/proc/2/task/2/children").read_text().split()))
