# SPDX-License-Identifier: GPL-2.0
"""Each event, each format and dump, at a usual size and at ten times that."""

import re
import subprocess
from pathlib import Path

from bench import OUT, in_guest, table, verdict
from recordings import QUIET_GUEST
from spending import Spent, measure

VARIED = f"{OUT}/varied"
GETPGID = "syscalls:sys_enter_getpgid"
# Each event, the action that causes it, and a usual number of times.
EVENTS = {
    "cpu": ("spin", 500),
    "off-cpu": ("nap", 2_000),
    "lock": ("contend", 2_000),
    "alloc": ("allocate", 2_000),
    "leak": ("allocate", 2_000),
    "page-faults": ("fault", 2_000),
    GETPGID: ("call", 2_000),
    "kprobe:do_getpgid": ("call", 2_000),
    f"uprobe:{VARIED}:call": ("call", 2_000),
}
FORMATS = (".folded", ".svg", ".pb.gz", ".json.gz")
MOST_SVG_MIB = 10
HEAD = ("M instructions", "ten times", "each one more", "peak MiB", "ten times")


def varied(*arguments: object) -> list[str]:
    return [VARIED, *map(str, arguments)]


def added(work: list[str], *options: str) -> Spent:
    done = measure("ustack", "record", *options, "--", *work)
    if not re.search(r"\b[1-9]\d* samples? in.*lost: nothing", done.said, re.DOTALL):
        raise SystemExit(done.said)
    return done._replace(instructions=done.instructions - measure(*work).instructions)


def figures(count: int, usual: Spent, large: Spent) -> tuple[object, ...]:
    """The columns of HEAD."""
    one_more = round((large.instructions - usual.instructions) / (9 * count))
    totals = (round(it.instructions / 1e6) for it in (usual, large))
    return (*totals, one_more, *(f"{it.peak_kib / 1024:.0f}" for it in (usual, large)))


def event_row(event: str) -> tuple[object, ...]:
    action, count = EVENTS[event]
    options = ("-e", event, "-F", "997", "-o", "/tmp/out.folded")
    runs = (added(varied(action, times, 100, 20), *options) for times in (count, 10 * count))
    return event.replace(f"{OUT}/", ""), count, *figures(count, *runs)


def format_row(extension: str) -> tuple[object, ...]:
    path = Path("/tmp/out" + extension)
    options = ("-e", GETPGID, "-o", str(path))
    runs = [added(varied("call", count, count, 100), *options) for count in (1_000, 10_000)]
    mib = path.stat().st_size / 2**20
    target = verdict(mib, MOST_SVG_MIB) if extension == ".svg" else ""
    return extension, *figures(1_000, *runs), f"{mib:.1f}", target


def dump(threads: int) -> Spent:
    pipe = subprocess.PIPE
    with subprocess.Popen(varied("park", threads, 100, 20), stdin=pipe, stdout=pipe) as parked:
        assert parked.stdout
        parked.stdout.readline()
        return measure("ustack", "dump", parked.pid)


def compare() -> None:
    """In the guest."""
    subprocess.run(["modprobe", "ustack_bpf"], check=True)
    added(varied("call", 1, 1, 1), "-e", GETPGID)
    table(("100 stacks of 20 frames", "events", *HEAD), map(event_row, EVENTS))
    table(("1,000 stacks of 100 frames", *HEAD, "MiB written", ""), map(format_row, FORMATS))
    table(("", "threads", *HEAD), [("dump", 100, *figures(100, dump(100), dump(1_000)))])


def run() -> None:
    subprocess.run(["tools/build"], check=True)
    subprocess.run(["make", "-s", "-f", "tools/bench/programs/Makefile", VARIED], check=True)
    python = f"PYTHONPATH=tools/bench:tools/testing/guest python3 {__file__}"
    print(in_guest("--icount", "--", "sh", "-ec", QUIET_GUEST + python), end="")


if __name__ == "__main__":
    compare()
