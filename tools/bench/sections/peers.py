# SPDX-License-Identifier: GPL-2.0
"""All that ustack record costs, naming and writing included, beside other profilers."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from bench import each_in_its_guest, in_guest, options, table, verdict
from commands import CHECKOUT, SQL
from guests import NATIVE
from recordings import QUIET_GUEST
from spending import by_kernel_threads, by_process
from stacks import workloads

# Documentation/performance.rst tells how to put samply and lightswitch here.
PEERS = CHECKOUT / "build/peers/bin"
FREQUENCY = 997
MOST_TO_START = 300_000_000
MOST_MIB = 30

# It works 20 frames deep.
PYTHON = """
def leaf(n): return sum([i * i % 7 for i in range(n)])
for depth in range(18):
    exec(f"def f{depth}(n): return {f'f{depth - 1}' if depth else 'leaf'}(n)")
print(flush=True)
for _ in range(1000 * int(input())): f17(1000)
"""
PERL = '$| = 1; print "\\n"; @ARGV = (3 * <STDIN>);' + workloads.PERL


class Program(NamedTuple):
    """It prints a line when it is ready, and then reads what to do."""

    command: list[str]
    most_a_sample: int
    peers: tuple[str, ...] = ("samply", "lightswitch")


PROGRAMS = {
    "perl": Program(["perl", "-e", PERL], 15_000),
    "sqlite3": Program(["sqlite3", "-cmd", ".print", ":memory:"], 15_000),
    "python3": Program(["python3", "-Sc", PYTHON], 35_000, ("py-spy", "py-spy --nonblocking")),
}
# Two lengths of work, each unit of which is about 500 samples.
SIZES = (1, 4)
PY_SPY = f"py-spy record -r {FREQUENCY} -f raw -o /tmp/out.raw"
# Each takes a process ID next.
PROFILERS = {
    "ustack": f"ustack record -F {FREQUENCY} -o /tmp/out.folded -p",
    "samply": f"{PEERS}/samply record --save-only -r {FREQUENCY} -o /tmp/out.json.gz -p",
    "lightswitch": f"{PEERS}/lightswitch --sample-freq {FREQUENCY} --sender local-disk"
    " --profile-format pprof --pids",
    "py-spy": f"{PY_SPY} -p",
    "py-spy --nonblocking": f"{PY_SPY} --nonblocking -p",
}


class Run(NamedTuple):
    # Of both processes and the kernel's threads. Under --icount a nanosecond is an instruction.
    instructions: float
    samples: float = 0
    peak_bytes: int = 0


def finish(process: subprocess.Popen[str]) -> Run:
    _, process.returncode, usage = os.wait4(process.pid, 0)
    return Run((usage.ru_utime + usage.ru_stime) * 1e9, 0, usage.ru_maxrss * 1024)


def wait_until_idle(pid: int) -> None:
    """Not every profiler says when it has started."""
    before = -1e9
    while (now := by_process(pid)) - before > 1e8:
        before = now
        time.sleep(0.3)


def bytes_in_maps(pid: int) -> int:
    """Of the BPF maps that the process has, also those that only its programs hold."""
    text = "".join(path.read_text() for path in Path(f"/proc/{pid}/fdinfo").iterdir())
    maps = set(re.findall(r"map_id:\s*(\d+)", text))
    for program in set(re.findall(r"prog_id:\s*(\d+)", text)):
        shown = subprocess.check_output(["bpftool", "prog", "show", "id", program], text=True)
        maps.update(*(it.split(",") for it in re.findall(r"map_ids ([\d,]+)", shown)))
    shown = subprocess.check_output(["bpftool", "map", "show"], text=True)
    sizes = re.findall(r"^(\d+):.*?memlock (\d+)B", shown, re.MULTILINE | re.DOTALL)
    return sum(int(size) for number, size in sizes if number in maps)


def measure(name: str, size: int, profiler: str = "") -> Run:
    pipe, output = subprocess.PIPE, subprocess.STDOUT
    in_kernel = by_kernel_threads()
    work = subprocess.Popen(PROGRAMS[name].command, stdin=pipe, stdout=pipe, text=True)
    assert work.stdin and work.stdout
    work.stdout.readline()
    if profiler:
        command = [*PROFILERS[profiler].split(), str(work.pid)]
        tool = subprocess.Popen(command, stdout=pipe, stderr=output, text=True, cwd="/tmp")
        wait_until_idle(tool.pid)
        in_maps = bytes_in_maps(tool.pid)

    sql = f".output /dev/null\n{f'{SQL} DROP TABLE orders;' * 2 * size}"
    print(sql if name == "sqlite3" else size, file=work.stdin)
    work.stdin.close()
    worked = finish(work).instructions
    if not profiler:
        return Run(worked + by_kernel_threads() - in_kernel)

    if profiler == "lightswitch":
        tool.send_signal(signal.SIGINT)
    assert tool.stdout
    said, done = tool.stdout.read(), finish(tool)
    if tool.returncode:
        raise SystemExit(f"{profiler}: {said}")
    # One that does not tell is taken to have had all the samples that it asked for.
    told = re.search(r"(\d+) samples in|Samples: (\d+)", said)
    samples = int(told[1] or told[2]) if told else worked * FREQUENCY / 1e9
    total = worked + done.instructions + by_kernel_threads() - in_kernel
    return Run(total, samples, done.peak_bytes + in_maps)


def compare(name: str, profilers: list[str]) -> None:
    """In the guest. A sample's price is the difference between the two lengths of work."""
    subprocess.run(["modprobe", "ustack_bpf"], check=True)
    Path("/proc/sys/kernel/perf_event_paranoid").write_text("1")
    # Python's own work depends on where its objects lie.
    Path("/proc/sys/kernel/randomize_va_space").write_text("0")
    # The first runs bring the files into the page cache.
    measure(name, 0)
    alone = [measure(name, size).instructions for size in SIZES]
    for profiler in profilers:
        # One that waits for its own file to be read would seem to be idle, and so to have started.
        if (program := PROFILERS[profiler].split()[0]).startswith("/"):
            subprocess.run(["cat", program], stdout=subprocess.DEVNULL, check=True)
        measure(name, SIZES[0], profiler)
        short, long = (measure(name, size, profiler) for size in SIZES)
        added = long.instructions - short.instructions - (alone[1] - alone[0])
        a_sample = added / (long.samples - short.samples)
        to_start = long.instructions - alone[1] - a_sample * long.samples
        print(*map(round, (long.samples, a_sample, to_start, long.peak_bytes)))


def is_installed(profiler: str) -> bool:
    program = Path(PROFILERS[profiler].split()[0])
    return not program.is_absolute() or program.exists()


def print_table(name: str) -> None:
    # The others take several times as long as ustack and samply.
    peers = [it for it in PROGRAMS[name].peers if it == "samply" or "peers" in options.rows]
    profilers = ["ustack", *filter(is_installed, peers)]
    python = f'PYTHONPATH=tools/bench:tools/testing/guest python3 {__file__} "$@"'
    script = QUIET_GUEST + NATIVE.mounts + python
    printed = in_guest("--icount", "--", "sh", "-ec", script, "sh", name, *profilers)
    figures = [list(map(int, line.split())) for line in printed.splitlines()]

    rows: list[tuple[object, ...]] = [
        (profiler, samples, a_sample, round(to_start / 1e6), f"{peak / 2**20:.1f}")
        for profiler, (samples, a_sample, to_start, peak) in zip(profilers, figures, strict=True)
    ]
    rows += [(it, "not installed") for it in peers if it not in profilers]
    _, a_sample, to_start, peak = figures[0]
    targets = [verdict(a_sample, PROGRAMS[name].most_a_sample)]
    # A runtime's program is loaded on top of that.
    if name != "python3":
        targets += [verdict(to_start / 1e6, MOST_TO_START / 1e6), verdict(peak / 2**20, MOST_MIB)]
    head = ("samples", "instructions a sample", "M to start and finish", "peak MiB with maps")
    table((name, *head), [*rows, ("ustack's target", "", *targets)])


def run() -> None:
    subprocess.run(["tools/build"], check=True)
    names = [it for it in PROGRAMS if it in (options.only or PROGRAMS)]
    list(each_in_its_guest(print_table, names))


if __name__ == "__main__":
    compare(sys.argv[1], sys.argv[2:])
