# SPDX-License-Identifier: GPL-2.0
"""Reading what a run of tests prints, for its counts and for what failed."""

import re

from .tally import DETAIL, SUMMARY

CARGO_SUMMARY = re.compile(r"test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored")
# How Tally and cargo begin the account of a failure.
FAULT = re.compile(r"FAIL (.*) \([\d.]+ s\)|---- (.*) stdout ----")
# What is kept of a run that ends badly and names no test.
LAST_LINES = 20


class Transcript:
    """The output of a Tally or of cargo test, given a line at a time."""

    def __init__(self) -> None:
        self.passed = self.failed = self.skipped = 0
        self.failures: list[str] = []
        self.faults: list[str] = []
        self._last: list[str] = []
        self._in_cargo_fault = False

    def read(self, line: str) -> None:
        self._last = [*self._last, line][-LAST_LINES:]
        if counts := SUMMARY.match(line) or CARGO_SUMMARY.match(line):
            self.passed += int(counts[1])
            self.failed += int(counts[2])
            self.skipped += int(counts[3] or 0)
        elif fault := FAULT.fullmatch(line):
            self.failures.append(fault[1] or fault[2])
            self.faults.append(line)
            self._in_cargo_fault = bool(fault[2])
        elif line == "failures:":
            self._in_cargo_fault = False
        elif self._in_cargo_fault or line.startswith(DETAIL):
            self.faults.append(line)

    def end(self, status: int) -> None:
        """Ending badly, or with no test passed, counts as a failure of its own."""
        if not self.failed and (status or not self.passed):
            self.failed = 1
            self.failures.append(f"the run, with status {status}")
            self.faults += self._last
