// SPDX-License-Identifier: GPL-2.0

//! Stands in for Kconfig.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(CONFIG_USTACK_EH_FRAME, CONFIG_ARM64)");
    println!("cargo::rustc-check-cfg=cfg(CONFIG_USTACK_MACHINE_CODE)");
    println!("cargo::rustc-cfg=CONFIG_USTACK_MACHINE_CODE");
    if std::env::var_os("CARGO_FEATURE_EH_FRAME").is_some() {
        println!("cargo::rustc-cfg=CONFIG_USTACK_EH_FRAME");
    }
    if std::env::var_os("CARGO_FEATURE_ARM64").is_some() {
        println!("cargo::rustc-cfg=CONFIG_ARM64");
    }
}
