// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Generates the types of the recorder's records, and those of the module.

fn main() {
    ustack_build::generate_wire_types();
    ustack_build::generate_types(
        format!("{}/linux/ustack_stackid.h", ustack_build::UAPI),
        "uapi",
    );
}
