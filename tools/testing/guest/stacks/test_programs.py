# SPDX-License-Identifier: GPL-2.0
"""Stacks of real programs, as Debian ships them, are whole and equal an independent unwinder's."""

import shlex
import unittest

import support

from . import perf, workloads
from .verdict import Verdict

STOPS = support.scale(50, 1000)
SYS_EXECVE = 59


def record_all(size, *events):
    script = "; ".join(shlex.join(workloads.get(name, size).command) for name in workloads.NAMES)
    with support.loaded("ustack_perf"), workloads.client(size):
        samples = perf.record(*events, "--", "sh", "-ec", f"exec >/dev/null; {script}")
    return {
        name: workloads.Share.of([s for s in samples if s.thread.startswith(threads)])
        for name in workloads.NAMES
        for threads in [workloads.get(name, size).threads]
    }


def describe(broken):
    return "\n".join([f"{len(broken)} are not whole, such as", *map(str, broken[:12])])


@support.stock_only
class Whole(unittest.TestCase):
    def test_999_samples_in_1000(self):
        shares = record_all(support.scale(1, 10), "-e", "cpu-clock", "-F", 499)
        for name, share in shares.items():
            self.assertGreater(share.whole, 20, name)
        # One program's share means little until it has thousands of samples.
        for group in support.scale([shares.values()], [[share] for share in shares.values()]):
            broken = [sample for share in group for sample in share.broken]
            with self.subTest():
                judged = sum(share.judged for share in group)
                self.assertLessEqual(len(broken) * 1000, judged, describe(broken))

    def test_at_every_system_call(self):
        event = ("-e", "raw_syscalls:sys_enter", "--filter", f"id != {SYS_EXECVE}")
        for name, share in record_all(support.scale(1, 3), *event).items():
            with self.subTest(name):
                self.assertGreater(share.whole, 20)
                self.assertFalse(len(share.broken), describe(share.broken))


@support.stock_only
class Stops(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.enterClassContext(support.loaded("ustack"))

    def check(self, *command, throws=False):
        verdict = Verdict.of(*command)
        self.assertEqual((verdict["compared"], verdict["wrong"]), (STOPS, 0), verdict.text)
        self.assertLess(verdict["peer_guessed"], STOPS, verdict.text)
        self.assertLessEqual(verdict["destroyed"], throws * STOPS / 4, verdict.text)

    def against_libunwind(self, name):
        command = workloads.get(name, support.scale(1, 5)).command
        self.check(support.program("stacks/stopper"), STOPS, *command, throws=name == "cxx")

    def test_server(self):
        with workloads.client(10):
            self.against_libunwind("server")

    def test_go(self):
        self.check(
            *("env", f"STOPS={STOPS}", "gdb", "-batch", "-nx", "-iex", "set auto-load off"),
            *("-x", workloads.HERE / "drivers/gdb_stopper.py"),
            *("--args", *workloads.get("go", 1_000_000).command),
        )


for each in workloads.NAMES:
    if not hasattr(Stops, f"test_{each}"):
        setattr(Stops, f"test_{each}", lambda self, name=each: self.against_libunwind(name))
