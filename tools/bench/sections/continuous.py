# SPDX-License-Identifier: GPL-2.0
"""The share of a busy machine's instructions that pushing profiles at 19 Hz takes."""

import functools
import http.server
import queue
import re
import resource
import signal
import subprocess
import threading
import time
from pathlib import Path

from bench import OUT, in_guest, table, verdict
from commands import PROGRAMS
from guests import NATIVE
from recordings import QUIET_GUEST
from spending import by_kernel_threads, by_process

# Under --icount a nanosecond of CPU time is an instruction, so this is a minute.
PERIOD = 60e9
FREQUENCY = 19
TARGET_PERCENT = 0.3
# A round has too few samples to meet all the files, or to give a steady figure.
ROUNDS = 5
# One that starts few programs, and one that starts many.
WORKLOADS = (("perl",), ("python3", "gcc"))
SOURCES = [f"{OUT}/gcc-{name}.i" for name in ("stepped", "signal")]

received: queue.Queue[int] = queue.Queue()


class Receiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        size = len(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()
        received.put(size)

    def log_message(self, *_: object) -> None:
        pass


def spent_by_the_rest() -> float:
    """By the programs, with the BPF programs and walks that ran in them, and by kernel threads."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) * 1e9 + by_kernel_threads()


def run_round(names: tuple[str, ...]) -> float:
    """Run one round of programs, and return what that took outside the tool."""
    before = spent_by_the_rest()
    for name in names:
        subprocess.run(PROGRAMS[name], check=True)
    return spent_by_the_rest() - before


def start(frequency: int, port: int) -> subprocess.Popen[str]:
    options = ("-a", "-F", str(frequency), "--every", "1day", "--push", f"http://127.0.0.1:{port}")
    tool = subprocess.Popen(("ustack", "record", *options), stderr=subprocess.PIPE, text=True)
    assert tool.stderr and "recording" in tool.stderr.readline()
    # The kernel tidies up after loading.
    time.sleep(1)
    return tool


def measure(names: tuple[str, ...]) -> None:
    """In the guest. A minute takes too long to emulate, so its two kinds of cost are added up."""
    Path("/proc/sys/kernel/randomize_va_space").write_text("0")
    server = http.server.HTTPServer(("127.0.0.1", 0), Receiver)
    threading.Thread(target=server.serve_forever, args=(3600,), daemon=True).start()
    work = functools.partial(run_round, names)

    def mean_of_rounds() -> float:
        return sum(work() for _ in range(ROUNDS)) / ROUNDS

    work()
    alone, again = mean_of_rounds(), mean_of_rounds()

    # What goes on all the time, once the period's files are open.
    with start(FREQUENCY, server.server_port) as tool:
        starting = by_process(tool.pid)
        mean_of_rounds()
        before = by_process(tool.pid)
        added = mean_of_rounds() - min(alone, again)
        reading = (by_process(tool.pid) - before) / ROUNDS
        tool.kill()

    # What comes once in a period: one round gets as many samples as a minute would.
    with start(round(FREQUENCY * PERIOD / alone), server.server_port) as tool:
        before = by_process(tool.pid)
        work()
        tool.send_signal(signal.SIGUSR2)
        size = received.get()
        time.sleep(0.05)
        once = by_process(tool.pid) - before
        peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{tool.pid}/status").read_text())[0]
        assert tool.stderr
        print(
            tool.stderr.readline().strip(), f"{size:,} bytes pushed", f"peak {peak} KiB", sep="; "
        )
        tool.kill()

    parts = {
        "in the programs and kernel threads": added * PERIOD / alone,
        "the tool, reading records": reading * PERIOD / alone,
        "the tool, opening, naming and pushing": once,
    }
    ours = sum(parts.values())
    parts |= {"together": ours, "noise: no tool, again": abs(again - alone) * PERIOD / alone}
    target = {"together": verdict(100 * ours / PERIOD, TARGET_PERCENT)}
    table(
        (
            f"a minute of {' and '.join(names)}, in rounds of {alone / 1e6:,.0f} M",
            "M instructions",
            "share",
            "target",
        ),
        [
            *(
                (k, round(v / 1e6), f"{v / PERIOD:.2%}", target.get(k, ""))
                for k, v in parts.items()
            ),
            ("starting, once", round(starting / 1e6)),
        ],
    )


def run() -> None:
    subprocess.run(["make", "-s", "-f", "tools/bench/programs/Makefile", *SOURCES], check=True)
    subprocess.run(["tools/build"], check=True)
    python = f"PYTHONPATH=tools/bench:tools/testing/guest python3 {__file__}"
    print(in_guest("--icount", "--", "sh", "-ec", QUIET_GUEST + NATIVE.mounts + python), end="")


if __name__ == "__main__":
    for workload in WORKLOADS:
        measure(workload)
