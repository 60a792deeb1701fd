# SPDX-License-Identifier: GPL-2.0
"""ustack record's stages: what each sends, loads and waits for. And a tracer made of its crates."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import support

from .server import ServerTest
from .ustack import HIT, Folded

SYNCS = """
import os, sys
print(flush=True)
for line in sys.stdin:
    os.fsync(file := os.memfd_create("synced"))
    print(file, flush=True)
"""
# Hashing a large buffer releases the GIL.
BUSY = """
import hashlib, sys, threading
data, all_there = bytes(1 << 22), threading.Barrier(int(sys.argv[1]), lambda: print(flush=True))
def work():
    all_there.wait()
    while True: hashlib.sha256(data)
for _ in range(all_there.parties): threading.Thread(target=work).start()
"""
ENTRIES = ("PyEval_EvalCode", "Py_RunMain", "Py_BytesMain")
# It prints a line once it has the lease, and another when someone waits for it.
LEASE = """
import fcntl, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])
fcntl.fcntl(file := open(sys.argv[1]), fcntl.F_SETLEASE, fcntl.F_RDLCK)
print(flush=True)
signal.sigwait([signal.SIGIO])
print(flush=True)
signal.pause()
"""
# The stacks of the server's "paths 14", which are all different.
DISTINCT = 1 << 14


def held_by(pid: int, field: str) -> set[str]:
    """The values of one field in the fdinfo of a process's descriptors."""
    lines = (line for it in Path(f"/proc/{pid}/fdinfo").iterdir() for line in it.open())
    return {line.split()[1] for line in lines if line.startswith(f"{field}:")}


def bpftool(*arguments: object):
    return json.loads(subprocess.check_output(["bpftool", "--json", *map(str, arguments)]))


@support.shared
class Pipeline(ServerTest):
    def runtime_programs(self) -> int:
        programs = (bpftool("prog", "show", "id", it) for it in held_by(self.tool.pid, "prog_id"))
        return sum(it["type"] == "ext" for it in programs)

    def flood(self, server) -> int:
        """Has more hits than the ring holds: it has 4 MiB for each CPU, and each has 400 bytes."""
        rounds = max(os.cpu_count(), 2) * (4 << 20) // (400 * DISTINCT) + 1
        for _ in range(rounds):
            self.ask(server, "paths", 14)
        return rounds * DISTINCT

    def test_a_runtimes_program_is_loaded_once_a_process_has_that_runtime(self):
        shell = self.start("sh", "-c", "read _; exec python3 -c 'input()'")
        self.record("-p", shell.pid)
        self.assertEqual(self.runtime_programs(), 0)

        print(file=shell.stdin, flush=True)
        support.wait_for(lambda: self.runtime_programs() == 1, "Python's program")
        self.stop()

    def test_more_stacks_than_the_kernel_remembers_lose_nothing(self):
        server = self.start_server()
        self.record("-e", HIT, "-p", server.pid)
        for _ in range(2):
            self.ask(server, "paths", 14)
        self.finish()

        self.assertIn("lost: nothing", self.said)
        paths = [stack.count("_turn") for stack, weight in self.stacks.stacks if weight == 2]
        self.assertEqual(paths, [14] * DISTINCT)

    def test_an_output_that_hangs_loses_no_sample(self):
        """A lease keeps the writer from opening its file, as a dead disk would."""
        server = self.start_server()
        (self.here / "out.folded").touch()
        self.record("-e", HIT, "-p", server.pid, "--every", "1h")
        holder = self.start("python3", "-c", LEASE, self.here / "out.folded")
        holder.stdout.readline()
        self.tool.send_signal(signal.SIGUSR2)
        holder.stdout.readline()

        hits = self.flood(server)
        holder.kill()
        self.read_until("ustack: wrote ")
        stacks = Folded(self.end_period().read_text())
        self.assertEqual(stacks.weight(), hits)
        self.stop()

    def test_the_tool_runs_before_its_target_which_keeps_the_users_priority(self):
        for given, raised in ((0, -20), (5, 5)):
            script = "nice; cut -d' ' -f19 /proc/$PPID/stat"
            tool = ("ustack", "record", "-o", self.folded, "--", "sh", "-c", script)
            printed = support.run("nice", "-n", given - os.nice(0), *tool)
            self.assertEqual(printed.split()[-2:], [str(given), str(raised)])

    def test_missing_a_threads_end_loses_no_names(self):
        server = self.start_server()
        self.record("-e", HIT, "-p", server.pid, "--every", "1h")
        with self.tool_stopped():
            self.flood(server)
            self.ask(server, "threads", 100)
            # A thread's end is reported once RCU has freed it.
            Path("/sys/module/rcutree/parameters/do_rcu_barrier").write_text("1")
        self.end_period()
        self.assertIn("(notes of tasks and mappings, buffer full)", self.said)

        with self.tool_stopped():
            self.ask(server, "paths", 1)
            server.kill()
            server.wait()
        self.stacks = Folded((self.here / self.read_until("ustack: wrote ")).read_text())
        self.assertHits("main;serve;obey;take_paths", 2)

    @support.needs_deferred
    def test_a_recording_is_not_sent_anothers_stacks(self):
        server = self.start_server()
        self.record("-e", "syscalls:sys_enter_getpgid", "-p", server.pid)
        with self.tool_stopped(), self.recording("-e", HIT, "-p", server.pid):
            hits = self.flood(server)
            # The first tool has room for these records only if it got none of those stacks.
            self.ask(server, "flood", 20)
        self.assertHits("", hits)
        self.stop()
        self.assertIn("lost: nothing", self.said)

    @support.needs_deferred
    def test_the_example_names_the_stacks_of_its_own_program(self):
        python = self.start("python3", "-c", SYNCS)
        python.stdout.readline()
        example = Path(shutil.which("ustack")).resolve().with_name("ustack-example")
        tracer = self.start(example, python.pid)
        self.assertEqual(tracer.stdout.readline(), f"tracing process {python.pid}\n")

        file = self.ask(python)
        self.assertEqual(tracer.stdout.readline(), f"1 x fsync({file})\n")
        names = list(iter(lambda: tracer.stdout.readline().strip(), "_start"))
        # glibc makes the system call in helpers that have no symbols.
        self.assertEqual(next(it for it in names if "+0x" not in it), "fsync")
        self.assertEqual([it for it in names if it in ENTRIES], list(ENTRIES))


class Crowded(ServerTest):
    def test_no_period_has_more_samples_than_its_time_allows(self):
        threads = 32 * os.cpu_count()
        busy = self.start("python3", "-c", BUSY, threads)
        busy.stdout.readline()
        self.record("-F", 1000, "-p", busy.pid, "--every", "500ms")
        for _ in range(3):
            self.read_until("ustack: wrote ")
        busy.kill()
        self.stop()

        periods = re.findall(r"(\d+) samples? in ([\d.]+) s", self.said)
        self.assertGreater(len(periods), 3)
        for samples, seconds in periods:
            # The time is rounded, and each thread's last sample may be left for the next period.
            most = (float(seconds) + 0.05) * 1000 * os.cpu_count() + threads
            self.assertLess(int(samples), most, self.said)
