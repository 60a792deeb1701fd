// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The bytes of a file, as the parsers read them.

use core::num::NonZeroU64;

use crate::walk::nospec;
use crate::walk::trace::End;

/// A position in a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileOffset(pub u64);

/// The bytes of a file, which may change between two reads.
pub trait Source {
    /// The file's length.
    fn size(&self) -> u64;

    /// A number that no other bytes ever have, if there is one. It lets parsers keep what they read.
    fn serial(&self) -> Option<NonZeroU64> {
        None
    }

    /// Fills `buffer` from `offset`. Bytes past the end are [`End::Unreadable`].
    ///
    /// The source counts reads against the walk's work budget.
    fn read(&mut self, offset: FileOffset, buffer: &mut [u8]) -> Result<(), End>;
}

/// Bytes in memory.
pub struct Bytes<'a>(pub &'a [u8]);

impl Source for Bytes<'_> {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn read(&mut self, offset: FileOffset, buffer: &mut [u8]) -> Result<(), End> {
        let bytes = nospec::head(nospec::tail(self.0, offset.0 as usize), buffer.len());

        if (offset.0.checked_add(buffer.len() as u64)).is_none_or(|end| end > self.size()) {
            return Err(End::Unreadable);
        }
        (buffer.get_mut(..bytes.len()).ok_or(End::Unreadable)?).copy_from_slice(bytes);
        Ok(())
    }
}
