# SPDX-License-Identifier: GPL-2.0
"""Driving server.c under a recording."""

import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import support

from .periods import PeriodTest
from .ustack import Folded, program

# What server.c and plugin.c do.
ROUNDS, LEAKY_BYTES, TIDY_BYTES, PLUGIN_BYTES = 100, 1000, 5024, 333
LEAKY = f"uprobe:{support.PROGRAMS}/tool/server:leaky"


def scrambled() -> int:
    """What use_plugin() returns."""
    x, word = 1, (1 << 64) - 1
    for _ in range(100):
        x ^= x << 13 & word
        x ^= x >> 7
        x = x + 0x1122334455667788 & word
    return x


def state_of(pid: int) -> str:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


def has_breakpoints(pid: int, file: str = "/libc.so") -> bool:
    """Whether the process's code differs from the file's."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    [(addresses, _, offset, *_)] = [it.split() for it in lines if " r-xp " in it and file in it]
    start, end = (int(it, 16) for it in addresses.split("-"))
    with (
        open(f"/proc/{pid}/mem", "rb") as memory,
        open(f"/proc/{pid}/map_files/{start:x}-{end:x}", "rb") as mapped,
    ):
        code = os.pread(mapped.fileno(), end - start, int(offset, 16))
        return code != os.pread(memory.fileno(), len(code), start)


class ServerTest(PeriodTest):
    def start_server(self):
        server = self.start(program("server"))
        self.assertEqual(server.stdout.readline(), "0\n")
        return server

    def ask(self, server, *words) -> int:
        print(*words, file=server.stdin, flush=True)
        return int(server.stdout.readline())

    def install_plugin(self, version: str) -> Path:
        """Writes over the one that is there, as cp does."""
        return Path(shutil.copyfile(program(f"plugin-{version}.so"), self.here / "plugin.so"))

    def record(self, *arguments, **options):
        self.start_tool("-o", "out.folded", *arguments, **options)

    def finish(self):
        self.stop()
        self.stacks = Folded((self.here / "out.folded").read_text())

    @contextmanager
    def tool_stopped(self) -> Iterator[None]:
        self.tool.send_signal(signal.SIGSTOP)
        support.wait_for(lambda: state_of(self.tool.pid) == "T", "the tool to stop")
        try:
            yield
        finally:
            self.tool.send_signal(signal.SIGCONT)
