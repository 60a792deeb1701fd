// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads one part of a file through a small window.

use core::ops::Range;

use crate::walk::nospec;
use crate::walk::source::{FileOffset, Source};
use crate::walk::tables::search::Bracket;
use crate::walk::trace::End;

/// How many bytes one read of the source fetches at most.
const WINDOW: usize = 128;

/// Reading ahead stops at a multiple of this, so as not to wait for a page that is not needed.
const PAGE: u64 = 4096;

/// A part of a file, and the address that it was linked at.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Region {
    pub(super) offset: u64,
    pub(super) address: u64,
    pub(super) len: u64,
}

impl Region {
    /// All of a file.
    pub(super) fn whole(source: &dyn Source) -> Self {
        Self {
            offset: 0,
            address: 0,
            len: source.size(),
        }
    }

    /// What there is of the region in the file, if anything.
    pub(super) fn within(mut self, source: &dyn Source) -> Option<Self> {
        self.len = self.len.min(source.size().checked_sub(self.offset)?);
        (self.len != 0).then_some(self)
    }
}

/// A position in a [`Region`], and a copy of the bytes around it.
///
/// Reading past the region's end is [`End::BadTable`].
#[repr(C)] // Apart from the window, what starts as zero takes a few stores and no `memset`.
pub(super) struct Reader<'a> {
    /// The position of the window's first byte.
    start: u64,
    /// The next byte of the window to be read.
    next: usize,
    /// How much of the window holds the file's bytes.
    filled: usize,
    source: &'a mut dyn Source,
    region: Region,
    window: [u8; WINDOW],
}

impl<'a> Reader<'a> {
    #[inline(always)]
    pub(super) fn new(source: &'a mut dyn Source, region: Region) -> Self {
        Self {
            source,
            region,
            start: 0,
            next: 0,
            filled: 0,
            window: [0; WINDOW],
        }
    }

    /// The distance from the region's start.
    #[inline]
    pub(super) fn position(&self) -> u64 {
        self.start.wrapping_add(self.next as u64)
    }

    /// The address that the next byte was linked at.
    #[inline]
    pub(super) fn address(&self) -> u64 {
        self.region.address.wrapping_add(self.position())
    }

    /// The position `len` bytes on, which must not be past the region's end.
    pub(super) fn ahead(&self, len: u64) -> Result<u64, End> {
        self.position()
            .checked_add(len)
            .filter(|&end| end <= self.region.len)
            .ok_or(End::BadTable)
    }

    #[inline]
    pub(super) fn seek(&mut self, position: u64) {
        let distance = position.wrapping_sub(self.start);

        if distance <= self.filled as u64 {
            self.next = distance as usize;
        } else {
            (self.start, self.next, self.filled) = (position, 0, 0);
        }
    }

    pub(super) fn skip(&mut self, len: u64) -> Result<(), End> {
        self.seek(self.ahead(len)?);
        Ok(())
    }

    /// The bytes from here on that the window holds, short of the position `end`.
    #[cfg(CONFIG_USTACK_EH_FRAME)]
    #[inline(always)]
    pub(super) fn held(&self, end: u64) -> &[u8] {
        let end = end.saturating_sub(self.start).min(self.filled as u64);

        nospec::tail(nospec::head(&self.window, end as usize), self.next)
    }

    /// Moves the window here, if that gains bytes short of the position `end`. Tells whether it did.
    #[cfg(CONFIG_USTACK_EH_FRAME)]
    pub(super) fn extend(&mut self, end: u64) -> Result<bool, End> {
        let need = self.held(end).len().wrapping_add(1);
        let gains = need <= WINDOW && self.position().saturating_add(need as u64) <= end;

        if gains {
            self.fetch(need, WINDOW)?;
        }
        Ok(gains)
    }

    /// Moves the window here, with at least `need` bytes in it and at most `want`.
    #[inline(never)]
    fn fetch(&mut self, need: usize, want: usize) -> Result<(), End> {
        let position = self.position();
        let left = self.region.len.saturating_sub(position);
        let offset = self.region.offset.wrapping_add(position);
        let in_page = PAGE.wrapping_sub(offset % PAGE);
        let len = need.max(left.min(in_page).min(want as u64) as usize);

        (self.start, self.next, self.filled) = (position, 0, 0);
        if len > WINDOW || len as u64 > left {
            return Err(End::BadTable);
        }
        (self.source).read(FileOffset(offset), nospec::head_mut(&mut self.window, len))?;
        self.filled = len;
        Ok(())
    }

    #[inline(always)]
    pub(super) fn bytes<const N: usize>(&mut self) -> Result<[u8; N], End> {
        if self.next.wrapping_add(N) > self.filled {
            self.fetch(N, WINDOW)?;
        }
        let bytes = *nospec::chunk(&self.window, self.next).ok_or(End::BadTable)?;

        self.next = self.next.wrapping_add(N);
        Ok(bytes)
    }

    #[inline(always)]
    pub(super) fn u8(&mut self) -> Result<u8, End> {
        self.bytes().map(u8::from_le_bytes)
    }

    #[inline]
    pub(super) fn u16(&mut self) -> Result<u16, End> {
        self.bytes().map(u16::from_le_bytes)
    }

    #[inline]
    pub(super) fn u32(&mut self) -> Result<u32, End> {
        self.bytes().map(u32::from_le_bytes)
    }

    #[inline]
    pub(super) fn u64(&mut self) -> Result<u64, End> {
        self.bytes().map(u64::from_le_bytes)
    }

    /// Reads an unsigned number of 1, 2, 4 or 8 bytes.
    #[inline]
    pub(super) fn unsigned(&mut self, size: u8) -> Result<u64, End> {
        match size {
            1 => self.u8().map(u64::from),
            2 => self.u16().map(u64::from),
            4 => self.u32().map(u64::from),
            8 => self.u64(),
            _ => Err(End::BadTable),
        }
    }

    /// Reads a signed number of 1, 2, 4 or 8 bytes.
    #[inline]
    pub(super) fn signed(&mut self, size: u8) -> Result<i64, End> {
        let value = self.unsigned(size)?;

        Ok(sign_extend(value, u32::from(size).wrapping_mul(8)))
    }

    /// Counts the leading entries of a sorted array that start at or before `address`, which lies in
    /// `segment`. Also gives the code from the last of them to the next entry.
    ///
    /// `start` is given an entry's own address and its first eight bytes. The window is left on the
    /// entries around the answer.
    #[inline(always)]
    pub(super) fn search(
        &mut self,
        array: Array,
        segment: &Range<u64>,
        address: u64,
        start: impl Fn(u64, u64) -> u64,
    ) -> Result<(u32, Range<u64>), End> {
        let held = (WINDOW as u32).checked_div(array.stride.into());
        // One more entry is fetched: the one before, which may be the answer.
        let held = held.unwrap_or(1).wrapping_sub(1);
        let mut bracket = Bracket::new(array.count, segment, address);
        let mut code = segment.clone();
        let mut is_below = |start: u64| {
            *(if start <= address {
                &mut code.start
            } else {
                &mut code.end
            }) = start;
            start <= address
        };

        self.seek(array.start);
        self.ahead(u64::from(array.count).wrapping_mul(array.stride.into()))?;
        while bracket.entries.len() > held as usize {
            let number = bracket.probe(held / 2);
            let position = array.entry(number);
            let offset = FileOffset(self.region.offset.wrapping_add(position));
            let mut bytes = [0; 8];

            self.source.read(offset, &mut bytes)?;
            let own = self.region.address.wrapping_add(position);
            let start = start(own, u64::from_le_bytes(bytes));

            is_below(start);
            bracket.narrow(number, start, address);
        }

        let (mut low, mut high) = (bracket.entries.start, bracket.entries.end);
        let first = array.entry(low.saturating_sub(1));
        let span = array.entry(high).wrapping_sub(first) as usize;

        self.seek(first);
        self.fetch(span, span)?;
        while low < high {
            let middle = low.wrapping_add(high.wrapping_sub(low) / 2);

            self.seek(array.entry(middle));
            match is_below(start(self.address(), self.u64()?)) {
                true => low = middle.wrapping_add(1),
                false => high = middle,
            }
        }
        Ok((low, code))
    }
}

/// Entries of one size, side by side in a region.
#[derive(Clone, Copy, Debug)]
pub(super) struct Array {
    pub(super) start: u64,
    pub(super) count: u32,
    pub(super) stride: u8,
}

impl Array {
    /// How many entries for empty functions a lookup steps back over.
    const MAX_EMPTY: usize = 16;

    /// The position of an entry.
    #[inline]
    pub(super) fn entry(&self, number: u32) -> u64 {
        let distance = u64::from(number).wrapping_mul(self.stride.into());

        self.start.wrapping_add(distance)
    }

    /// The positions of the entries that may cover an address, given what [`Reader::search`] said.
    /// Only the first does, unless its function is empty.
    pub(super) fn candidates(self, below: u32) -> impl Iterator<Item = u64> {
        let numbers = (0..below).rev().take(Self::MAX_EMPTY);

        numbers.map(move |number| self.entry(number))
    }
}

/// Takes the low `bits` of `value` as a signed number.
#[inline]
pub(super) fn sign_extend(value: u64, bits: u32) -> i64 {
    let spare = u64::BITS.saturating_sub(bits);

    (value as i64).wrapping_shl(spare).wrapping_shr(spare)
}

/// Narrows a number from a table. One that does not fit is damage.
#[inline]
pub(super) fn narrow<T: TryFrom<U>, U>(value: U) -> Result<T, End> {
    T::try_from(value).map_err(|_| End::BadTable)
}

/// Takes damage to mean that there is nothing, and passes on the source's errors.
pub(super) fn unless_damaged<T>(result: Result<T, End>) -> Result<Option<T>, End> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(End::BadTable) => Ok(None),
        Err(end) => Err(end),
    }
}
