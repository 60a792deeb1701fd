# SPDX-License-Identifier: GPL-2.0
"""What a sample adds to real programs on arm64, by ustack_callchain and by ustack record."""

import subprocess

import arm64_guest
from bench import each_in_its_guest, options
from commands import ON_ARM64
from recordings import AT_ONCE, Baseline, Recorder
from ways import Comparison, by_callchain, by_tool, print_summary, print_tool_summary


def measure(name: str) -> tuple[Comparison, Comparison]:
    """arm64 has no deferred walk, so both are held against the kernel's walk at the sample."""
    recorder, command = Recorder(arm64_guest.get()), ON_ARM64[name]
    baseline = Baseline(recorder, command, AT_ONCE)
    callchain = by_callchain(recorder, name, command, baseline)
    tool = by_tool(recorder, name, command, baseline)
    recorder.run()
    callchain.print_details({"ustack record, empty": tool.empty, "kept": tool.kept}.items())
    return callchain, tool


def run() -> None:
    subprocess.run(["tools/build", "--arch", "arm64"], check=True)
    arm64_guest.get()
    names = [name for name in options.only or ON_ARM64 if name in ON_ARM64]
    both = list(each_in_its_guest(measure, names))
    print_summary("ustack_callchain", [callchain for callchain, _ in both])
    print_tool_summary("ustack record", [tool for _, tool in both])
