// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A sorted index for tables that come without one, built in linear time.

use crate::walk::source::{FileOffset, Source};
use crate::walk::tables::reader::narrow;
use crate::walk::tables::{Function, Tables};
use crate::walk::trace::End;

/// How many functions an index holds at most. A file with more is [`End::BadTable`].
pub const MAX_INDEXED_FUNCTIONS: usize = 1 << 19;

/// How many reads one pass over a file's tables may make. Entries need not describe functions, so
/// their number is no bound.
const MAX_READS: usize = 4 * MAX_INDEXED_FUNCTIONS;

/// A file that can be read only so often, and then gives [`End::Budget`].
struct Metered<'a> {
    source: &'a mut dyn Source,
    reads_left: usize,
}

impl<'a> Metered<'a> {
    fn new(source: &'a mut dyn Source) -> Self {
        Self {
            source,
            reads_left: MAX_READS,
        }
    }
}

impl Source for Metered<'_> {
    fn size(&self) -> u64 {
        self.source.size()
    }

    fn read(&mut self, offset: FileOffset, buffer: &mut [u8]) -> Result<(), End> {
        self.reads_left = self.reads_left.checked_sub(1).ok_or(End::Budget)?;
        self.source.read(offset, buffer)
    }
}

/// One function in an index.
#[derive(Clone, Copy, Debug, Default)]
pub struct IndexEntry {
    /// The function's distance from the file's first code.
    start: u32,
    /// Where its entry is in its section.
    pub(super) entry: u32,
    /// Where that entry's SFrame header is, or `EH_FRAME`.
    pub(super) header: u32,
}

impl IndexEntry {
    const EH_FRAME: u32 = u32::MAX;

    fn new(function: &Function, base: u64) -> Option<Self> {
        let start = narrow(function.code.start.checked_sub(base)?).ok()?;

        (!function.code.is_empty()).then_some(Self {
            start,
            entry: function.entry,
            header: function.header.unwrap_or(Self::EH_FRAME),
        })
    }
}

/// The entries of one table.
#[derive(Clone, Copy)]
pub(super) struct Index<'a> {
    entries: &'a [IndexEntry],
    base: u64,
}

impl Index<'_> {
    /// The last function that starts at or before `address`.
    pub(super) fn find(&self, address: u64) -> Option<IndexEntry> {
        let distance = address.checked_sub(self.base)?;
        let below = self
            .entries
            .partition_point(|entry| u64::from(entry.start) <= distance);

        self.entries.get(below.checked_sub(1)?).copied()
    }
}

/// How many entries are SFrame's, which come first.
fn sframe_count(entries: &[IndexEntry]) -> usize {
    entries.partition_point(|entry| entry.header != IndexEntry::EH_FRAME)
}

impl Tables {
    /// Whether lookups need what [`Tables::build_index`] makes.
    pub fn needs_index(&self) -> bool {
        #[cfg(CONFIG_USTACK_EH_FRAME)]
        if self.eh_frame.is_some_and(|section| section.needs_index()) {
            return true;
        }
        self.sframe.is_some_and(|section| section.needs_index())
    }

    /// How many entries [`Tables::build_index`] needs: twice what it keeps, to sort them.
    pub fn index_len(&self, source: &mut impl Source) -> Result<usize, End> {
        let mut count = 0usize;

        self.scan(&mut Metered::new(source), false, &mut |_| {
            count = count.wrapping_add(1);
            match count {
                ..=MAX_INDEXED_FUNCTIONS => Ok(()),
                _ => Err(End::BadTable),
            }
        })?;
        Ok(count.wrapping_mul(2))
    }

    /// Builds the index in `entries`, and says how many of them, from the first, it consists of.
    pub fn build_index(
        &self,
        source: &mut impl Source,
        entries: &mut [IndexEntry],
    ) -> Result<usize, End> {
        let halves = entries.split_at_mut_checked(entries.len() / 2);
        let (entries, spare) = halves.ok_or(End::BadTable)?;
        let base = self.code.base();
        let mut used = 0;

        self.scan(&mut Metered::new(source), false, &mut |function| {
            if let Some(entry) = IndexEntry::new(&function, base) {
                *entries.get_mut(used).ok_or(End::BadTable)? = entry;
                used = used.wrapping_add(1);
            }
            Ok(())
        })?;

        let entries = entries.get_mut(..used).ok_or(End::BadTable)?;
        let tables = entries.split_at_mut_checked(sframe_count(entries));
        let (sframe, eh_frame) = tables.ok_or(End::BadTable)?;

        sort(sframe, spare).ok_or(End::BadTable)?;
        sort(eh_frame, spare).ok_or(End::BadTable)?;
        Ok(used)
    }

    pub(super) fn sframe_index<'a>(&self, entries: &'a [IndexEntry]) -> Index<'a> {
        self.index(entries.get(..sframe_count(entries)))
    }

    #[cfg(CONFIG_USTACK_EH_FRAME)]
    pub(super) fn eh_frame_index<'a>(&self, entries: &'a [IndexEntry]) -> Index<'a> {
        self.index(entries.get(sframe_count(entries)..))
    }

    fn index<'a>(&self, entries: Option<&'a [IndexEntry]>) -> Index<'a> {
        Index {
            entries: entries.unwrap_or(&[]),
            base: self.code.base(),
        }
    }
}

/// The bits of a key that one pass of the sort orders by. Its counters are on the stack.
const DIGIT_BITS: u32 = 6;
const DIGITS: usize = 1 << DIGIT_BITS;

/// A radix sort. It fails only if `spare` is the shorter.
fn sort(entries: &mut [IndexEntry], spare: &mut [IndexEntry]) -> Option<()> {
    let spare = spare.get_mut(..entries.len())?;
    let highest = entries.iter().map(|entry| entry.start).max().unwrap_or(0);
    let bits = u32::BITS.wrapping_sub(highest.leading_zeros());

    // Passes come in pairs, which leave the entries where they were.
    for shift in (0..bits).step_by(const { 2 * DIGIT_BITS as usize }) {
        distribute(entries, spare, shift)?;
        distribute(spare, entries, shift.wrapping_add(DIGIT_BITS))?;
    }
    Some(())
}

/// Copies entries in the order of one digit, keeping the order of those that share it.
fn distribute(from: &[IndexEntry], to: &mut [IndexEntry], shift: u32) -> Option<()> {
    let digit = |entry: &IndexEntry| entry.start.wrapping_shr(shift) as usize % DIGITS;
    let mut next = [0u32; DIGITS];
    let mut total = 0u32;

    for entry in from {
        let count = next.get_mut(digit(entry))?;
        *count = count.wrapping_add(1);
    }
    for place in &mut next {
        (*place, total) = (total, total.wrapping_add(*place));
    }
    for entry in from {
        let place = next.get_mut(digit(entry))?;
        *to.get_mut(*place as usize)? = *entry;
        *place = place.wrapping_add(1);
    }
    Some(())
}
