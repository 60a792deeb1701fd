# SPDX-License-Identifier: GPL-2.0
"""Instructions that a timer's sample adds to a real program, beside frame pointers."""

from bench import each_in_its_guest, miss, options, table, verdict
from commands import ALL
from recordings import CACHE_BYTES, Baseline, Recorder, Recording
from ways import SUMMARY, Comparison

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
    "go-compile": (3, 1.3),
}


class Program:
    """The recordings of one program, in a boot of its own."""

    def __init__(self, name: str) -> None:
        recorder, command = Recorder(), ALL[name]
        script = recorder.script
        self.name = name
        self.more: dict[str, Recording] = {}
        baseline = Baseline(recorder, command)
        if "noise" in options.rows:
            self.more["kernel, again"] = recorder.record(command)
        if "dwarf" in options.rows:
            self.more["dwarf"] = recorder.record(command, "dwarf")

        recorder.load()
        empty, kept = recorder.record(command), recorder.record(command)
        self.comparison = Comparison(name, baseline, empty, kept)
        self.needed = script.measure(CACHE_BYTES)
        script.do(f"half=$(($({CACHE_BYTES}) / 2048))")
        script.do(f"half=$((half > {SMALLEST_LIMIT_KB} ? half : {SMALLEST_LIMIT_KB}))")
        self.half_kb = script.measure("echo $half")

        if "half" in options.rows:
            recorder.unload()
            recorder.load("cache_limit_kb=$half")
            self.more["half the cache, empty"] = recorder.record(command)
            self.more["half the cache, kept"] = recorder.record(command)
        recorder.run()


def judge(each: Comparison) -> str:
    if each.fewest_samples < FEWEST_SAMPLES:
        return miss("TOO FEW SAMPLES")
    return verdict(each.ratios, TARGETS[each.name]) if each.name in TARGETS else ""


def run() -> None:
    programs = []
    for program in each_in_its_guest(Program, options.only or ALL):
        program.comparison.print_details(program.more.items())
        programs.append(program)
    if "half" in options.rows:
        table(
            ("cache, KiB", "needed", f"half, at least {SMALLEST_LIMIT_KB}"),
            ((each.name, each.needed.value // 1024, each.half_kb.value) for each in programs),
        )

    comparisons = [program.comparison for program in programs]
    longest = max(each.longest_walk for each in comparisons)
    table(
        ("program", *SUMMARY, "target"),
        [
            *((*each.summary(), judge(each)) for each in comparisons),
            ("any of them", *[""] * (len(SUMMARY) - 1), longest, verdict(longest, LONGEST_WALK)),
        ],
    )
