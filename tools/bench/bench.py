# SPDX-License-Identifier: GPL-2.0
"""What sections share: measuring in a guest, and printing a table."""

import argparse
import functools
import os
import statistics
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

OUT = "build/bench"
OUT_ARM64 = "build/bench-arm64"
KERNEL, NO_WAIT = "unwinder=0", "unwinder=2"
LOAD = f"modprobe ustack; insmod {OUT}/module/ustack_bench.ko"
UNLOAD = "rmmod ustack_bench ustack"

# What the command line asks for, in the sections that record real programs.
options = argparse.Namespace()
# The verdicts so far on targets that were not met.
misses: list[str] = []

WITHOUT_TOOL = {**os.environ, "USTACK_TOOL": "0", "MAKEFLAGS": ""}


@functools.cache
def build() -> None:
    jobs = f"-j{os.cpu_count()}"
    for command in (["tools/build"], ["make", "-s", jobs, "-f", "tools/bench/programs/Makefile"]):
        subprocess.run(command, check=True, env=WITHOUT_TOOL)


def in_guest(*arguments: str) -> str:
    """The output of tools/vm."""
    command = ["tools/vm", *arguments]
    return subprocess.check_output(command, stdin=subprocess.DEVNULL, env=WITHOUT_TOOL, text=True)


def traced(what: str, *settings: str, library: str = "") -> str:
    """A command line of programs/traced.c. Only the kernel's unwinder gets frame pointers."""
    library = library or ("pointers" if KERNEL in settings else "plain")
    return " ".join([f"{OUT}/traced", what, f"{OUT}/{library}", *settings])


class Figure:
    """What a command printed: a number or several, each time it ran."""

    def __init__(self) -> None:
        self.runs: list[list[int]] = []

    def __getitem__(self, column: int) -> int:
        return statistics.median_low(run[column] for run in self.runs)

    @property
    def value(self) -> int:
        return self[0]


class Script:
    """Shell commands for one boot. Their figures are there once it has run."""

    def __init__(self) -> None:
        self.lines = ["set -e"]
        self.figures: list[Figure] = []

    def do(self, command: str) -> None:
        self.lines.append(command)

    def measure(self, command: str, times: int = 1, before: str = ":") -> Figure:
        line = f"{before}; figure=$({command}); echo {len(self.figures)} $figure"
        self.lines += [line] * times
        self.figures.append(Figure())
        return self.figures[-1]

    def run(self, *vm_options: str) -> None:
        build()
        for line in in_guest(*vm_options, "--", "sh", "-c", "\n".join(self.lines)).splitlines():
            index, *numbers = map(int, line.split())
            self.figures[index].runs.append(numbers)


def each_in_its_guest(measure: Callable[[str], T], names: Iterable[str]) -> Iterator[T]:
    """Call `measure` for each name, as many at once as --jobs allows."""
    build()
    with ThreadPoolExecutor(options.jobs) as pool:
        yield from pool.map(measure, names)


def miss(text: str) -> str:
    misses.append(text)
    return text


def verdict(value: float | Sequence[float], limit: float | Sequence[float]) -> str:
    """Whether a value is within its limit, or each of several within its own."""
    values, limits = (it if isinstance(it, Sequence) else [it] for it in (value, limit))
    target = "at most " + " / ".join(f"{each:,.10g}" for each in limits)
    is_met = all(each <= most for each, most in zip(values, limits, strict=True))
    return f"{target}: met" if is_met else miss(f"{target}: MISSED")


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[f"{c:,}" if isinstance(c, int) else str(c) for c in row] for row in (head, *rows)]
    widths = [max(len(row[i]) for row in cells if i < len(row)) for i in range(len(head))]
    lines = ([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])] for name, *rest in cells)
    # One write, since several threads may be printing tables.
    print("".join("  ".join(line).rstrip() + "\n" for line in lines) + "\n", end="", flush=True)
