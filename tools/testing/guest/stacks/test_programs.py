# SPDX-License-Identifier: GPL-2.0
"""Stacks of real programs, as Debian ships them, are whole and equal an independent unwinder's."""

import shlex
import unittest

import support

from . import perf, workloads
from .verdict import Verdict

STOPS = support.scale(50, 1000)
SYS_EXECVE = 59
# Go's frames are all guesses, and signals stop it at instructions where they are wrong.
WRONG_GUESSES = support.scale(0.04, 0.01)


def record_all(size, *events):
    script = "; ".join(shlex.join(workloads.get(name, size).command) for name in workloads.NAMES)
    with support.loaded("ustack_perf"), workloads.client(size):
        samples = perf.record(*events, "--", "sh", "-ec", f"exec >/dev/null; {script}")
    return {
        name: workloads.Share.of([s for s in samples if s.thread.startswith(threads)])
        for name in workloads.NAMES
        for threads in [workloads.get(name, size).threads]
    }


def is_past_saving(sample):
    """Whether it is from the end of a throw, or from the way out of execve."""
    return not sample.names() or any(name.startswith("_Unwind_R") for name in sample.names()[:2])


def describe(broken):
    return "\n".join([f"{len(broken)} are not whole, such as", *map(str, broken[:12])])


@support.stock_only
@support.shared
class Whole(unittest.TestCase):
    def test_999_samples_in_1000(self):
        shares = record_all(support.scale(1, 10), "-e", "cpu-clock", "-F", 499)
        for name, share in shares.items():
            self.assertGreater(share.whole, 20, name)
        # One program's share means little until it has thousands of samples.
        for group in support.scale([shares.values()], [[share] for share in shares.values()]):
            broken = [sample for share in group for sample in share.broken]
            ours = [sample for sample in broken if not is_past_saving(sample)]
            with self.subTest():
                judged = sum(share.judged for share in group)
                self.assertLessEqual(len(ours) * 1000, judged, describe(ours))
                self.assertLessEqual(len(broken) * 50, judged, describe(broken))

    def test_at_every_system_call(self):
        event = ("-e", "raw_syscalls:sys_enter", "--filter", f"id != {SYS_EXECVE}")
        for name, share in record_all(support.scale(1, 3), *event).items():
            with self.subTest(name):
                self.assertGreater(share.whole, 20)
                allowed = WRONG_GUESSES * share.judged if name == "go" else 0
                self.assertLessEqual(len(share.broken), allowed, describe(share.broken))


@support.stock_only
@support.shared
class Stops(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.enterClassContext(support.loaded("ustack"))

    def check(self, *command, wrong=0, destroyed=0):
        verdict = Verdict.of(*command)
        self.assertEqual(verdict["compared"], STOPS, verdict.text)
        self.assertLessEqual(verdict["wrong"], wrong * STOPS, verdict.text)
        self.assertLess(verdict["peer_guessed"], STOPS, verdict.text)
        self.assertLessEqual(verdict["destroyed"], destroyed * STOPS, verdict.text)

    def against_libunwind(self, name):
        command = workloads.get(name, support.scale(1, 5)).command
        destroyed = {"cxx": 0.25, "openssl": 0.02}.get(name, 0)
        self.check(support.program("stacks/stopper"), STOPS, *command, destroyed=destroyed)

    def test_server(self):
        with workloads.client(10):
            self.against_libunwind("server")

    def test_go(self):
        self.check(
            *("env", f"STOPS={STOPS}", "gdb", "-batch", "-nx", "-iex", "set auto-load off"),
            *("-x", workloads.HERE / "drivers/gdb_stopper.py"),
            *("--args", *workloads.get("go", 1_000_000).command),
            wrong=WRONG_GUESSES,
        )


for each in workloads.NAMES:
    if not hasattr(Stops, f"test_{each}"):
        setattr(Stops, f"test_{each}", lambda self, name=each: self.against_libunwind(name))
