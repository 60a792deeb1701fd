# SPDX-License-Identifier: GPL-2.0
"""The CPU time that tasks have had so far, in the guest. Under --icount it counts instructions."""

from pathlib import Path


def by_process(pid: object) -> int:
    """By the threads that it has now."""
    files = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(file.read_text().split()[0]) for file in files)


def by_kernel_threads() -> int:
    return sum(map(by_process, Path("/proc/2/task/2/children").read_text().split()))
