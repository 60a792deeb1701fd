// SPDX-License-Identifier: GPL-2.0

//! Reads a file from the page cache, and holds the pages that it read last.

use kernel::page::{PAGE_SHIFT, PAGE_SIZE};

use crate::sys::file::MappedFile;
use crate::sys::page::Page;
use crate::target::budget::Budget;
use crate::target::memory::by_page;
use crate::walk::trace::End;

/// How many pages of a file a walk holds.
const HELD: usize = 16;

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
