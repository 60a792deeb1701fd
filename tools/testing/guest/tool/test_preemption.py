# SPDX-License-Identifier: GPL-2.0
"""No BPF program of ours that can be preempted keeps its variables on a stack of the CPU's."""

import re
import signal
from pathlib import Path

import support

from .server import LEAKY, ServerTest
from .ustack import HIT, program

# The kernel runs these with preemption off, so they may have such a stack.
ATOMIC = {
    *("on_timer", "on_kprobe", "on_mapping", "hold_mapper", "check_program", "on_stack"),
    *("on_sleep", "on_wake", "on_fork", "check_child", "on_move", "check_moved"),
    *("on_free",),
}
EVENTS = ("cpu", "lock", "leak", HIT, "kprobe:vfs_fsync", LEAKY)
SOURCES = ("tools/ustack/crates", "samples/bpf")


def defined_programs() -> set[str]:
    files = (path for it in SOURCES for path in (support.CHECKOUT / it).rglob("*.[ch]"))
    text = "".join(path.read_text() for path in files)
    names = set(re.findall(r'^SEC\(".*"\)\nint (?:BPF_PROG\()?(\w+)', text, re.MULTILINE))
    # Two are loaded only for an instant.
    unseen = {"meet_tool", "meet_workers"}
    return names - unseen - (set() if support.DEFERRED else {"on_stack", "on_open"})


class Preemption(ServerTest):
    def setUp(self):
        super().setUp()
        support.run("mount", "-t", "bpf", "none", self.here)
        self.addCleanup(support.run, "umount", "--lazy", self.here)
        self.listing = self.here / "stacks"
        support.run("bpftool", "iter", "pin", program("private_stacks.bpf.o"), self.listing)
        self.seen, self.on_cpu_stack = set(), set()

    def look(self):
        for line in self.listing.read_text().splitlines():
            name, _, is_private = line.rpartition(" ")
            self.seen.add(name)
            if is_private == "1":
                self.on_cpu_stack.add(name)

    def test_each_program_as_it_is_loaded(self):
        cgroup = Path("/sys/fs/cgroup", self.here.name)
        cgroup.mkdir()
        self.addCleanup(cgroup.rmdir)
        for event in EVENTS:
            self.start_tool("-e", event, "--cgroup", cgroup, "-o", self.folded)
            self.look()
            self.stop()
        self.start_tool("-o", self.folded, "--", "python3", "-c", "input()")
        self.look()
        self.stop(status=128 + signal.SIGTERM)
        if support.DEFERRED:
            sample = self.start(support.program("bpf/opens"), self.start_server().pid)
            support.wait_for(lambda: self.look() or "on_open" in self.seen, "the sample to load")
            self.look()
            sample.kill()

        # The kernel cuts names to 15 bytes.
        ours = {name[:15] for name in defined_programs()}
        self.assertEqual(ours - self.seen, set())
        self.assertEqual(ours & self.on_cpu_stack - ATOMIC, set())
        # That shows that the listing can tell.
        self.assertTrue(ours & self.on_cpu_stack)
