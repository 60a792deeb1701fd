# SPDX-License-Identifier: GPL-2.0
"""Java's methods among the native frames. Only make java-test runs these."""

import os
import re
import signal
import sys
import unittest
from collections import Counter
from itertools import pairwise
from pathlib import Path
from subprocess import PIPE

import support

from .ustack import HIT, Folded, ToolTest, program, ustack

IN_JAVA = re.compile(r"(.+) \(\w+\.java(:\d+)?\)")

# What each method of Busy.java calls.
CALLS = {
    "Busy.main": ["Busy.round"],
    "Busy.round": ["Busy.recurses", "Busy.dispatches", "Busy.allocates", "Busy.callsC"],
    "Busy.recurses": ["Busy.fibonacci"],
    "Busy.fibonacci": ["Busy.fibonacci"],
    "Busy.dispatches": ["Busy$Square.area", "Busy$Circle.area", "Busy$Star.area"],
    "Busy$Square.area": ["Busy.leaf"],
    "Busy$Circle.area": ["Busy.leaf"],
    "Busy$Star.area": ["Busy.leaf"],
    "Busy.allocates": ["java.lang.Object.clone"],
    "Busy.callsC": ["Natives.bounce"],
    "Natives.bounce": ["rebound"],
    "rebound": ["Busy$Task.run"],
    "Busy$Task.run": ["Busy.leaf"],
}


def java_frames(stack):
    return [frame for frame in stack.split(";") if IN_JAVA.fullmatch(frame)]


def by_thread(text, head, frame):
    parts = re.split(head, text, flags=re.MULTILINE)[1:]
    frames = (re.findall(frame, part, re.MULTILINE) for part in parts[1::2])
    return dict(zip(parts[::2], frames, strict=True))


@unittest.skipUnless(os.environ.get("USTACK_JAVA"), "part of make java-test")
class Java(ToolTest):
    def start_java(self, *arguments, before=(), **options):
        folder = program("java")
        environment = {**os.environ, "NATIVES": f"{folder}/libnatives.so"}
        java = self.start(*before, "java", "-cp", folder, *arguments, env=environment, **options)
        self.assertEqual(java.stdout.readline(), "ready\n")
        return java

    def test_stacks_are_those_that_java_gives(self):
        record = ("ustack", "record", "-e", HIT, "-o", self.folded, "--")
        java = self.start_java("-Xbatch", "Known", before=record, stderr=PIPE)
        print(file=java.stdin, end=".", flush=True)
        expected = Counter(line.strip() for line in iter(java.stdout.readline, "done\n"))
        self.summary = java.communicate()[1]
        self.stacks = Folded(self.folded.read_text())

        found = Counter()
        for stack, hits in self.stacks.stacks:
            # A stack trace leaves out the method that a thread's task is run with.
            frames = [frame for frame in java_frames(stack) if "Thread.runWith" not in frame]
            found[";".join(frames)] += hits
        self.assertEqual(expected.total(), 47)
        self.assertEqual((found - expected, expected - found), ({}, {}), self.summary)
        self.assertIn("100.0% of user stacks whole", self.summary)
        inner = "Natives.bounce (*;Java_Natives_bounce;rebound;*;call_stub;Known$Task.run (*"
        self.assertHits(f"JavaMain;*;call_stub;Known.main (*;{inner}", 22)

    def check_unloading(self, *arguments):
        """The tool is stopped meanwhile, so all but the last copy are gone when it reads names."""
        java = self.start_java("-XX:+UseSerialGC", "-Xmx32m", *arguments)
        with self.recording("-e", HIT, "-p", java.pid) as tool:
            tool.send_signal(signal.SIGSTOP)
            print(file=java.stdin, end=".", flush=True)
            *unloaded, last = (line.strip() for line in iter(java.stdout.readline, "done\n"))
            tool.send_signal(signal.SIGCONT)

        found = Counter()
        for stack, hits in self.stacks.stacks:
            found[";".join(java_frames(stack))] += hits
        self.assertEqual(found.pop(last, 0), 1, self.stacks)
        # The others may only have the names that all copies share.
        shared = set(last.split(";")) & set(unloaded[0].split(";"))
        self.assertLessEqual(set(";".join(found).split(";")), shared)
        self.assertHits("Unloads.main (*;[unloaded method];*Natives.hitIf *", len(unloaded))
        self.assertIn(f"before their names were read, in {len(unloaded)} samples", self.summary)

    def test_an_unloaded_class_does_not_get_the_name_of_the_next(self):
        self.check_unloading("-Xint", "Unloads", "Script", 0)

    def test_nor_does_a_method_of_a_class_that_is_loaded_again(self):
        self.check_unloading("-Xint", "Unloads", "method", 0)

    def test_nor_does_a_compiled_method(self):
        only = ("-XX:CompileCommand=quiet", "-XX:CompileCommand=compileonly,*Script*::*")
        self.check_unloading("-Xbatch", "-XX:TieredStopAtLevel=1", *only, "Unloads", "Script", 500)

    def test_a_uprobe_on_a_native_method(self):
        event = f"uprobe:{program('java')}/libnatives.so:Java_Natives_hitIf"
        record = ("ustack", "record", "-e", event, "-o", self.folded, "--")
        tool = self.start_java("Busy", before=record, stderr=PIPE)
        tool.terminate()
        self.assertIn("100.0% of user stacks whole", tool.stderr.read())
        self.stacks = Folded(self.folded.read_text())
        self.assertHits("call_stub;Busy.main (Busy.java:48);Natives.hitIf *;Java_Natives_hitIf", 1)

    def test_samples_of_a_busy_program_follow_its_calls(self):
        java = self.start_java("Busy")
        stat, ticks = Path(f"/proc/{java.pid}/stat"), support.scale(1000, 10_000)

        def used():
            return sum(map(int, stat.read_text().split()[13:15]))

        # The compilers and the collector are at work from the start of the recording.
        with self.recording("-p", java.pid):
            print(file=java.stdin, flush=True)
            start = used()
            # Time alone brings few samples on a busy host, and work alone on a fast one.
            self.assertEqual(java.stdout.readline(), "worked\n")
            support.wait_for(lambda: used() > start + ticks, "the program to run")
        now = ustack("dump", java.pid).stdout
        java.kill()

        right, wrong = Counter(), Counter()
        for stack, samples in self.stacks.stacks:
            frames = [f for f in stack.split(";") if f == "rebound" or IN_JAVA.fullmatch(f)]
            names = [frame.partition(" (")[0] for frame in frames]
            follows = all(callee in CALLS.get(caller, []) for caller, callee in pairwise(names))
            if names[:1] == ["Busy.main"] and follows:
                right[names[2] if names[2:] else ""] += samples
            elif stack.startswith("java;") and (names or "[generated code]" in stack):
                wrong[stack] += samples
        figures = f"{right.total()} samples right, {wrong.total()} not\n{self.summary}"
        print(figures, end="", file=sys.stderr, flush=True)
        self.assertGreater(right.total(), 1000)
        self.assertLessEqual(wrong.total(), right.total() / 100, wrong.most_common(9))
        self.assertLessEqual(set(CALLS["Busy.round"]), set(right))
        self.assertLessEqual(self.stacks.weight("[cut: *"), self.stacks.weight() / 100)
        self.assertRegex(now, r" Busy\.main at Busy\.java:\d+\n")

    def test_dump_and_waits_agree_with_jcmd_in_a_container(self):
        box = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")
        outer = self.start_java("-Xbatch", "Asleep", before=box)
        pid = int(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text())
        printed = support.run("jcmd", pid, "Thread.print")
        done = ustack("dump", pid)
        waits = []
        for event in ("off-cpu", "lock"):
            with self.recording("-e", event, "-p", pid):
                pass
            waits.append(self.stacks)

        theirs = by_thread(printed, r'^"(.+?)" ', r"^\tat (.+)\((?:.+/)?(?:.+:(\d+)|[\w ]+)\)$")
        ours = by_thread(
            done.stdout, r'^Thread \d+ "(.+?)"', r"^#\d+ +\w+ (\S+)(?: \w+ \w+\.java:(\d+))?$"
        )
        self.assertEqual(done.stderr, "")
        self.assertNotIn("[cut", done.stdout)
        for thread in ("sleeps", "blocks", "takes"):
            expected = [(name, line or "0") for name, line in theirs[thread]]
            found = [(name, line or "0") for name, line in ours[thread] if "." in name]
            self.assertGreater(len(expected), 3)
            self.assertEqual(found, expected)
            outermost_first = "*;".join(name for name, _ in reversed(expected))
            for stacks in waits:
                self.assertGreater(stacks.weight(f"{outermost_first}*", thread), 0, stacks)
