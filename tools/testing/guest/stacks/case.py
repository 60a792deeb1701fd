# SPDX-License-Identifier: GPL-2.0
"""The programs in cases/ and in its folder for this architecture, and how their samples are judged.

Lines of the form "// KEY: VALUE" at the top of a case describe it:

flags     more options for gcc
after     a command to run on the program, $@
env       variables to run it with
expect    a chain that every sample has, innermost first and adjacent; * is any one frame
never     a chain that no sample has
ends      the last frame: a name, *, (thread) for a thread's entry point, or (context) for
          that of makecontext(); _start by default
uprobe    p or r, and the function to probe
at probe  like expect, for the samples that the probe takes
"""

import re
from collections.abc import Iterable
from pathlib import Path

import support

from . import perf

FEWEST_SAMPLES = 20
SAMPLING = ("-e", "cpu-clock:u", "-F", 499)
FOLDER = Path(__file__).with_name("cases")
SOURCES = {it.stem: it for folder in (FOLDER, FOLDER / support.ARCH) for it in folder.glob("*.c")}


def _has_chain(names: list[str], chain: list[str]) -> bool:
    return any(
        all(want in ("*", got) for want, got in zip(chain, names[start:], strict=False))
        for start in range(len(names) - len(chain) + 1)
    )


class Case:
    def __init__(self, name: str) -> None:
        source = SOURCES[name]
        self.name = name
        self.thread = f"@{name}"[:15]
        self.directives = dict(re.findall(r"^// ([a-z ]+): (.*)$", source.read_text(), re.M))

    @property
    def program(self) -> Path:
        return support.program(f"stacks/case-{self.name}")

    @property
    def command(self) -> str:
        return f"{self.directives.get('env', '')} '{self.program}'"

    def is_right(self, sample: perf.Sample, key: str = "expect") -> bool:
        names, never = sample.names(), self.directives.get("never")
        last = self.directives.get("ends", "_start")
        if last == "(thread)":
            ends_well = bool(names) and sample.frames()[-1].starts_thread()
        elif last == "(context)":
            ends_well = bool(names) and sample.frames()[-1].starts_context()
        else:
            ends_well = last in ("*", *names[-1:])
        return (
            ends_well
            and _has_chain(names, self.directives[key].split())
            and not (never and _has_chain(names, never.split()))
        )

    def check(self, samples: Iterable[perf.Sample], key: str = "expect") -> None:
        """Fail unless this case has enough samples, and all of them are right."""
        own = [sample for sample in samples if sample.thread == self.thread]
        own = [sample for sample in own if not sample.in_exit() and not sample.is_late()]
        wrong = [sample for sample in set(own) if not self.is_right(sample, key)]
        if wrong:
            count = sum(map(own.count, wrong))
            examples = "\n".join(map(str, wrong[:4]))
            raise AssertionError(f"{count} of {len(own)} samples are wrong, such as\n{examples}")
        if len(own) < FEWEST_SAMPLES:
            raise AssertionError(f"only {len(own)} samples")


def every_case() -> list[Case]:
    return [Case(name) for name in sorted(SOURCES)]


def script(cases: Iterable[Case]) -> tuple[str, ...]:
    """The end of a perf command line that runs `cases` one after another."""
    return "--", "sh", "-ec", "; ".join(case.command for case in cases)
