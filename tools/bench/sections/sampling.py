# SPDX-License-Identifier: GPL-2.0
"""Instructions that a timer's sample adds to a real program, beside frame pointers."""

from collections.abc import Iterator

from bench import options, table, verdict
from recordings import CACHE_BYTES, Recorder

# What the kernel's unwinder takes for a frame: see the two warm walks of counts.py.
FRAME_POINTER_STEP = 92
FEWEST_SAMPLES = 1500
SMALLEST_LIMIT_KB = 256
TARGETS = {"ustack, empty cache": 2.0, "ustack, cache kept": 1.2}


class Program:
    """The recordings of one program."""

    def __init__(self, recorder: Recorder, name: str) -> None:
        script = recorder.script
        self.name = name
        recorder.rehearse(name)
        self.alone = recorder.record(name, "none")
        self.kernel = recorder.record(name)
        self.dwarf = recorder.record(name, "dwarf") if "dwarf" in options.rows else None

        recorder.load()
        self.ours = {label: recorder.record(name) for label in TARGETS}
        self.needed = script.measure(CACHE_BYTES)
        script.do(f"half=$(($({CACHE_BYTES}) / 2048))")
        script.do(f"half=$((half > {SMALLEST_LIMIT_KB} ? half : {SMALLEST_LIMIT_KB}))")
        self.half_kb = script.measure("echo $half")
        recorder.unload()

        if "half" in options.rows:
            recorder.load("cache_limit_kb=$half")
            self.ours["half the cache, empty"] = recorder.record(name)
            self.ours["half the cache, kept"] = recorder.record(name)
            recorder.unload()
        self.alone_again = recorder.record(name, "none") if "noise" in options.rows else None

    def rows(self) -> Iterator[tuple[object, ...]]:
        kernel = self.kernel.added_a_sample(self.alone)
        frames = self.ours["ustack, cache kept"].frames_a_sample
        pointers = kernel + FRAME_POINTER_STEP * (frames - self.kernel.frames_a_sample)

        yield "kernel", self.kernel.samples, f"{self.kernel.frames_a_sample:.1f}", round(kernel)
        yield "frame pointers", "", f"{frames:.1f}", round(pointers), "1.00"
        if self.dwarf:
            added = self.dwarf.added_a_sample(self.alone)
            yield "dwarf", self.dwarf.samples, "", round(added), f"{added / pointers:.2f}"
        for label, ours in self.ours.items():
            added = ours.added_a_sample(self.alone)
            target = verdict(added / pointers, TARGETS[label]) if label in TARGETS else ""
            yield (
                *(label, ours.samples, f"{ours.frames_a_sample:.1f}"),
                *(round(added), f"{added / pointers:.2f}"),
                target if ours.samples >= FEWEST_SAMPLES else "TOO FEW SAMPLES",
            )
        if self.alone_again:
            drift = self.alone_again.instructions.total() - self.alone.instructions.total()
            noise = abs(drift) / self.kernel.samples
            yield "noise: no samples, again", "", "", round(noise), f"{noise / pointers:.2f}"


def run() -> None:
    recorder = Recorder()
    programs = [Program(recorder, name) for name in options.only]
    recorder.run()

    for program in programs:
        head = (program.name, "samples", "frames", "added a sample", "ratio", "target")
        table(head, program.rows())
    table(
        ("cache, KiB", "needed", f"half, at least {SMALLEST_LIMIT_KB}"),
        ((each.name, each.needed.value // 1024, each.half_kb.value) for each in programs),
    )
