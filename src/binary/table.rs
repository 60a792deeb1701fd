// SPDX-License-Identifier: GPL-2.0

//! One file's compiled rules, in a [`Part`] for each 4 MiB of code.
//!
//! A full part is copied to a larger one. Because a part is small, that never takes a walk long. The
//! list of parts does not change: a new table, which shares the other parts, replaces it under RCU.

use core::ops::Range;

use crate::binary::part::Part;
pub use crate::binary::part::{PAGE, PART};
use crate::binary::quota::Charge;
use crate::sys::alloc::{self, AllocError, Arc, Array};
use crate::walk::long::LongRule;
use crate::walk::machine::{Position, WordSize};
use crate::walk::nospec;
use crate::walk::packed::PackedRule;
use crate::walk::source::FileOffset;

/// The most code that a table is for.
const MAX_SPAN: u64 = 1 << 32;

/// One file's compiled rules.
pub struct Table {
    parts: Array<Option<Arc<Part>>>,
    /// The offset of the first part.
    start: u64,
    /// Counts the memory of the list of parts. Each part has a charge of its own.
    pub(super) charge: Option<Charge>,
}

impl Table {
    /// A table for `code` that has no part yet.
    pub(super) fn new(code: &Range<u64>, may_sleep: bool) -> Result<Self, AllocError> {
        let len = code
            .end
            .saturating_sub(code.start & !(PAGE - 1))
            .min(MAX_SPAN)
            .div_ceil(PART);

        Ok(Self {
            parts: Array::from_elem(None, len as usize, alloc::gfp(may_sleep))?,
            start: code.start & !(PAGE - 1),
            charge: None,
        })
    }

    /// The offsets of the part that holds `offset`, if a table for `code` has a place for it.
    pub(super) fn part_of(code: &Range<u64>, offset: u64) -> Option<Range<u64>> {
        let distance = offset.checked_sub(code.start & !(PAGE - 1))?;
        let start = offset.wrapping_sub(distance % PART);

        (offset < code.end && distance < MAX_SPAN).then_some(start..start.saturating_add(PART))
    }

    /// Shares the parts of `other`, which is for the same code.
    pub(super) fn share(&mut self, other: &Self) {
        for (to, from) in self.parts.iter_mut().zip(other.parts.iter()) {
            to.clone_from(from);
        }
    }

    fn index(&self, offset: u64) -> usize {
        (offset.wrapping_sub(self.start) / PART) as usize
    }

    /// The part that holds `offset`, if anything has been compiled there.
    #[inline(always)]
    pub(super) fn part(&self, offset: u64) -> Option<&Arc<Part>> {
        nospec::get(&self.parts, self.index(offset))?.as_ref()
    }

    /// Makes `part` the one that holds `offset`.
    pub(super) fn set_part(&mut self, offset: u64, part: Arc<Part>) {
        let index = self.index(offset);

        if let Some(place) = nospec::get_mut(&mut self.parts, index) {
            *place = Some(part);
        }
    }

    fn sum(&self, of: impl Fn(&Part) -> usize) -> usize {
        (self.parts.iter().flatten()).fold(0, |sum, part| sum.wrapping_add(of(part)))
    }

    /// The memory that it takes besides the words of its parts.
    pub(super) fn own_bytes(&self) -> usize {
        (self.sum(|_| size_of::<Part>().next_power_of_two()))
            .wrapping_add(size_of_val(self.parts.as_slice()))
    }

    /// All the memory that it takes.
    pub fn bytes(&self) -> usize {
        self.sum(Part::bytes).wrapping_add(self.own_bytes())
    }

    /// How many bytes of its parts are in use.
    pub fn used_bytes(&self) -> usize {
        self.sum(Part::used_bytes)
    }

    /// See [`Part::look_up`].
    #[inline(always)]
    pub fn look_up(
        &self,
        offset: FileOffset,
        position: Position,
        word: WordSize,
        long: Option<&mut LongRule>,
    ) -> PackedRule {
        match self.part(offset.0.wrapping_sub(position.lookback())) {
            Some(part) => part.look_up(offset, position, word, long),
            None => PackedRule::NONE,
        }
    }

    /// See [`Part::covers`].
    pub fn covers(&self, offset: u64) -> bool {
        self.part(offset).is_some_and(|part| part.covers(offset))
    }

    /// See [`Part::for_each_row`].
    pub fn for_each_row(&self, offset: u64, visit: impl FnMut(PackedRule, u32)) {
        if let Some(part) = self.part(offset) {
            part.for_each_row(offset, visit);
        }
    }
}
