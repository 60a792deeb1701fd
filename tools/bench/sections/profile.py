# SPDX-License-Identifier: GPL-2.0
"""Where a real sample's instructions go, by function. It runs only when named."""

import bisect
import re
import subprocess
from collections import Counter
from pathlib import Path

from bench import options, table
from commands import ALL, PROGRAMS
from recordings import Recorder, Recording

# Functions that add fewer instructions to a sample share one row.
FEWEST_SHOWN = 10
LONGEST_NAME = 110


class Symbols:
    """The guest's functions, from its /proc/kallsyms."""

    def __init__(self, kallsyms: Path) -> None:
        with kallsyms.open() as file:
            text = subprocess.check_output(["c++filt", "--no-verbose"], stdin=file, text=True)
        found = re.findall(r"^(\w+) [tTwW] (?!__pfx_)(.*)$", text, re.M)
        self.functions = sorted((int(start, 16), name.replace("\t", " ")) for start, name in found)

    def name(self, address: int) -> str:
        after = bisect.bisect(self.functions, address, key=lambda function: function[0])
        return self.functions[after - 1][1] if after else "[unknown]"

    def added_a_sample(self, recording: Recording, alone: Recording) -> Counter[str]:
        added: Counter[str] = Counter()
        for sign, each in ((1, recording), (-1, alone)):
            for address, count in each.instructions.items():
                added[self.name(address)] += sign * count
        return Counter({name: round(count / recording.samples) for name, count in added.items()})


def profile(program: str) -> None:
    """Each program has its own boot, because a module's addresses change when it is reloaded."""
    recorder, command = Recorder(), ALL[program]
    recorder.rehearse(command)
    alone = recorder.record(command, "none")
    runs = {"kernel": recorder.record(command)}
    recorder.load()
    runs |= {label: recorder.record(command) for label in ("empty cache", "cache kept")}
    recorder.copy("/proc/kallsyms", "kallsyms")
    recorder.run()

    symbols = Symbols(recorder.folder / "kallsyms")
    columns = [symbols.added_a_sample(each, alone) for each in runs.values()]
    shown = {name for column in columns for name in column if abs(column[name]) >= FEWEST_SHOWN}
    totals = [round(each.added_a_sample(alone)) for each in runs.values()]
    ours = [sum(column[name] for name in column if "[ustack" in name) for column in columns]
    listed = [sum(column[name] for name in shown) for column in columns]
    table(
        (f"{program}, instructions a sample", *runs),
        [
            ("samples", *(each.samples for each in runs.values())),
            ("frames", *(f"{each.depth:.1f}" for each in runs.values())),
            ("whole", "", *(f"{each.whole:.2%}" for each in list(runs.values())[1:])),
            ("longest walk", *(each.longest_walk for each in runs.values())),
            ("all but unwinding the kernel's stack", *totals),
            ("in ustack's modules", *ours),
            *(
                (name[-LONGEST_NAME:], *(column[name] for column in columns))
                for name in sorted(shown, key=lambda name: [-c[name] for c in reversed(columns)])
            ),
            (
                "other functions",
                *(total - part for total, part in zip(totals, listed, strict=True)),
            ),
        ],
    )


def run() -> None:
    for program in options.only or PROGRAMS:
        profile(program)
