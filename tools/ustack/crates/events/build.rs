// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Builds each event's programs, for kernels where the module can defer and for the others.

fn main() {
    ustack_build::compile_programs("", &[]);
    ustack_build::compile_programs("-walked", &["OWN_WALKS"]);
    ustack_build::generate_wire_types();
}
