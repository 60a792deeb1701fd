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

from bench import OUT, Figure, Script, build
from commands import PRODUCTS

STATS = "/sys/kernel/debug/ustack/stats"
CACHE_BYTES = f"sed -n 's/^cache_bytes //p' {STATS}"
WAIT_FOR_TABLES = f"until grep -qx 'background_jobs 0' {STATS}; do sleep 1; done"
# Under --icount a nanosecond is an instruction. This is 4 kHz on a CPU that does 10^9 a second.
PERIOD = 250_000
# Each recording's period is this much longer than the last, so that it stops at other places.
PERIOD_STEP = 101
DEFERRED, AT_ONCE = "fp,defer", "fp"

QUIET_GUEST = """
export PYTHONHASHSEED=0 PERL_HASH_SEED=0
# Whether a fault gets a huge page is chance, and zeroing one counts as much as 400 samples.
echo never >/sys/kernel/mm/transparent_hugepage/enabled
# So is the moment at which a CPU hands its free pages back, and what DAMON looks at.
echo 8 >/proc/sys/vm/percpu_pagelist_high_fraction
damon=/sys/module/damon_stat/parameters/enabled
[ ! -e $damon ] || echo N >$damon
# virtiofs asks the host each time that a name is missing, and an overlay remembers. perf has work
# to do at each such wait, which would raise every row alike and so flatter the ratios.
mkdir /run/empty
for folder in /etc /usr/bin /usr/include /usr/lib /usr/libexec /usr/share; do
    mount -t overlay -o lowerdir=$folder:/run/empty overlay $folder
done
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

    def whole(self, mode: str = DEFERRED) -> float:
        """The share of stacks that reached their outermost frame, by the module's counters."""
        return self.counters["end_outermost" if mode == DEFERRED else "atomic_end_outermost"] / (
            self.stacks
        )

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


class Recorder:
    """The recordings of one boot."""

    def __init__(self) -> None:
        build()
        self.recordings: list[Recording] = []
        self.period = PERIOD
        self.temporary = tempfile.TemporaryDirectory(dir=PRODUCTS)
        self.folder = Path(self.temporary.name)
        self.script = Script()
        self.script.do(QUIET_GUEST)
        self.copy("/proc/kallsyms", "kallsyms")

    def copy(self, path: str, name: str) -> None:
        """Copy a file of the guest's to the host. The copy is empty if there is no such file."""
        self.script.do(f"{{ [ ! -e {path} ] || cat {path}; }} >{shlex.quote(str(self.folder))}/{name}")

    def record(self, words: list[str], mode: str = DEFERRED) -> Recording:
        command = shlex.join([f"{OUT}/sampled", mode, str(self.period), *words])
        self.period += PERIOD_STEP
        self.copy("/proc/modules", "modules")
        self.copy(STATS, f"before-{len(self.recordings)}")
        recording = Recording(self.script.measure(command))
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

    def run(self) -> None:
        self.script.run("--icount", "--plugin", f"{PRODUCTS}/instructions.so,folder={self.folder}")
        for number, recording in enumerate(self.recordings):
            recording.read(self.folder, number)


class Baseline:
    """A program's runs without ustack, and the price of frame pointers in the same boot."""

    def __init__(self, recorder: Recorder, command: list[str], mode: str = DEFERRED) -> None:
        spins = f"{OUT}/descends"
        self.spin_alone = recorder.record([spins], "none")
        self.shallow, self.deep = (recorder.record([spins, it], mode) for it in ("8", "108"))
        self.alone = recorder.record(command, "none")
        self.kernel = recorder.record(command, mode)

    def a_sample(self, recording: Recording) -> float:
        """All that a sample adds in a recording of the program."""
        kernel_stack = self.kernel.added_a_sample(self.alone, Kind.KERNEL_STACK)
        return recording.added_a_sample(self.alone) + kernel_stack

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
