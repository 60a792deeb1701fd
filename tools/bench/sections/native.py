# SPDX-License-Identifier: GPL-2.0
"""Nanoseconds for a warm walk on this machine, on stacks recorded from real programs."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from bench import table, verdict
from stacks import workloads

CRATE = Path(__file__).resolve().parents[1] / "native"
TARGETS = {"in turn": 0.8, "repeated": 1.0}


def commands() -> dict[str, list[str]]:
    """Programs that do their work in one thread of one process."""
    compiler = subprocess.check_output(["gcc", "-print-prog-name=cc1plus"], text=True).strip()
    source = str(workloads.HERE / "programs/throws.cc")
    headers = ["-imultiarch", "x86_64-linux-gnu", "-D_GNU_SOURCE"]
    return {
        **{name: workloads.get(name, 50).command for name in ("python3", "perl", "bash")},
        "xz": ["xz", "-3", "-T1", "-c", *["/usr/bin/make"] * 30],
        "openssl": "openssl speed -seconds 1 ecdsap384".split(),
        "gcc": [compiler, "-quiet", "-O2", *headers, source, "-o", os.devnull],
    }


def measure(command: list[str]) -> dict[str, Any]:
    library = Path(os.environ["CARGO_TARGET_DIR"], "release/libustack_bench_native.so")
    done = subprocess.run(
        command,
        env={**os.environ, "LD_PRELOAD": str(library)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        check=True,
    )
    *lines, last = done.stderr.splitlines()
    for line in lines:
        if line.startswith(("ustack ", "libunwind ")):
            print(f"{Path(command[0]).name}, a stack that differs: {line}")
    figures: dict[str, Any] = json.loads(last)
    return figures


def run() -> None:
    subprocess.run(["cargo", "build", "--quiet", "--locked", "--release"], cwd=CRATE, check=True)
    programs = {name: measure(command) for name, command in commands().items()}

    table(
        ("", "stacks", "frames a stack", "ustack = libunwind", "framehop = libunwind"),
        ((name, it["stacks"], it["frames"], *it["same"]) for name, it in programs.items()),
    )
    table(
        ("", "ustack", "framehop", "libunwind", "to the faster", "target"),
        (
            (f"{name}, {mode}", *map(round, times), f"{ratio:.2f}", verdict(ratio, TARGETS[mode]))
            for mode in ("in turn", "repeated")
            for name, figures in programs.items()
            for times in [figures["times"][mode]]
            for ratio in [times[0] / min(times[1:])]
        ),
    )
