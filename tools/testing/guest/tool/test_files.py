# SPDX-License-Identifier: GPL-2.0
"""Names come from the file that was mapped, however many there are and however alike."""

import hashlib
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import support

from .ustack import HIT, NOBODY, ForAnyone, Folded, program, ustack, waits_for_input

TWINS = ("apple", "melon")
# While the tool is stopped, it reads no report and opens no file.
STOP, CONTINUE = "kill -STOP $PPID", "kill -CONT $PPID"


def few_files(limit):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))}


class FileTest(ForAnyone):
    def setUp(self):
        self.here = Path(tempfile.mkdtemp(dir=self.folder))
        self.here.chmod(0o755)

    def install(self, twin, path):
        path = self.here / path
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(program(twin), path)
        os.utime(path, (0, 0))
        return path

    def record(self, script, **options):
        """Leaves the stacks in `self`, and returns what the summary says was lost."""
        script = f"trap '{CONTINUE}' EXIT; {script}"
        command = ("record", "-e", HIT, "-o", self.folded, "--", "sh", "-ec", script)
        done = ustack(*command, cwd=self.here, stdin=subprocess.DEVNULL, **options)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.stacks = Folded(self.folded.read_text())
        return re.search("lost: (.*)", done.stderr)[1]

    def start_twin(self, *command, **options):
        twin = self.start(*command, **options)
        twin.stdout.readline()
        support.wait_for(lambda: waits_for_input(twin.pid))
        return twin


@support.shared
@support.stock_only
class Twins(FileTest):
    """Two programs of one name, inode number, size and time."""

    def setUp(self):
        super().setUp()
        support.load("loop")

    def image(self, twin, kind):
        folder, image = self.install(twin, f"{twin}.in/prog").parent, self.here / f"{twin}.img"
        support.load(kind)
        if kind == "erofs":
            support.run("mkfs.erofs", "--quiet", "-T0", "-Uclear", image, folder)
        else:
            support.run("mksquashfs", folder, image, "-quiet", "-mkfs-time", 0, "-processors", 1)
        return image

    def mount(self, source, name, *options):
        (self.here / name).mkdir(exist_ok=True)
        support.run("mount", *options, source, self.here / name)
        self.addCleanup(support.run, "umount", "--lazy", self.here / name)

    def assertAlike(self, *paths):
        stats = [(self.here / path).stat() for path in paths]
        self.assertEqual(len({(s.st_ino, s.st_size, s.st_mtime_ns) for s in stats}), 1, stats)

    def check_record(self, first, second):
        """The first is found by its path, after it has exited."""
        self.assertEqual(self.record(f"{STOP}; {first}; {CONTINUE}; {second}; {second}"), "nothing")
        self.assertHits("run;apple", 1)
        self.assertHits("run;melon", 2)

    def check_dump_under_a_mount(self, first, second):
        """The path that the first was started by now leads to the second."""
        first, second = self.here / first, self.here / second
        twin = self.start_twin(first, **NOBODY)
        self.mount(second.parent, first.parent, "--bind")
        for options in ({}, self.nobody):
            self.assertRegex(ustack("dump", twin.pid, **options).stdout, r"#0 +\w+ apple in ")

    @support.debian_only
    def test_in_two_images(self):
        for twin in TWINS:
            self.mount(self.image(twin, "squashfs"), twin, "-o", "loop")
        self.assertAlike("apple/prog", "melon/prog")
        self.check_record("apple/prog", "melon/prog")
        self.check_dump_under_a_mount("apple/prog", "melon/prog")

    @support.debian_only
    def test_in_two_subvolumes(self):
        image = self.here / "image"
        image.touch()
        os.truncate(image, 32 << 20)
        support.run("mkfs.btrfs", "--quiet", "--mixed", image)
        self.mount(image, "top", "-t", "btrfs", "-o", "loop")
        support.run("btrfs", "subvolume", "create", *(self.here / "top" / twin for twin in TWINS))
        paths = [self.install(twin, f"top/{twin}/prog") for twin in TWINS]
        self.assertAlike(*paths)
        self.check_record(*paths)
        self.check_dump_under_a_mount(*paths)

    @support.debian_only
    def test_in_images_that_have_one_device_in_turn(self):
        for twin in TWINS:
            self.image(twin, "erofs")
        device = support.run("losetup", "--find", "--show", self.here / "apple.img").strip()
        self.addCleanup(support.run, "losetup", "--detach", device)
        self.mount(device, "at", "-rt", "erofs")
        swap = f"umount at; losetup -d {device}; losetup {device} melon.img"
        swap += f"; mount -rt erofs {device} at"
        lost = self.record(f"{STOP}; at/prog; {swap}; at/prog; {CONTINUE}")
        self.assertEqual(lost, "1 (files' names, file gone or unreadable)")
        self.assertHits("run;melon", 1)
        self.assertHits("prog+0x*", 1)

    @support.debian_only
    @support.needs_7_3
    def test_on_erofs_with_inode_share(self):
        attribute, image = "trusted.erofs.fingerprint", self.here / "image"
        for twin in TWINS:
            path = self.install(twin, f"in/{twin}/prog")
            os.setxattr(path, attribute, hashlib.sha256(path.read_bytes()).digest())
        support.run("mkfs.erofs", "-T0", f"--xattr-prefix={attribute}", image, self.here / "in")
        # This mkfs.erofs cannot set the superblock's bit for fingerprints. Its checksum's goes.
        data, features = bytearray(image.read_bytes()), 1032
        data[features] = data[features] & ~0x1 | 0x20
        image.write_bytes(data)
        self.mount(image, "at", "-t", "erofs", "-o", "loop,inode_share,domain_id=twins")
        self.assertIn("inode_share", support.run("findmnt", self.here / "at"))
        self.check_record("at/apple/prog", "at/melon/prog")
        self.check_dump_under_a_mount("at/apple/prog", "at/melon/prog")


@support.shared
class Changes(FileTest):
    def test_a_file_that_is_rewritten_with_its_size_and_time_gives_no_wrong_names(self):
        for twin in TWINS:
            self.install(twin, twin)
        held = "until ls -l /proc/$PPID/fd | grep -q /prog; do :; done"
        lost = self.record(f"cp -p apple prog; ./prog; {held}; cp -p melon prog; ./prog; ./prog")
        self.assertRegex(lost, r"^1 \(files' names, file (rewritten|gone or unreadable)\)$")
        self.assertHits("run;melon", 2)
        self.assertHits("prog+0x*", 1)


@support.shared
@support.stock_only
class FileLimit(FileTest):
    def test_more_binaries_than_descriptors_keep_their_names_when_deleted(self):
        for number in range(80):
            self.install(TWINS[number % 2], f"p{number}")
        last = self.install("apple", "z")
        held = f"until grep -q {last} /proc/$PPID/maps; do :; done"
        lost = self.record(f"for p in ./*; do $p; done; {held}; rm *", **few_files(64))
        self.assertEqual(lost, "nothing")
        self.assertHits("run;apple", 41)
        self.assertHits("run;melon", 40)

    def test_dump_of_a_process_with_more_libraries_than_descriptors(self):
        for number in range(40):
            self.install("apple", f"p{number}")
        script = """import mmap, os, sys
code = [mmap.mmap(os.open(name, 0), 0, prot=mmap.PROT_EXEC) for name in os.listdir()]
print(flush=True)
sys.stdin.read()"""
        process = self.start_twin(sys.executable, "-Ic", script, cwd=self.here, **NOBODY)
        for options in ({}, self.nobody):
            done = ustack("dump", process.pid, **few_files(20), **options)
            self.assertEqual((done.returncode, done.stderr), (0, ""))
            # On arm64, read() ends with a tail call.
            read = " read .*" if support.ARCH == "x86_64" else ""
            self.assertRegex(done.stdout, rf"(?s){read} Py_RunMain .* __libc_start_main ")
