// SPDX-License-Identifier: GPL-2.0

//! Reads a process or a file one held page at a time.
//!
//! Reading through the kernel's own mapping of a page cannot fault, and is the same for any task.

use core::ptr::{self, NonNull};

use kernel::error::from_err_ptr;
use kernel::ffi::c_void;
use kernel::fs::File;
use kernel::mm::MmWithUser;
use kernel::page::{PAGE_SHIFT, PAGE_SIZE};
use kernel::prelude::*;

use crate::glue::c;
use crate::process::patience::Allowance;
use crate::walk::machine::{Address, WordSize};
use crate::walk::trace::End;

const IN_PAGE: u64 = PAGE_SIZE as u64 - 1;

/// A view of one page.
///
/// # Invariants
///
/// Either `page` is null and `start` is [`Window::NOWHERE`], or `start` is page-aligned and `page`
/// is the kernel address of a page to which the window holds a reference.
pub(super) struct Window {
    start: u64,
    page: *const u8,
}

impl Window {
    /// Not page-aligned, so no position is in the window.
    const NOWHERE: u64 = 8;

    pub(super) const fn empty() -> Self {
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

    /// The word at `position`, if it is aligned and in the window.
    #[inline(always)]
    fn word(&self, position: u64) -> Option<u64> {
        (position & !(IN_PAGE & !7) == self.start).then(|| {
            let word = self.page.wrapping_add((position & IN_PAGE) as usize);
            // SAFETY: `NOWHERE` has a bit that the mask clears, so by the invariant a page is held,
            // and the word is aligned and in it. Any value that others write there is a `u64`.
            unsafe { word.cast::<u64>().read_volatile() }
        })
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
            unsafe { copy_shared(self.page.add(offset), now) };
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

/// Copies memory that others may be writing to, reading each byte once.
///
/// # Safety
///
/// `to.len()` bytes at `from` can be read.
#[inline]
unsafe fn copy_shared(mut from: *const u8, to: &mut [u8]) {
    #[derive(Clone, Copy)]
    #[repr(C, packed)]
    struct Unaligned(u64);

    let mut words = to.chunks_exact_mut(8);
    for word in &mut words {
        // SAFETY: `from` has moved on only by what was copied, so these bytes can be read.
        let Unaligned(value) = unsafe { from.cast::<Unaligned>().read_volatile() };
        word.copy_from_slice(&value.to_ne_bytes());
        from = from.wrapping_add(8);
    }
    for byte in words.into_remainder() {
        // SAFETY: As above.
        *byte = unsafe { from.read_volatile() };
        from = from.wrapping_add(1);
    }
}

fn page_or_error(page: *const c_void) -> Result<NonNull<c_void>> {
    NonNull::new(from_err_ptr(page.cast_mut())?).ok_or(EFAULT)
}

impl Window {
    /// Fills `buffer` from the page cache of `file`, which the window must not have seen replaced.
    pub(super) fn read_file(
        &mut self,
        file: &File,
        offset: u64,
        buffer: &mut [u8],
        allowance: &mut Allowance<'_>,
    ) -> Result<(), End> {
        let fetch = |position: u64| {
            let index = (position >> PAGE_SHIFT) as usize;
            allowance.obtain(|effort, pages_read| {
                // SAFETY: The file is alive, and `obtain` allows no more than the context does.
                page_or_error(unsafe {
                    c::ustack_glue_file_page(file.as_ptr(), index, effort, pages_read)
                })
            })
        };

        // SAFETY: The glue gives a page with a reference.
        unsafe { self.copy(offset, buffer, fetch) }
    }
}

/// A process's memory.
pub(super) struct UserMemory<'a> {
    pub(super) mm: &'a MmWithUser,
    is_current: bool,
    window: Window,
}

impl<'a> UserMemory<'a> {
    /// `is_current` tells whether `mm` is the current task's.
    #[inline]
    pub(super) fn new(mm: &'a MmWithUser, is_current: bool) -> Self {
        Self {
            mm,
            is_current,
            window: Window::empty(),
        }
    }

    /// Another reader of the same memory, which leaves this one at its page.
    pub(super) fn second_window(&self) -> Self {
        Self::new(self.mm, self.is_current)
    }

    /// A reader of the aligned words in the page that was read last.
    #[inline(always)]
    pub(super) fn at_hand(&self) -> impl Fn(Address) -> Option<u64> + '_ {
        // A copy that stays in registers. The borrow of `self` keeps the page.
        let window = core::mem::ManuallyDrop::new(Window { ..self.window });

        move |address| window.word(address.0)
    }

    /// Reads one word.
    #[inline(always)]
    pub(super) fn word(
        &mut self,
        address: Address,
        size: WordSize,
        allowance: &mut Allowance<'_>,
    ) -> Result<u64, End> {
        match self.window.word(address.0) {
            Some(word) if size == WordSize::Eight => Ok(word),
            _ => self.far_word(address, size, allowance),
        }
    }

    #[inline(never)]
    fn far_word(
        &mut self,
        address: Address,
        size: WordSize,
        allowance: &mut Allowance<'_>,
    ) -> Result<u64, End> {
        if size == WordSize::Eight && address.0 % 8 == 0 {
            let page = Self::fetch(self.mm, self.is_current, address.0, allowance)?;
            // SAFETY: `fetch` gives a page with a reference.
            unsafe { self.window.show(address.0, page) };
            return self.window.word(address.0).ok_or(End::Unreadable);
        }

        let mut bytes = [0; 8];
        let word = bytes.get_mut(..size as usize).ok_or(End::Unreadable)?;
        self.read(address, word, allowance)?;
        Ok(u64::from_le_bytes(bytes))
    }

    /// Fills `buffer` from `address`.
    #[inline(never)]
    pub(super) fn read(
        &mut self,
        address: Address,
        buffer: &mut [u8],
        allowance: &mut Allowance<'_>,
    ) -> Result<(), End> {
        let fetch = |position| Self::fetch(self.mm, self.is_current, position, allowance);

        // SAFETY: `fetch` gives a page with a reference.
        unsafe { self.window.copy(address.0, buffer, fetch) }
    }

    #[inline(always)]
    fn fetch(
        mm: &MmWithUser,
        is_current: bool,
        address: u64,
        allowance: &mut Allowance<'_>,
    ) -> Result<NonNull<c_void>, End> {
        let address = address as usize;

        allowance.spend(1)?;
        if is_current {
            // SAFETY: The current task has an address space, and the function takes any address.
            let page = unsafe { c::ustack_glue_mapped_page(address) };
            if let Some(page) = NonNull::new(page.cast_mut()) {
                return Ok(page);
            }
        }
        Self::fault_in(mm, address, allowance)
    }

    #[cold]
    fn fault_in(
        mm: &MmWithUser,
        address: usize,
        allowance: &mut Allowance<'_>,
    ) -> Result<NonNull<c_void>, End> {
        allowance.obtain(|effort, _| {
            // SAFETY: `mm` has a user, and `obtain` allows no more than the context does.
            page_or_error(unsafe { c::ustack_glue_user_page(mm.as_raw(), address, effort) })
        })
    }
}
