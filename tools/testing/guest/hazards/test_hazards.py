# SPDX-License-Identifier: GPL-2.0
"""What has gone wrong in other unwinders. The cases are in the C files beside this one."""

import contextlib
import hashlib
import os
import re
import shutil
import struct
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import support
from tracer.cases import Cases

EROFS_FEATURES_AT, EROFS_CHECKSUM, EROFS_INODE_SHARE = 1032, 0x01, 0x20
FINGERPRINT = "trusted.erofs.fingerprint"
EX_ENTRY, EX_TYPE_DEFAULT_MCE_SAFE = struct.Struct("8xB3x"), 14


# They rest on unwind_info, which tells exactly when an entry ends.
@support.x86_only
class Races(Cases, program="hazards/races"):
    pass


class Pointers(Cases, program="hazards/pointers"):
    pass


class Spite(
    Cases,
    program="hazards/spite",
    x86_only=("running_a_library_as_32_bit_code_spoils_nobodys_stack",),
):
    pass


class Hoard(Cases, program="hazards/hoard"):
    pass


class Fuse(Cases, program="hazards/fuse"):
    pass


@contextlib.contextmanager
def ext4_disk(journal=False):
    """Name a device with an empty ext4 in USTACK_DISK."""
    with support.ext4_image(journal) as image:
        disk = support.run("losetup", "--find", "--show", image).strip()
        try:
            with mock.patch.dict(os.environ, USTACK_DISK=disk):
                yield
        finally:
            support.run("losetup", "--detach", disk)


class Files(Cases, program="hazards/files"):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        support.run("modprobe", "-a", "loop", "overlay")
        cls.enterClassContext(ext4_disk())

    def test_an_inode_number_may_come_back_as_another_files(self):
        """Without a journal, ext4 holds a number back for minutes once its second is over."""
        with ext4_disk(journal=True):
            self.run_case()

    @support.debian_only
    def test_a_page_that_had_a_memory_error_is_not_read(self):
        self.run_case()


class Failures(Cases, program="hazards/failures"):
    pass


class Guarded(Cases, program="hazards/guarded"):
    @support.needs_7_3
    def test_a_sleepers_stack_under_read_write_protection_is_not_waited_for(self):
        self.run_case()

    @support.needs_7_3
    def test_nor_is_a_tasks_own(self):
        self.run_case()

    @support.debian_only
    def test_numa_hints_do_not_cut_the_stack_of_an_exiting_task(self):
        for name, value in (
            ("/proc/sys/kernel/numa_balancing", "1"),
            ("/sys/kernel/debug/sched/numa_balancing/scan_delay_ms", "10"),
            ("/sys/kernel/debug/sched/numa_balancing/scan_period_min_ms", "10"),
            ("/sys/kernel/debug/sched/numa_balancing/scan_period_max_ms", "100"),
        ):
            self.addCleanup(Path(name).write_text, Path(name).read_text())
            Path(name).write_text(value)
        self.run_case()


@support.debian_only
class Storage(Cases, program="hazards/storage"):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        support.run("modprobe", "-a", "loop", "squashfs", "erofs")


@support.debian_only
class Identity(Cases, program="hazards/identity"):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        support.run("modprobe", "-a", "loop", "overlay", "squashfs", "erofs")

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(dir="/dev/shm")))
        self.image = self.folder / "image"
        self.enterContext(mock.patch.dict(os.environ, USTACK_IMAGE=str(self.image)))

    def run_with_inode_share(self):
        """mkfs.erofs 1.8 has no option for it, so the fingerprints and the flag are set here."""
        files = self.folder / "files"
        files.mkdir()
        for name in ("narrow.so", "wide.so"):
            copy = Path(shutil.copy(support.program(f"tracer/{name}"), files))
            os.setxattr(copy, FINGERPRINT, hashlib.sha256(copy.read_bytes()).digest())
        support.run("mkfs.erofs", "-T0", f"--xattr-prefix={FINGERPRINT}", self.image, files)
        image = bytearray(self.image.read_bytes())
        image[EROFS_FEATURES_AT] = image[EROFS_FEATURES_AT] & ~EROFS_CHECKSUM | EROFS_INODE_SHARE
        self.image.write_bytes(image)
        self.run_case()

    @support.needs_7_3
    def test_files_under_inode_share_share_no_rules(self):
        self.run_with_inode_share()

    @support.needs_7_3
    def test_nor_do_they_through_an_overlay(self):
        self.run_with_inode_share()

    def test_btrfs_subvolumes_share_no_rules(self):
        support.load("btrfs")
        self.image.touch()
        os.truncate(self.image, 32 << 20)
        support.run("mkfs.btrfs", "--quiet", "--mixed", self.image)
        self.run_case()

    def test_a_file_with_no_certain_identity_is_walked_and_not_cached(self):
        support.run("modprobe", "-a", "msdos", "nls_cp437")
        support.run("mkfs.fat", "-C", self.image, 1024)
        self.run_case()


class OwnLock(Cases, program="hazards/own_lock"):
    pass


@support.x86_only
class MachineChecks(unittest.TestCase):
    """An emulator has no memory that fails when it is read, so this looks for the fixups."""

    def test_copies_and_loads_have_fixups(self):
        module = support.module_path("ustack")
        text = support.run("readelf", "--wide", "--symbols", "--hex-dump=__ex_table", module)
        self.assertIn("UND copy_mc_to_kernel", text)
        table = bytes.fromhex("".join(re.findall(r"^  0x\w{8} (.{35})", text, re.MULTILINE)))
        self.assertIn(EX_TYPE_DEFAULT_MCE_SAFE, [kind for (kind,) in EX_ENTRY.iter_unpack(table)])


class Speculation(unittest.TestCase):
    """An emulator does not speculate, so this looks for the instructions that limit an index."""

    CLAMP = r"\tcmp +(%\w+),(%\w+)\n.*\tcmova +\1,\2\n"

    def disassemble(self, module, start, size):
        bounds = (f"--start-address=0x{start}", f"--stop-address={int(start, 16) + int(size, 16)}")
        return support.run("objdump", "-d", "--no-show-raw-insn", "-j", ".text", *bounds, module)

    @support.needs_toolchain
    def test_indexes_that_a_process_chooses_are_clamped(self):
        module = support.module_path("ustack")
        symbols = support.run("nm", "--defined-only", "--print-size", module)
        for name in ("Cache7look_up", "Reader5fetch", "Operands8evaluate", "Trace5frame"):
            with self.subTest(name):
                # A function's closures have its name too.
                parts = re.findall(rf"^(\w+) (\w+) [tT] _ZN\S*{name}", symbols, re.MULTILINE)
                code = "".join(self.disassemble(module, *part) for part in parts)
                self.assertTrue(re.search(self.CLAMP, code))
