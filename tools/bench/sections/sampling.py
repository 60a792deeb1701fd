# SPDX-License-Identifier: GPL-2.0
"""Instructions that sampling with perf adds to a real program, for each sample."""

import shlex
import subprocess
from pathlib import Path

from bench import OUT, Script, table
from stacks import perf, workloads

DATA = Path("/tmp/sampling.data")
# Under --icount a nanosecond is an instruction. This is 4 kHz on a CPU that does 10^9 a second.
PERIOD = 250_000
SAMPLES = f"perf report -i {DATA} --stats | awk '/SAMPLE events/ {{ print $3; exit }}'"
MODES = {"fp,defer": "fp,defer", "dwarf": "dwarf", "fp,defer with ustack": "fp,defer"}


def run() -> None:
    subprocess.run(["make", "-s", "test-programs", "DIRS=stacks"], check=True)
    script = Script()
    script.do("export PYTHONHASHSEED=0")
    rows = []
    for name in ("python3", "gcc"):
        once = f"{OUT}/untraced once {shlex.join(workloads.get(name, 4).command)}"
        # The files and their tables are in the page cache, and ustack's own cache starts empty.
        rehearsal = shlex.join(perf.record_command(DATA, "-e", "cpu-clock", "-c", PERIOD))
        script.do(f"modprobe ustack_perf; {rehearsal} -- {once} >/dev/null")
        script.do("rmmod ustack_perf ustack")
        alone = script.measure(once, 3)
        for label, mode in MODES.items():
            record = perf.record_command(DATA, "-e", "cpu-clock", "-c", PERIOD, mode=mode)
            with_ustack = "ustack" in label
            script.do("modprobe ustack_perf" if with_ustack else ":")
            command = f"{shlex.join(record)} -- {once}; {SAMPLES}"
            rows.append((f"{name}, {label}", alone, script.measure(command)))
            if with_ustack:
                rows.append(("  again, with the cache kept", alone, script.measure(command)))
                script.do("rmmod ustack_perf ustack")
    script.run("--icount")

    table(
        ("", "samples", "added a sample", "of the program's own"),
        (
            (label, figure[1], added // figure[1], f"{added / alone.value:.1%}")
            for label, alone, figure in rows
            for added in [figure.value - alone.value]
        ),
    )
