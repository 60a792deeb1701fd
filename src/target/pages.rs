// SPDX-License-Identifier: GPL-2.0

//! Reads a process or a file one held page at a time.
//!
//! Reading through the kernel's own mapping of a page takes no page fault, and is the same for any
//! task. The memory itself can still fail.

use core::ptr::{self, NonNull};

use kernel::error::from_err_ptr;
use kernel::ffi::c_void;
use kernel::fs::File;
use kernel::mm::MmWithUser;
use kernel::page::{PAGE_SHIFT, PAGE_SIZE};
use kernel::prelude::*;

use crate::sys::c;
use crate::target::budget::Budget;
use crate::walk::machine::Address;
use crate::walk::trace::End;

const IN_PAGE: u64 = PAGE_SIZE as u64 - 1;
/// How many pages of a file a walk holds.
const WINDOWS: usize = 16;

/// A view of one page.
///
/// # Invariants
///
/// Either `page` is null and `start` is [`Window::NOWHERE`], or `start` is page-aligned and `page`
/// is the kernel address of a page to which the window holds a reference.
struct Window {
    start: u64,
    page: *const u8,
}

impl Window {
    /// Not page-aligned, so no position is in the window.
    const NOWHERE: u64 = 8;

    const fn empty() -> Self {
        Self {
            start: Self::NOWHERE,
            page: ptr::null(),
        }
    }

    /// Moves to the page that holds `position`.
    ///
    /// # Safety
    ///
    /// `page` is the kernel address of a page, and the caller gives up a reference to it.
    #[inline]
    unsafe fn show(&mut self, position: u64, page: NonNull<c_void>) {
        // INVARIANT: By the caller's guarantee.
        *self = Self {
            start: position & !IN_PAGE,
            page: page.as_ptr().cast(),
        };
    }

    /// Fills `buffer` from `position`, if all of that is in the window.
    #[inline(always)]
    fn copy_if_shown(&self, position: u64, buffer: &mut [u8]) -> bool {
        let offset = (position & IN_PAGE) as usize;
        let shown =
            position & !IN_PAGE == self.start && buffer.len() <= PAGE_SIZE.wrapping_sub(offset);

        // SAFETY: `start` is aligned, so a page is held, and the bytes are in it.
        shown && unsafe { copy_shared(self.page.add(offset), buffer) }.is_ok()
    }

    /// Fills `buffer` from `position`. `fetch` gets the page for a position, as the glue gives it.
    ///
    /// # Safety
    ///
    /// What `fetch` returns meets the requirements of [`Window::show`].
    #[inline]
    unsafe fn copy(
        &mut self,
        mut position: u64,
        mut buffer: &mut [u8],
        mut fetch: impl FnMut(u64) -> Result<NonNull<c_void>, End>,
    ) -> Result<(), End> {
        while !buffer.is_empty() {
            if position & !IN_PAGE != self.start {
                // SAFETY: By the caller's guarantee.
                unsafe { self.show(position, fetch(position)?) };
            }
            let offset = (position & IN_PAGE) as usize;
            let len = buffer.len().min(PAGE_SIZE.wrapping_sub(offset));
            let (now, later) = buffer.split_at_mut(len);

            // SAFETY: A page is held, and the `len` bytes at `offset` are in it.
            unsafe { copy_shared(self.page.add(offset), now) }?;
            (position, buffer) = (position.wrapping_add(len as u64), later);
        }
        Ok(())
    }
}

impl Drop for Window {
    #[inline]
    fn drop(&mut self) {
        if !self.page.is_null() {
            // SAFETY: By the invariant the window holds a reference.
            unsafe { c::ustack_glue_put_page(self.page.cast()) };
        }
    }
}

/// Copies memory that others may be writing to, and survives a machine check.
///
/// # Safety
///
/// `to.len()` bytes at `from` are in a page that is held.
#[inline(always)]
unsafe fn copy_shared(from: *const u8, to: &mut [u8]) -> Result<(), End> {
    // SAFETY: By the caller's guarantee.
    let copied = unsafe { c::ustack_glue_copy(to.as_mut_ptr().cast(), from.cast(), to.len()) };

    copied.then_some(()).ok_or(End::Unreadable)
}

fn page_or_error(page: *const c_void) -> Result<NonNull<c_void>> {
    NonNull::new(from_err_ptr(page.cast_mut())?).ok_or(EFAULT)
}

/// The pages of one file that were read last.
///
/// A search of a table goes through the same few pages as the one before it.
pub(crate) struct FilePages {
    windows: [Window; WINDOWS],
    /// For a hash of a page's number, the window that last showed one like it.
    hints: [u8; 256],
    /// The next window to be moved.
    victim: usize,
}

impl FilePages {
    pub(crate) const fn new() -> Self {
        Self {
            windows: [const { Window::empty() }; WINDOWS],
            hints: [0; 256],
            victim: 0,
        }
    }

    /// Lets go of all pages.
    pub(crate) fn clear(&mut self) {
        for window in self.windows.iter_mut().take_while(|it| !it.page.is_null()) {
            *window = Window::empty();
        }
        self.victim = 0;
    }

    /// Fills `buffer` from the page cache of `file`, the only one since [`FilePages::clear`].
    #[inline(always)]
    pub(crate) fn read(
        &mut self,
        file: &File,
        offset: u64,
        buffer: &mut [u8],
        budget: &mut Budget<'_>,
    ) -> Result<(), End> {
        let hint = self.hints.get(Self::hash(offset)).copied().unwrap_or(0);

        match self.windows.get(usize::from(hint) % WINDOWS) {
            Some(window) if window.copy_if_shown(offset, buffer) => Ok(()),
            _ => self.read_elsewhere(file, offset, buffer, budget),
        }
    }

    #[inline(always)]
    fn hash(offset: u64) -> usize {
        usize::from((offset >> PAGE_SHIFT) as u8)
    }

    #[inline(never)]
    fn read_elsewhere(
        &mut self,
        file: &File,
        offset: u64,
        buffer: &mut [u8],
        budget: &mut Budget<'_>,
    ) -> Result<(), End> {
        let fetch = |position: u64| {
            let index = (position >> PAGE_SHIFT) as usize;
            budget.obtain(|effort, pages_read| {
                // SAFETY: The file is alive, and `obtain` allows no more than the context does.
                page_or_error(unsafe {
                    c::ustack_glue_file_page(file.as_ptr(), index, effort, pages_read)
                })
            })
        };
        let shown = (self.windows.iter()).position(|window| window.start == offset & !IN_PAGE);

        let index = shown.unwrap_or(self.victim);
        if let Some(hint) = self.hints.get_mut(Self::hash(offset)) {
            *hint = index as u8;
        }
        let window = self.windows.get_mut(index).ok_or(End::Unreadable)?;
        // SAFETY: The glue gives a page with a reference.
        let result = unsafe { window.copy(offset, buffer, fetch) };
        // The windows fill up in order, with no gap.
        if shown.is_none() && !window.page.is_null() {
            self.victim = self.victim.wrapping_add(1) % WINDOWS;
        }
        result
    }
}

/// A process's memory.
pub(crate) struct UserPages<'a> {
    pub(crate) mm: &'a MmWithUser,
    /// Whether `mm` is the current task's.
    pub(crate) is_current: bool,
    window: Window,
}

impl<'a> UserPages<'a> {
    #[inline(always)]
    pub(crate) fn new(mm: &'a MmWithUser, is_current: bool) -> Self {
        Self {
            mm,
            is_current,
            window: Window::empty(),
        }
    }

    /// Where the page that was read last lies, in the process and in the kernel.
    pub(crate) fn held(&self) -> Option<(Address, *const u8)> {
        let Window { start, page } = self.window;

        (!page.is_null()).then_some((Address(start), page))
    }

    /// Fills `buffer` from `address`.
    #[inline(never)]
    pub(crate) fn read(
        &mut self,
        address: Address,
        buffer: &mut [u8],
        budget: &mut Budget<'_>,
    ) -> Result<(), End> {
        let fetch = |position| Self::fetch(self.mm, self.is_current, position, budget);

        // SAFETY: `fetch` gives a page with a reference.
        unsafe { self.window.copy(address.0, buffer, fetch) }
    }

    #[inline(always)]
    fn fetch(
        mm: &MmWithUser,
        is_current: bool,
        address: u64,
        budget: &mut Budget<'_>,
    ) -> Result<NonNull<c_void>, End> {
        let address = address as usize;

        budget.spend(1)?;
        if is_current {
            // SAFETY: The current task has an address space, and the function takes any address.
            let page = unsafe { c::ustack_glue_mapped_page(address) };
            if let Some(page) = NonNull::new(page.cast_mut()) {
                return Ok(page);
            }
        }
        Self::fault_in(mm, address, budget)
    }

    #[cold]
    fn fault_in(
        mm: &MmWithUser,
        address: usize,
        budget: &mut Budget<'_>,
    ) -> Result<NonNull<c_void>, End> {
        budget.obtain(|effort, _| {
            // SAFETY: `mm` has a user, and `obtain` allows no more than the context does.
            page_or_error(unsafe { c::ustack_glue_user_page(mm.as_raw(), address, effort) })
        })
    }
}
