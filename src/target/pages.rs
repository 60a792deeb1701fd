// SPDX-License-Identifier: GPL-2.0

//! Reads a file or a process one held page at a time.

use kernel::mm::MmWithUser;
use kernel::page::{PAGE_SHIFT, PAGE_SIZE};

use crate::sys::file::MappedFile;
use crate::sys::mm;
use crate::sys::page::Page;
use crate::sys::user::Span;
use crate::target::budget::Budget;
use crate::target::meter::{pay, Cost, Meter};
use crate::walk::machine::Address;
use crate::walk::trace::End;

/// How many pages of a file a walk holds.
const HELD: usize = 16;

/// Calls `copy` for each page's part of `buffer`, which stands for the bytes from `position` on.
#[inline(always)]
fn by_page(
    mut position: u64,
    mut buffer: &mut [u8],
    mut copy: impl FnMut(u64, usize, &mut [u8]) -> Result<bool, End>,
) -> Result<(), End> {
    loop {
        let offset = position as usize % PAGE_SIZE;
        let len = buffer.len().min(PAGE_SIZE.wrapping_sub(offset));
        let (now, later) = buffer.split_at_mut(len);

        if !copy(position >> PAGE_SHIFT, offset, now)? {
            return Err(End::Unreadable);
        }
        if later.is_empty() {
            return Ok(());
        }
        (position, buffer) = (position.wrapping_add(len as u64), later);
    }
}

/// The pages of one file that were read last.
///
/// A search of a table goes through the same few pages as the one before it.
pub(crate) struct FilePages {
    /// Each with its number. They fill up in order, with no gap.
    pages: [Option<(u64, Page)>; HELD],
    /// The one that was read last.
    last: usize,
    /// The next to be replaced.
    victim: usize,
}

impl FilePages {
    pub(crate) const fn new() -> Self {
        Self {
            pages: [const { None }; HELD],
            last: 0,
            victim: 0,
        }
    }

    /// Lets go of all pages.
    pub(super) fn clear(&mut self) {
        self.pages.iter_mut().map_while(Option::take).for_each(drop);
        self.victim = 0;
    }

    /// The page that was read last, if it holds all `len` bytes from `offset` on.
    #[inline(always)]
    pub(super) fn last_page(&self, offset: u64, len: usize) -> Option<&Page> {
        let (number, page) = self.pages.get(self.last % HELD)?.as_ref()?;
        let room = PAGE_SIZE.wrapping_sub(offset as usize % PAGE_SIZE);

        (*number == offset >> PAGE_SHIFT && len <= room).then_some(page)
    }

    /// Fills `buffer` from the page cache of `file`, the only one since [`FilePages::clear`].
    #[inline(always)]
    pub(super) fn read(
        &mut self,
        file: &MappedFile,
        offset: u64,
        buffer: &mut [u8],
        budget: &mut Budget<'_>,
    ) -> Result<(), End> {
        by_page(offset, buffer, |number, offset, part| {
            let mut held = self.pages.iter().map_while(Option::as_ref).enumerate();

            match held.find(|(_, held)| held.0 == number) {
                Some((index, (_, page))) => {
                    self.last = index;
                    Ok(page.copy(offset, part))
                }
                None => Ok(self.fetch(file, number, budget)?.copy(offset, part)),
            }
        })
    }

    #[inline(always)]
    fn fetch(
        &mut self,
        file: &MappedFile,
        number: u64,
        budget: &mut Budget<'_>,
    ) -> Result<&Page, End> {
        let page =
            budget.obtain(|effort, pages_read| file.page(number as usize, effort, pages_read))?;
        let place = self.pages.get_mut(self.victim).ok_or(End::Unreadable)?;

        (self.last, self.victim) = (self.victim, self.victim.wrapping_add(1) % HELD);
        Ok(&place.insert((number, page)).1)
    }
}

/// A process's memory.
#[derive(Clone, Copy)]
pub(crate) struct UserPages<'a> {
    pub(crate) mm: &'a MmWithUser,
    /// Whether `mm` is the current task's.
    pub(crate) is_current: bool,
    /// There is one if the walk is atomic, and so can hold no page.
    pub(crate) meter: Option<&'a Meter>,
}

impl UserPages<'_> {
    /// Fills `buffer` from `address`. Gives the last page that it held, and where that starts.
    #[inline(never)]
    pub(super) fn read(
        &self,
        address: Address,
        buffer: &mut [u8],
        budget: &mut Budget<'_>,
    ) -> Result<Option<(u64, Page)>, End> {
        let mut last = None;

        if self.meter.is_some() {
            pay(self.meter, Cost::code(buffer.len()))?;
            let span = Span::around_lockless(self.mm, address.0);

            return match span.copy(address.0, buffer) {
                true => Ok(None),
                false if !span.contains(address.0) => Err(End::Unreadable),
                false => pay(self.meter, Cost::FAULTS).and(Err(End::Unreadable)),
            };
        }
        by_page(address.0, buffer, |number, offset, part| {
            let start = number << PAGE_SHIFT;

            budget.spend(1)?;
            let page = match self.is_current.then(|| mm::mapped_page(start)).flatten() {
                Some(page) => page,
                None => budget.obtain(|effort, _| mm::user_page(self.mm, start, effort))?,
            };
            Ok(last.insert((start, page)).1.copy(offset, part))
        })?;
        Ok(last)
    }
}
