# SPDX-License-Identifier: GPL-2.0
"""ustack record: the output appears whole or not at all, and no recording is thrown away."""

import os
import re
import resource
import signal
import subprocess
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import support

from .ustack import HIT, SHOP, Folded, ToolTest, program, ustack

EARLIER = "the earlier profile\n"


class OutputTest(ToolTest):
    def setUp(self):
        self.here = Path(tempfile.mkdtemp(dir=self.folder))
        self.spare = Path(tempfile.mkdtemp(dir=self.folder))
        self.environment = {**os.environ, "TMPDIR": str(self.spare)}

    def record(self, path, then=":", **options):
        command = ("record", "-e", HIT, "-o", path, "--", "sh", "-ec", f"$0; {then}")
        return ustack(*command, program("shop"), cwd=self.here, env=self.environment, **options)

    def mount(self, *arguments):
        support.run("mount", *arguments)
        self.addCleanup(support.run, "umount", arguments[-1])

    def assertWhole(self, text):
        self.stacks = Folded(text)
        self.assertHits(SHOP, 1)

    def rescued(self, done, why):
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertNotIn("wrote", done.stderr)
        [path] = self.spare.iterdir()
        self.assertRegex(done.stderr, rf"lost: nothing\n.*{why}; the recording is in {path}\n\Z")
        return path


@support.shared
@support.stock_only
class Failures(OutputTest):
    def test_a_full_disk_leaves_the_earlier_file(self):
        self.mount("-t", "tmpfs", "-o", "size=8k", "none", self.here)
        (self.here / "out.svg").write_text(EARLIER)
        path = self.rescued(self.record("out.svg"), "out.svg: No space left on device")
        self.assertEqual([file.read_text() for file in self.here.iterdir()], [EARLIER])
        self.assertIn("shop::pay", "".join(ElementTree.parse(path).getroot().itertext()))

    def test_a_folder_that_is_removed(self):
        (self.here / "in").mkdir()
        done = self.record("in/out.folded", "rmdir in")
        self.assertWhole(self.rescued(done, "No such file or directory").read_text())

    def test_a_limit_on_file_sizes_leaves_only_standard_output(self):
        limit = (resource.RLIMIT_FSIZE, (10, 10))
        done = self.record("out.svg", preexec_fn=lambda: resource.setrlimit(*limit))
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertIn("File too large; the recording is on standard output", done.stderr)
        self.assertEqual([*self.here.iterdir(), *self.spare.iterdir()], [])
        self.assertWhole(done.stdout)

    def test_a_standard_output_that_is_full(self):
        command = ("sh", "-c", f"ustack record -e {HIT} -- $0 >/dev/full", program("shop"))
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        self.assertWhole(self.rescued(done, "No space left on device").read_text())


@support.shared
@support.stock_only
class Paths(OutputTest):
    def test_a_file_that_is_removed_is_made_again(self):
        (self.here / "out.folded").write_text(EARLIER)
        self.assertEqual(self.record("out.folded", "rm out.folded").returncode, 0)
        self.assertWhole((self.here / "out.folded").read_text())

    def test_a_link_an_owner_and_a_mode_stay(self):
        link, file = self.here / "link.folded", self.here / "file"
        file.touch(0o640)
        os.chown(file, 12, 34)
        link.symlink_to("file")
        self.assertEqual(self.record(link).returncode, 0)
        self.assertWhole(file.read_text())
        stat = file.stat()
        self.assertEqual((stat.st_uid, stat.st_gid, stat.st_mode & 0o777), (12, 34, 0o640))
        self.assertEqual(sorted(self.here.iterdir()), [file, link])

    def test_a_file_that_is_a_mount_point(self):
        point, file = self.here / "out.folded", self.here / "file"
        point.touch()
        file.write_text(EARLIER * 1000)
        self.mount("--bind", file, point)
        self.assertEqual(self.record(point).returncode, 0)
        self.assertWhole(file.read_text())

    def test_a_pipe(self):
        (self.here / "out.folded").symlink_to("/dev/stdout")
        self.assertWhole(self.record("out.folded").stdout)


@support.shared
@support.stock_only
class Signals(OutputTest):
    def test_each_signal_that_would_kill_ends_the_recording(self):
        then = "grep SigCgt /proc/$PPID/status; kill -USR2 $PPID; exec sleep 1000"
        done = self.record("out.folded", then)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertWhole((self.here / "out.folded").read_text())

        caught = int(re.search(r"SigCgt:\s(\w+)", done.stdout)[1], 16)
        harmless = "CHLD CONT URG WINCH TSTP TTIN TTOU STOP PIPE"
        faults = "ILL TRAP ABRT BUS FPE SEGV SYS KILL"
        others = {signal.Signals[f"SIG{name}"] for name in f"{harmless} {faults}".split()}
        killers = signal.valid_signals() - others
        ignored = {number for number in killers if signal.getsignal(number) == signal.SIG_IGN}
        missed = {number for number in killers if not caught >> (number - 1) & 1}
        self.assertEqual(missed - (ignored - {signal.SIGXFSZ}), set())

    def test_sigkill_leaves_no_file(self):
        self.assertEqual(self.record("out.folded", "kill -KILL $PPID").returncode, -signal.SIGKILL)
        self.assertEqual(list(self.here.iterdir()), [])
