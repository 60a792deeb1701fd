# SPDX-License-Identifier: GPL-2.0
"""Cache lines that a traced system call writes, and that another CPU's uses too."""

from collections import Counter, defaultdict
from pathlib import Path

from bench import KERNEL, LOAD, OUT, Script, table, traced, verdict

LOG = Path(OUT, "accesses.log")
LINE_BYTES = 64
ROUNDS = 21
CPUS = (0, 1)
# The benchmark's callback writes its result to one place, which shows that sharing is seen.
PLANTED = 1

Lines = dict[tuple[int, int], set[int]]


def usual_lines() -> tuple[Lines, Lines]:
    """By run and CPU, the lines that most rounds use, and write. That leaves interrupts out."""
    used: Lines = defaultdict(set)
    written: Lines = defaultdict(set)
    for record in LOG.read_text().splitlines():
        cpu, window, wrote, address = map(int, record.split())
        used[window, cpu].add(address // LINE_BYTES)
        if wrote:
            written[window, cpu].add(address // LINE_BYTES)

    def usual(windows: Lines) -> Lines:
        counts: dict[tuple[int, int], Counter[int]] = defaultdict(Counter)
        for (window, cpu), lines in windows.items():
            counts[window // ROUNDS, cpu].update(lines)
        return {
            key: {line for line, rounds in count.items() if rounds > ROUNDS / 2}
            for key, count in counts.items()
        }

    return usual(used), usual(written)


def run() -> None:
    unwinders = {"ustack": (), "kernel": (KERNEL,)}
    script = Script()
    script.do(LOAD)
    for settings in unwinders.values():
        script.do(traced("marked", f"rounds={ROUNDS}", *settings))
    plugin = f"{Path(OUT, 'accesses.so').resolve()},out={LOG.resolve()}"
    script.run("--cpus", str(len(CPUS)), "--plugin", plugin)

    used, written = usual_lines()
    rows = []
    for number, name in enumerate(unwinders):
        first, second = ((number, cpu) for cpu in CPUS)
        shared = len(written[first] & used[second] | written[second] & used[first]) - PLANTED
        judged = verdict(shared, 0) if shared >= 0 else "the planted line was NOT SEEN"
        rows.append((name, len(used[first]), len(written[first]), shared, judged))
    table(("32 frames", "lines used", "written", "shared", "target"), rows)
