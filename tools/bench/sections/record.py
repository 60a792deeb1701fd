# SPDX-License-Identifier: GPL-2.0
"""Instructions that a sample of ustack record adds to a real program, beside frame pointers."""

import subprocess

from bench import each_in_its_guest, options
from commands import ALL, PROGRAMS
from recordings import Baseline, Recorder
from ways import Comparison, by_tool, print_tool_summary


def measure(name: str) -> Comparison:
    recorder = Recorder()
    comparison = by_tool(recorder, name, ALL[name], Baseline(recorder, ALL[name]))
    recorder.run()
    comparison.print_details()
    return comparison


def run() -> None:
    subprocess.run(["tools/build"], check=True)
    print_tool_summary("ustack record", list(each_in_its_guest(measure, options.only or PROGRAMS)))
