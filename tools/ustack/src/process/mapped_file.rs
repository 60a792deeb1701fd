// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One version of a file that holds code.

use std::cell::OnceCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::identity::{checksum, Identity, Version};
use super::Held;
use crate::names::{debug_file, Unnamed};
use crate::runtimes::RuntimeFile;

/// A file that has been found.
pub struct Opened {
    held: Held,
    /// What it is called.
    path: PathBuf,
    version: Version,
    checksum: OnceCell<Option<u32>>,
}

impl Opened {
    /// `file` was opened by way of `route`.
    pub fn new(file: File, route: &Path, path: &Path) -> Option<Self> {
        Some(Self {
            version: Version::of(&file.metadata().ok()?),
            held: Held::new(file, route),
            path: path.into(),
            checksum: OnceCell::new(),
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
    pub(super) opened: OnceCell<Opened>,
    debug: OnceCell<Option<[Option<Held>; 2]>>,
    is_elf: OnceCell<bool>,
    pub runtime: OnceCell<Option<Rc<RuntimeFile>>>,
    /// What the kernel knew it by, when it was first searched for allocators.
    pub identity: OnceCell<Option<Identity>>,
}

impl MappedFile {
    pub(super) fn new(name: &Path) -> Self {
        Self {
            name: name.into(),
            opened: OnceCell::new(),
            debug: OnceCell::new(),
            is_elf: OnceCell::new(),
            runtime: OnceCell::new(),
            identity: OnceCell::new(),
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
            let has_magic = |file: File| {
                file.read_exact_at(&mut magic, 0).is_ok() && magic == object::elf::ELFMAG
            };
            opened.held.open().is_none_or(has_magic)
        })
    }

    /// Looks for a separate debug file, once, while the `roots` of its user are still there.
    pub fn prepare(&self, roots: impl Fn() -> [PathBuf; 2]) {
        if let Some(opened) = self.opened.get() {
            self.debug.get_or_init(|| {
                let (file, _) = opened.open().ok()?;
                opened.checksum(&file);
                let found = debug_file::find(&file, &opened.path, &roots());
                Some(found.map(|it| it.map(|(debug, path)| Held::new(debug, &path))))
            });
        }
    }
}
