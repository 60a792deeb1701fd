// SPDX-License-Identifier: GPL-2.0

//! A page that is held, and read through the kernel's own mapping.
//!
//! That takes no page fault, and is the same for any task. The memory itself can still fail.

use core::ptr::{self, NonNull};

use kernel::bindings;
use kernel::error::from_err_ptr;
use kernel::mm::Mm;
use kernel::page::PAGE_SIZE;
use kernel::prelude::*;

use crate::sys::c;
use crate::walk::nospec;

/// How long a page or a lock is worth waiting for. Each allows what those before it do.
///
/// All but the first may sleep.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
pub(crate) enum Effort {
    /// Take only what is there.
    Resident,
    /// Start reads, if that cannot take long.
    Start,
    /// Wait for swap.
    Swap,
    /// Wait, killably, for any page but userfaultfd's.
    Wait,
    /// Wait for `mmap_lock` too, which the caller does not hold.
    Lock,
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
    pub(super) unsafe fn from_glue(page: *const c_void) -> Result<Self> {
        let page = NonNull::new(from_err_ptr(page.cast_mut())?).ok_or(EFAULT)?;

        // INVARIANT: By the caller's guarantee.
        Ok(Self(page.cast()))
    }

    pub(super) fn as_ptr(&self) -> *const u8 {
        self.0.as_ptr()
    }

    /// Fills `buffer` from `offset`, which is in the page.
    ///
    /// False if that goes past the page, or the memory has failed.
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
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { c::ustack_glue_put_page(self.as_ptr().cast()) };
    }
}

/// A memory cgroup.
///
/// # Invariants
///
/// The pointer is from `ustack_glue_get_cgroup()`, and this owns its reference.
pub(crate) struct Cgroup(*mut bindings::mem_cgroup);

// SAFETY: Any thread can charge the cgroup and drop the reference.
unsafe impl Send for Cgroup {}

impl Cgroup {
    /// The cgroup of `mm`, or else the one that the current task is charging.
    pub(crate) fn of(mm: Option<&Mm>) -> Self {
        // SAFETY: The address space is alive, if there is one.
        Self(unsafe { c::ustack_glue_get_cgroup(mm.map_or(ptr::null_mut(), Mm::as_raw)) })
    }

    /// Runs `job`, and charges the pages that it reads in to this cgroup.
    pub(crate) fn charging<T>(&self, job: impl FnOnce() -> T) -> T {
        // SAFETY: By the invariant. The second call undoes the first.
        unsafe {
            let (before, result) = (c::ustack_glue_charge_to(self.0), job());

            c::ustack_glue_charge_to(before);
            result
        }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { c::ustack_glue_put_cgroup(self.0) }
    }
}
