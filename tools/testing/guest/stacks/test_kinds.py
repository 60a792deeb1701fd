# SPDX-License-Identifier: GPL-2.0
"""Programs whose stacks pass through code that has no tables, by the share of right samples."""

import re
import shlex
import unittest

import support

from . import at_once, perf, workloads

SIZE = support.scale(1, 10)
JOB = """
import sys
def inner(): return sum([i * i % 7 for i in range(300_000 * int(sys.argv[1]))])
def outer(): return inner()
outer()
"""

GO_TO_C = r"c_level (_cgo_\w+ )?runtime.asmcgocall\S* runtime.cgocall main._Cfunc_c_level\S* "
C_TO_GO = (
    r"main.goLevel (_cgoexp_\w+ )?(runtime.cgocallbackg\S* ){2,3}runtime.cgocallback\S* "
    r"crosscall2 goLevel "
)
GO_START = r"main.outer (main.main runtime.main|main.main.gowrap1) runtime.goexit\S*"


@support.stock_only
@(support.shared if support.ARCH == "x86_64" else support.alone)
class Kinds(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        moved = f"LD_PRELOAD={support.program('stacks/move_text.so')}"
        commands = [
            [str(support.program("stacks/cgo"))],
            ["python3", "-X", "perf", "-c", JOB, str(SIZE)],
            ["env", moved, *workloads.get("perl", 3 * SIZE).command],
        ]
        script = "; ".join(map(shlex.join, commands))
        if support.ARCH == "arm64":
            cls.samples = at_once.record(commands[:2])
            return
        with support.loaded("ustack_perf"):
            cls.samples = perf.record("-e", "cpu-clock:u", "-F", 499, "--", "sh", "-ec", script)

    def check(self, thread, is_judged, is_right):
        own = [it for it in self.samples if it.thread == thread and not it.is_late()]
        judged = list(filter(is_judged, own))
        wrong = [sample for sample in judged if not is_right(sample)]
        if support.STRESS:
            print(f"     {thread}: {len(wrong)} of {len(judged)} wrong", flush=True)
        self.assertGreater(len(judged), 20)
        self.assertLessEqual(len(wrong), len(judged) / 100, "\n".join(map(str, wrong[:12])))

    def check_cgo(self, leaf, chain):
        self.check(
            "cgo",
            lambda sample: sample.names()[:1] == [leaf],
            lambda sample: re.fullmatch(f"{leaf} {chain}{GO_START}", " ".join(sample.names())),
        )

    def test_go_calls_c(self):
        self.check_cgo("c_spinner", f"{GO_TO_C}({C_TO_GO}{GO_TO_C})?")

    def test_c_calls_back_into_go(self):
        self.check_cgo("main.spinner", f"({C_TO_GO}{GO_TO_C}){{1,2}}")

    def test_trampolines_of_python(self):
        def is_right(sample):
            called = re.findall(r" py::([^:]+):", sample.text)
            return sample.is_whole() and called == ["inner", "outer", "<module>"]

        self.check("python3", lambda sample: " py::inner:" in sample.text, is_right)

    @support.x86_only
    def test_text_in_anonymous_memory(self):
        """A walk at once cannot read enough of such text."""
        self.check(
            "perl",
            lambda sample: " Perl_" in sample.text,
            lambda sample: sample.is_whole() and " main (" in sample.text,
        )
