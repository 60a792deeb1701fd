# SPDX-License-Identifier: GPL-2.0
"""tools/vm passes a command's streams and status on, and fails when the kernel does."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from ustack_env.cache import CACHE, CHECKOUT

WARNING = "echo '<4>WARNING: made up by a test' >/dev/kmsg"
SUITE = f'''
import os, time, unittest, support

class Sample(unittest.TestCase):
    def test_a_passes(self): pass
    def test_b_fails(self): self.assertEqual(1, 2)
    def test_c_warns(self): os.system("{WARNING}")
    @support.timeout(1)
    def test_d_hangs(self): time.sleep(1000)
    @support.debug_only
    def test_e_is_skipped(self): pass
    def test_f_passes(self): pass

class Unready(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError("not ready")
    def test_never_runs(self): pass
'''


class Vm(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(suffix=" a b")))

    def vm(self, script, stdin=b"", **variables):
        return subprocess.run(
            [CHECKOUT / "tools/vm", "--", "sh", "-c", script],
            cwd=self.folder,
            env={**os.environ, "USTACK_TOOL": "0", **variables},
            input=stdin,
            capture_output=True,
        )

    def test_streams_status_and_files(self):
        data = bytes(range(256)) * 1000
        script = (
            "cat; printf 'to\\r\\nstderr' >/dev/stderr; pwd >kept; touch /etc/lost;"
            f"touch '{CACHE}/lost' 2>/dev/null; sleep 1000 & exit 42"
        )
        done = self.vm(script, data)
        self.assertEqual(done.returncode, 42, done.stderr)
        self.assertEqual(done.stdout, data)
        self.assertTrue(done.stderr.endswith(b"to\r\nstderr"), done.stderr)
        self.assertEqual((self.folder / "kept").read_text(), f"{self.folder}\n")
        self.assertFalse(Path("/etc/lost").exists())
        self.assertFalse((CACHE / "lost").exists())

    def test_a_panic_fails_with_the_log(self):
        done = self.vm("echo c >/proc/sysrq-trigger")
        self.assertEqual(done.returncode, 125)
        self.assertIn(b"Call Trace:", done.stderr)
        self.assertIn(b"Kernel panic", done.stderr.splitlines()[-1])

    def test_a_hang_fails(self):
        done = self.vm("sleep 1000", USTACK_TIMEOUT="1")
        self.assertEqual(done.returncode, 125)
        self.assertIn(b"still ran after 1 s", done.stderr)

    def test_the_runner_counts_each_outcome_and_a_warning_fails_the_guest(self):
        (self.folder / "sample").mkdir()
        (self.folder / "sample/test_sample.py").write_text(SUITE)
        (self.folder / "sample/test_broken.py").write_text("import missing")
        done = self.vm(f"'{CHECKOUT}/tools/testing/guest/run'", USTACK_TESTS=str(self.folder))
        lines = done.stdout.decode().splitlines()
        verdicts = [line[:4] for line in lines if line[:5] in ("ok   ", "FAIL ", "skip ")]
        self.assertEqual(verdicts, ["FAIL", "ok  ", "FAIL", "FAIL", "FAIL", "skip", "ok  ", "FAIL"])
        self.assertEqual(lines[-1], "2 passed, 5 failed, 1 skipped")
        self.assertEqual(done.returncode, 125)
        self.assertIn(b"WARNING: made up by a test", done.stderr.splitlines()[-1])

    def test_bad_arguments(self):
        for arguments in ([], ["--cpus", "0", "true"], ["--kernel", "other", "true"]):
            done = subprocess.run([CHECKOUT / "tools/vm", *arguments], capture_output=True)
            self.assertEqual(done.returncode, 2, arguments)
