// SPDX-License-Identifier: GPL-2.0

//! A page that is held, and read through the kernel's own mapping.
//!
//! That takes no page fault, and is the same for any task. The memory itself can still fail.

use core::ptr::NonNull;

use kernel::error::from_err_ptr;
use kernel::page::PAGE_SIZE;
use kernel::prelude::*;

use crate::sys::c;
use crate::walk::nospec;

/// How long a page or a lock is worth waiting for. Each allows what those before it do.
///
/// All but the first may sleep.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Effort {
    /// Take only what is there.
    Resident = c::USTACK_EFFORT_RESIDENT,
    /// Start reads, if that cannot take long.
    Start = c::USTACK_EFFORT_START,
    /// Wait for swap.
    Swap = c::USTACK_EFFORT_SWAP,
    /// Wait, killably, for any page but userfaultfd's.
    Wait = c::USTACK_EFFORT_WAIT,
    /// Wait for `mmap_lock` too, which the caller does not hold.
    Lock = c::USTACK_EFFORT_LOCK,
}

/// A reference to a page. Others may be writing to it.
///
/// # Invariants
///
/// The pointer is the kernel address of a page, to which this holds a reference.
pub(crate) struct Page(NonNull<u8>);

// SAFETY: Any thread can read the page and drop the reference.
unsafe impl Send for Page {}

impl Page {
    /// # Safety
    ///
    /// `page` is null, an error, or a page's kernel address with a reference to give up.
    #[inline(always)]
    pub(super) unsafe fn from_glue(page: *const c_void) -> Result<Self> {
        let page = NonNull::new(from_err_ptr(page.cast_mut())?).ok_or(EFAULT)?;

        // INVARIANT: By the caller's guarantee.
        Ok(Self(page.cast()))
    }

    #[inline(always)]
    pub(super) fn as_ptr(&self) -> *const u8 {
        self.0.as_ptr()
    }

    /// Fills `buffer` from `offset`, which is in the page.
    ///
    /// False if that goes past the page, or the memory has failed.
    #[inline(always)]
    pub(crate) fn copy(&self, offset: usize, buffer: &mut [u8]) -> bool {
        let offset = offset % PAGE_SIZE;
        let room = PAGE_SIZE.wrapping_sub(offset);
        let (to, from) = (buffer.as_mut_ptr(), self.as_ptr().wrapping_add(offset));
        // The next page is anyone's, so not even a speculative copy may reach it.
        let len = nospec::clamp(buffer.len(), room);

        buffer.len() <= room
            // SAFETY: The bytes are in the page, which is held.
            && unsafe { c::ustack_glue_copy(to.cast(), from.cast(), len) } == 0
    }
}

impl Drop for Page {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { c::ustack_glue_put_page(self.as_ptr().cast()) };
    }
}
