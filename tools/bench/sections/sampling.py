# SPDX-License-Identifier: GPL-2.0
"""Instructions that a timer's sample adds to a real program, beside frame pointers."""

from collections.abc import Iterator

from bench import each_in_its_guest, miss, options, table, verdict
from commands import PROGRAMS
from recordings import CACHE_BYTES, Baseline, Kind, Recorder, Recording

FEWEST_SAMPLES = 1000
SMALLEST_LIMIT_KB = 256
LONGEST_WALK = 1_000_000
# The most that a sample may cost for frame pointers' 1, with an empty cache and a kept one.
TARGETS = {
    "go": (3, 1.3),
    "node": (3, 2),
    "java": (3, 2),
    "musl": (3, 1.3),
    "perl": (1.6, 1.15),
    "sqlite3": (1.6, 1.15),
    "python3": (1.6, 1.15),
    "gcc": (1.8, 1.3),
    "clang": (1.8, 1.3),
}


class Program:
    """The recordings of one program, in a boot of its own."""

    def __init__(self, name: str) -> None:
        recorder, command = Recorder(), PROGRAMS[name]
        script = recorder.script
        self.name = name
        recorder.rehearse(command)
        self.baseline = Baseline(recorder, command)
        self.alone, self.kernel = self.baseline.alone, self.baseline.kernel
        self.dwarf = recorder.record(command, "dwarf") if "dwarf" in options.rows else None

        recorder.load()
        self.empty, self.kept = recorder.record(command), recorder.record(command)
        self.ours = {"ustack, empty cache": self.empty, "ustack, cache kept": self.kept}
        self.needed = script.measure(CACHE_BYTES)
        script.do(f"half=$(($({CACHE_BYTES}) / 2048))")
        script.do(f"half=$((half > {SMALLEST_LIMIT_KB} ? half : {SMALLEST_LIMIT_KB}))")
        self.half_kb = script.measure("echo $half")
        recorder.unload()

        if "half" in options.rows:
            recorder.load("cache_limit_kb=$half")
            self.ours["half the cache, empty"] = recorder.record(command)
            self.ours["half the cache, kept"] = recorder.record(command)
            recorder.unload()
        self.again = recorder.record(command) if "noise" in options.rows else None
        recorder.run()

    @property
    def frame_pointers(self) -> float:
        return self.baseline.frame_pointers(self.kept.depth)

    def ratio(self, recording: Recording) -> float:
        return self.baseline.a_sample(recording) / self.frame_pointers

    def row(self, label: str, it: Recording) -> tuple[object, ...]:
        return (
            *(label, it.samples, f"{it.depth:.1f}" if it.stacks else ""),
            *(round(self.baseline.a_sample(it)), f"{self.ratio(it):.2f}"),
            *(round(it.added_a_sample(self.alone, kind)) for kind in (Kind.WALK, Kind.WORK)),
            round(it.added_a_sample(self.alone, Kind.PROGRAM)),
            it.longest_walk,
        )

    def details(self) -> Iterator[tuple[object, ...]]:
        yield self.row("kernel", self.kernel)
        if self.again:
            yield self.row("kernel, again", self.again)
        yield "frame pointers", "", f"{self.kept.depth:.1f}", round(self.frame_pointers), "1.00"
        yield "  one more frame", "", "", round(self.baseline.a_frame())
        if self.dwarf:
            yield self.row("dwarf", self.dwarf)
        for label, ours in self.ours.items():
            yield *self.row(label, ours), f"{ours.whole():.2%}"

    def summary(self) -> tuple[object, ...]:
        both = (self.empty, self.kept)
        samples = min(it.samples for it in (self.kernel, *both))
        return (
            *(self.name, samples, f"{self.kept.depth:.1f}", round(self.frame_pointers)),
            " / ".join(f"{self.ratio(it):.2f}" for it in both),
            " / ".join(f"{it.whole():.1%}" for it in both),
            max(it.longest_walk for it in both),
            verdict([self.ratio(it) for it in both], TARGETS[self.name])
            if samples >= FEWEST_SAMPLES
            else miss("TOO FEW SAMPLES"),
        )


def run() -> None:
    programs = []
    for program in each_in_its_guest(Program, options.only):
        head = ("samples", "frames", "added", "ratio", "in walks", "in workers", "left out")
        table((program.name, *head, "longest walk", "whole"), program.details())
        programs.append(program)
    if "half" in options.rows:
        table(
            ("cache, KiB", "needed", f"half, at least {SMALLEST_LIMIT_KB}"),
            ((each.name, each.needed.value // 1024, each.half_kb.value) for each in programs),
        )

    longest = max(it.longest_walk for each in programs for it in (each.empty, each.kept))
    head = ("samples", "frames", "frame pointers", "empty / kept", "whole", "longest walk", "target")
    table(
        ("program", *head),
        [
            *(each.summary() for each in programs),
            ("any of them", *[""] * 5, longest, verdict(longest, LONGEST_WALK)),
        ],
    )
