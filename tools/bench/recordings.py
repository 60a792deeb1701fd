# SPDX-License-Identifier: GPL-2.0
"""Sampling real programs in a guest, and counting the kernel's instructions meanwhile.

A sample runs no user code. So what it adds is the kernel's count less that of a run with no
samples, which takes in the work of kernel threads. A program's own system calls and page faults
differ from run to run, so programs/instructions.c tells them apart and both counts leave them out.
"""

import enum
import shlex
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from bench import Figure, Script, build
from commands import PRODUCTS, SOURCES
from guests import NATIVE, Guest

STATS = "/sys/kernel/debug/ustack/stats"
CACHE_BYTES = f"sed -n 's/^cache_bytes //p' {STATS}"
WAIT_FOR_TABLES = f"until grep -qx 'background_jobs 0' {STATS}; do sleep 1; done"
# Under --icount a nanosecond is an instruction. This is 4 kHz on a CPU that does 10^9 a second.
PERIOD = 250_000
# Each recording's period is this much longer than the last, so that it stops at other places.
PERIOD_STEP = 101
DEFERRED, AT_ONCE = "fp,defer", "fp"
MOST_RUNS_TO_COMPILE = 10

QUIET_GUEST = """
export PYTHONHASHSEED=0 PERL_HASH_SEED=0
# Whether a fault gets a huge page is chance, and zeroing one counts as much as 400 samples.
echo never >/sys/kernel/mm/transparent_hugepage/enabled
# So is the moment at which a CPU hands its free pages back, and what DAMON looks at.
echo 8 >/proc/sys/vm/percpu_pagelist_high_fraction
damon=/sys/module/damon_stat/parameters/enabled
[ ! -e $damon ] || echo N >$damon
"""


class Kind(enum.IntEnum):
    """What the kernel ran an instruction for. See enum kind in programs/instructions.c."""

    OTHER = 0
    PROGRAM = 1
    WALK = 2
    WORK = 3
    KERNEL_STACK = 4


# Unwinding the kernel's stack costs several times what the rest of a sample does, and it is chance
# how many samples stop in the kernel. So every row is given the same share: see Baseline.
ADDED = (Kind.OTHER, Kind.WALK, Kind.WORK)


@dataclass
class Recording:
    """One run of a program. Its figures are there once the guest has run."""

    printed: Figure
    # The instructions of the kinds in ADDED, by the address of their block.
    instructions: Counter[int] = field(default_factory=Counter)
    by_kind: Counter[Kind] = field(default_factory=Counter)
    # The instructions of each walk.
    walks: list[int] = field(default_factory=list)
    samples_in_walks: int = 0
    # The run with no samples to subtract, if it is not the Baseline's.
    alone: "Recording | None" = None
    # How much each of the module's counters grew.
    counters: Counter[str] = field(default_factory=Counter)

    @property
    def samples(self) -> int:
        """Those of the program. One that interrupts a walk is part of that walk's cost."""
        return self.printed[0] - self.samples_in_walks

    @property
    def stacks(self) -> int:
        return self.printed[1]

    @property
    def depth(self) -> float:
        return self.printed[2] / self.stacks

    @property
    def longest_walk(self) -> int:
        return max(self.walks, default=0)

    @property
    def whole(self) -> float:
        """The share of stacks that reached their outermost frame, by the module's counters."""
        return self.counters["end_outermost"] / self.stacks

    @property
    def in_tool(self) -> int:
        """The instructions of the recording program's own threads. sampled.c sleeps."""
        return 0

    def added_a_sample(self, alone: "Recording", *kinds: Kind) -> float:
        """Of the kinds in ADDED, unless others are named."""
        kinds = kinds or ADDED
        return sum(self.by_kind[kind] - alone.by_kind[kind] for kind in kinds) / self.samples

    def read(self, folder: Path, number: int) -> None:
        def lines(name: str) -> list[list[str]]:
            return [line.split() for line in (folder / f"{name}-{number}").read_text().splitlines()]

        for address, kind, count in (map(int, line) for line in lines("blocks")):
            self.by_kind[Kind(kind)] += count
            if kind in ADDED:
                self.instructions[address] += count
        for count, samples in (map(int, line) for line in lines("walks")):
            self.walks.append(count)
            self.samples_in_walks += samples
        self.counters.update({name: int(value) for name, value in lines("after")})
        self.counters.subtract({name: int(value) for name, value in lines("before")})


class ToolRecording(Recording):
    """A run under ustack record, which prints the command's CPU time and then its samples."""

    @property
    def samples(self) -> int:
        return self.printed[1] - self.samples_in_walks

    @property
    def stacks(self) -> int:
        return self.counters["walks"]

    @property
    def depth(self) -> float:
        frames = sum(count for name, count in self.counters.items() if name.startswith("frames_"))
        return frames / self.stacks

    @property
    def in_tool(self) -> int:
        return self.printed[0]


class Recorder:
    """The recordings of one boot."""

    def __init__(self, guest: Guest = NATIVE) -> None:
        build()
        self.guest = guest
        self.recordings: list[Recording] = []
        self.period = PERIOD
        self.temporary = tempfile.TemporaryDirectory(dir=PRODUCTS)
        self.folder = Path(self.temporary.name)
        self.script = Script()
        self.script.do(QUIET_GUEST + guest.mounts)
        self.copy("/proc/kallsyms", "kallsyms")

    def copy(self, path: str, name: str) -> None:
        """Copy a file of the guest's to the host. The copy is empty if there is no such file."""
        copy = shlex.quote(str(self.folder / name))
        self.script.do(f"{{ [ ! -e {path} ] || cat {path}; }} >{copy}")

    def record(self, words: list[str], mode: str = DEFERRED) -> Recording:
        command = [f"{self.guest.out}/sampled", mode, str(self.period), *words]
        return self._add(Recording, shlex.join(command))

    def record_with_tool(self, words: list[str]) -> Recording:
        tool = ["ustack", "record", "-F", str(10**9 // self.period), "-o", "/tmp/out.folded", "--"]
        command = [*tool, f"{SOURCES}/watched", f"{self.guest.out}/sampled", "brief", "0", *words]
        count = "awk '{ samples += $NF } END { print samples }' /tmp/out.folded"
        quietly = "2>/tmp/errors || { cat /tmp/errors >&2; exit 1; }"
        return self._add(ToolRecording, f"{shlex.join(command)} {quietly}; {count}")

    def _add(self, kind: type[Recording], command: str) -> Recording:
        self.period += PERIOD_STEP
        self.copy("/proc/modules", "modules")
        self.copy(STATS, f"before-{len(self.recordings)}")
        recording = kind(self.script.measure(command))
        self.copy(STATS, f"after-{len(self.recordings)}")
        self.recordings.append(recording)
        return recording

    def load(self, parameters: str = "") -> None:
        self.script.do(f"modprobe ustack {parameters}; modprobe ustack_perf")

    def unload(self) -> None:
        self.script.do("rmmod ustack_perf ustack")

    def rehearse(self, words: list[str]) -> None:
        """Bring a program's files and their tables into the page cache."""
        self.record(words, "rehearse")

    def run_until_compiled(self, words: list[str]) -> None:
        """The worker goes on with a file only while a process maps it."""
        pages = f"$(grep background_pages {STATS})"
        self.script.do(f"for _ in $(seq {MOST_RUNS_TO_COMPILE}); do last={pages}")
        self.script.do(f"{shlex.join(words)} >/dev/null; {WAIT_FOR_TABLES}")
        self.script.do(f'[ "{pages}" != "$last" ] || break; done')

    def run(self) -> None:
        plugin = f"{PRODUCTS}/instructions.so,folder={self.folder}"
        self.script.run("--arch", self.guest.arch, "--icount", "--plugin", plugin)
        for number, recording in enumerate(self.recordings):
            recording.read(self.folder, number)


class Baseline:
    """A program's runs without ustack, and the price of frame pointers in the same boot."""

    def __init__(self, recorder: Recorder, command: list[str], mode: str = DEFERRED) -> None:
        spins = f"{recorder.guest.out}/descends"
        recorder.rehearse([spins])
        recorder.rehearse(command)
        self.spin_alone = recorder.record([spins], "none")
        self.shallow, self.deep = (recorder.record([spins, it], mode) for it in ("8", "108"))
        self.alone = recorder.record(command, "none")
        self.kernel = recorder.record(command, mode)

    def a_sample(self, recording: Recording) -> float:
        """All that a sample adds in a recording of the program."""
        kernel_stack = self.kernel.added_a_sample(self.alone, Kind.KERNEL_STACK)
        return recording.added_a_sample(recording.alone or self.alone) + kernel_stack

    def a_frame(self, *kinds: Kind) -> float:
        """The price of one more frame, by frame pointer."""
        deep, shallow = (
            it.added_a_sample(self.spin_alone, *kinds) for it in (self.deep, self.shallow)
        )
        return (deep - shallow) / (self.deep.depth - self.shallow.depth)

    def frame_pointers(self, depth: float) -> float:
        """What the kernel's sample would add if frame pointers led it through `depth` frames.

        Its own walks are left out, since they follow whatever the frame pointer's register holds
        and may end in a page fault. Walks of programs/descends.c take their place.
        """
        kernel = self.kernel
        walk = self.shallow.added_a_sample(self.spin_alone, Kind.WALK)
        walk += self.a_frame(Kind.WALK) * (depth - self.shallow.depth)
        output = self.a_frame(Kind.OTHER) * (depth - kernel.depth)
        rest = self.a_sample(kernel) - kernel.added_a_sample(self.alone, Kind.WALK)
        return rest + (walk + output) * kernel.stacks / kernel.samples
