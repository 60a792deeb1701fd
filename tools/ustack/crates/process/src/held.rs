// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keeping more files within reach than may be open at once.

use std::fs::{self, File, FileType, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::LazyLock;

use memmap2::Mmap;
use ustack_probes::sys::{map_page, page_size};

use super::path_of;

/// How many more anchors may be made. Half of the mappings are left for the heap.
static ANCHORS_LEFT: LazyLock<AtomicUsize> = LazyLock::new(|| {
    let limit = fs::read_to_string("/proc/sys/vm/max_map_count").ok();
    let limit = limit.and_then(|limit| limit.trim().parse().ok());

    AtomicUsize::new(limit.unwrap_or(65530) / 2)
});

fn file_limit() -> libc::rlimit {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };

    // SAFETY: The pointer is to an `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit
}

/// Raises the limit on open files as far as it goes, and returns the old one.
pub fn raise_file_limit() -> libc::rlimit {
    let old = file_limit();
    let rlim_cur = old.rlim_max;

    // SAFETY: The pointer is to an `rlimit`.
    unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur, ..old }) };
    old
}

/// A mapping that keeps its file alive, as a descriptor would, without being one.
struct Anchor(Mmap);

impl Anchor {
    fn new(file: &File) -> Option<Self> {
        let page = map_page(file)?;
        let taken = ANCHORS_LEFT.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));

        taken.ok().map(|_| Self(page))
    }

    /// Only a privileged process may follow this link.
    fn path(&self) -> PathBuf {
        let start = self.0.as_ptr().addr();

        format!("/proc/self/map_files/{start:x}-{:x}", start + page_size()).into()
    }
}

impl Drop for Anchor {
    fn drop(&mut self) {
        ANCHORS_LEFT.fetch_add(1, Relaxed);
    }
}

enum Hold {
    Descriptor(File),
    Anchor(Anchor),
    PathOnly,
}

/// A file or folder that can be opened again, even if it has been deleted or unmounted.
///
/// Held files never use up the descriptors. Where neither a descriptor nor a mapping can be had,
/// the file is within reach only while its path leads to it.
pub struct Held {
    hold: Hold,
    path: PathBuf,
    inode: Option<(u64, u64, FileType)>,
}

fn inode(metadata: Metadata) -> (u64, u64, FileType) {
    (metadata.dev(), metadata.ino(), metadata.file_type())
}

impl Held {
    pub fn new(file: File, path: &Path) -> Self {
        // A new descriptor has the lowest free number, so at least that many are in use.
        let (in_use, limit) = (file.as_raw_fd() as u64, file_limit().rlim_cur);
        let inode = file.metadata().ok().map(inode);

        let hold = if in_use < limit / 2 {
            Hold::Descriptor(file)
        } else if let Some(anchor) = Anchor::new(&file) {
            Hold::Anchor(anchor)
        } else if in_use < limit / 4 * 3 {
            Hold::Descriptor(file)
        } else {
            Hold::PathOnly
        };
        let path = path.into();

        Self { hold, path, inode }
    }

    /// Opens what `path` leads to, if that is the held file.
    fn open_at(&self, path: &Path) -> Option<File> {
        let open = |path: &Path, flags| File::options().read(true).custom_flags(flags).open(path);
        let handle = open(path, libc::O_PATH).ok()?;

        if Some(inode(handle.metadata().ok()?)) != self.inode {
            return None;
        }
        open(&path_of(&handle), libc::O_NONBLOCK).ok()
    }

    pub fn open(&self) -> Option<File> {
        let by_hold = match &self.hold {
            Hold::Descriptor(file) => file.try_clone().ok(),
            Hold::Anchor(anchor) => self.open_at(&anchor.path()),
            Hold::PathOnly => None,
        };

        by_hold.or_else(|| self.open_at(&self.path))
    }
}
