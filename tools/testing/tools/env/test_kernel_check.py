# SPDX-License-Identifier: GPL-2.0
"""make KDIR=DIR names what a kernel lacks, before it compiles anything."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from ustack_env.cache import CHECKOUT
from ustack_env.steps import own_environment
from ustack_kdir import Kernel, link_all

PARTS = (".config", "Module.symvers", "include/generated/utsrelease.h", "rust/libkernel.rmeta")


class KernelCheck(unittest.TestCase):
    def setUp(self):
        self.kdir = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for part in PARTS:
            (self.kdir / part).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(Path(os.environ["KDIR"], part), self.kdir / part)

    def edit(self, part, old, new):
        text = (self.kdir / part).read_text()
        self.assertIn(old, text)
        (self.kdir / part).write_text(text.replace(old, new))

    def refused(self, pattern):
        command = ["make", "-C", CHECKOUT, f"KDIR={self.kdir}"]
        done = subprocess.run(command, capture_output=True, text=True)
        self.assertNotEqual(done.returncode, 0)
        self.assertRegex(done.stderr, f"(?m)^ustack: .*{pattern}")

    def accepted(self):
        command = [CHECKOUT / "tools/lib/ustack_kdir.py", self.kdir]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        self.assertEqual(done.stdout, f"{self.kdir}\n")
        return done.stderr

    def test_no_tree(self):
        (self.kdir / ".config").unlink()
        self.refused("not a built kernel tree.*linux-headers-")

    def test_an_old_kernel(self):
        self.edit("include/generated/utsrelease.h", 'RELEASE "', 'RELEASE "6.12.')
        self.refused("too old")

    def test_no_rust(self):
        self.edit(".config", "CONFIG_RUST=y", "# CONFIG_RUST is not set")
        self.refused("without Rust")

    def test_another_rustc(self):
        self.edit(".config", 'TEXT="rustc 1.85.1', 'TEXT="rustc 1.90.0')
        self.refused("wrong rustc.*1.90.0.*1.85.1")

    def test_another_architecture(self):
        self.edit(".config", "CONFIG_X86_64=y", "CONFIG_RISCV=y")
        self.refused("neither x86-64 nor arm64")

    def test_arm64_has_no_perf_bridge(self):
        self.edit(".config", "CONFIG_X86_64=y", "CONFIG_ARM64=y")
        self.edit(".config", "CONFIG_UNWIND_USER=y", "")
        self.assertRegex(self.accepted(), "UNWIND_USER, so the build leaves out ustack_perf.ko\n")

    def test_no_tasks_rcu(self):
        self.edit(".config", "CONFIG_TASKS_RCU=y", "")
        self.refused("without CONFIG_TASKS_RCU")

    def test_control_flow_integrity(self):
        self.edit(".config", "CONFIG_RUST=y", "CONFIG_RUST=y\nCONFIG_CFI=y")
        self.refused("with CONFIG_CFI")

    def test_real_time(self):
        self.edit(".config", "CONFIG_RUST=y", "CONFIG_RUST=y\nCONFIG_PREEMPT_RT=y")
        self.refused("with CONFIG_PREEMPT_RT")

    def test_a_missing_export(self):
        self.edit("Module.symvers", "\ttask_work_add\t", "\tanother\t")
        self.assertEqual(self.accepted(), "")

    def test_no_metadata(self):
        (self.kdir / "rust/libkernel.rmeta").unlink()
        self.refused("lacks rust/libkernel.rmeta")

    def test_no_ftrace_or_btf_only_drops_modules(self):
        self.edit(".config", "CONFIG_DYNAMIC_FTRACE_WITH_ARGS=y", "")
        self.edit(".config", "CONFIG_DEBUG_INFO_BTF_MODULES=y", "")
        notes = self.accepted()
        self.assertRegex(notes, "FTRACE_WITH_ARGS, so the build leaves out ustack_perf.ko")
        self.assertRegex(notes, "BTF_MODULES, so the build leaves out ustack_bpf.ko")


class ShippedMetadata(unittest.TestCase):
    """Packages laid out as Ubuntu's are, made of links to our own kernel's tree."""

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.ours = Path(os.environ["KDIR"])
        release = Kernel(self.ours).release
        self.headers = self.folder / f"linux-headers-{release}"
        self.shipped = self.folder / f"linux-lib-rust-{release}"
        link_all(self.ours, self.headers, but=("rust",))
        (self.headers / "rust").symlink_to("../linux-hwe-lib-rust-elsewhere/rust")

    def run_with_compilers(self, *command):
        path = f"{self.folder}:{os.environ['PATH']}"
        environment = own_environment() | {"PATH": path}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    def tree(self):
        script = CHECKOUT / "tools/lib/ustack_kdir.py"
        return self.run_with_compilers(script, "--trees", self.folder / "trees", self.headers)

    def test_its_package_is_named(self):
        done = self.tree()
        self.assertEqual(done.returncode, 1)
        self.assertIn(f"apt install {self.shipped.name}\n", done.stderr)

    def test_a_rust_module_builds_with_it_and_its_compiler(self):
        self.shipped.mkdir()
        (self.shipped / "rust").symlink_to(self.ours / "rust")
        # The kernel's compiler has its version in its name, and the default one is of no use.
        (self.folder / "rustc").symlink_to("/bin/false")
        right = self.folder / "rustc-1.85"
        right.write_text(f'#!/bin/sh\necho "$@" >>{self.folder}/calls\nexec /usr/bin/rustc "$@"\n')
        right.chmod(0o755)
        module = self.folder / "module"
        module.mkdir()
        (module / "Kbuild").write_text("obj-m := small.o\n")
        (module / "small.rs").write_text("//! Small.\npub use kernel::page::PAGE_SIZE;\n")

        tree = self.tree()
        self.assertEqual(tree.returncode, 0, tree.stderr)
        self.assertEqual(self.tree().stdout, tree.stdout)
        done = self.run_with_compilers("make", "-C", tree.stdout.strip(), f"M={module}", "small.o")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertIn(f"-L {tree.stdout.strip()}/rust", (self.folder / "calls").read_text())
