# SPDX-License-Identifier: GPL-2.0
"""What has gone wrong in other unwinders. The cases are in the C files beside this one."""

import os
from unittest import mock

import support
from tracer.cases import Cases


class Races(Cases, program="hazards/races"):
    pass


class Pointers(Cases, program="hazards/pointers"):
    pass


class Spite(Cases, program="hazards/spite"):
    pass


class Hoard(Cases, program="hazards/hoard"):
    pass


class Fuse(Cases, program="hazards/fuse"):
    pass


class Files(Cases, program="hazards/files"):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        support.run("modprobe", "-a", "loop", "overlay")
        image = cls.enterClassContext(support.ext4_image())
        disk = support.run("losetup", "--find", "--show", image).strip()
        cls.addClassCleanup(support.run, "losetup", "--detach", disk)
        cls.enterClassContext(mock.patch.dict(os.environ, USTACK_DISK=disk))

    @support.stock_only
    def test_a_page_that_had_a_memory_error_is_not_read(self):
        self.run_case()
