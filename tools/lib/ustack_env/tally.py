# SPDX-License-Identifier: GPL-2.0
"""Counting tests, and the line that ends each run of them."""

import re

SUMMARY = re.compile(r"^(\d+) passed, (\d+) failed(?:, (\d+) skipped)?$", re.MULTILINE)
# Begins each line that says what went wrong.
DETAIL = "     | "


class Tally:
    """How many tests passed, failed and were skipped."""

    def __init__(self) -> None:
        self.passed = self.failed = self.skipped = 0
        self.failures: list[str] = []

    def record(self, name: str, seconds: float, fault: str = "", skip: str | None = None) -> None:
        """Count one test and print its line, with what went wrong or why it did not run."""
        if fault:
            self.add(0, 1, 0, [name])
            detail = "".join(f"\n{DETAIL}{line}" for line in fault.rstrip().splitlines())
            print(f"FAIL {name} ({seconds:.1f} s){detail}", flush=True)
        elif skip is not None:
            self.skipped += 1
            print(f"skip {name}: {skip}", flush=True)
        else:
            self.passed += 1
            print(f"ok   {name} ({seconds:.1f} s)", flush=True)

    def add(self, passed: int, failed: int, skipped: int, failures: list[str]) -> None:
        """Count the tests of another run."""
        self.passed += passed
        self.failed += failed
        self.skipped += skipped
        self.failures += failures

    def merge(self, other: "Tally") -> None:
        """Count a part of this run."""
        self.add(other.passed, other.failed, other.skipped, other.failures)

    def finish(self) -> int:
        """Print the summary and return an exit status. A run of nothing has failed."""
        if not self.passed + self.failed + self.skipped:
            self.record("the run", 0, "no test was found")
        for name in self.failures:
            print(f"failed: {name}")
        skipped = f", {self.skipped} skipped" if self.skipped else ""
        print(f"{self.passed} passed, {self.failed} failed{skipped}", flush=True)
        return 1 if self.failed else 0
