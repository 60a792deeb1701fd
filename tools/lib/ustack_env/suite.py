# SPDX-License-Identifier: GPL-2.0
"""Running a folder of unittest files, with a line and a time limit for each test."""

import importlib
import signal
import sys
import time
import traceback
import unittest
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NoReturn, TypeVar

from . import kernel_log
from .tally import Tally

T = TypeVar("T")


class TimedOut(BaseException):
    """Not an Exception, so that a test cannot catch it by accident."""


def time_out(*_: object) -> NoReturn:
    raise TimedOut("the test passed its time limit")


def mark(test: unittest.TestCase, name: str, default: T) -> T:
    """An attribute of the test's method, or else of its class."""
    method = getattr(test, test.id().rpartition(".")[2], None)
    return getattr(method, name, getattr(test, name, default))


class Report(unittest.TestResult):
    """Prints a line for each test, and for each fixture that fails or skips."""

    def __init__(self, timeout: float, kernel_news: Callable[[], str]) -> None:
        super().__init__()
        self.tally = Tally()
        self.timeout = timeout
        self.kernel_news = kernel_news
        self.start = time.monotonic()

    def startTest(self, test: unittest.TestCase) -> None:
        self.settle_fixtures()
        signal.setitimer(signal.ITIMER_REAL, mark(test, "timeout_seconds", self.timeout))
        self.start = time.monotonic()

    def stopTest(self, test: unittest.TestCase) -> None:
        self.settle(test.id())
        signal.setitimer(signal.ITIMER_REAL, self.timeout)

    def settle_fixtures(self) -> None:
        if outcomes := [*self.errors, *self.failures, *self.skipped]:
            self.settle(outcomes[0][0].id())

    def settle(self, name: str) -> None:
        """Judge all that has happened since the last verdict."""
        faults = [
            f"{test}\n{text}"
            for test, text in (*self.errors, *self.failures, *self.expectedFailures)
        ]
        if kernel_log.trouble(news := self.kernel_news()):
            faults.append(f"The kernel logged:\n{news}")
        skip = self.skipped[0][1] if self.skipped else None
        self.tally.record(name, time.monotonic() - self.start, "\n".join(faults), skip)
        for outcomes in (self.errors, self.failures, self.expectedFailures, self.skipped):
            outcomes.clear()

    def finish(self) -> Tally:
        self.settle_fixtures()
        if kernel_log.trouble(news := self.kernel_news()):
            self.tally.record("after the last test", 0, f"The kernel logged:\n{news}")
        return self.tally


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for member in suite:
        if isinstance(member, unittest.TestSuite):
            yield from flatten(member)
        else:
            yield member


def find(top: Path, patterns: list[str], tally: Tally) -> Iterator[unittest.TestCase]:
    """The tests under `top` that `patterns` pick. Importing is slow, so skip what we can."""
    sys.path.insert(0, str(top))
    barred = [p[1:] for p in patterns if p.startswith("-")]
    wanted = [p for p in patterns if not p.startswith("-")] or [""]
    folders = {p.partition(".")[0] for p in wanted}
    if not all(folder and (top / folder).is_dir() for folder in folders):
        folders = {"*"}

    def matches(name: str, some: list[str]) -> bool:
        return any(fnmatchcase(name, f"*{pattern}*") for pattern in some)

    for path in sorted(path for folder in folders for path in top.glob(f"{folder}/test_*.py")):
        name = f"{path.parent.name}.{path.stem}"
        try:
            module = importlib.import_module(name)
        except Exception:
            tally.record(name, 0, traceback.format_exc())
            continue
        for test in flatten(unittest.defaultTestLoader.loadTestsFromModule(module)):
            if matches(test.id(), wanted) and not matches(test.id(), barred):
                yield test


def run_in_turn(
    tests: Iterable[unittest.TestCase], timeout: float, kernel_news: Callable[[], str]
) -> Tally:
    report = Report(timeout, kernel_news)
    signal.signal(signal.SIGALRM, time_out)
    signal.setitimer(signal.ITIMER_REAL, timeout)
    try:
        unittest.TestSuite(tests).run(report)
    except TimedOut:
        report.tally.record("a fixture, and the tests after it", 0, traceback.format_exc())
    signal.setitimer(signal.ITIMER_REAL, 0)
    return report.finish()


def run(top: Path, patterns: list[str], timeout: float) -> int:
    """Run the tests in the folders of `top`, and return an exit status."""
    tally = Tally()
    tally.merge(run_in_turn(find(top, patterns, tally), timeout, str))
    return tally.finish()
