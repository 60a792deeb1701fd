# SPDX-License-Identifier: GPL-2.0
"""-e alloc, -e leak and -e page-faults, on a program whose totals are known."""

import shutil
import subprocess

import support

from .server import has_breakpoints
from .ustack import Folded, ToolTest, program, ustack, waits_for_input

# The bytes that each function of heap.cc allocates, and those that it leaves.
TOTALS = {
    "by_malloc": (100 * 100, 25 * 100),
    "by_calloc": (77 + 1000 * 1000, 77),
    "by_alignment": (128 + 96 + 200, 128 + 200),
    "by_realloc": (10 + 100000 + 33 + 1 + 400, 100000 + 400),
    "by_new": (300 + 5000 + 48 + 256 + 256 + 48, 300 + 256 + 48),
    "after_throw": (555, 555),
    "in_thread": (20 + 4000, 20),
    "in_child": (777, 777),
}
ALLOCATED, LEAKED = 0, 1
JEMALLOC = ("heap-jemalloc", "heap-built-in") if support.ARCH == "x86_64" else ()
IN_TURN = 'for it in "$0" "$@"; do "$it"; done'
BUILDS = ("heap", "heap-static", *JEMALLOC)


@support.shared
class Memory(ToolTest):
    def assertTotals(self, which: int, thread: str) -> None:
        """Of what each function asks for itself: a library may allocate for its own ends too."""
        found = dict.fromkeys(TOTALS, 0)
        for stack, weight in self.stacks.stacks:
            frames = stack.split(";")
            if frames[0] == thread and frames[-2] in found:
                found[frames[-2]] += weight
        expected = {function: totals[which] for function, totals in TOTALS.items()}
        self.assertEqual(found, expected, f"{thread}{self.stacks}")

    def record(self, event: str, *command: object) -> str:
        done = ustack("record", "-e", event, "-o", self.folded, "--", *command)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn("lost: nothing", done.stderr)
        self.stacks = Folded(self.folded.read_text())
        return done.stderr

    def test_leaks_with_each_allocator_in_programs_that_a_shell_starts(self):
        self.record("leak", "sh", "-ec", IN_TURN, *map(program, BUILDS))
        for name in BUILDS:
            self.assertTotals(LEAKED, name)
        self.assertHits("main;by_new;operator new[]", 300, thread=(*JEMALLOC, "heap")[0])

    def test_allocations_and_a_program_that_cannot_be_followed(self):
        stripped = self.folder / "stripped"
        support.run("strip", "-o", stripped, program("heap-static"))
        names = ("heap", *JEMALLOC[:1])
        said = self.record("alloc", "sh", "-ec", IN_TURN, *map(program, names), stripped)
        for name in names:
            self.assertTotals(ALLOCATED, name)
        self.assertIn(f"allocations in {stripped} are missed: it is linked statically", said)

    def test_a_running_process_is_probed_and_no_other(self):
        heap = self.start(program("heap"), "wait")
        other = self.start(shutil.copy(program("heap"), self.folder / "other"), "wait")
        support.wait_for(lambda: waits_for_input(heap.pid) and waits_for_input(other.pid))

        with self.recording("-e", "leak", "-p", heap.pid) as tool:
            self.assertEqual([has_breakpoints(it.pid) for it in (heap, other, tool)], [1, 0, 0])
            for process in (heap, other):
                process.communicate("\n")
                self.assertEqual(process.returncode, 0)
        self.assertTotals(LEAKED, "heap")
        self.assertHits("", 0, thread="other")

    @support.alone
    @support.stress_only
    def test_the_whole_machine(self):
        with self.recording("-e", "leak", "-a"):
            for name in BUILDS:
                subprocess.run(program(name), check=True)
        for name in BUILDS:
            self.assertTotals(LEAKED, name)

    def test_page_faults(self):
        self.record("page-faults", program("heap-static"))
        # One more if the function's own code was not mapped yet.
        self.assertWeighs("main;touch_pages", 300, 302)
