# SPDX-License-Identifier: GPL-2.0
"""A program's recordings by each way of getting ustack's stacks, and their tables."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from bench import table
from recordings import AT_ONCE, WAIT_FOR_TABLES, Baseline, Kind, Recorder, Recording

DETAILS = ("samples", "frames", "added", "ratio", "in walks", "in workers", "left out")
SUMMARY = ("samples", "frames", "frame pointers", "empty / kept", "whole", "longest walk")


@dataclass
class Comparison:
    """Two recordings of a program with ustack, beside frame pointers."""

    name: str
    baseline: Baseline
    empty: Recording
    kept: Recording

    @property
    def frame_pointers(self) -> float:
        return self.baseline.frame_pointers(self.kept.depth)

    @property
    def fewest_samples(self) -> int:
        return min(it.samples for it in (self.baseline.kernel, self.empty, self.kept))

    @property
    def longest_walk(self) -> int:
        return max(self.empty.longest_walk, self.kept.longest_walk)

    @property
    def ratios(self) -> list[float]:
        return [self.baseline.a_sample(it) / self.frame_pointers for it in (self.empty, self.kept)]

    def row(self, label: str, it: Recording) -> tuple[object, ...]:
        added = self.baseline.a_sample(it)
        kinds = (Kind.WALK, Kind.WORK, Kind.PROGRAM)
        return (
            *(label, it.samples, f"{it.depth:.1f}" if it.stacks else ""),
            *(round(added), f"{added / self.frame_pointers:.2f}"),
            *(round(it.added_a_sample(it.alone or self.baseline.alone, kind)) for kind in kinds),
            *(it.longest_walk, f"{it.whole:.2%}" if it.counters else ""),
        )

    def print_details(self, more: Iterable[tuple[str, Recording]] = ()) -> None:
        def rows() -> Iterator[tuple[object, ...]]:
            yield self.row("kernel", self.baseline.kernel)
            yield "frame pointers", "", f"{self.kept.depth:.1f}", round(self.frame_pointers), "1.00"
            yield "  one more frame", "", "", round(self.baseline.a_frame())
            yield self.row("ustack, empty cache", self.empty)
            yield self.row("ustack, cache kept", self.kept)
            yield from (self.row(*each) for each in more)

        table((self.name, *DETAILS, "longest walk", "whole"), rows())

    def summary(self) -> tuple[object, ...]:
        """The program's name, and the columns of SUMMARY."""
        return (
            *(self.name, self.fewest_samples, f"{self.kept.depth:.1f}", round(self.frame_pointers)),
            " / ".join(f"{ratio:.2f}" for ratio in self.ratios),
            f"{self.empty.whole:.2%} / {self.kept.whole:.2%}",
            self.longest_walk,
        )


def by_callchain(recorder: Recorder, name: str, command: list[str], base: Baseline) -> Comparison:
    """perf record -g. The first recording pays for compiling the program's tables ahead."""
    recorder.script.do(f"modprobe ustack_callchain; {WAIT_FOR_TABLES}")
    empty = recorder.record(command, AT_ONCE)
    recorder.run_until_compiled(command)
    kept = recorder.record(command, AT_ONCE)
    recorder.script.do("rmmod ustack_callchain ustack")
    return Comparison(name, base, empty, kept)


def by_tool(recorder: Recorder, name: str, command: list[str], base: Baseline) -> Comparison:
    """ustack record."""
    alone = recorder.record(command, "brief")
    recorder.script.do("modprobe ustack_bpf")
    empty, kept = recorder.record_with_tool(command), recorder.record_with_tool(command)
    empty.alone = kept.alone = alone
    # The kernel frees the tool's programs a little after it has ended.
    recorder.script.do("until rmmod ustack_bpf 2>/dev/null; do sleep 1; done; rmmod ustack")
    return Comparison(name, base, empty, kept)


def print_summary(title: str, comparisons: Sequence[Comparison]) -> None:
    table((title, *SUMMARY), (each.summary() for each in comparisons))


def print_tool_summary(title: str, comparisons: Sequence[Comparison]) -> None:
    """The ratios are the kernel's part, as for perf. The command's own threads come on top."""

    def own(each: Comparison) -> str:
        return " / ".join(f"{it.in_tool / it.samples:,.0f}" for it in (each.empty, each.kept))

    head = (title, *SUMMARY, "the command, a sample")
    table(head, ((*each.summary(), own(each)) for each in comparisons))
