// SPDX-License-Identifier: GPL-2.0

//! The bytes of code and tables, as the parsers read them.
//!
//! Tables are read from the file and never from the process, which can rewrite its own copy.

use core::num::NonZeroU64;

use kernel::mm::MmWithUser;
use kernel::page::{PAGE_SHIFT, PAGE_SIZE};

use crate::binary::identity::Identity;
use crate::binary::load::OpenFile;
use crate::binary::object::Binary;
use crate::sys::alloc::Arc;
use crate::sys::mm::{CodeArea, Contents, Placement};
use crate::sys::page::Page;
use crate::target::budget::{Budget, Cost};
use crate::target::file_pages::FilePages;
use crate::walk::machine::Address;
use crate::walk::source::{Bytes, FileOffset, Source};
use crate::walk::trace::End;

/// An executable mapping that a walk has opened.
pub(super) struct OpenMapping {
    pub(super) placement: Placement,
    contents: Contents,
    pub(super) identity: Identity,
    /// What is known of its file, once that was asked for.
    pub(super) binary: Option<Arc<Binary>>,
}

impl OpenMapping {
    /// Opens the executable mapping that holds `address`, if there is one.
    #[inline(always)]
    pub(super) fn at(
        mm: &MmWithUser,
        address: Address,
        budget: &mut Budget<'_>,
    ) -> Result<Option<Self>, End> {
        let may_hold_lock = budget.may_hold_lock();

        budget.spend(Cost::READ.times(8))?;
        match budget.obtain(|effort, _| CodeArea::at(mm, address.0, effort, may_hold_lock)) {
            Ok(area) => Ok(Some(Self {
                placement: area.placement,
                contents: area.contents,
                identity: Identity {
                    words: area.identity,
                    digest: area.placement.digest,
                },
                binary: None,
            })),
            Err(End::Unreadable) => Ok(None),
            Err(end) => Err(end),
        }
    }

    /// Whether a process serves its file.
    pub(super) fn has_daemon(&self) -> bool {
        matches!(&self.contents, Contents::File(file) if file.has_daemon())
    }

    /// A reader of its file. `pages` holds no other file's.
    pub(super) fn reader<'a, 'b>(
        &'a self,
        pages: &'a mut FilePages,
        budget: &'a mut Budget<'b>,
    ) -> FileReader<'a, 'b> {
        FileReader {
            mapping: self,
            pages,
            budget,
            failure: None,
        }
    }
}

/// A mapping's file, for the readers of tables.
pub(super) struct FileReader<'a, 'b> {
    mapping: &'a OpenMapping,
    pages: &'a mut FilePages,
    budget: &'a mut Budget<'b>,
    failure: Option<(End, FileOffset)>,
}

impl FileReader<'_, '_> {
    /// Fills `buffer` from `offset` on, which is in the file, page by page.
    #[inline(never)]
    fn read_pages(&mut self, mut offset: u64, mut buffer: &mut [u8]) -> Result<(), End> {
        while !buffer.is_empty() {
            let len = buffer.len().min(rest_of_page(offset));
            let (now, later) = buffer.split_at_mut_checked(len).ok_or(End::Unreadable)?;
            let paid = self.budget.spend(cost(now));

            paid.and_then(|()| match &self.mapping.contents {
                Contents::File(file) => {
                    let page = self.pages.get(file, offset >> PAGE_SHIFT, self.budget)?;

                    copy(page, offset, now)
                }
                Contents::Image(image) => Bytes(image).read(FileOffset(offset), now),
                Contents::None => Err(End::Unreadable),
            })
            .inspect_err(|&why| self.failure = Some((why, FileOffset(offset))))?;
            (offset, buffer) = (offset.wrapping_add(len as u64), later);
        }
        Ok(())
    }
}

/// What filling `buffer` and parsing it costs.
fn cost(buffer: &[u8]) -> Cost {
    Cost::READ.times(buffer.len().div_ceil(128))
}

fn copy(page: &Page, offset: u64, buffer: &mut [u8]) -> Result<(), End> {
    let is_copied = page.copy(offset as usize % PAGE_SIZE, buffer);

    is_copied.then_some(()).ok_or(End::Unreadable)
}

fn rest_of_page(offset: u64) -> usize {
    PAGE_SIZE.wrapping_sub(offset as usize % PAGE_SIZE)
}

impl Source for FileReader<'_, '_> {
    fn size(&self) -> u64 {
        self.mapping.identity.size()
    }

    fn serial(&self) -> Option<NonZeroU64> {
        self.mapping.binary.as_ref().map(|binary| binary.serial())
    }

    fn read(&mut self, FileOffset(offset): FileOffset, buffer: &mut [u8]) -> Result<(), End> {
        match self.size().checked_sub(offset) {
            Some(left) if left >= buffer.len() as u64 => {}
            _ => return Err(End::Unreadable),
        }
        match self.pages.held(offset >> PAGE_SHIFT) {
            Some(page) if buffer.len() <= rest_of_page(offset) => {
                let paid = self.budget.spend(cost(buffer));

                (paid.and_then(|()| copy(page, offset, buffer)))
                    .inspect_err(|&why| self.failure = Some((why, FileOffset(offset))))
            }
            _ => self.read_pages(offset, buffer),
        }
    }
}

impl OpenFile for FileReader<'_, '_> {
    fn identity(&self) -> &Identity {
        &self.mapping.identity
    }

    fn is_unchanged(&self) -> bool {
        match &self.mapping.contents {
            Contents::File(file) => file.stamp() == self.mapping.identity.stamp(),
            Contents::Image(_) | Contents::None => true,
        }
    }

    fn failure(&self) -> Option<(End, FileOffset)> {
        self.failure
    }

    fn reads_left(&self) -> usize {
        self.budget.left() / Cost::READ.0
    }

    fn may_sleep(&mut self) -> bool {
        self.budget.may_sleep()
    }

    fn user(&self) -> Option<u32> {
        self.budget.user
    }

    fn is_speculative(&self) -> bool {
        self.budget.is_speculative
    }

    fn while_indexing<T>(
        &mut self,
        job: impl FnOnce(&mut Self) -> Result<T, End>,
    ) -> Result<T, End> {
        let swapped = self.budget.begin_indexing()?;
        let result = job(self);

        if swapped {
            self.budget.swap_allowances();
        }
        result
    }
}
