// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The code on both sides of a frame's address.

use crate::walk::nospec;
use crate::walk::source::{FileOffset, Source};
use crate::walk::trace::End;

/// Sixteen bytes of code before an address, and sixteen from it on.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub struct Around([u8; 2 * Self::BEFORE]);

impl Around {
    /// How many of the bytes lie before the address.
    pub const BEFORE: usize = 16;

    /// Wraps bytes that start [`Around::BEFORE`] bytes before the address.
    pub fn new(bytes: [u8; 2 * Self::BEFORE]) -> Self {
        Self(bytes)
    }

    /// Reads the bytes around `offset`. Those that lie outside `source` are zero.
    pub fn read(source: &mut dyn Source, offset: FileOffset) -> Result<Self, End> {
        let start = offset.0.saturating_sub(Self::BEFORE as u64);
        let end = (offset.0.saturating_add(Self::BEFORE as u64)).min(source.size());
        let missing = (Self::BEFORE as u64).saturating_sub(offset.0) as usize;
        let mut bytes = [0; 2 * Self::BEFORE];
        let inside = bytes.get_mut(nospec::clamp(missing, Self::BEFORE)..);

        source.read(
            FileOffset(start),
            nospec::head_mut(
                inside.unwrap_or_default(),
                end.saturating_sub(start) as usize,
            ),
        )?;
        Ok(Self(bytes))
    }

    /// The bytes from `back` bytes before the address on.
    pub fn from(&self, back: usize) -> &[u8] {
        (self.0.get(Self::BEFORE.wrapping_sub(back)..)).unwrap_or_default()
    }

    /// A hash of the bytes, to detect a JIT compiler rewriting them.
    pub fn hash(&self, seed: u64) -> u64 {
        let hash = self.0.chunks_exact(8).fold(seed, |hash, word| {
            let word = word.first_chunk().map_or(0, |it| u64::from_le_bytes(*it));

            (hash.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        });

        hash.rotate_left(32)
    }
}
