// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Turns on the options of the module's table readers, which `ustack inspect` compiles in.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cfg=CONFIG_USTACK_EH_FRAME");
    println!("cargo::rustc-cfg=CONFIG_USTACK_MACHINE_CODE");
}
