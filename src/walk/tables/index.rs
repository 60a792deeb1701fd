// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A sorted index for tables that come without one, built in linear time.

use core::ops::Range;

use crate::walk::nospec;
use crate::walk::rows::Rows;
use crate::walk::source::Source;
use crate::walk::tables::elf::CodeSegments;
use crate::walk::tables::reader::{narrow, Window};
use crate::walk::trace::{End, Method};

/// How many functions an index holds at most. A file with more is [`End::BadTable`].
pub const MAX_INDEXED_FUNCTIONS: usize = 1 << 19;

/// How many entries one pass over a table may visit. Not all of them describe functions.
pub(super) const MAX_ENTRIES: usize = 4 * MAX_INDEXED_FUNCTIONS;

/// One table of a file, as indexing sees it.
pub(super) trait Section {
    /// Whether the table cannot be searched without an index.
    fn needs_index(&self) -> bool;

    /// How many functions [`Section::scan`] visits at most.
    fn count(&self, source: &mut dyn Source, window: &mut Window) -> Result<usize, End>;

    /// Calls `visit` for each function, in the table's order.
    fn scan(
        &self,
        source: &mut dyn Source,
        window: &mut Window,
        visit: &mut Visit<'_>,
    ) -> Result<(), End>;
}

pub(super) type Visit<'a> = dyn FnMut(&Function) -> Result<(), End> + 'a;

/// A table's entry for one function.
pub(super) struct Function {
    /// The addresses that it covers, as the file was linked.
    pub(super) code: Range<u64>,
    /// Where the entry is in its section.
    pub(super) entry: u32,
    /// Which table that is.
    pub(super) method: Method,
    /// For SFrame, where the entry's header is in the section.
    pub(super) header: u32,
}

/// One function in an index.
#[derive(Clone, Copy, Debug, Default)]
pub struct IndexEntry {
    /// The function's distance from the file's first code.
    start: u32,
    /// Where its entry is in its section.
    pub(super) entry: u32,
    /// Where that entry's SFrame header is, or which other table it is in.
    pub(super) header: u32,
}

impl IndexEntry {
    const EH_FRAME: u32 = u32::MAX - 1;
    const DEBUG_FRAME: u32 = u32::MAX;

    pub(super) fn new(function: &Function, base: u64) -> Option<Self> {
        let start = narrow(function.code.start.checked_sub(base)?).ok()?;

        (!function.code.is_empty()).then_some(Self {
            start,
            entry: function.entry,
            header: Self::table_of(function.method).max(function.header),
        })
    }

    /// The index is sorted by this number first.
    fn table_of(method: Method) -> u32 {
        match method {
            Method::EhFrame => Self::EH_FRAME,
            Method::DebugFrame => Self::DEBUG_FRAME,
            _ => 0,
        }
    }

    fn table(&self) -> u32 {
        match self.header {
            ..Self::EH_FRAME => 0,
            table => table,
        }
    }
}

/// A file's index.
pub(super) struct Index<'a> {
    pub(super) entries: &'a [IndexEntry],
    pub(super) code: &'a CodeSegments,
}

impl Index<'_> {
    /// Returns the last function of one table that starts at or before the wanted byte, and narrows
    /// `rows` to the code from there to the next.
    pub(super) fn find(&self, method: Method, rows: &mut Rows) -> Option<IndexEntry> {
        let (table, base) = (IndexEntry::table_of(method), self.code.base());
        let wanted = (table, rows.wanted().wrapping_sub(base));
        let below = (self.entries).partition_point(|it| (it.table(), it.start.into()) <= wanted);
        let get = |index| nospec::get(self.entries, index).filter(|it| it.table() == table);
        let start = |entry: &IndexEntry| base.saturating_add(entry.start.into());
        let found = get(below.wrapping_sub(1));

        rows.limit(&(found.map_or(0, start)..get(below).map_or(u64::MAX, start)));
        found.copied()
    }
}

/// The bits of a key that one pass of the sort orders by. Its counters are on the stack.
const DIGIT_BITS: u32 = 6;
const DIGITS: usize = 1 << DIGIT_BITS;

/// Sorts the entries of one table by radix. Fails only if `spare` is the shorter.
#[inline(never)]
pub(super) fn sort(entries: &mut [IndexEntry], spare: &mut [IndexEntry]) -> Option<()> {
    if entries.is_sorted_by_key(|entry| entry.start) {
        return Some(());
    }
    let spare = spare.get_mut(..entries.len())?;
    let all_bits = entries.iter().fold(0, |bits, entry| bits | entry.start);
    let bits = u32::BITS.wrapping_sub(all_bits.leading_zeros());

    // Passes come in pairs, which leave the entries where they were.
    for shift in (0..bits).step_by(const { 2 * DIGIT_BITS as usize }) {
        distribute(entries, spare, shift)?;
        distribute(spare, entries, shift.wrapping_add(DIGIT_BITS))?;
    }
    Some(())
}

/// Copies entries in the order of one digit, keeping the order of those that share it.
#[inline(never)]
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
