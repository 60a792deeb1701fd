# SPDX-License-Identifier: GPL-2.0
"""With ustack_callchain.ko loaded, unchanged tracers get whole stacks."""

import re
import subprocess
import tempfile
import unittest
from pathlib import Path

import support
from stacks import case, perf
from stacks.verdict import counter

CASES = [
    case.Case(name)
    for name in (
        *("big_frames", "callback", "i386", "jit", "lazy_plt", "noreturn"),
        *("prologue", "rbp_data", "realigned", "sframe_only", "signal", "vdso"),
    )
    if name in case.SOURCES
]
# The timer counts in user code only. In the kernel it may come while a uprobe moves the registers.
BPFTRACE = """
profile:hz:199 /pid == $1 && (int64)reg("POINTER") > 0/ { @timer[ustack(raw)] = count(); @timed++; }
kprobe:__*64_sys_getpgid /pid == $1/ { @kprobe[ustack(raw)] = count(); }
tracepoint:syscalls:sys_enter_getpgid /pid == $1/ { @tracepoint[ustack(raw)] = count(); }
uprobe:PROGRAM:shadow_spin { @uprobe[ustack(raw)] = count(); }
uretprobe:PROGRAM:shadow_spin {
    @uretprobe[ustack(raw)] = count();
    @rounds++;
    if (@rounds > 10 && @timed > 30) { exit(); }
}
"""
# A bpftrace has one buffer for stacks on each CPU, and a uprobe's program can be preempted.
# In the script above, this probe would then write over the uprobe's stack.
SWITCHES = """
tracepoint:sched:sched_switch /pid == $1/ { @switch[ustack(raw)] = count(); }
tracepoint:syscalls:sys_exit_nanosleep /pid == $1/ { @sleeps++; if (@sleeps > 10) { exit(); } }
"""


def wait_for_tables():
    support.wait_for(lambda: not counter("background_jobs"), "the tables", seconds=280)


def record_seen(cases):
    """The samples of plain perf record -g, from a second run of `cases`."""
    support.run(*case.script(cases)[1:])
    wait_for_tables()
    return perf.record(*case.SAMPLING, *case.script(cases), mode="fp")


@support.stock_only
class Tracers(unittest.TestCase):
    """The subject runs before the module is loaded, and every one of its events counts."""

    @classmethod
    def setUpClass(cls):
        cls.program = support.program("callchain/subject")
        cls.subject = cls.enterClassContext(
            subprocess.Popen([cls.program], stdout=subprocess.PIPE, text=True)
        )
        cls.addClassCleanup(cls.subject.kill)
        *lines, bounds = (line.split() for line in iter(cls.subject.stdout.readline, "\n"))
        cls.shadows = {name: [word.split(":") for word in words] for name, *words in lines}
        cls.spin = range(*(int(bound, 16) for bound in bounds))

        cls.enterClassContext(support.loaded("ustack_callchain"))
        wait_for_tables()

    def addresses(self, thing):
        return [int(address, 16) for address, _ in self.shadows[thing]]

    def bpftrace(self, script):
        """The stacks in each of the script's maps."""
        script = script.replace("PROGRAM", str(self.program))
        script = script.replace("POINTER", "pc" if support.ARCH == "arm64" else "ip")
        printed = support.run("bpftrace", "-e", script, self.subject.pid)
        stacks = {}
        for probe, frames in re.findall(r"^@(\w+)\[([^]]*)\]", printed, re.M):
            stacks.setdefault(probe, []).append([int(word, 16) for word in frames.split()])
        return stacks

    def test_bpftrace(self):
        stacks = self.bpftrace(BPFTRACE)
        _, *callers = self.addresses("spins")
        expected = {
            "kprobe": self.addresses("asks"),
            "tracepoint": self.addresses("asks"),
            "uprobe": [self.spin.start, *callers],
            "uretprobe": callers,
        }
        for probe, stack in expected.items():
            with self.subTest(probe):
                self.assertEqual(stacks[probe], [stack])
        # The first byte is the uprobe's, where the kernel is still moving the registers.
        spinning = [stack for stack in stacks["timer"] if stack and stack[0] in self.spin[2:]]
        self.assertEqual({tuple(stack[1:]) for stack in spinning}, {tuple(callers)})

    def test_bpftrace_in_the_scheduler(self):
        # It may also be preempted, anywhere.
        self.assertIn(self.addresses("sleeps"), self.bpftrace(SWITCHES)["switch"])

    def check_names(self, thing, skip, stacks):
        """Each of `stacks` that is in `thing` has the shadow stack's names from there on."""
        expected = [name for _, name in self.shadows[thing][skip:]]
        found = [stack[stack.index(thing) :] for stack in stacks if thing in stack]
        self.assertTrue(found, stacks)
        for stack in found:
            self.assertEqual(len(stack), len(expected), stack)
            # The C library's own functions have no name for dladdr(), and some have two.
            self.assertEqual(stack[:-3], expected[:-3])
            self.assertEqual(stack[-1], "_start")

    def test_profile(self):
        printed = support.run("profile-libbpf", "-U", "-f", "-F", 199, "-p", self.subject.pid, 2)
        folded = re.findall(r"^subject;(\S+) \d+$", printed, re.M)
        self.check_names("spins", 1, [line.split(";")[::-1] for line in folded])

    def test_offcputime(self):
        printed = support.run("offcputime-libbpf", "-p", self.subject.pid, 1)
        stacks = [re.findall(r"^    (\S+)$", block, re.M) for block in printed.split("\n\n")]
        self.check_names("sleeps", 1, stacks)

    def test_memleak(self):
        printed = support.run("memleak-libbpf", "-p", self.subject.pid, "-o", 0, 1, 1)
        blocks = printed.split("from stack")
        self.check_names("leaks", 1, [re.findall(r"\] (\S+?)(?:\+|$)", b, re.M) for b in blocks])

    def test_perf_record(self):
        samples = record_seen(CASES)
        for each in CASES:
            with self.subTest(each.name):
                each.check(samples)

    def test_no_guess(self):
        jit, switch = case.Case("jit"), Path("/sys/module/ustack_callchain/parameters/no_guess")
        switch.write_text("Y")
        self.addCleanup(switch.write_text, "N")
        ends = {tuple(s.names()[-2:]) for s in record_seen([jit]) if s.thread == jit.thread}
        self.assertEqual(ends, {("callee", "[unknown]")})


class Loading(unittest.TestCase):
    def test_refuses_while_another_module_replaces_the_function(self):
        module = support.module_path("ustack_callchain").read_bytes()
        twin = Path(self.enterContext(tempfile.TemporaryDirectory()), "ustack_twin.ko")
        twin.write_bytes(module.replace(b"ustack_callchain\0", b"ustack_twinchain\0"))
        self.enterContext(support.loaded("ustack"))
        support.run("insmod", twin, "early=0")

        self.assertTrue(subprocess.run(["modprobe", "-q", "ustack_callchain"]).returncode)
        self.assertFalse(support.is_loaded("ustack_callchain"))
        self.assertIn("already replaces perf_callchain_user()", support.run("dmesg"))

    @support.stock_only
    def test_no_symbol_is_too_long_for_tools_that_read_kallsyms(self):
        """libbpf-tools have room for 255 bytes."""
        bridge = ["ustack_perf"] if support.ARCH == "x86_64" else []
        for name in ("ustack", "ustack_bpf", "ustack_callchain", "ustack_sample", *bridge):
            symbols = support.run("nm", "--defined-only", support.module_path(name)).split()
            self.assertLess(max(map(len, symbols)), 256, name)
