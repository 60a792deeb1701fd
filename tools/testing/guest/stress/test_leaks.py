# SPDX-License-Identifier: GPL-2.0
"""Nothing that the other tests did has leaked."""

import time
import unittest
from pathlib import Path

import support

KMEMLEAK = Path("/sys/kernel/debug/kmemleak")
# kmemleak reports no object that is younger than this.
MINIMUM_AGE_SECONDS = 5


@support.debug_only
@support.last
class Leaks(unittest.TestCase):
    def test_kmemleak_finds_nothing(self):
        support.unload_ours()
        start = time.monotonic()
        # An object is reported once two scans have found it unreferenced and unchanged.
        KMEMLEAK.write_text("scan")
        time.sleep(max(0, start + MINIMUM_AGE_SECONDS + 1 - time.monotonic()))
        KMEMLEAK.write_text("scan")
        self.assertEqual(KMEMLEAK.read_text(), "")
