# SPDX-License-Identifier: GPL-2.0
"""Recording with plain perf record -g, for kernels on which perf cannot defer."""

import mmap
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import support

from . import perf
from .verdict import counter

MAX_STACK = Path("/proc/sys/kernel/perf_event_max_stack")
# Under emulation the default is spent before the tables are ready.
CREDIT_MS = 600_000


@contextmanager
def deep_stacks() -> Iterator[None]:
    """Let perf's events have as many frames as its records have room for."""
    depth = MAX_STACK.read_text()
    MAX_STACK.write_text("510")
    try:
        yield
    finally:
        MAX_STACK.write_text(depth)


def files_of(commands: list[list[str]]) -> Iterator[str]:
    """The programs, and the libraries that they are linked with."""
    for program in filter(None, (shutil.which(command[0]) for command in commands)):
        yield program
        linked = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
        yield from re.findall(r"=> (/\S+)", linked)


def record(commands: list[list[str]], rate: int = 499) -> list[perf.Sample]:
    """The samples in user code of a second run, with ustack_callchain and all tables ready."""
    script = ("sh", "-ec", "; ".join(["exec >/dev/null", *map(shlex.join, commands)]))
    with deep_stacks(), ExitStack() as held:
        held.enter_context(support.loaded("ustack", background_ms=CREDIT_MS))
        held.enter_context(support.loaded("ustack_callchain"))
        # The worker goes on with a file only while a process maps it.
        for path in set(files_of(commands)):
            with open(path, "rb") as file:
                held.enter_context(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_EXEC))
        support.run(*script)
        support.wait_for(lambda: not counter("background_jobs"), "the tables", seconds=280)
        return perf.record("-e", "cpu-clock:u", "-F", rate, "--", *script, mode="fp")
