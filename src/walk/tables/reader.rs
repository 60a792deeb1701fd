// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads one part of a file through a small buffer.

use core::num::NonZeroU64;

use crate::walk::nospec;
use crate::walk::source::{FileOffset, Source};
use crate::walk::trace::End;

/// How many bytes one read of the source fetches at most.
pub(super) const WINDOW: usize = 224;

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

    /// What there is of the region in `file`, if anything.
    pub(super) fn within(mut self, file: &Reader<'_>) -> Option<Self> {
        self.len = self.len.min(file.region.len.checked_sub(self.offset)?);
        (self.len != 0).then_some(self)
    }
}

/// A [`Reader`]'s buffer. The next reader of the same region goes on with the bytes that it holds.
pub(super) struct Window {
    /// The serial number of the file that the bytes are from, and the offset of their region.
    key: (Option<NonZeroU64>, u64),
    /// The position of the first byte.
    start: u64,
    /// The index of the next byte to be read.
    next: usize,
    /// How many bytes are valid.
    filled: usize,
    bytes: [u8; WINDOW],
}

impl Window {
    pub(super) const fn new() -> Self {
        Self {
            key: (None, 0),
            start: 0,
            next: 0,
            filled: 0,
            bytes: [0; WINDOW],
        }
    }
}

impl Default for Window {
    fn default() -> Self {
        Self::new()
    }
}

/// A position in a [`Region`]. Reading past the region's end is [`End::BadTable`].
pub(super) struct Reader<'a> {
    source: &'a mut dyn Source,
    pub(super) region: &'a Region,
    window: &'a mut Window,
    /// How many bytes are fetched when the window runs out.
    pub(super) read_ahead: usize,
}

impl<'a> Reader<'a> {
    /// Starts at the region's first byte, unless `window` has been used before: then seek first.
    #[inline(always)]
    pub(super) fn new(
        source: &'a mut dyn Source,
        region: &'a Region,
        window: &'a mut Window,
    ) -> Self {
        let key = (source.serial(), region.offset);

        if key.0.is_none() || key != window.key {
            (window.key, window.start, window.next, window.filled) = (key, 0, 0, 0);
        }
        Self {
            source,
            region,
            window,
            read_ahead: 112,
        }
    }

    /// See [`Source::serial`].
    pub(super) fn serial(&self) -> Option<NonZeroU64> {
        self.window.key.0
    }

    /// The distance from the region's start.
    pub(super) fn position(&self) -> u64 {
        self.window.start.wrapping_add(self.window.next as u64)
    }

    /// The address that the next byte was linked at.
    pub(super) fn address(&self) -> u64 {
        self.address_at(self.position())
    }

    pub(super) fn address_at(&self, position: u64) -> u64 {
        self.region.address.wrapping_add(position)
    }

    /// The position `len` bytes on, which must not be past the region's end.
    pub(super) fn ahead(&self, len: u64) -> Result<u64, End> {
        self.position()
            .checked_add(len)
            .filter(|&end| end <= self.region.len)
            .ok_or(End::BadTable)
    }

    pub(super) fn seek(&mut self, position: u64) {
        let window = &mut *self.window;
        let distance = position.wrapping_sub(window.start);

        if distance <= window.filled as u64 {
            window.next = distance as usize;
        } else {
            (window.start, window.next, window.filled) = (position, 0, 0);
        }
    }

    pub(super) fn skip(&mut self, len: u64) -> Result<(), End> {
        self.seek(self.ahead(len)?);
        Ok(())
    }

    /// Returns the next bytes without passing them: at least `need`, and at most `want`.
    pub(super) fn peek(&mut self, need: usize, want: usize) -> Result<&[u8], End> {
        if self.window.filled.wrapping_sub(self.window.next) < need {
            self.fetch(need, want)?;
        }
        let valid = nospec::head(&self.window.bytes, self.window.filled);

        Ok(nospec::head(nospec::tail(valid, self.window.next), want))
    }

    /// Fills `buffer` from `position`, which leaves room for it in the region. The window stays.
    pub(super) fn read_at(&mut self, position: u64, buffer: &mut [u8]) -> Result<(), End> {
        (self.source).read(
            FileOffset(self.region.offset.wrapping_add(position)),
            buffer,
        )
    }

    /// Moves the window here, with at least `need` bytes in it and at most `want`.
    #[inline(never)]
    fn fetch(&mut self, need: usize, want: usize) -> Result<(), End> {
        let position = self.position();
        let left = self.region.len.saturating_sub(position);
        let offset = self.region.offset.wrapping_add(position);
        let in_page = PAGE.wrapping_sub(offset % PAGE);
        let len = need.max(left.min(in_page).min(want as u64) as usize);
        let window = &mut *self.window;

        (window.start, window.next, window.filled) = (position, 0, 0);
        if len as u64 > left {
            return Err(End::BadTable);
        }
        let buffer = nospec::head_mut(&mut window.bytes, len);

        self.source.read(FileOffset(offset), buffer)?;
        window.filled = buffer.len();
        Ok(())
    }
}

impl Input for Reader<'_> {
    #[inline(always)]
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], End> {
        if self.window.next.wrapping_add(N) > self.window.filled {
            self.fetch(N, self.read_ahead)?;
        }
        let window = &mut *self.window;
        let bytes = *nospec::chunk(&window.bytes, window.next).ok_or(End::BadTable)?;

        window.next = window.next.wrapping_add(N);
        Ok(bytes)
    }
}

impl Input for &[u8] {
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], End> {
        let bytes = *self.first_chunk().ok_or(End::BadTable)?;

        *self = nospec::tail(self, N);
        Ok(bytes)
    }
}

/// Bytes that little-endian numbers are read from. Running out of them is [`End::BadTable`].
pub(super) trait Input {
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], End>;

    #[inline(always)]
    fn u8(&mut self) -> Result<u8, End> {
        self.bytes().map(u8::from_le_bytes)
    }

    fn u32(&mut self) -> Result<u32, End> {
        self.bytes().map(u32::from_le_bytes)
    }

    /// Reads an unsigned number of 1, 2, 4 or 8 bytes.
    fn unsigned(&mut self, size: u8) -> Result<u64, End> {
        match size {
            1 => self.u8().map(u64::from),
            2 => self.bytes().map(u16::from_le_bytes).map(u64::from),
            4 => self.u32().map(u64::from),
            8 => self.bytes().map(u64::from_le_bytes),
            _ => Err(End::BadTable),
        }
    }

    /// Reads a signed number of 1, 2, 4 or 8 bytes.
    fn signed(&mut self, size: u8) -> Result<i64, End> {
        Ok(sign_extend(
            self.unsigned(size)?,
            u32::from(size).wrapping_mul(8),
        ))
    }

    /// Reads a LEB128 number, and extends its sign if it `is_signed`.
    #[cfg(CONFIG_USTACK_EH_FRAME)]
    #[inline(never)]
    fn leb128(&mut self, is_signed: bool) -> Result<u64, End> {
        let mut value = 0;

        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.u8()?;

            value |= u64::from(byte & 0x7f).wrapping_shl(shift);
            match (byte, is_signed) {
                (0x80.., _) => {}
                (_, true) => return Ok(sign_extend(value, shift.wrapping_add(7)) as u64),
                (_, false) => return Ok(value),
            }
        }
        Err(End::BadTable)
    }

    #[cfg(CONFIG_USTACK_EH_FRAME)]
    fn uleb128(&mut self) -> Result<u64, End> {
        self.leb128(false)
    }

    #[cfg(CONFIG_USTACK_EH_FRAME)]
    fn sleb128(&mut self) -> Result<i64, End> {
        Ok(self.leb128(true)? as i64)
    }
}

/// Takes the low `bits` of `value` as a signed number.
pub(super) fn sign_extend(value: u64, bits: u32) -> i64 {
    let spare = u64::BITS.saturating_sub(bits);

    (value as i64).wrapping_shl(spare).wrapping_shr(spare)
}

/// Narrows a number from a table. One that does not fit is damage.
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
