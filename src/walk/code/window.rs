// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads machine code through a small window.

use crate::walk::nospec;
use crate::walk::source::{FileOffset, Source};
use crate::walk::trace::End;

const WINDOW: usize = 96;

/// How many bytes [`CodeWindow::at`] yields at least, short of the end.
const LOOKAHEAD: usize = 24;

pub(super) struct CodeWindow<'a> {
    source: &'a mut dyn Source,
    start: u64,
    filled: usize,
    /// How often the source has been read.
    pub(super) reads: usize,
    window: [u8; WINDOW],
}

impl<'a> CodeWindow<'a> {
    #[inline(always)]
    pub(super) fn new(source: &'a mut dyn Source) -> Self {
        Self {
            source,
            start: 0,
            filled: 0,
            reads: 0,
            window: [0; WINDOW],
        }
    }

    /// The bytes from `offset` on. There are none past the source's end.
    #[inline]
    pub(super) fn at(&mut self, offset: u64) -> Result<&[u8], End> {
        let left = self.source.size().saturating_sub(offset);
        let distance = offset.wrapping_sub(self.start);
        let held = (self.filled as u64).saturating_sub(distance);

        if held < left.min(LOOKAHEAD as u64) {
            self.fetch(offset, left)?;
        }
        let distance = offset.wrapping_sub(self.start) as usize;

        Ok(nospec::tail(
            self.window.get(..self.filled).unwrap_or(&[]),
            distance,
        ))
    }

    /// Reads ahead as far as the page's end, since the next may not be there.
    #[inline(never)]
    fn fetch(&mut self, offset: u64, left: u64) -> Result<(), End> {
        let in_page = 4096u64.wrapping_sub(offset % 4096);
        let len = in_page.clamp(LOOKAHEAD as u64, WINDOW as u64).min(left) as usize;

        (self.start, self.filled) = (offset, 0);
        self.reads = self.reads.wrapping_add(1);
        (self.source).read(FileOffset(offset), nospec::head_mut(&mut self.window, len))?;
        self.filled = len;
        Ok(())
    }
}
