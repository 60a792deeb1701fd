# SPDX-License-Identifier: GPL-2.0
"""The module without CONFIG_USTACK_MACHINE_CODE. These tests use the programs of stacks/."""

import re
import unittest

import support
from stacks import case, perf

WITH_TABLES = [case.Case(name) for name in ("signal", "nested_signal", "alt_stack", "vdso")]
# It has neither tables nor frame pointers.
BARE = case.Case("bare")
GO_CHAIN = re.compile(r"(main.deep )+main.grower (main.main.gowrap1 )?runtime.goexit\S*")


@support.x86_only
@unittest.skipUnless(support.KERNEL == "stock", "this build is for the stock kernel")
class NoMachineCode(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.enterClassContext(support.loaded())
        support.run("insmod", support.program("options/ustack.ko"))
        support.load("ustack_perf")
        cls.samples = perf.record(*case.SAMPLING, *case.script([*WITH_TABLES, BARE]))

    def test_stacks_with_tables_are_whole(self):
        for each in WITH_TABLES:
            with self.subTest(each.name):
                each.check(self.samples)

    def test_go_is_walked_by_frame_pointer(self):
        go = ("env", "GOGC=off", support.program("stacks/go_phases-1.26"), 2000)
        judged = []

        def has_enough():
            samples = perf.record("-e", "cpu-clock:u", "-F", 1999, *go)
            chains = (" ".join(sample.names()) for sample in samples)
            judged.extend(chain for chain in chains if chain.startswith("main.deep"))
            return len(judged) > 100

        support.wait_for(has_enough, "samples in main.deep")
        wrong = [chain for chain in judged if not GO_CHAIN.fullmatch(chain)]
        # In a prologue or an epilogue the caller is skipped, which shows in the outermost call.
        self.assertLessEqual(len(wrong), len(judged) / 10, "\n".join(wrong[:4]))

    def test_no_code_is_analysed(self):
        own = [sample for sample in self.samples if sample.thread == BARE.thread]
        self.assertGreater(len(own), case.FEWEST_SAMPLES)
        self.assertEqual(sum(map(BARE.is_right, own)), 0)
