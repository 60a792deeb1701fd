# SPDX-License-Identifier: GPL-2.0
"""The ustack command's cost and losses beside perf's, from a command to named stacks."""

import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bench import in_guest, table
from spending import measure
from stacks import workloads

DATA, FOLDED = Path("/tmp/tool.data"), Path("/tmp/tool.folded")
WRITES = "syscalls:sys_enter_write"


class Run(NamedTuple):
    instructions: float
    peak_kib: int
    samples: int
    lost: int
    written: int
    # The instructions of perf script.
    naming: float = 0


def numbers(pattern: str, text: str) -> list[int]:
    return [int(number) for number in re.findall(pattern, text)]


def by_ustack(event: str, work: list[str]) -> Run:
    done = measure("ustack", "record", "-e", event, "-F", 997, "-o", FOLDED, "--", *work)
    return Run(
        done.instructions,
        done.peak_kib,
        samples=numbers(r"(\d+) samples? in", done.said)[0],
        lost=sum(numbers(r"(\d+) \(", done.said.partition("lost:")[2])),
        written=FOLDED.stat().st_size,
    )


def by_perf(mode: str) -> Callable[[str, list[str]], Run]:
    def record(event: str, work: list[str]) -> Run:
        what = ("-e", "cpu-clock", "-F", 997) if event == "cpu" else ("-e", event)
        done = measure("perf", "record", "-N", "--call-graph", mode, *what, "-o", DATA, "--", *work)
        named = measure("perf", "script", "-i", DATA, "--no-inline", "-F", "comm,ip,sym")
        stats = subprocess.check_output(["perf", "report", "-i", DATA, "--stats"], text=True)
        own = stats.rpartition("stats:")[2]
        written = DATA.stat().st_size
        DATA.unlink()
        return Run(
            done.instructions,
            max(done.peak_kib, named.peak_kib),
            sum(numbers(r" SAMPLE events: +(\d+)", own)),
            sum(numbers(r"LOST_SAMPLES events: +(\d+)", own)),
            written,
            named.instructions,
        )

    return record


def compare() -> None:
    """In the guest."""

    def writes(count: int) -> list[str]:
        return ["dd", "if=/dev/zero", "of=/dev/null", "bs=1", f"count={count}", "status=none"]

    subprocess.run(["modprobe", "-a", "ustack_bpf", "ustack_perf"], check=True)
    recorders = {
        "ustack record": by_ustack,
        "perf fp,defer with ustack": by_perf("fp,defer"),
        "perf dwarf": by_perf("dwarf"),
    }
    works = {
        "cpu: python3": ("cpu", workloads.get("python3", 20).command),
        "5,000 writes": (WRITES, writes(5_000)),
        "50,000 writes": (WRITES, writes(50_000)),
    }
    for title, (event, work) in works.items():
        measure(*work)
        alone = measure(*work).instructions
        rows = []
        for name, recorder in recorders.items():
            done = recorder(event, work)
            costs = round((done.instructions - alone) / 1e6), round(done.naming / 1e6)
            rows.append((name, done.samples, done.lost, *costs, done.peak_kib, done.written))
        head = ("samples", "lost", "M instructions added", "perf script", "peak KiB", "bytes")
        table((f"{title} ({alone / 1e6:,.0f} M alone)", *head), rows)


def run() -> None:
    subprocess.run(["tools/build"], check=True)
    python = ("env", "PYTHONPATH=tools/bench:tools/testing/guest", "python3")
    print(in_guest("--icount", "--", *python, __file__), end="")


if __name__ == "__main__":
    compare()
