// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Each source of names, against what the toolchains' own programs say.

mod demangling;
mod files;
mod go;
mod servers;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use object::{Object, ObjectSection};
use tempfile::TempDir;

use super::debug_file;
use super::elf::Elf;
use super::sources::Image;

/// The functions at one address, innermost first, each as `name file:line`.
type Frames = Vec<String>;

/// A folder to build programs in.
struct Workshop(TempDir);

impl Workshop {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The output of a script, in which `$IN` is the folder of the sources.
    fn run(&self, script: &str) -> String {
        let home = Path::new(env!("CARGO_MANIFEST_DIR"));
        let done = Command::new("sh")
            .args(["-ec", script])
            .env("IN", home.join("src/tests/inputs"))
            .env("GOCACHE", home.join("../../../../build/testing/go-cache"))
            .env_remove("DEBUGINFOD_URLS")
            .current_dir(&self.0)
            .output()
            .unwrap();

        let errors = String::from_utf8_lossy(&done.stderr);
        assert!(done.status.success(), "{script}\n{errors}");
        String::from_utf8(done.stdout).unwrap()
    }

    fn image(&self, name: &str) -> Image {
        let (path, roots) = (self.path(name), [self.path("root")]);
        let file = File::open(&path).unwrap();
        let found = debug_file::find(&file, &path, &roots).map(|it| Some(it?.0));

        Image::new(&file, found).unwrap()
    }

    /// Some addresses in each function whose name matches `pattern`. They are also left in the
    /// file `addresses`.
    fn addresses(&self, name: &str, pattern: &str, each: u64) -> Vec<u64> {
        let listed = self.run(&format!("nm -S {name} | grep -E ' [tT] ({pattern})$'"));
        let bytes = fs::read(self.path(name)).unwrap();
        let elf = Elf::parse(&bytes).unwrap();
        let text = elf.0.section_by_name(".text").unwrap();
        let mut all = Vec::new();

        for line in listed.lines() {
            let mut numbers = line.split(' ').map(|it| u64::from_str_radix(it, 16));
            if let (Some(Ok(start)), Some(Ok(size))) = (numbers.next(), numbers.next()) {
                all.extend((start..start + size).step_by(size.div_ceil(each).max(1) as usize));
            }
        }
        all.retain(|&it| it.wrapping_sub(text.address()) < text.size());
        all.retain(|&it| elf.back_into_syscall(it) == it);
        let lines: Vec<_> = all.iter().map(|it| format!("{it:#x}\n")).collect();
        fs::write(self.path("addresses"), lines.concat()).unwrap();
        all
    }

    /// What LLVM finds in an ordinary, unstripped file at each of the [`Self::addresses`].
    fn expected(&self, name: &str) -> Vec<Frames> {
        let printed = self.run(&format!("llvm-symbolizer --obj={name} < addresses"));
        let frames = |block: &str| {
            let lines: Vec<_> = block.lines().collect();
            let frame = |pair: &[&str]| match pair[1].rsplit_once(':').unwrap().0 {
                source if source.ends_with(":0") => pair[0].to_owned(),
                source => format!("{} {source}", pair[0]),
            };
            lines.chunks(2).map(frame).collect()
        };

        printed.trim().split("\n\n").map(frames).collect()
    }
}

fn found(image: &Image, addresses: &[u64]) -> Vec<Frames> {
    let frame = |function: ustack_profile::Function| match function.source {
        Some((file, line)) => format!("{} {file}:{line}", function.name),
        None => function.name,
    };
    let all = (image.sources().unwrap()).functions(addresses);

    all.into_iter()
        .map(|functions| functions.iter().cloned().map(frame).collect())
        .collect()
}

#[track_caller]
fn assert_same(found: &[Frames], expected: &[Frames], what: &str) {
    let wrong: Vec<_> = found.iter().zip(expected).filter(|(a, b)| a != b).collect();

    assert_eq!(found.len(), expected.len(), "{what}");
    assert!(
        wrong.is_empty(),
        "{what}: {} of {} differ: {:#?}",
        wrong.len(),
        found.len(),
        &wrong[..wrong.len().min(5)]
    );
}

/// Names `addresses` in copies of a file that have bytes of `section` changed. None may panic.
fn damage(shop: &Workshop, name: &str, section: &str, addresses: &[u64]) {
    let whole = fs::read(shop.path(name)).unwrap();
    let elf = Elf::parse(&whole).unwrap();
    let (start, size) = (elf.0.section_by_name(section).unwrap().file_range()).unwrap();
    let mut chance = fastrand::Rng::with_seed(1);

    for round in 0..40 {
        let mut bytes = whole.clone();
        for _ in 0..=size * round / 4000 {
            bytes[(start + chance.u64(..size)) as usize] = chance.u8(..);
        }
        fs::write(shop.path("damaged"), bytes).unwrap();
        assert_eq!(
            found(&shop.image("damaged"), addresses).len(),
            addresses.len()
        );
    }
}
