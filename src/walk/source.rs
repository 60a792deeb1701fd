// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The bytes of a file, as the parsers read them.

use crate::walk::trace::End;

/// A position in a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileOffset(pub u64);

/// The bytes of a file, which may change between two reads.
pub trait Source {
    /// The file's length.
    fn size(&self) -> u64;

    /// Fills `buffer` from `offset`. Bytes past the end are [`End::Unreadable`].
    ///
    /// The source counts reads against the walk's work budget.
    fn read(&mut self, offset: FileOffset, buffer: &mut [u8]) -> Result<(), End>;
}
