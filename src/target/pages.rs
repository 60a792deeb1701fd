// SPDX-License-Identifier: GPL-2.0

//! Reads a process one held page at a time.

use kernel::mm::MmWithUser;
use kernel::page::{PAGE_SHIFT, PAGE_SIZE};

use crate::sys::mm;
use crate::sys::page::Page;
use crate::sys::user::Span;
use crate::target::budget::Budget;
use crate::target::meter::{pay, Cost, Meter};
use crate::walk::machine::Address;
use crate::walk::trace::End;

/// Calls `copy` for each page's part of `buffer`, which stands for the bytes from `position` on.
#[inline(always)]
pub(super) fn by_page(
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
