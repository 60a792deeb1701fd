// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds `src/syncs.bpf.c`, and generates the types of `src/wire.h`.

fn main() {
    ustack_build::compile_programs("", &[]);
    ustack_build::generate_wire_types();
}
