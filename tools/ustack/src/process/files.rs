// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The files that processes map, each opened once and kept while something needs it.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::Write;
use std::os::fd::FromRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};

use rustc_hash::FxHashMap;

use super::{mounts, open_regular, under, Pid, Range};
use crate::names::debug_file;

/// One version of a file. There is no device in it, since overlays show another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inode {
    pub number: u64,
    pub size: u64,
    pub modified: (i64, i64),
}

impl Inode {
    fn of(metadata: &Metadata) -> Self {
        Self {
            number: metadata.ino(),
            size: metadata.size(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        }
    }

    /// An overlay may change the number too.
    fn describes(&self, file: &File) -> bool {
        let now = file.metadata().map(|metadata| Self::of(&metadata));

        now.is_ok_and(|now| (now.size, now.modified) == (self.size, self.modified))
    }
}

/// A file that holds code.
pub struct MappedFile {
    name: PathBuf,
    inode: Inode,
    /// The file, and the path that it was found at.
    opened: OnceCell<(File, PathBuf)>,
    debug: OnceCell<Option<File>>,
    is_elf: OnceCell<bool>,
}

impl MappedFile {
    fn new(name: &Path, inode: Inode) -> Self {
        Self {
            name: name.into(),
            inode,
            opened: OnceCell::new(),
            debug: OnceCell::new(),
            is_elf: OnceCell::new(),
        }
    }

    pub fn path(&self) -> &Path {
        self.opened.get().map_or(&self.name, |(_, path)| path)
    }

    /// The file, unless it was not found or has been written to since it was mapped.
    pub fn file(&self) -> Option<&File> {
        let (file, _) = self.opened.get()?;

        self.inode.describes(file).then_some(file)
    }

    pub fn debug_file(&self) -> Option<&File> {
        self.debug.get()?.as_ref()
    }

    /// Some compilers at run time put their code in a file.
    pub fn holds_generated_code(&self) -> bool {
        let Some((file, _)) = self.opened.get() else {
            return self.name.to_string_lossy().starts_with("/memfd:");
        };

        !*self.is_elf.get_or_init(|| {
            let mut magic = [0; 4];
            file.read_exact_at(&mut magic, 0).is_ok() && magic == *b"\x7fELF"
        })
    }

    /// Looks for a separate debug file, once, while the `roots` of its user are still there.
    pub fn prepare(&self, roots: impl Fn() -> [PathBuf; 2]) {
        if let Some((file, path)) = self.opened.get() {
            self.debug
                .get_or_init(|| debug_file::find(file, path, &roots()));
        }
    }

    fn try_path(&self, path: &Path) -> bool {
        let Some(file) = open_regular(path, 0).filter(|file| self.inode.describes(file)) else {
            return false;
        };
        let path = fs::read_link(path).unwrap_or_else(|_| path.into());
        let _ = self.opened.set((file, without_deleted(&path).into()));
        true
    }
}

fn without_deleted(path: &Path) -> &Path {
    let kept = path.to_str().and_then(|p| p.strip_suffix(" (deleted)"));

    kept.map_or(path, Path::new)
}

fn map_file(pid: Pid, range: Range) -> PathBuf {
    pid.path(&format!("map_files/{:x}-{:x}", range.start, range.end))
}

/// A copy of our own vDSO, which every 64-bit process shares.
fn copy_vdso() -> Option<File> {
    // Its two pages of code, its section headers, and perhaps other mappings after them.
    let mut image = vec![0; 1 << 16];
    let memory = File::open("/proc/self/mem").ok()?;
    // SAFETY: `getauxval` has no preconditions.
    let size = memory.read_at(&mut image, unsafe {
        libc::getauxval(libc::AT_SYSINFO_EHDR)
    });

    // SAFETY: The name is a C string.
    let fd = unsafe { libc::memfd_create(c"vdso".as_ptr(), libc::MFD_CLOEXEC) };
    // SAFETY: The descriptor is new, and so ours.
    let mut file = (fd >= 0).then(|| unsafe { File::from_raw_fd(fd) })?;
    file.write_all(&image[..size.ok()?]).ok()?;
    Some(file)
}

#[derive(Default)]
pub struct Files {
    known: FxHashMap<(OsString, Inode), Weak<MappedFile>>,
    /// The size of `known` at which its dead entries go.
    sweep_at: usize,
    vdso: OnceCell<Rc<MappedFile>>,
}

impl Files {
    /// The entry for a file, and whether it is new.
    fn entry(&mut self, path: &Path, inode: Inode) -> (Rc<MappedFile>, bool) {
        let name = path.file_name().unwrap_or(OsStr::new(""));
        let key = (name.to_owned(), inode);

        if let Some(file) = self.known.get(&key).and_then(Weak::upgrade) {
            return (file, false);
        }
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, file| file.strong_count() > 0);
            self.sweep_at = 2 * self.known.len() + 64;
        }
        let file = Rc::new(MappedFile::new(path, inode));
        self.known.insert(key, Rc::downgrade(&file));
        (file, true)
    }

    /// A file that the kernel reported. `path` is within the filesystem on `device`.
    pub fn reported(
        &mut self,
        pid: Pid,
        range: Range,
        device: u32,
        path: &Path,
        inode: Inode,
    ) -> Rc<MappedFile> {
        let (file, is_new) = self.entry(path, inode);

        if file.opened.get().is_none() && !file.try_path(&map_file(pid, range)) && is_new {
            mounts::candidates(device, path).any(|path| file.try_path(&path));
        }
        file
    }

    /// A file that a line of `/proc/PID/maps` names.
    pub fn listed(&mut self, pid: Pid, range: Range, path: &Path, number: u64) -> Rc<MappedFile> {
        let path = without_deleted(path);
        let has_number = |path: PathBuf| {
            let metadata = fs::metadata(&path).ok()?;
            (metadata.ino() == number).then_some((path, metadata))
        };
        // Last, since it takes privileges and the process's mmap_lock.
        let by_mapping = || {
            let path = map_file(pid, range);
            fs::metadata(&path).ok().map(|metadata| (path, metadata))
        };
        let found = [under(&pid.path("root"), path), path.into(), pid.path("exe")]
            .into_iter()
            .find_map(has_number)
            .or_else(by_mapping);

        let Some((found, metadata)) = found else {
            return self.entry(path, Inode::default()).0;
        };
        let (file, _) = self.entry(path, Inode::of(&metadata));
        if file.opened.get().is_none() {
            if let Some(opened) = open_regular(&found, 0) {
                let _ = file.opened.set((opened, path.into()));
            }
        }
        file
    }

    /// The vDSO that is mapped at `range`.
    pub fn vdso(&mut self, range: Range) -> Rc<MappedFile> {
        let name = Path::new("[vdso]");
        let of_ours = || {
            let file = copy_vdso();
            let metadata = file.as_ref().and_then(|file| file.metadata().ok());
            let vdso = MappedFile::new(name, metadata.as_ref().map(Inode::of).unwrap_or_default());

            if let Some(file) = file {
                let _ = vdso.opened.set((file, name.into()));
            }
            Rc::new(vdso)
        };

        if range.start <= u32::MAX.into() {
            return self.entry(name, Inode::default()).0;
        }
        self.vdso.get_or_init(of_ours).clone()
    }
}
