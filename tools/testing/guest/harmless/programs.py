# SPDX-License-Identifier: GPL-2.0
"""Real programs that run side by side, and print the same each time."""

import hashlib
import os
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import support

HERE = Path(__file__).resolve().parent
# Of each program, but for sort. So tracers are preempted even while only one is left.
THREADS = 4 * len(os.sched_getaffinity(0))
# sort starts a second thread from this many lines on.
LINES = 128 * 1024
# The input of the others.
SOME_BYTES = 32 * 1024
# As the kernel names their threads.
NAMES = frozenset(("xz", "sort", "python3", "perl", "sorter"))


class Programs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        lines, some = folder / "lines", folder / "some"
        # Sorted input keeps sort's share of the time small.
        lines.write_text("\n".join(map(str, range(LINES, 2 * LINES + 1))))
        some.write_bytes(lines.read_bytes()[:SOME_BYTES])
        blocks = f"--block-size={SOME_BYTES // THREADS}"
        commands = {
            "xz": ["xz", f"-T{THREADS}", "--lzma2=preset=0,dict=4k", blocks, "-c", some],
            "sort": ["env", "LC_ALL=C", "sort", f"--parallel={THREADS}", "-S32M", "-r", lines],
            "python3": ["python3", "-I", "-S", HERE / "packer.py", THREADS, some],
            "perl": ["perl", HERE / "counter.pl", THREADS, some],
            "sorter": [support.program("harmless/sorter"), THREADS, some],
        }
        self.commands = {
            name: f"{shlex.join(map(str, words))} >{folder}/{name}.out 2>{folder}/{name}.err"
            for name, words in commands.items()
        }

        jobs = (f"({it}; echo $? >{folder}/{name}.status) &" for name, it in self.commands.items())
        (folder / "all.sh").write_text("\n".join((*jobs, "wait\n")))
        # For a tracer that starts a command.
        self.command = ("/bin/sh", f"{folder}/all.sh")

    @contextmanager
    def held(self) -> Iterator[dict[str, int]]:
        """For a tracer that attaches. Gives each program's PID, and runs them as the block ends."""
        with ExitStack() as stack:
            shells = {}
            for name, command in self.commands.items():
                shell = subprocess.Popen(
                    ["sh", "-c", f"read _; exec {command}"], stdin=subprocess.PIPE
                )
                shells[name] = stack.enter_context(shell)
                stack.callback(shell.kill)
            yield {name: shell.pid for name, shell in shells.items()}
            for shell in shells.values():
                shell.stdin.close()
            for name, shell in shells.items():
                (self.folder / f"{name}.status").write_text(str(shell.wait()))

    def take_results(self) -> dict[str, tuple[int, str, str]]:
        """Each program's status, its errors and the hash of its output, from the last run."""

        def take(name: str) -> bytes:
            content = (self.folder / name).read_bytes()
            (self.folder / name).unlink()
            return content

        return {
            name: (
                int(take(f"{name}.status")),
                take(f"{name}.err").decode(errors="replace"),
                hashlib.md5(take(f"{name}.out")).hexdigest(),
            )
            for name in NAMES
        }
