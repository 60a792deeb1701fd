# SPDX-License-Identifier: GPL-2.0
"""Walking other tasks through /dev/ustack. Most cases are in the C files beside this one."""

import array
import fcntl
import os
import re
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import support
from tracer.cases import Cases

USTACK_IOC_WALK = 0xB980
WALK = struct.Struct("IIiiIIIIQII")
SYS_READ, SYS_FUTEX = {"x86_64": ("0", "202"), "arm64": ("63", "98")}[support.ARCH]


@support.shared
class Threads(Cases, program="asleep/threads"):
    pass


class Device(Cases, program="asleep/device"):
    pass


@support.shared
class Frozen(Cases, program="asleep/frozen"):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        image = cls.enterClassContext(support.ext4_image())
        cls.folder = cls.enterClassContext(tempfile.TemporaryDirectory())
        cls.enterClassContext(mock.patch.dict(os.environ, FROZEN=cls.folder))
        support.load("loop")
        support.run("mount", "-o", "loop", image, cls.folder)
        cls.addClassCleanup(support.run, "umount", "--lazy", cls.folder)

    def tearDown(self):
        """A case that fails leaves the filesystem frozen."""
        subprocess.run(["fsfreeze", "--unfreeze", self.folder], capture_output=True)


def walk(pid, tid):
    """The addresses of a thread's frames, and why they end."""
    frames = array.array("Q", [0] * 64)
    with open("/dev/ustack") as device, open(f"/proc/{pid}/mem") as memory:
        fields = (0, memory.fileno(), tid, len(frames), 0, 30000, 8, frames.buffer_info()[0], 0, 0)
        *_, nr, end = WALK.unpack(
            fcntl.ioctl(device, USTACK_IOC_WALK, WALK.pack(WALK.size, *fields))
        )
    return list(frames[:nr]), end


def stacks_by_gdb(pid):
    text = support.run(
        *"gdb -nx -batch".split(),
        *("-iex", "set auto-load off", "-ex", "set backtrace past-main"),
        *("-ex", "thread apply all frame apply all -q p/x $pc", "-p", pid),
    )
    threads = re.findall(r"^Thread .*LWP (\d+).*\n((?:\$.*\n)+)", text, re.MULTILINE)
    return {
        int(tid): [int(pc, 16) for pc in re.findall(r"= (\w+)", lines)] for tid, lines in threads
    }


@support.shared
class BesideGdb(unittest.TestCase):
    def test_threads_in_futexes_pipes_and_a_signal_handler(self):
        self.enterContext(support.loaded("ustack"))
        process = self.enterContext(subprocess.Popen([support.program("asleep/waiters")]))
        self.addCleanup(process.kill)
        tasks = Path(f"/proc/{process.pid}/task")
        support.wait_for(
            lambda: sorted(path.read_text().split()[0] for path in tasks.glob("*/syscall"))
            == [SYS_READ, SYS_READ, SYS_FUTEX, SYS_FUTEX],
            "the threads to sleep",
        )

        ours = {int(task.name): walk(process.pid, int(task.name)) for task in tasks.iterdir()}
        theirs = stacks_by_gdb(process.pid)
        # As gdb stops them, arm64 sets the threads back to make their system calls again.
        for pcs in theirs.values():
            pcs[0] += 4 * (support.ARCH == "arm64")
        self.assertEqual(ours, {tid: (pcs, 0) for tid, pcs in theirs.items()})
