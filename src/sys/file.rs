// SPDX-License-Identifier: GPL-2.0

//! Files: their pages, and whether they have changed.

use kernel::bindings;
use kernel::fs::{File, LocalFile};
use kernel::mm::{Mm, MmWithUser};
use kernel::prelude::*;
use kernel::sync::aref::ARef;

use crate::sys::c;
use crate::sys::page::{Effort, Page};

/// A file that a process has mapped, and that has a page cache.
pub(crate) struct MappedFile(pub(super) ARef<File>);

impl MappedFile {
    /// The page at `index`. Adds the pages that were read in to `pages_read`.
    ///
    /// Fails with `EAGAIN` where more effort or time could help.
    #[inline(always)]
    pub(crate) fn page(
        &self,
        index: usize,
        effort: Effort,
        pages_read: &mut usize,
    ) -> Result<Page> {
        // SAFETY: The file is alive, and the glue gives a page with a reference.
        unsafe {
            Page::from_glue(c::ustack_glue_file_page(
                self.0.as_ptr(),
                index,
                effort as u32,
                pages_read,
            ))
        }
    }

    /// Whether a process serves the file, and so can make a read last for ever.
    pub(crate) fn has_daemon(&self) -> bool {
        // SAFETY: The file keeps its inode, and that its filesystem.
        unsafe { c::ustack_glue_has_daemon((*(*self.0.as_ptr()).f_inode).i_sb) }
    }

    /// The time of the last change, or zero while someone can write to the file.
    pub(crate) fn stamp(&self) -> u64 {
        // SAFETY: The file keeps its inode.
        unsafe { c::ustack_glue_stamp((*self.0.as_ptr()).f_inode) }
    }
}

/// The address of an inode, or null. It holds no reference.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct InodeAddress(pub(super) *mut bindings::inode);

// SAFETY: The inode is only read, which any thread can do.
unsafe impl Send for InodeAddress {}

impl InodeAddress {
    #[inline(always)]
    pub(crate) fn is_none(self) -> bool {
        self.0.is_null()
    }

    /// The address as a number, to compare and to hash.
    #[inline(always)]
    pub(crate) fn number(self) -> u64 {
        self.0 as u64
    }

    /// Whether there is no inode, or [`MappedFile::stamp`] of its file would be `stamp`.
    ///
    /// # Safety
    ///
    /// The inode has not been freed.
    #[inline(always)]
    pub(crate) unsafe fn has_stamp(self, stamp: u64) -> bool {
        // SAFETY: By the caller's guarantee.
        self.0.is_null() || unsafe { c::ustack_glue_stamp(self.0) } == stamp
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
