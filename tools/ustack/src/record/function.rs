// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The function of `-e uprobe:FILE:FUNCTION`, in each version of the file.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{bail, Context, Result};

use super::uprobes::{Refusal, Uprobes};
use crate::names::sources::Image;
use crate::process::{open_regular, Version};
use crate::text;

/// The function's place in one version of the file.
#[derive(Clone)]
struct Located {
    file: Rc<File>,
    version: Version,
    offsets: Vec<u64>,
}

#[derive(Clone)]
pub struct Function {
    path: PathBuf,
    name: String,
    located: Located,
    /// What [`Uprobes`] knows that version by, if it has been probed.
    number: Option<u64>,
    /// Likewise the files that it has replaced, which older processes may still run.
    replaced: Vec<u64>,
    /// The version at the last look, and the last one that cannot be probed.
    seen: Option<Version>,
    hopeless: Option<Version>,
}

/// How many replaced files keep their uprobes.
const MAX_REPLACED: usize = 8;

/// Finds each function that has this name, mangled or not.
fn locate(path: &Path, function: &str) -> Result<Located> {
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
        symbols.retain(|symbol| text::demangled(symbol.name) == function);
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
        file: file.into(),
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
            number: None,
            replaced: Vec::new(),
            seen: None,
            hopeless: None,
        })
    }

    pub fn probe(&mut self, uprobes: &mut Uprobes) -> Result<()> {
        let Located {
            file,
            version,
            offsets,
        } = &self.located;
        let number = uprobes.new_number();

        (uprobes.add(number, file, *version, offsets))
            .with_context(|| format!("cannot probe {}", text::path(&self.path)))?;
        self.number = Some(number);
        Ok(())
    }

    /// Whether the file that is at the path now has no uprobes.
    pub fn is_unprobed(&self) -> bool {
        self.number.is_none()
    }

    /// Probes the file again if it has been written to or replaced, once it has stopped changing.
    pub fn tidy(&mut self, uprobes: &mut Uprobes) {
        let Ok(now) = fs::metadata(&self.path).map(|it| Version::of(&it)) else {
            return;
        };
        self.number.take_if(|&mut number| !uprobes.has(number));
        if let Some(number) = self
            .number
            .take_if(|_| !now.is_same_file(self.located.version))
        {
            uprobes.files_missed += 1;
            self.replaced.push(number);
        }
        if self.replaced.len() > MAX_REPLACED {
            uprobes.remove(self.replaced.remove(0));
        }
        if self.number.is_some()
            || self.seen.replace(now) != Some(now)
            || self.hopeless == Some(now)
        {
            return;
        }

        let probed = locate(&self.path, &self.name).and_then(|located| {
            self.located = located;
            self.probe(uprobes)
        });
        if let Err(error) = probed {
            if !error.downcast_ref().is_some_and(Refusal::may_pass) {
                self.hopeless = Some(now);
                text::say(&format!("calls are missed: {}", text::one_line(&error)));
            }
        }
    }
}
