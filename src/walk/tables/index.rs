// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A sorted index for tables that come without one, built in linear time.

use core::ops::Range;

use crate::walk::nospec;
use crate::walk::source::{FileOffset, Source};
use crate::walk::tables::reader::narrow;
use crate::walk::trace::{End, Method};

/// How many functions an index holds at most. A file with more is [`End::BadTable`].
pub const MAX_INDEXED_FUNCTIONS: usize = 1 << 19;

/// How many reads one pass over a file's tables may make. Entries need not describe functions, so
/// their number is no bound.
const MAX_READS: usize = 4 * MAX_INDEXED_FUNCTIONS;

/// A file that can be read only so often, and then gives [`End::Budget`].
pub(super) struct Metered<'a> {
    source: &'a mut dyn Source,
    reads_left: usize,
}

impl<'a> Metered<'a> {
    pub(super) fn new(source: &'a mut dyn Source) -> Self {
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
            header: match function.method {
                Method::EhFrame => Self::EH_FRAME,
                Method::DebugFrame => Self::DEBUG_FRAME,
                _ => function.header,
            },
        })
    }
}

/// The entries of one table.
#[derive(Clone, Copy)]
pub(super) struct Index<'a> {
    entries: &'a [IndexEntry],
    base: u64,
}

impl<'a> Index<'a> {
    /// The parts of a file's index for SFrame, `.eh_frame` and `.debug_frame`. The file's first code
    /// is at `base`.
    #[inline]
    pub(super) fn split(entries: &'a [IndexEntry], base: u64) -> [Self; 3] {
        parts(entries).map(|part| Self {
            entries: entries.get(part).unwrap_or_default(),
            base,
        })
    }

    /// The last function that starts at or before `address`, and the code from there to the next.
    pub(super) fn find(&self, address: u64) -> (Option<IndexEntry>, Range<u64>) {
        let start = |entry: &IndexEntry| self.base.saturating_add(entry.start.into());
        let below = (self.entries).partition_point(|entry| start(entry) <= address);
        let found = nospec::get(self.entries, below.wrapping_sub(1));
        let code = found.map_or(0, start)..nospec::get(self.entries, below).map_or(u64::MAX, start);

        (found.copied(), code)
    }
}

/// Where each table's entries are.
#[inline]
fn parts(entries: &[IndexEntry]) -> [Range<usize>; 3] {
    let [second, third] = [IndexEntry::EH_FRAME, IndexEntry::DEBUG_FRAME]
        .map(|table| entries.partition_point(|entry| entry.header < table));

    [0..second, second..third, third..entries.len()]
}

/// Sorts the entries of each table. Fails only if `spare` is the shorter.
pub(super) fn sort_tables(entries: &mut [IndexEntry], spare: &mut [IndexEntry]) -> Option<()> {
    (parts(entries).into_iter()).try_for_each(|part| sort(entries.get_mut(part)?, spare))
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
