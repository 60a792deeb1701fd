// SPDX-License-Identifier: GPL-2.0

//! Files: their pages, and whether they have changed.

use kernel::bindings;
use kernel::fs::{File, LocalFile};
use kernel::mm::{Mm, MmWithUser};
use kernel::page::PAGE_SIZE;
use kernel::prelude::*;
use kernel::sync::aref::ARef;

use crate::sys::filesystem::{inode_of, Filesystem};
use crate::sys::page::{Effort, Page};
use crate::sys::{c, identity, reads};

/// In pages, and powers of two. A walk that cannot wait reads far, so that few walks are cut short.
const SHORT_READ: usize = 16;
const LONG_READ: usize = (1 << 20) / PAGE_SIZE;

/// Whether `file` is on tmpfs, or is other memory that can be swapped out.
pub(super) fn is_shmem(file: &File) -> bool {
    // SAFETY: The file is alive.
    unsafe { c::ustack_glue_is_shmem(file.as_ptr()) }
}

/// Whether `file` is a regular file whose pages can be found in the page cache.
#[inline(always)]
pub(super) fn has_page_cache(file: &File) -> bool {
    // SAFETY: The file keeps its inode and its page cache, and that keeps its operations.
    unsafe {
        let (inode, pages) = (inode_of(file), (*file.as_ptr()).f_mapping);

        u32::from((*inode).i_mode) & bindings::S_IFMT == bindings::S_IFREG
            && (*inode).i_flags & bindings::S_DAX == 0
            && (*pages).host == inode
            && ((*(*pages).a_ops).read_folio.is_some() || is_shmem(file))
    }
}

/// A file that a process has mapped, and that has a page cache.
pub(crate) struct MappedFile(pub(super) ARef<File>);

impl MappedFile {
    /// The page at `index`. Adds the pages that were read in to `pages_read`.
    ///
    /// Fails with `EAGAIN` where more effort or time could help.
    pub(crate) fn page(
        &self,
        index: usize,
        effort: Effort,
        pages_read: &mut usize,
    ) -> Result<Page> {
        match self.cached_page(index, effort) {
            Err(error) if error == ENOENT || error == EIO => self.read(index, effort, pages_read),
            result => result,
        }
    }

    fn cached_page(&self, index: usize, effort: Effort) -> Result<Page> {
        let (file, may_sleep) = (self.0.as_ptr(), effort != Effort::Resident);
        let may_wait = effort >= Effort::Wait;

        // SAFETY: The file is alive, and the glue returns a page with a reference.
        unsafe { Page::from_glue(c::ustack_glue_cached_page(file, index, may_sleep, may_wait)) }
    }

    /// As [`MappedFile::page`], for a page that is not in the page cache.
    #[inline(always)]
    fn read(&self, index: usize, effort: Effort, pages_read: &mut usize) -> Result<Page> {
        let (file, filesystem) = (self.0.as_ptr(), Filesystem::of(&self.0));
        let may_wait = effort >= Effort::Wait;
        let len = if may_wait { SHORT_READ } else { LONG_READ };

        if is_shmem(&self.0) && effort >= Effort::Swap {
            // SAFETY: The file is shmem's, and the glue returns a page with a reference.
            return unsafe { Page::from_glue(c::ustack_glue_shmem_page(file, index)) };
        }
        if is_shmem(&self.0) || effort == Effort::Resident || (!may_wait && self.has_daemon()) {
            return Err(EAGAIN);
        }
        // What a storage manager has not filled in would be cached as zeros.
        // SAFETY: The file is alive.
        if unsafe { c::ustack_glue_has_storage_manager(file) } {
            return Err(EFAULT);
        }
        if filesystem.may_read_here(may_wait) {
            // Readahead is free to stop short, so a second try asks for the one page.
            for len in [len, 1] {
                *pages_read = pages_read.wrapping_add(reads::read_ahead(&self.0, index, len));
                match self.cached_page(index, effort) {
                    Err(error) if error == ENOENT || (error == EIO && len != 1) => {}
                    result => return result,
                }
            }
        }
        // SAFETY: The file keeps its inode, whose size is written whole.
        let size = unsafe { (&raw const (*inode_of(&self.0)).i_size).read_volatile() };
        if index >= (size as usize).div_ceil(PAGE_SIZE) {
            return Err(EFAULT);
        }
        // Readahead reports nothing. FUSE's leaves no page behind if it could not allocate one, or if
        // reclaim has taken the page already.
        if filesystem.is_fuse() {
            return Err(ENOMEM);
        }
        reads::read_in_background(&self.0, index, len, may_wait).and(Err(EAGAIN))
    }

    /// Whether a process serves the file, and so can make a read last for ever.
    pub(crate) fn has_daemon(&self) -> bool {
        Filesystem::of(&self.0).has_daemon()
    }

    /// The time of the last change, or zero while someone can write to the file.
    pub(crate) fn stamp(&self) -> u64 {
        // SAFETY: The file keeps its inode.
        unsafe { identity::stamp(inode_of(&self.0)) }
    }
}

/// The address of an inode, or null. It holds no reference.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct InodeAddress(pub(super) *mut bindings::inode);

// SAFETY: The inode is only read, which any thread can do.
unsafe impl Send for InodeAddress {}

impl InodeAddress {
    pub(crate) fn is_none(self) -> bool {
        self.0.is_null()
    }

    /// The address as a number, to compare and to hash.
    pub(crate) fn number(self) -> u64 {
        self.0 as u64
    }

    /// Whether there is no inode, or [`MappedFile::stamp`] of its file would be `stamp`.
    ///
    /// # Safety
    ///
    /// The inode has not been freed.
    pub(crate) unsafe fn has_stamp(self, stamp: u64) -> bool {
        // SAFETY: By the caller's guarantee.
        self.0.is_null() || unsafe { identity::stamp(self.0) } == stamp
    }
}

/// The address space that the descriptor `fd`, a readable `/proc/PID/mem`, gives access to.
pub(crate) fn proc_mem(fd: u32) -> Result<ARef<MmWithUser>> {
    let file = LocalFile::fget(fd)?;
    // SAFETY: The file is alive.
    let mm = unsafe { c::ustack_glue_proc_mem(file.as_ptr()) };

    match mm.is_null() {
        true => Err(EBADF),
        // SAFETY: The file holds a reference to the address space.
        false => unsafe { Mm::from_raw(mm) }.mmget_not_zero().ok_or(ESRCH),
    }
}
