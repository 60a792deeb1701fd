# SPDX-License-Identifier: GPL-2.0
"""arm64's programs have frame records, so there the kernel's own walk is a peer."""

import unittest

import support

from . import at_once, perf, workloads
from .test_programs import WRONG_GUESSES, describe, stopper
from .verdict import Verdict

NAMES = ("python3", "bash", "xz")
STOPS = support.scale(100, 1000)


def lacks_caller_of_leaf(sample):
    """perf has then found one in the link register, and has added it at an odd address."""
    odd = sample.text.split("\n", 2)[1:2]
    return any(perf.Frame.parse(it).offset % 2 for it in odd) and sample.frames()[1].offset % 2


@support.arm64_only
@support.timeout(support.scale(600, 3600))
class Records(unittest.TestCase):
    def test_999_samples_in_1000_are_whole(self):
        size = support.scale(2, 10)
        jobs = {name: workloads.get(name, size) for name in (*NAMES, "go")}
        samples = at_once.record([job.command for job in jobs.values()], rate=997)
        for name, job in jobs.items():
            own = [it for it in samples if it.thread.startswith(job.threads)]
            share = workloads.Share.of(own)
            skipping = list(filter(lacks_caller_of_leaf, own))
            counts = f"{share.whole} of {share.judged} whole, {len(skipping)} skip a caller"
            print(f"     {name}: {counts}", flush=True)
            with self.subTest(name):
                self.assertGreater(share.whole, 100)
                allowed = share.judged * (WRONG_GUESSES if name == "go" else 0.001)
                self.assertLessEqual(len(share.broken), allowed, describe(share.broken))
                self.assertLessEqual(len(skipping), allowed, describe(skipping))

    def test_the_kernel_skips_callers_that_ustack_finds(self):
        """At the same stops, and with libunwind as the judge."""
        self.enterContext(support.loaded("ustack"))
        self.enterContext(at_once.deep_stacks())
        for name in NAMES:
            command = workloads.get(name, 5).command
            verdict = Verdict(support.run(*stopper(), "--kernel", STOPS, *command))
            print(f"     {name}: {verdict.text.splitlines()[-1]}", flush=True)
            with self.subTest(name):
                self.assertEqual(verdict["wrong"], 0, verdict.text)
                self.assertGreater(verdict["kernel_skipped"], 0, verdict.text)
                self.assertLess(verdict["kernel_unknown"], STOPS / 10, verdict.text)
