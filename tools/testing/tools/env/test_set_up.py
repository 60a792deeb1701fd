# SPDX-License-Identifier: GPL-2.0
"""The set-up survives interruption, and names what stops it."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from ustack_env import cache, kernel_log
from ustack_env.steps import Failure, step

ENV = str(cache.CHECKOUT / "tools/env")


def from_the_host(*command, cache_folder):
    """Run a command as if we were not in the root yet, with another cache."""
    environment = {**os.environ, "USTACK_ROOT": "", "USTACK_CACHE": str(cache_folder)}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


class Causes(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_no_root_and_no_user_namespaces(self):
        # Without capabilities, and under chroot, neither kind of namespace can be had.
        powerless = ("setpriv", "--bounding-set=-all", "--inh-caps=-all")
        done = from_the_host(*powerless, ENV, "true", cache_folder=self.folder)
        self.assertEqual(done.returncode, 125)
        self.assertRegex(done.stderr, r"\Austack: this needs root or user namespaces.*\n\Z")

    def test_no_disk(self):
        script = f'mount -t tmpfs -o size=1m none "$USTACK_CACHE" && exec "{ENV}" true'
        done = from_the_host("unshare", "-m", "sh", "-c", script, cache_folder=self.folder)
        self.assertEqual(done.returncode, 125)
        self.assertRegex(done.stderr, r"\Austack: not enough disk space in .* 6 GiB needed.*\n\Z")

    def test_a_disk_that_fills_up(self):
        with self.assertRaisesRegex(Failure, "writing: no disk space left"):
            step("writing", "sh", "-c", "/bin/echo x >/dev/full", quiet=True)

    def test_a_failing_step_shows_its_output(self):
        with self.assertRaisesRegex(Failure, "trying failed:\nthe reason"):
            step("trying", "sh", "-c", "echo the reason; false", quiet=True)

    def test_an_unknown_command(self):
        done = subprocess.run([ENV, "no-such-command"], capture_output=True, text=True)
        self.assertEqual(done.returncode, 127)
        self.assertIn("no-such-command: No such file", done.stderr)


class Cache(unittest.TestCase):
    def setUp(self):
        self.entry = Path(self.enterContext(tempfile.TemporaryDirectory())) / "entry"

    def test_an_interrupted_entry_is_made_again(self):
        def interrupted(folder):
            (folder / "half").touch()
            raise KeyboardInterrupt

        with self.assertRaises(KeyboardInterrupt):
            cache.once(self.entry, interrupted, gib=0)
        cache.once(self.entry, lambda folder: (folder / "whole").touch(), gib=0)
        self.assertEqual({path.name for path in self.entry.iterdir()}, {".made", "whole"})

    def test_processes_make_an_entry_once_between_them(self):
        script = (
            "import pathlib, sys, time; from ustack_env import cache;"
            "cache.once(pathlib.Path(sys.argv[1]), lambda _: (print('made'), time.sleep(1)), 0)"
        )
        command = [sys.executable, "-c", script, self.entry]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        library = cache.CHECKOUT / "tools/lib"
        children = [subprocess.Popen(command, cwd=library, **options) for _ in range(3)]
        self.assertEqual(b"".join(child.communicate()[0] for child in children), b"made\n")


class KernelLog(unittest.TestCase):
    def test_trouble(self):
        for line in (
            "WARNING: kernel/exit.c:12 at do_exit+0x9/0x20, CPU#0: sh/112",
            "WARNING: possible circular locking dependency detected",
            "BUG: KASAN: slab-use-after-free in f+0x1/0x2",
            "BUG: sleeping function called from invalid context at mm/slab.h:1",
            "BUG kmalloc-8 (Not tainted): Redzone overwritten",
            "[ BUG: Invalid wait context ]",
            "UBSAN: shift-out-of-bounds in f.c:1:2",
            "Oops: general protection fault, probably for non-canonical address",
            "INFO: task sh:1 blocked for more than 120 seconds.",
            "rcu: INFO: rcu_preempt self-detected stall on CPU",
            "kmemleak: 1 new suspected memory leaks (see /sys/kernel/debug/kmemleak)",
        ):
            self.assertEqual(kernel_log.trouble(f"before\n{line}\nafter\n"), [line])

    def test_news(self):
        log = (
            "ustack: loading out-of-tree module taints kernel.\n"
            "traps: wild[99] general protection fault ip:401000 sp:7ffc error:0\n"
            "wild[99]: segfault at 0 ip 401000 sp 7ffc error 4\n"
        )
        self.assertEqual(kernel_log.trouble(log), [])
