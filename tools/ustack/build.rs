// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Compiles the BPF programs with clang.

use std::path::Path;
use std::process::{exit, Child, Command, ExitStatus};
use std::{env, fs, io};

/// Starts clang on `input`, which is a source and its macros.
fn compile(clang: &str, name: &str, input: &[&str]) -> io::Result<Child> {
    let arch = env::var("CARGO_CFG_TARGET_ARCH").expect("cargo sets it");
    let object = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join(name);
    let _ = fs::remove_file(&object);

    Command::new(clang)
        .args(["--target=bpfel", "-mcpu=v3", "-O2", "-g", "-Wall"])
        .arg(format!("-DTARGET_{arch}"))
        .args(["-I../../include/uapi", "-idirafter"])
        .arg(format!("/usr/include/{arch}-linux-gnu"))
        .args(["-idirafter", &format!("/usr/{arch}-linux-gnu/include")])
        .args(input)
        .args(["-c", "-o"])
        .arg(object)
        .spawn()
}

fn main() {
    println!("cargo::rerun-if-changed=bpf");
    println!("cargo::rerun-if-changed=../../include/uapi");
    println!("cargo::rerun-if-env-changed=CLANG");
    println!("cargo::rustc-cfg=CONFIG_USTACK_EH_FRAME");
    println!("cargo::rustc-cfg=CONFIG_USTACK_MACHINE_CODE");

    let clang = env::var("CLANG").unwrap_or("clang".into());
    let jobs: [(_, &[_]); 5] = [
        ("deferred.bpf.o", &["bpf/record.bpf.c"]),
        ("walked.bpf.o", &["bpf/record.bpf.c", "-DOWN_WALKS"]),
        ("deferred_uprobes.bpf.o", &["bpf/record.bpf.c", "-DUPROBES"]),
        (
            "walked_uprobes.bpf.o",
            &["bpf/record.bpf.c", "-DOWN_WALKS", "-DUPROBES"],
        ),
        ("can_defer.bpf.o", &["bpf/can_defer.bpf.c"]),
    ];
    let started = jobs.map(|(name, input)| compile(&clang, name, input));
    let statuses = started.map(|child| child?.wait());

    if !statuses
        .iter()
        .all(|it| it.as_ref().is_ok_and(ExitStatus::success))
    {
        eprintln!("{clang} did not compile the BPF programs. Install clang and libbpf-dev.");
        exit(1);
    }
}
