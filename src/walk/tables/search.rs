// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Searches a table that is sorted by address, and reads as few pages of it as possible.
//!
//! A search starts by halving, for as long as the midpoints are cached from earlier searches, and
//! adds one midpoint to that cache. It goes on by interpolation, which touches about half the pages
//! that halving would. The last few entries are read at once.

use core::ops::Range;

use crate::walk::nospec;
use crate::walk::tables::reader::Reader;
use crate::walk::trace::{End, Method};

/// How many probes are interpolated. The rest halve, which bounds the search of a skewed table.
const MAX_ESTIMATES: u32 = 12;
/// How many bytes of entries are read at once.
const BLOCK: u32 = 128;
/// How many levels of one table's midpoints are cached.
const LEVELS: u32 = 9;
const MIDPOINTS: usize = 2 << LEVELS;

/// Entries of one size, side by side in a region.
#[derive(Clone, Copy, Debug)]
pub(super) struct Array {
    pub(super) start: u64,
    pub(super) count: u32,
    pub(super) stride: u8,
}

impl Array {
    /// How many entries for empty functions a lookup steps back over.
    const MAX_EMPTY: u32 = 16;

    /// The position of an entry.
    pub(super) fn entry(&self, number: u32) -> u64 {
        let distance = u64::from(number).wrapping_mul(self.stride.into());

        self.start.wrapping_add(distance)
    }

    /// The positions of the entries that may cover an address, given the result of [`Search::find`].
    /// Only the first does, unless its function is empty.
    pub(super) fn candidates(&self, below: u32) -> impl Iterator<Item = u64> + '_ {
        let numbers = below.saturating_sub(Self::MAX_EMPTY)..below;

        numbers.rev().map(|number| self.entry(number))
    }
}

/// The entries that may yet be the first to start above an address.
#[derive(Clone)]
struct Bracket {
    entries: Range<u32>,
    /// Where the entries on either side of them start.
    code: Range<u64>,
}

impl Bracket {
    fn len(&self) -> u32 {
        self.entries.end.wrapping_sub(self.entries.start)
    }

    fn middle(&self) -> u32 {
        self.entries.start.wrapping_add(self.len() / 2)
    }

    /// Takes in that entry `number` starts at `start`. Returns whether that is at most `address`.
    fn narrow(&mut self, number: u32, start: u64, address: u64) -> bool {
        if start <= address {
            (self.entries.start, self.code.start) = (number.wrapping_add(1), start);
        } else {
            (self.entries.end, self.code.end) = (number, start);
        }
        start <= address
    }
}

/// What searches remember. A key names a table by its file's serial number, and zero names none.
pub(super) struct Search {
    /// The start of an entry, under its table's key plus its place in the tree of halvings.
    midpoints: [(u64, u64); MIDPOINTS],
    /// For each format, the entries that were last read at once. The next function is often there.
    last: [(u64, Bracket); 2],
}

impl Search {
    pub(super) const fn new() -> Self {
        const EMPTY: Bracket = Bracket {
            entries: 0..0,
            code: 0..0,
        };

        Self {
            midpoints: [(0, 0); MIDPOINTS],
            last: [(0, EMPTY), (0, EMPTY)],
        }
    }

    /// Counts the entries that start at or before `address`, which lies in `segment`. Also returns
    /// the code from the last of them to the next entry.
    ///
    /// `start` decodes where a function starts, from its entry's address and first eight bytes.
    #[inline(always)]
    pub(super) fn find(
        &mut self,
        reader: &mut Reader<'_>,
        (method, array): (Method, Array),
        segment: Range<u64>,
        address: u64,
        start: impl Fn(u64, u64) -> u64,
    ) -> Result<(u32, Range<u64>), End> {
        let is_sframe = method == Method::SFrame;
        let key = (reader.serial()).map_or(0, |it| (it.get() << 1) | u64::from(is_sframe));
        let [eh_frame, sframe] = &mut self.last;
        let last = if is_sframe { sframe } else { eh_frame };

        if key == 0 || last.0 != key || !last.1.code.contains(&address) {
            let mut bracket = Bracket {
                entries: 0..array.count,
                code: segment,
            };
            // The block includes the entry before the bracket, which may be the answer.
            let most = (BLOCK.checked_div(array.stride.into())).map_or(0, |it| it.wrapping_sub(1));

            reader.seek(array.start);
            reader.ahead(array.entry(array.count).wrapping_sub(array.start))?;
            let mut probe = |number| {
                let (position, mut bytes) = (array.entry(number), [0; 8]);

                reader.read_at(position, &mut bytes)?;
                Ok(start(
                    reader.address_at(position),
                    u64::from_le_bytes(bytes),
                ))
            };
            if key != 0 {
                halve(&mut self.midpoints, key, &mut bracket, address, &mut probe)?;
            }
            interpolate(&mut bracket, most, address, &mut probe)?;
            *last = (key, bracket);
        }

        let mut bracket = last.1.clone();
        let first = array.entry(bracket.entries.start.saturating_sub(1));
        let len = array.entry(bracket.entries.end).wrapping_sub(first) as usize;
        let origin = reader.address_at(first);

        reader.seek(first);
        let block = reader.peek(len, len)?;
        while bracket.len() != 0 {
            let distance = array.entry(bracket.middle()).wrapping_sub(first);
            let bytes = nospec::chunk(block, distance as usize).ok_or(End::BadTable)?;
            let start = start(origin.wrapping_add(distance), u64::from_le_bytes(*bytes));

            bracket.narrow(bracket.middle(), start, address);
        }
        Ok((bracket.entries.start, bracket.code))
    }
}

/// Halves `bracket` at each cached midpoint, and at the first that it has to read.
#[inline(always)]
fn halve(
    midpoints: &mut [(u64, u64); MIDPOINTS],
    key: u64,
    bracket: &mut Bracket,
    address: u64,
    probe: &mut impl FnMut(u32) -> Result<u64, End>,
) -> Result<(), End> {
    let hash = key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    let nodes = u64::from(bracket.len() / 16).min(1 << LEVELS);
    let mut node = 1u64;

    while node < nodes {
        let (number, tag) = (bracket.middle(), (key << LEVELS) | node);
        let Some(cached) = midpoints.get_mut(hash.wrapping_add(node) as usize % MIDPOINTS) else {
            break;
        };

        if cached.0 != tag {
            *cached = (tag, probe(number)?);
            bracket.narrow(number, cached.1, address);
            break;
        }
        node = (node << 1) | u64::from(bracket.narrow(number, cached.1, address));
    }
    Ok(())
}

/// Narrows `bracket` to at `most` so many entries.
#[inline(always)]
fn interpolate(
    bracket: &mut Bracket,
    most: u32,
    address: u64,
    probe: &mut impl FnMut(u32) -> Result<u64, End>,
) -> Result<(), End> {
    let (mut below, mut above) = (
        address.wrapping_sub(bracket.code.start),
        bracket.code.end.wrapping_sub(address),
    );
    let (mut estimates, mut was_below) = (0..MAX_ESTIMATES, None);

    while bracket.len() > most {
        let count = bracket.len();
        let estimate = (below.wrapping_mul(count.into())).checked_div(below.wrapping_add(above));
        let distance = estimates
            .next()
            .and(estimate)
            .map_or(count / 2, |it| it as u32);
        // A probe leaves a margin on both sides, so that a near miss ends the search.
        let (least, last) = (most / 2, count.wrapping_sub(most / 2).wrapping_sub(1));
        let number = (bracket.entries.start).wrapping_add(distance.max(least).min(last));

        let start = probe(number)?;
        let is_below = bracket.narrow(number, start, address);
        // Where probes keep falling on one side, the other counts as ever nearer.
        let again = u32::from(was_below.replace(is_below) == Some(is_below));

        (below, above) = match is_below {
            true => (address.wrapping_sub(start), above >> again),
            false => (below >> again, start.wrapping_sub(address)),
        };
    }
    Ok(())
}
