// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The function of `-e uprobe:FILE:FUNCTION`, in each version of the file.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{bail, Context, Result};

use crate::uprobes::{Refusal, Uprobes};
use ustack_process::{open_regular, Version};
use ustack_profile::text;
use ustack_symbols::sources::Image;

/// The function's place in one version of the file.
struct Located {
    file: File,
    version: Version,
    offsets: Vec<u64>,
}

pub struct Function {
    /// As the user gave it, since an upgrade may point a link at another file.
    path: PathBuf,
    name: String,
    located: Located,
    /// The files that have been at the path, oldest first, since processes may still run them: each
    /// one's inode, and the number that [`Uprobes`] knows it by.
    probed: Vec<(u64, u64)>,
    /// The version that was at the path at the last look, and its inode.
    seen: Option<(Version, u64)>,
    /// That version has no uprobes, and the loss has been counted.
    is_unprobed: bool,
    /// The last version that cannot be probed.
    hopeless: Option<Version>,
}

/// How many files keep their uprobes.
const MAX_PROBED: usize = 8;

/// Finds each function that has this name, mangled or not.
fn locate(path: &Path, function: &str) -> Result<Located> {
    let path = &path.canonicalize().unwrap_or(path.into());
    let shown = text::path(path);
    let file = open_regular(path, 0).with_context(|| format!("cannot read {shown}"))?;
    let version = Version::of(&file.metadata()?);
    let image = Image::fetch(&file, path);
    let sources = image.as_ref().and_then(Image::sources);
    let sources = sources.with_context(|| format!("{shown} is not an ELF file"))?;
    let binary = &sources.binary;

    let mut symbols = sources.symbols().all;
    if symbols.iter().any(|s| s.name == function.as_bytes()) {
        symbols.retain(|symbol| symbol.name == function.as_bytes());
    } else {
        symbols.retain(|symbol| ustack_symbols::demangled(symbol.name) == function);
    }
    if symbols.is_empty() {
        bail!("{shown} has no function {function}");
    }
    if symbols.iter().any(|symbol| symbol.is_indirect) {
        bail!("{function} only picks one of several functions in {shown}; probe that one");
    }

    let offsets = symbols.iter().filter_map(|s| binary.offset_of(s.address));
    let mut offsets: Vec<_> = offsets.collect();
    offsets.dedup();
    Ok(Located {
        file,
        version,
        offsets,
    })
}

impl Function {
    pub fn find(path: PathBuf, name: String) -> Result<Self> {
        Ok(Self {
            located: locate(&path, &name)?,
            path,
            name,
            probed: Vec::new(),
            seen: None,
            is_unprobed: false,
            hopeless: None,
        })
    }

    pub fn probe(&mut self, uprobes: &mut Uprobes) -> Result<()> {
        let Located {
            file,
            version,
            offsets,
        } = &self.located;
        let (inode, number) = (uprobes.inode(file).unwrap_or(0), uprobes.new_number());

        if self.probed.iter().all(|it| it.0 != inode) {
            (uprobes.add(number, file, *version, offsets))
                .with_context(|| format!("cannot probe {}", text::path(&self.path)))?;
            self.probed.push((inode, number));
        }
        if self.probed.len() > MAX_PROBED {
            uprobes.remove(self.probed.remove(0).1);
        }
        (self.seen, self.is_unprobed) = (Some((*version, inode)), false);
        Ok(())
    }

    /// The file that is at the path now. A new one is opened, to ask for its inode.
    fn current(&self, uprobes: &Uprobes) -> Option<(Version, u64)> {
        let version = Version::of(&fs::metadata(&self.path).ok()?);
        let inode = || uprobes.inode(&open_regular(&self.path, 0)?);

        (self.seen.filter(|it| it.0 == version)).or_else(|| Some((version, inode()?)))
    }

    /// Looks at the path, and tells whether the file there has no uprobes.
    pub fn look(&mut self, uprobes: &mut Uprobes) -> bool {
        let seen = self.current(uprobes);
        // Where there is no file now, another may have come and gone.
        let has = |probed: &[(u64, u64)]| probed.iter().any(|it| Some(it.0) == seen.map(|it| it.1));

        // A file that was written to has been counted already, and one that is new has not.
        uprobes.files_missed += u64::from(!self.is_unprobed && !has(&self.probed));
        self.probed.retain(|it| uprobes.has(it.1));
        (self.seen, self.is_unprobed) = (seen, !has(&self.probed));
        self.is_unprobed
    }

    /// Probes the file again if it has been written to or replaced, once it has stopped changing.
    pub fn tidy(&mut self, uprobes: &mut Uprobes) {
        let before = self.seen;
        let version = before.map(|it| it.0);
        let is_settled = self.look(uprobes) && version.is_some() && self.seen == before;
        if !is_settled || self.hopeless == version {
            return;
        }

        let probed = locate(&self.path, &self.name).and_then(|located| {
            self.located = located;
            self.probe(uprobes)
        });
        if let Err(error) = probed {
            if !error.downcast_ref().is_some_and(Refusal::may_pass) {
                self.hopeless = version;
                log::warn!("calls are missed: {}", text::one_line(&error));
            }
        }
    }
}
