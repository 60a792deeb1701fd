# SPDX-License-Identifier: GPL-2.0
"""Recording with stock perf, reading what it recorded, and telling whether a stack is whole."""

import functools
import os
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import support

FRAME = re.compile(r"\s*(?P<address>\w+) (?P<name>.*?) \((?P<file>.*?)(\+0x(?P<offset>\w+))?\)")
# A cookie is an odd counter over a CPU's number.
COOKIE = re.compile(r"\s*\w*[13579bdf]000000\w\w (\(cookie\)|\[unknown\]) \(\[unknown\].*")
# Go's scheduler starts its stack anew in mcall and morestack, which have no caller then.
GO_ENTRIES = re.compile(r"runtime\.(goexit|rt0_go|clone|mcall|morestack)(\.abi0)?|_rt0_amd64.*")
# The sizes of glibc's entry code, and of the child's side of its clone3.
START_BYTES, LOADER_START_BYTES, THREAD_START_BYTES = 0x26, 0x50, 0x18


class Frame(NamedTuple):
    offset: int
    name: str
    file: str

    @classmethod
    def parse(cls, line: str) -> "Frame":
        found = FRAME.fullmatch(line)
        if not found:
            raise ValueError(f"perf script printed {line!r} for a frame")
        return cls(int(found["offset"] or found["address"], 16), found["name"], found["file"])

    def starts_thread(self) -> bool:
        return self.file.endswith("/libc.so.6") and (
            0 <= _thread_start() - self.offset <= THREAD_START_BYTES
        )

    def starts_program(self) -> bool:
        size = LOADER_START_BYTES if "/ld-linux" in self.file else START_BYTES
        entry = _entry_offset(self.file)
        return entry is not None and 0 <= self.offset - entry <= size


@functools.cache
def _thread_start() -> int:
    return int(support.run(support.program("stacks/thread_start")))


@functools.cache
def _entry_offset(path: str) -> int | None:
    """Where in a 64-bit ELF file its entry point lies."""
    if not Path(path).is_file():
        return None
    with open(path, "rb") as file:
        head = file.read(4096)
    if not head.startswith(b"\x7fELF\2"):
        return None
    entry, table, size, count = struct.unpack_from("24xQQ14xHH", head)
    for index in range(count):
        kind, offset, address, length = struct.unpack_from("I4xQQ8xQ", head, table + index * size)
        if entry and kind == 1 and address <= entry < address + length:
            return int(entry - address + offset)
    return None


@dataclass(frozen=True)
class Sample:
    """One sample, parsed no further than is asked: Python is slow under emulation."""

    thread: str
    event: str
    text: str

    def frames(self) -> list[Frame]:
        """The user stack, innermost first."""
        lines = self.text.splitlines()
        return [Frame.parse(line) for line in lines if not line.startswith("\tffff")]

    def names(self) -> list[str]:
        return [frame.name for frame in self.frames()]

    def in_execve(self) -> bool:
        """perf asks for such a sample's stack when it is gone."""
        return " __x64_sys_execve (" in self.text

    def in_exit(self) -> bool:
        """The kernel defers nothing for a task that has begun to exit."""
        return " do_exit (" in self.text

    def is_late(self) -> bool:
        """Whether it has a cookie in place of a stack, which perf wrote before it or never."""
        return bool(COOKIE.fullmatch(self.text.rpartition("\n")[2]))

    def is_whole(self) -> bool:
        """Whether the stack reaches its program's or thread's entry point, and stops there."""
        return _is_entry(self.text.rpartition("\n")[2])

    def __str__(self) -> str:
        places = [f"{f.name}({Path(f.file).name}+{f.offset:#x})" for f in self.frames()]
        if len(places) > 8:
            places[5:-3] = ["..."]
        return f"{self.thread}: {' < '.join(places)}"


@functools.cache
def _is_entry(line: str) -> bool:
    if not line:
        return False
    last = Frame.parse(line)
    return last.starts_program() or last.starts_thread() or bool(GO_ENTRIES.fullmatch(last.name))


def record_command(data: Path, *options: object, mode: str = "fp,defer") -> list[str]:
    words = ("perf", "record", "-q", "-B", "-N", "--no-bpf-event", "-m", "8M", "-o", data)
    return [str(word) for word in (*words, "--call-graph", mode, *options)]


def read(data: Path, *options: object) -> list[Sample]:
    text = support.run(
        *("perf", "script", "-i", data, "--no-inline", "--no-demangle", "--max-stack", 600),
        *("-F", "comm,event,ip,sym,dso,dsoff", *options),
    )
    samples = []
    for block in filter(str.strip, text.split("\n\n")):
        head, _, frames = block.strip("\n").partition("\n")
        thread, _, event = head.strip().rpartition(" ")
        samples.append(Sample(thread.strip(), event, frames))
    return samples


def record(*options: object) -> list[Sample]:
    """The samples of perf record with `options`, which end with the command."""
    data = Path(f"/tmp/stacks-{os.getpid()}.data")
    try:
        support.run(*record_command(data, *options))
        return read(data)
    finally:
        data.unlink(missing_ok=True)
