// SPDX-License-Identifier: GPL-2.0

//! Reads a file from the page cache, and holds the pages that it read last.

use crate::sys::file::MappedFile;
use crate::sys::page::Page;
use crate::target::budget::Budget;
use crate::walk::trace::End;

/// How many pages of a file a walk holds.
const HELD: usize = 16;

/// The pages of one file that were read last.
pub(crate) struct FilePages {
    /// Each with its number, which also chooses its place.
    pages: [Option<(u64, Page)>; HELD],
    /// A bit for each place that has a page.
    used: u32,
}

impl FilePages {
    pub(crate) const fn new() -> Self {
        Self {
            pages: [const { None }; HELD],
            used: 0,
        }
    }

    /// Releases all pages.
    pub(super) fn clear(&mut self) {
        while let Some(page) = self.pages.get_mut(self.used.trailing_zeros() as usize) {
            *page = None;
            self.used &= self.used.wrapping_sub(1);
        }
    }

    /// The page with this `number`, if it is held.
    pub(super) fn held(&self, number: u64) -> Option<&Page> {
        let (held, page) = self.pages.get(number as usize % HELD)?.as_ref()?;

        (*held == number).then_some(page)
    }

    /// The page with this `number` of `file`, which is the only file since [`FilePages::clear`].
    pub(super) fn get(
        &mut self,
        file: &MappedFile,
        number: u64,
        budget: &mut Budget<'_>,
    ) -> Result<&Page, End> {
        if self.held(number).is_none() {
            let page = budget.obtain(|effort, read| file.page(number as usize, effort, read))?;
            let index = number as usize % HELD;

            *self.pages.get_mut(index).ok_or(End::Unreadable)? = Some((number, page));
            self.used |= 1 << index;
        }
        self.held(number).ok_or(End::Unreadable)
    }
}
