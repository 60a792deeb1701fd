// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds each runtime's program, and generates the types that it shares with Rust.

fn main() {
    ustack_build::compile_programs("", &[]);
    ustack_build::generate_wire_types();
}
