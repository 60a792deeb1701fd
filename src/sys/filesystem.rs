// SPDX-License-Identifier: GPL-2.0

//! What ustack knows about each kind of filesystem.

use core::marker::PhantomData;

use kernel::bindings;
use kernel::fs::File;
use kernel::prelude::*;

/// The inode of `file`, which the file keeps.
pub(super) fn inode_of(file: &File) -> *mut bindings::inode {
    // SAFETY: The file is alive, and the field never changes.
    unsafe { (*file.as_ptr()).f_inode }
}

/// What tells a file from all others that its filesystem has, or ever had.
pub(super) enum Naming {
    /// The inode's number. One that is used again comes with a new generation or change time.
    Inode,
    /// The file handle, which adds a subvolume, or the name that a server must keep unique.
    Handle,
    /// The inode that was opened in an erofs image. The one that is mapped may be a stand-in.
    OpenedInode,
    /// Nothing is known to, so the file is not cached.
    Unknown,
}

/// A filesystem.
///
/// # Invariants
///
/// The pointer is to the superblock of a file that is borrowed for `'a`.
#[derive(Clone, Copy)]
pub(super) struct Filesystem<'a>(*mut bindings::super_block, PhantomData<&'a File>);

impl<'a> Filesystem<'a> {
    pub(super) fn of(file: &'a File) -> Self {
        // SAFETY: The file keeps its inode.
        Self(unsafe { (*inode_of(file)).i_sb }, PhantomData)
    }

    /// Its address, to compare.
    pub(super) fn address(self) -> usize {
        self.0 as usize
    }

    fn magic(self) -> u32 {
        // SAFETY: By the invariant.
        unsafe { (*self.0).s_magic as u32 }
    }

    /// Whether it is FUSE, which includes virtiofs.
    pub(super) fn is_fuse(self) -> bool {
        self.magic() == bindings::FUSE_SUPER_MAGIC
    }

    /// Whether a process serves its files, and so can make even the start of a read last for ever.
    pub(super) fn has_daemon(self) -> bool {
        // SAFETY: By the invariant. The superblock keeps its type, whose name is a string.
        self.is_fuse() && unsafe { CStr::from_char_ptr((*(*self.0).s_type).name) } != c"virtiofs"
    }

    /// Whether a walk may fault in a page of one of its files.
    ///
    /// A fault may read its page alone, and FUSE waits unkillably for that. The kernel cannot read
    /// secret memory, so a fault would allocate that for nothing.
    pub(super) fn allows_faults(self) -> bool {
        !self.has_daemon() && self.magic() != bindings::SECRETMEM_MAGIC
    }

    /// Whether a walk may start a read itself, and not leave that to a worker.
    ///
    /// Most filesystems may first have to read their own metadata, from a device that can be a loop
    /// on FUSE. squashfs and erofs may do the whole read in the caller, who cannot be killed
    /// meanwhile. virtiofs only queues a request to the host.
    pub(super) fn may_read_here(self, may_wait: bool) -> bool {
        match self.magic() {
            bindings::SQUASHFS_MAGIC | bindings::EROFS_SUPER_MAGIC_V1 => false,
            _ => may_wait || (self.is_fuse() && !self.has_daemon()),
        }
    }

    pub(super) fn naming(self) -> Naming {
        match self.magic() {
            bindings::EXT4_SUPER_MAGIC
            | bindings::XFS_SUPER_MAGIC
            | bindings::F2FS_SUPER_MAGIC
            | bindings::TMPFS_MAGIC
            | bindings::RAMFS_MAGIC
            | bindings::SQUASHFS_MAGIC
            | bindings::ISOFS_SUPER_MAGIC => Naming::Inode,
            // Their `encode_fh()` neither sleeps nor locks.
            bindings::BTRFS_SUPER_MAGIC
            | bindings::FUSE_SUPER_MAGIC
            | bindings::NFS_SUPER_MAGIC => Naming::Handle,
            bindings::EROFS_SUPER_MAGIC_V1 => Naming::OpenedInode,
            _ => Naming::Unknown,
        }
    }
}
