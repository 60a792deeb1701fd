# SPDX-License-Identifier: GPL-2.0
"""Stacks of real programs, as Debian ships them, are whole and equal an independent unwinder's."""

import shlex
import unittest

import support

from . import perf, workloads
from .verdict import Verdict

# Enough that chance does not carry a rare kind of stop past its share.
STOPS = support.scale(200, 1000)
SYS_EXECVE = 59
# Go's frames are all guesses, which can be wrong in the middle of a switch of stacks.
WRONG_GUESSES = 0.01
# libunwind lacks a table only in the start files and some PLTs, where few stops land.
PEER_GUESSES = 0.04
# Each program must have more whole samples than this.
FEW_SAMPLES = 20


def record_all(size, *events, names=workloads.NAMES):
    """The samples of each program, in the order in which they were taken."""
    script = "; ".join(shlex.join(workloads.get(name, size).command) for name in names)
    with support.loaded("ustack_perf"), workloads.client(size):
        samples = perf.record(*events, "--", "sh", "-ec", f"exec >/dev/null; {script}")
    return {
        name: [sample for sample in samples if sample.thread.startswith(threads)]
        for name in names
        for threads in [workloads.get(name, size).threads]
    }


def since_execve_returned(samples):
    """Leave out those from the way out of execve, whose stack is gone.

    They have no frames, and are in a system call of a program that has had no sample outside one.
    """
    started = set()
    for sample in samples:
        program = sample.tid, sample.thread
        if program in started or not sample.in_system_call() or sample.frames():
            started.add(program)
            yield sample


def sample_all(size):
    """Each program's share. On a fast machine a brief one runs again, and all its runs count."""
    samples = {name: [] for name in workloads.NAMES}
    lacking = workloads.NAMES
    for _ in range(10):
        for name, more in record_all(size, "-e", "cpu-clock", "-F", 499, names=lacking).items():
            samples[name] += since_execve_returned(more)
        shares = {name: workloads.Share.of(own) for name, own in samples.items()}
        lacking = [name for name, share in shares.items() if share.whole <= FEW_SAMPLES]
        if not lacking:
            break
    return shares


def ends_a_throw(sample):
    """libgcc has then written over the registers that it saved."""
    names = sample.names()[:2] if sample.thread == "throws" else []
    return any(name.startswith("_Unwind_R") for name in names)


def stopper():
    """On arm64 the lazy resolver's table is wrong, and libunwind follows it."""
    bind_now = ["env", "LD_BIND_NOW=1"] if support.ARCH == "arm64" else []
    return [*bind_now, support.program("stacks/stopper")]


def describe(broken):
    return "\n".join([f"{len(broken)} are not whole, such as", *map(str, broken[:12])])


@support.x86_only
@support.stock_only
@support.shared
class Whole(unittest.TestCase):
    def test_999_samples_in_1000(self):
        shares = sample_all(support.scale(1, 10))
        for name, share in shares.items():
            self.assertGreater(share.whole, FEW_SAMPLES, name)
        # One program's share means little until it has thousands of samples.
        for group in support.scale([shares.values()], [[share] for share in shares.values()]):
            broken = [sample for share in group for sample in share.broken]
            ours = [sample for sample in broken if not ends_a_throw(sample)]
            with self.subTest():
                judged = sum(share.judged for share in group)
                self.assertLessEqual(len(ours) * 1000, judged, describe(ours))
                self.assertLessEqual(len(broken) * 50, judged, describe(broken))

    def test_at_every_system_call(self):
        event = ("-e", "raw_syscalls:sys_enter", "--filter", f"id != {SYS_EXECVE}")
        for name, samples in record_all(support.scale(1, 3), *event).items():
            share = workloads.Share.of(samples)
            with self.subTest(name):
                self.assertGreater(share.whole, FEW_SAMPLES)
                allowed = WRONG_GUESSES * share.judged if name == "go" else 0
                self.assertLessEqual(len(share.broken), allowed, describe(share.broken))


@support.stock_only
@support.shared
class Stops(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.enterClassContext(support.loaded("ustack"))

    def check(self, *command, stops=STOPS, wrong=0, destroyed=0):
        verdict = Verdict.of(*command)
        self.assertEqual(verdict["compared"], stops, verdict.text)
        self.assertLessEqual(verdict["wrong"], wrong * stops, verdict.text)
        self.assertLessEqual(verdict["peer_guessed"], PEER_GUESSES * stops, verdict.text)
        self.assertLessEqual(verdict["destroyed"], destroyed * stops, verdict.text)

    def against_libunwind(self, name):
        command = workloads.get(name, support.scale(1, 5)).command
        destroyed = {"cxx": 0.25, "openssl": 0.02}.get(name, 0)
        self.check(*stopper(), STOPS, *command, destroyed=destroyed)

    @support.needs_toolchain
    def test_gcc(self):
        self.against_libunwind("gcc")

    @unittest.skipIf(support.ARCH == "arm64", "libunwind cannot follow its assembly there")
    def test_openssl(self):
        self.against_libunwind("openssl")

    def test_server(self):
        with workloads.client(10):
            self.against_libunwind("server")

    def test_go(self):
        # gdb is slow, but with fewer the allowance would be less than one stop.
        stops = support.scale(round(1 / WRONG_GUESSES), STOPS)
        self.check(
            *("env", f"STOPS={stops}", "gdb", "-batch", "-nx", "-iex", "set auto-load off"),
            *("-x", workloads.HERE / "drivers/gdb_stopper.py"),
            *("--args", *workloads.get("go", 1_000_000).command),
            stops=stops,
            wrong=WRONG_GUESSES,
        )


for each in workloads.NAMES:
    if not hasattr(Stops, f"test_{each}"):
        setattr(Stops, f"test_{each}", lambda self, name=each: self.against_libunwind(name))
