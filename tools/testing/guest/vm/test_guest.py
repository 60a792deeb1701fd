# SPDX-License-Identifier: GPL-2.0
"""The guest is as the documentation describes it."""

import shutil
import socket
import unittest
from pathlib import Path

import support


class Guest(unittest.TestCase):
    def test_file_systems_are_mounted(self):
        mounts = {
            tuple(line.split()[1:3]) for line in Path("/proc/mounts").read_text().splitlines()
        }
        self.assertIn(("/tmp", "tmpfs"), mounts)
        self.assertIn(("/sys/kernel/debug", "debugfs"), mounts)
        self.assertIn(("/sys/kernel/tracing", "tracefs"), mounts)
        self.assertIn(("/sys/fs/bpf", "bpf"), mounts)

    @support.needs_toolchain
    def test_programs_are_on_the_path(self):
        names = "gcc g++ clang ld.lld readelf bpftool python3 perl xz openssl ps perf".split()
        self.assertEqual([name for name in names if not shutil.which(name)], [])

    def test_modprobe_finds_the_kernels_own_modules(self):
        support.load("overlay")
        self.assertIn("overlay", Path("/proc/filesystems").read_text().split())

    def test_loopback_is_up(self):
        with socket.create_server(("localhost", 0)) as server:
            socket.create_connection(server.getsockname()).close()
