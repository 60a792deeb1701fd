// SPDX-License-Identifier: GPL-2.0

//! Loads single words of a process, at about ten instructions each.

use kernel::mm::MmWithUser;
use kernel::page::PAGE_SIZE;
use kernel::types::NotThreadSafe;

use crate::sys::cpu::ThisCpu;
use crate::sys::page::Page;
use crate::sys::{arch, c};
use crate::walk::nospec;

/// Whether the CPU is in the current task's address space. In an interrupt it may not be.
pub(crate) fn is_reachable() -> bool {
    // SAFETY: No byte is copied.
    unsafe { c::ustack_glue_copy_nofault(core::ptr::NonNull::dangling().as_ptr(), 0, 0) }
}

/// A stretch of memory that can be read in place.
///
/// # Invariants
///
/// It is empty, or its addresses are user addresses.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    start: u64,
    len: u64,
}

impl Span {
    pub(crate) const EMPTY: Self = Self { start: 0, len: 0 };

    /// The span of `mm` around `address`. It is empty if there is none, or `mmap_lock` is busy.
    pub(crate) fn around(mm: &MmWithUser, address: u64) -> Self {
        // SAFETY: `mm` has a user, and the function does not sleep.
        Self::new(unsafe { c::ustack_glue_plain_span(mm.as_raw(), address as usize) })
    }

    /// As [`Span::around`], for any context. That may be of any memory but a device's, since the
    /// caller has no other way to read it.
    pub(crate) fn around_lockless(mm: &MmWithUser, address: u64) -> Self {
        // SAFETY: `mm` has a user, and preemption is off.
        Self::new(ThisCpu::with(|_| unsafe {
            c::ustack_glue_lockless_span(mm.as_raw(), address as usize)
        }))
    }

    /// Fills `buffer` from the current task, if all of that is in this span and is mapped in.
    pub(crate) fn copy(&self, address: u64, buffer: &mut [u8]) -> bool {
        // The kernel's copy checks the address with a branch alone.
        let offset = nospec::clamp(address.wrapping_sub(self.start) as usize, self.len as usize);
        let room = (self.len as usize).wrapping_sub(offset);
        let (to, len) = (
            buffer.as_mut_ptr().cast(),
            nospec::clamp(buffer.len(), room),
        );
        let from = (self.start as usize).wrapping_add(offset);

        self.contains(address)
            && buffer.len() <= room
            // SAFETY: `to` has room for `len` bytes, and the function takes any address.
            && unsafe { c::ustack_glue_copy_nofault(to, from, len) }
    }

    #[inline(always)]
    fn new(found: c::ustack_span) -> Self {
        // INVARIANT: It is part of a mapping.
        Self {
            start: found.start as u64,
            len: found.end.wrapping_sub(found.start) as u64,
        }
    }

    pub(crate) fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.len
    }
}

/// The words that one load can read. They stand for the process's bytes from `start` on.
#[derive(Clone, Copy)]
struct Reach {
    start: u64,
    /// The offset of the last word.
    last: u64,
    base: *const u8,
}

impl Reach {
    /// One word of the kernel's, which reads as a failure.
    const NONE: Self = Self {
        start: 0,
        last: 0,
        base: core::ptr::from_ref(&arch::NOT_LOADED).cast(),
    };
}

/// A view of one part of a process: a span of the current task, or a page of any.
///
/// Page faults are off while it exists. The task may still sleep, and fault pages in by other means.
///
/// # Invariants
///
/// `reach` is [`Reach::NONE`], user addresses, or the page in `page`.
pub(crate) struct Window {
    reach: Reach,
    page: Option<Page>,
    _not_send: NotThreadSafe,
}

impl Window {
    /// A window that shows nothing.
    #[inline(always)]
    pub(crate) fn new() -> Self {
        // SAFETY: `drop` undoes it.
        unsafe { c::ustack_glue_faults_off() };
        Self {
            reach: Reach::NONE,
            page: None,
            _not_send: NotThreadSafe,
        }
    }

    /// Shows a span of the current task, if that has room for a word. Tells whether it has.
    pub(crate) fn show_span(&mut self, Span { start, len }: Span) -> bool {
        let base = start as *const u8;

        // INVARIANT: By that of the span.
        self.reach = len
            .checked_sub(8)
            .map_or(Reach::NONE, |last| Reach { start, last, base });
        len >= 8
    }

    /// Shows `page`, which the process has at `start`.
    pub(crate) fn show_page(&mut self, start: u64, page: Page) {
        // INVARIANT: The page is kept.
        self.reach = Reach {
            start,
            last: const { PAGE_SIZE as u64 - 8 },
            base: page.as_ptr(),
        };
        self.page = Some(page);
    }

    /// Whether the word at `address` is shown.
    pub(crate) fn shows(&self, address: u64) -> bool {
        address.wrapping_sub(self.reach.start) <= self.reach.last
    }

    /// Loads a word of the current task, if it is in `span` and is mapped in.
    #[inline(always)]
    pub(crate) fn load(&self, Span { start, len }: Span, address: u64) -> Option<u64> {
        // SAFETY: By the invariant of the span, and page faults are off.
        unsafe {
            arch::load(
                start as *const u8,
                address.wrapping_sub(start),
                len.checked_sub(8)?,
            )
        }
    }

    /// A reader of eight-byte words. It fails for those that are not shown, or not mapped in.
    pub(crate) fn reader(&self) -> impl Fn(u64) -> Option<u64> + '_ {
        // A copy that stays in registers. The borrow of `self` keeps it valid.
        let Reach { start, last, base } = self.reach;

        // SAFETY: By the invariant, and page faults are off.
        move |address| unsafe { arch::load(base, address.wrapping_sub(start), last) }
    }
}

impl Drop for Window {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: `new` turned them off, in this task.
        unsafe { c::ustack_glue_faults_on() };
    }
}
