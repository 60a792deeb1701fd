# SPDX-License-Identifier: GPL-2.0
"""What a program in drivers/ says: its complaints, and then a line of NAME=COUNT words."""

from dataclasses import dataclass
from pathlib import Path

import support


@dataclass(frozen=True)
class Verdict:
    text: str

    @classmethod
    def of(cls, *command: object) -> "Verdict":
        verdict = cls(support.run(*command))
        if support.STRESS:
            print(f"     {verdict.text.splitlines()[-1]}", flush=True)
        return verdict

    def __getitem__(self, name: str) -> int:
        counts = dict(word.split("=") for word in self.text.splitlines()[-1].split())
        return int(counts[name])


def counter(name: str) -> int:
    """One of ustack's own counters."""
    lines = Path("/sys/kernel/debug/ustack/stats").read_text().splitlines()
    return int(dict(line.split() for line in lines)[name])
