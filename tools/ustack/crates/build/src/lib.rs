// SPDX-License-Identifier: GPL-2.0 OR MIT

//! For build scripts: compiles BPF programs with clang, and generates Rust types from their C.
//!
//! The programs can include ustack's own headers. All output goes to `$OUT_DIR`.

use std::path::{Path, PathBuf};
use std::process::{exit, Command};
use std::{env, fs, thread};

use bindgen::callbacks::{DeriveInfo, ItemInfo, ItemKind, ParseCallbacks, TypeKind};

/// The folder that has `linux/ustack.h`.
pub const UAPI: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../../include/uapi");
const RECORDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../probes/bpf");

fn out_dir() -> PathBuf {
    env::var_os("OUT_DIR").expect("cargo sets it").into()
}

fn clang_arguments() -> Vec<String> {
    let arch = env::var("CARGO_CFG_TARGET_ARCH").expect("cargo sets it");

    vec![
        "--target=bpfel".into(),
        format!("-DTARGET_{arch}"),
        "-Ibpf".into(),
        format!("-I{RECORDER}"),
        format!("-I{UAPI}"),
        format!("-idirafter/usr/include/{arch}-linux-gnu"),
        format!("-idirafter/usr/{arch}-linux-gnu/include"),
    ]
}

/// The files under `folder` whose names end in `ending`.
pub fn find(folder: impl AsRef<Path>, ending: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let within = |path: PathBuf| match path.is_dir() {
        true => find(path, ending),
        false => Vec::from_iter(path.to_string_lossy().ends_with(ending).then_some(path)),
    };

    entries.flat_map(|entry| within(entry.path())).collect()
}

/// Has cargo run the build script again when C changes. A change of Rust does not count.
fn watch_c_files() {
    for folder in ["src", "bpf", RECORDER, UAPI] {
        for file in [find(folder, ".h"), find(folder, ".c")].concat() {
            println!("cargo::rerun-if-changed={}", file.display());
        }
    }
    // A new program comes with a line in the crate's list.
    println!("cargo::rerun-if-changed=src/lib.rs");
    println!("cargo::rerun-if-env-changed=CLANG");
}

/// Compiles each `NAME.bpf.c` under `src` with the `macros`, to `NAME{suffix}.o`.
pub fn compile_programs(suffix: &str, macros: &[&str]) {
    let clang = env::var("CLANG").unwrap_or("clang".into());
    let compile = |source: &Path| {
        let name = source.file_name()?.to_str()?.strip_suffix(".bpf.c")?;
        let mut command = Command::new(&clang);

        command.args(clang_arguments());
        command.args(["-mcpu=v3", "-O2", "-g", "-Wall", "-c"]);
        command.args(macros.iter().map(|it| format!("-D{it}")));
        command.arg(source).arg("-o");
        command.arg(out_dir().join(format!("{name}{suffix}.o")));
        command.status().ok()?.success().then_some(())
    };

    watch_c_files();
    thread::scope(|scope| {
        for source in find("src", ".bpf.c") {
            let (compile, clang) = (&compile, &clang);
            scope.spawn(move || {
                if compile(&source).is_none() {
                    let source = source.display();
                    eprintln!("{clang} did not compile {source}. Install clang and libbpf-dev.");
                    exit(1);
                }
            });
        }
    });
}

#[derive(Debug)]
struct RustStyle;

impl ParseCallbacks for RustStyle {
    /// `struct cgroup_path` becomes `CgroupPath`.
    fn item_name(&self, item: ItemInfo) -> Option<String> {
        let capitalise = |word: &str| Some(word.get(..1)?.to_uppercase() + &word[1..]);

        (item.kind == ItemKind::Type).then(|| item.name.split('_').map(capitalise).collect())?
    }

    fn add_derives(&self, info: &DeriveInfo) -> Vec<String> {
        match info.kind {
            TypeKind::Struct => vec!["bytemuck::Pod".into(), "bytemuck::Zeroable".into()],
            TypeKind::Enum | TypeKind::Union => Vec::new(),
        }
    }
}

/// Generates `{module}.rs`, with the constants and the structures of `header`.
///
/// Each structure is a `bytemuck::Pod`, so one that has padding does not compile.
pub fn generate_types(header: impl AsRef<Path>, module: &str) {
    let header = header.as_ref().to_string_lossy();
    let types = bindgen::builder()
        .header(&*header)
        .clang_args(clang_arguments())
        .clang_arg("-U__bpf__")
        .allowlist_file(r".*/(wire|ustack\w*)\.h")
        .parse_callbacks(Box::new(RustStyle))
        .prepend_enum_name(false)
        .derive_default(true)
        .derive_hash(true)
        .derive_eq(true)
        .generate_comments(false)
        .layout_tests(false)
        .formatter(bindgen::Formatter::None)
        .generate();

    watch_c_files();
    let types = types.unwrap_or_else(|error| panic!("cannot read {header}: {error}"));
    let path = out_dir().join(format!("{module}.rs"));
    (types.write_to_file(path)).expect("cargo's folder is writable");
}

/// Generates `FOLDER.rs` from each `FOLDER/wire.h` of the crate.
pub fn generate_wire_types() {
    for header in [find("src", "/wire.h"), find("bpf", "/wire.h")].concat() {
        let folder = header.parent().and_then(Path::file_name);

        generate_types(&header, &folder.expect("it has one").to_string_lossy());
    }
}
