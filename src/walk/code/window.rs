// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Buffers machine code, so that a decoder need not read each instruction from its source.

use crate::walk::code::around::Around;
use crate::walk::nospec;
use crate::walk::source::{FileOffset, Source};
use crate::walk::trace::End;

/// How many bytes [`CodeWindow::at`] returns.
pub(super) const VIEW: usize = 32;
const BUFFER: usize = 4 * VIEW;

/// The memory of a [`CodeWindow`]. The deepest calls keep it off the kernel stack.
pub type Buffer = [u8; BUFFER];
/// A new [`Buffer`].
pub const EMPTY: Buffer = [0; BUFFER];

pub(super) struct CodeWindow<'a> {
    pub(super) source: &'a mut dyn Source,
    /// The offset of the buffer's first byte.
    start: u64,
    /// How many offsets from `start` on have a whole view in the buffer.
    views: u64,
    /// How often the source has been read.
    pub(super) reads: usize,
    buffer: &'a mut Buffer,
}

impl<'a> CodeWindow<'a> {
    pub(super) fn new(source: &'a mut dyn Source, buffer: &'a mut Buffer) -> Self {
        Self {
            source,
            start: 0,
            views: 0,
            reads: 0,
            buffer,
        }
    }

    /// The bytes from `offset` on. Those past the end of the source are zero.
    #[inline(always)]
    pub(super) fn at(&mut self, offset: u64) -> Result<&[u8; VIEW], End> {
        let mut distance = offset.wrapping_sub(self.start);

        if distance >= self.views {
            self.fetch(offset)?;
            distance = 0;
        }
        nospec::chunk(self.buffer, distance as usize).ok_or(End::Unreadable)
    }

    /// The bytes on both sides of `offset`.
    pub(super) fn around(&mut self, offset: u64) -> Result<Around, End> {
        match offset.checked_sub(Around::BEFORE as u64) {
            Some(start) => Ok(Around::new(*self.at(start)?)),
            None => Around::read(self.source, FileOffset(offset)),
        }
    }

    /// Fills the buffer, but enters no further page than it must, since that may be absent.
    #[inline(never)]
    fn fetch(&mut self, offset: u64) -> Result<(), End> {
        let in_page = 4096u64.wrapping_sub(offset % 4096);
        let wanted = (in_page & !7).clamp(VIEW as u64, BUFFER as u64);
        let len = wanted.min(self.source.size().saturating_sub(offset));

        (self.start, self.views) = (offset, 0);
        self.reads = self.reads.wrapping_add(1);
        if len < wanted {
            *self.buffer = EMPTY;
        }
        if len != 0 {
            let buffer = nospec::head_mut(self.buffer, len as usize);

            self.source.read(FileOffset(offset), buffer)?;
        }
        self.views = wanted.wrapping_sub(const { VIEW as u64 - 1 });
        Ok(())
    }
}
