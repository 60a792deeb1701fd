# SPDX-License-Identifier: GPL-2.0
"""Runs drivers/phase_stepper.c, and reads the steps that it prints."""

import functools
from dataclasses import dataclass
from pathlib import Path

import support

from . import elf

END_OUTERMOST = 0


class Mappings:
    """Names the addresses of a process, from lines of /proc/PID/maps."""

    def __init__(self, lines: list[str]) -> None:
        self.areas = [
            (*(int(it, 16) for it in (*words[0].split("-"), words[2])), "".join(words[5:]))
            for words in map(str.split, lines)
        ]
        self.place = functools.cache(self._place)

    def _place(self, address: int) -> tuple[str, str, int]:
        """The function, the file's name and the offset. A name that is unknown is empty."""
        for start, end, offset, path in self.areas:
            if start <= address < end and (file := elf.read(path)):
                offset += address - start
                return file.function_at(offset) or "", Path(path).name, offset
        return "", "", address


@dataclass(frozen=True)
class Step:
    mappings: Mappings
    end: int
    # The instruction, and the return addresses of the phase's own calls.
    shadow: list[int]
    walked: list[int]

    def names(self, addresses: list[int]) -> list[str]:
        """The functions of return addresses."""
        return [self.mappings.place(it - 1)[0].removesuffix(".abi0") for it in addresses]

    @property
    def function(self) -> str:
        return self.mappings.place(self.shadow[0])[0].removesuffix(".abi0")

    @property
    def file(self) -> str:
        return self.mappings.place(self.shadow[0])[1]

    @property
    def says_whole(self) -> bool:
        return self.end == END_OUTERMOST

    def is_right(self, outside: list[str]) -> bool:
        """Whether the walk is the shadow stack and then `outside`, in which * is any one frame."""
        count = len(self.shadow)
        rest = self.names(self.walked[count:])
        return (
            self.says_whole
            and self.walked[:count] == self.shadow
            and len(rest) == len(outside)
            and all(want in ("*", got) for want, got in zip(outside, rest, strict=True))
        )

    def __str__(self) -> str:
        def chain(addresses: list[int]) -> str:
            places = map(self.mappings.place, addresses)
            return " < ".join(f"{name or file}({offset:#x})" for name, file, offset in places)

        return f"expected {chain(self.shadow)} ...\n  walked {chain(self.walked)}, end {self.end}"


def run(program: str, *variables: str) -> list[list[Step]]:
    """The distinct steps of each phase."""
    stepper, stepped = support.program("stacks/phase_stepper"), support.program(f"stacks/{program}")
    lines = support.run("env", *variables, stepper, stepped).splitlines()
    mappings = Mappings(list({line[4:] for line in lines if line.startswith("map ")}))
    phases: dict[str, list[Step]] = {}
    for line in lines:
        if line.startswith("step "):
            _, phase, end, addresses = line.split(maxsplit=3)
            shadow, walked = ([int(it, 16) for it in part.split()] for part in addresses.split("|"))
            phases.setdefault(phase, []).append(Step(mappings, int(end), shadow, walked))
    return list(phases.values())
