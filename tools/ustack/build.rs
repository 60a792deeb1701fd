// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Compiles the BPF programs with clang.

use std::path::Path;
use std::process::{exit, Command};
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=bpf");
    println!("cargo::rerun-if-changed=../../include/uapi");
    println!("cargo::rerun-if-env-changed=CLANG");
    println!("cargo::rustc-cfg=CONFIG_USTACK_EH_FRAME");

    let clang = env::var("CLANG").unwrap_or("clang".into());
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let object = Path::new(&out).join("record.bpf.o");
    let _ = fs::remove_file(&object);

    let status = Command::new(&clang)
        .args(["--target=bpf", "-mcpu=v3", "-O2", "-g", "-Wall"])
        .args(["-I../../include/uapi", "-idirafter"])
        .arg(format!("/usr/include/{}-linux-gnu", env::consts::ARCH))
        .args(["-c", "bpf/record.bpf.c", "-o"])
        .arg(object)
        .status();

    if !status.is_ok_and(|status| status.success()) {
        eprintln!("{clang} did not compile the BPF programs. Install clang and libbpf-dev.");
        exit(1);
    }
}
