# SPDX-License-Identifier: GPL-2.0
"""The stack lint finds what it is meant to, in small programs for both architectures."""

import subprocess
import tempfile
import unittest
from pathlib import Path

from ustack_env import arches, stack

C = """
void kernel(void *);
#define FRAME(size) char bytes[size]; kernel(bytes)
__attribute__((noipa)) static void inner(int n) { %s; }
__attribute__((noipa)) static void tail(int n) { inner(n); }
void ustack_walk_atomic(int n) { FRAME(1000); tail(n); kernel(bytes); }
"""
RUST = """
#![no_std]
use core::hint::black_box;
pub trait Source {
    fn size(&self);
    fn read(&self);
}
struct Frames<const SIZE: usize, const READ: usize>;
impl<const SIZE: usize, const READ: usize> Source for Frames<SIZE, READ> {
    fn size(&self) { black_box(&mut [0u8; SIZE]); }
    fn read(&self) { black_box(&mut [0u8; READ]); }
}
#[inline(never)]
fn walk(source: &dyn Source) { source.read(); black_box(()); }
#[no_mangle]
extern "C" fn small() { walk(black_box(&Frames::<3000, 500> as &dyn Source)) }
#[no_mangle]
extern "C" fn large() { walk(black_box(&Frames::<8, 2000> as &dyn Source)) }
"""


class Stack(unittest.TestCase):
    def programs(self, name, text):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        source, out = folder / name, folder / "out.o"
        source.write_text(text)
        for arch in arches.BY_NAME.values():
            if name.endswith(".c"):
                command = [f"{arch.cpu}-linux-gnu-gcc", "-O2", "-g", "-c", "-fno-pie"]
            else:
                command = ["rustc", "-O", "-g", "--crate-type=lib", "--emit=obj", "-Cno-redzone"]
                command += [f"--target={arch.rust_target}", "-Crelocation-model=static"]
                command = ["env", "RUSTC_BOOTSTRAP=1", *command, "-Zfunction-sections=n"]
            subprocess.run([*command, source, "-o", out], check=True)
            yield stack.Program([out])

    def faults(self, inner, walk_stack=4096):
        programs = self.programs("walk.c", C % inner)
        return [stack.check(program, walk_stack)[0] for program in programs]

    def test_frames_within_the_limit_pass(self):
        self.assertEqual(self.faults("FRAME(900)"), ["", ""])

    def test_frames_add_up_across_a_tail_call(self):
        for faults in self.faults("FRAME(1100)"):
            self.assertRegex(faults, r"(?s)atomic walk: 2[12]\d\d bytes of 2048.* 11\d\d  inner")

    def test_too_little_room_is_demanded(self):
        for faults in self.faults("FRAME(900)", walk_stack=2048):
            self.assertIn("USTACK_WALK_STACK is 2048", faults)

    def test_recursion(self):
        for faults in self.faults("if (n) inner(n - 1); kernel(0)"):
            self.assertIn("recursion: inner -> inner", faults)

    def test_a_dynamic_frame(self):
        for faults in self.faults("FRAME(n)"):
            self.assertIn("inner has a dynamic frame", faults)

    def test_a_trait_object_is_the_one_that_its_entry_point_makes(self):
        for program in self.programs("walk.rs", RUST):
            depths = {it.name: program.deepest(it).depth for it in program.entries()}
            self.assertIn(depths["small"], range(500, 700))
            self.assertIn(depths["large"], range(2000, 2200))
