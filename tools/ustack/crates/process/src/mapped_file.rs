// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One version of a file that holds code.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ustack_probes::wire::Identity;

use super::identity::{checksum, Version};
use super::Held;

/// Why a file that has names did not give them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unnamed {
    NotFound,
    Rewritten,
    /// It could not be held open, and its path no longer leads to it.
    FileLimit,
}

impl Unnamed {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NotFound => "file gone or unreadable",
            Self::Rewritten => "file rewritten",
            Self::FileLimit => "limit on open files",
        }
    }
}

/// A file that has been found.
pub struct Opened {
    held: Held,
    /// What it is called.
    path: PathBuf,
    version: Version,
    checksum: OnceLock<Option<u32>>,
}

impl Opened {
    /// `file` was opened by way of `route`.
    pub fn new(file: File, route: &Path, path: &Path) -> Option<Self> {
        Some(Self {
            version: Version::of(&file.metadata().ok()?),
            held: Held::new(file, route),
            path: path.into(),
            checksum: OnceLock::new(),
        })
    }

    /// The checksum that the file had at the first call.
    pub fn checksum(&self, file: &File) -> Option<u32> {
        *self
            .checksum
            .get_or_init(|| checksum(file, self.version.size))
    }

    /// The file, if its data is as it was.
    fn open(&self) -> Result<(File, Version), Unnamed> {
        let file = self.held.open().ok_or(Unnamed::FileLimit)?;
        let now = Version::of(&file.metadata().or(Err(Unnamed::NotFound))?);
        let then = self.version;

        // `cp -p` can leave the size and the time as they were. It moves the change time, but so
        // do `rm` and `chmod`, and then the bytes decide.
        let is_intact = (now.size, now.modified) == (then.size, then.modified)
            && (now.changed == then.changed || self.checksum(&file) == checksum(&file, now.size));

        is_intact.then_some((file, now)).ok_or(Unnamed::Rewritten)
    }
}

pub struct MappedFile {
    name: PathBuf,
    pub(super) opened: OnceLock<Opened>,
    debug: OnceLock<Option<[Option<Held>; 2]>>,
    is_elf: OnceLock<bool>,
    /// What the kernel knew it by, when it was first searched for allocators.
    pub identity: OnceLock<Option<Identity>>,
}

impl MappedFile {
    pub(super) fn new(name: &Path) -> Self {
        Self {
            name: name.into(),
            opened: OnceLock::new(),
            debug: OnceLock::new(),
            is_elf: OnceLock::new(),
            identity: OnceLock::new(),
        }
    }

    pub fn path(&self) -> &Path {
        self.opened.get().map_or(&self.name, |opened| &opened.path)
    }

    pub fn is_found(&self) -> bool {
        self.opened.get().is_some()
    }

    /// The file as it was mapped.
    pub fn open(&self) -> Result<File, Unnamed> {
        Ok(self.opened.get().ok_or(Unnamed::NotFound)?.open()?.0)
    }

    /// The same, with what `stat` said of it when it was found to be intact.
    pub fn open_with_version(&self) -> Option<(File, Version)> {
        self.opened.get()?.open().ok()
    }

    /// What tells this version of the file from all others, also once it has been closed.
    pub fn fingerprint(&self) -> Option<(Version, u32)> {
        let opened = self.opened.get()?;

        Some((opened.version, (*opened.checksum.get()?)?))
    }

    /// The debug file and its supplement, where [`Self::prepare`] found them.
    pub fn open_debug_files(&self) -> Result<[Option<File>; 2], Unnamed> {
        let open = |index: usize| {
            let held = self.debug.get()?.as_ref()?[index].as_ref()?;
            Some(held.open().ok_or(Unnamed::FileLimit))
        };

        Ok([open(0).transpose()?, open(1).transpose()?])
    }

    /// Some compilers at run time put their code in a file.
    pub fn holds_generated_code(&self) -> bool {
        let Some(opened) = self.opened.get() else {
            return self.name.to_string_lossy().starts_with("/memfd:");
        };

        !*self.is_elf.get_or_init(|| {
            let mut magic = [0; 4];
            let has_magic =
                |file: File| file.read_exact_at(&mut magic, 0).is_ok() && magic == *b"\x7fELF";
            opened.held.open().is_none_or(has_magic)
        })
    }

    /// Holds the debug file and its supplement that `find` gives for this file and its path.
    ///
    /// Only the first call does anything. It should come while a process still maps the file.
    pub fn prepare(&self, find: impl FnOnce(&File, &Path) -> [Option<(File, PathBuf)>; 2]) {
        if let Some(opened) = self.opened.get() {
            self.debug.get_or_init(|| {
                let (file, _) = opened.open().ok()?;
                opened.checksum(&file);
                let found = find(&file, &opened.path);
                Some(found.map(|it| it.map(|(debug, path)| Held::new(debug, &path))))
            });
        }
    }
}
