# SPDX-License-Identifier: GPL-2.0
"""Under each tracer, with more busy threads than CPUs, programs print what they print untraced."""

import re
import subprocess
import tempfile
import unittest
from pathlib import Path

import support
from stacks import perf
from stacks.verdict import counter

from .programs import NAMES, Programs

# On a fast machine a program can end between two samples, so it gets further runs.
MAX_RUNS = 20
# Go has a heap of its own.
USE_MALLOC = NAMES - {"sorter"}
OPENAT = {"x86_64": "__x64_sys_openat", "arm64": "__arm64_sys_openat"}[support.ARCH]
SAMPLE = Path("/sys/kernel/debug/ustack_sample")
# By default bpftrace builds a key of this size in a buffer that all probes of a CPU share. If the
# timer overwrites it in the middle of an update, printing the map loops until memory runs out.
BPFTRACE = """
config = { on_stack_limit=64 }
profile:hz:199, tracepoint:syscalls:sys_enter_openat { @[comm, ustack(raw)] = count(); }
"""
# A stack of this many frames was walked, and is more than the task's registers.
DEEP = 3


class Harmless(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.programs = Programs(cls.folder)
        support.run(*cls.programs.command)
        cls.untraced = cls.programs.take_results()
        if any(status or errors for status, errors, _ in cls.untraced.values()):
            raise AssertionError(f"a program fails without a tracer: {cls.untraced}")
        # The tests share its tables.
        cls.enterClassContext(support.loaded("ustack"))

    def check(self, trace, wanted=NAMES):
        """`trace` runs the programs, and returns the names of those that it got stacks of."""
        missing = set(wanted)
        for _ in range(MAX_RUNS):
            missing -= set(trace())
            self.assertEqual(self.programs.take_results(), self.untraced)
            if not missing:
                return
        self.fail(f"no stacks of {missing}")

    def check_event(self, event, wanted=NAMES):
        def trace():
            folded = support.run(
                "ustack", "record", "-e", event, "-o-", "--", *self.programs.command
            )
            stacks = (line.split(";") for line in folded.splitlines())
            user = ([frame for frame in stack if "_[k]" not in frame] for stack in stacks)
            return {thread for thread, *frames in user if len(frames) >= DEEP}

        # The tool loads the modules that it needs.
        self.enterContext(support.loaded())
        self.check(trace, wanted)

    @support.stock_only
    def test_record_cpu(self):
        self.check_event("cpu")

    @support.stock_only
    def test_record_off_cpu(self):
        # Neither of the threads of sort has to sleep.
        self.check_event("off-cpu", NAMES - {"sort"})

    @support.stock_only
    def test_record_lock(self):
        self.check_event("lock", {"xz", "python3", "sorter"})

    @support.stock_only
    def test_record_alloc(self):
        self.check_event("alloc", USE_MALLOC)

    @support.stock_only
    def test_record_leak(self):
        # The others may free all that they allocate.
        self.check_event("leak", {"python3", "perl"})

    @support.stock_only
    def test_record_page_faults(self):
        self.check_event("page-faults")

    @support.stock_only
    def test_record_a_tracepoint(self):
        self.check_event("raw_syscalls:sys_enter")

    @support.stock_only
    def test_record_a_kprobe(self):
        self.check_event("kprobe:schedule")

    @support.stock_only
    def test_record_a_uprobe(self):
        self.check_event("uprobe:libc.so.6:malloc", USE_MALLOC)

    def check_perf(self, mode):
        def trace():
            samples = perf.record("-e", "cpu-clock", "-F", 299, *self.programs.command, mode=mode)
            return {it.thread for it in samples if it.thread in NAMES and it.is_whole()}

        self.check(trace)

    @support.stock_only
    @support.needs_deferred
    @support.needs_perf_bridge
    def test_perf_with_deferred_stacks(self):
        self.enterContext(support.loaded("ustack_perf"))
        self.check_perf("fp,defer")

    @support.stock_only
    def test_perf_with_stacks_at_once(self):
        self.enterContext(support.loaded("ustack_callchain"))
        self.check_perf("fp")

    @support.stock_only
    def test_bpftrace(self):
        def trace():
            printed = support.run("bpftrace", "-e", BPFTRACE, "-c", " ".join(self.programs.command))
            stacks = re.findall(r"^@\[(\w+),([^]]*)\]", printed, re.M)
            return {thread for thread, frames in stacks if len(frames.split()) >= DEEP}

        self.enterContext(support.loaded("ustack_callchain"))
        whole = counter("atomic_end_outermost")
        self.check(trace)
        # The kernel's own walk gives some stacks too.
        self.assertGreater(counter("atomic_end_outermost"), whole)

    @support.needs_deferred
    def test_the_c_sample(self):
        def trace():
            with self.programs.held() as pids:
                pass
            log = support.run("dmesg")
            deep = set(re.findall(rf"ustack_sample_c: stack (\w+) #{DEEP - 1} ", log))
            requests = re.findall(r"ustack_sample_c: request (\w+) by (\d+)", log)
            # The first requests with a program's PID are those of the shell that starts it.
            last = {int(tid): cookie for cookie, tid in requests}
            return {name for name, pid in pids.items() if last.get(pid) in deep}

        self.enterContext(support.loaded("ustack_sample_c", symbol=OPENAT))
        self.check(trace)

    def check_rust_sample(self, trigger, name):
        """It follows one process. The others run beside that."""

        def trace():
            with self.programs.held() as pids:
                (SAMPLE / "pid").write_text(str(pids[name]))
                (SAMPLE / "trigger").write_text(trigger)
            (SAMPLE / "trigger").write_text("none")
            records = (SAMPLE / "records").read_text()
            # Only the threads that the program starts count, since a shell had its PID first.
            stacks = re.findall(r"^stack \S+ tid=(\d+) frames=(\d+)", records, re.M)
            return {name for tid, size in stacks if int(tid) != pids[name] and int(size) >= DEEP}

        self.enterContext(support.loaded("ustack_sample", frequency=499))
        self.check(trace, {name})

    @support.needs_deferred
    def test_the_rust_sample_on_timers(self):
        self.check_rust_sample("timer", "xz")

    @support.needs_deferred
    def test_the_rust_sample_on_switches(self):
        self.check_rust_sample("switch", "python3")

    @support.needs_deferred
    def test_the_rust_sample_on_system_calls(self):
        self.check_rust_sample("syscall", "sorter")

    @support.needs_deferred
    def test_the_bpf_sample(self):
        log = self.folder / "opens"

        def trace():
            with self.programs.held() as pids, log.open("w") as file:
                command = [support.program("bpf/opens"), str(pids["python3"])]
                opens = self.enterContext(subprocess.Popen(command, stdout=file))
                self.addCleanup(opens.kill)
                support.wait_for(lambda: "tracing process" in log.read_text(), "the sample")
            self.assertEqual(opens.wait(), 0)
            by_a_thread = rf"^open .*/some\n(  0x.*\n){{{DEEP}}}"
            return {"python3"} if re.search(by_a_thread, log.read_text(), re.M) else set()

        self.enterContext(support.loaded("ustack_bpf"))
        self.check(trace, {"python3"})
