// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The interface that every format of unwind table has.

use core::ops::Range;

use crate::walk::rows::Rows;
use crate::walk::source::Source;
use crate::walk::tables::index::{Function, Index};
use crate::walk::trace::End;

/// One table of a file.
pub(super) trait Format {
    /// What compiling needs that is too large for a kernel stack.
    type Scratch;

    /// Whether the table cannot be searched without an index.
    fn needs_index(&self) -> bool;

    /// Calls `visit` for each function, in the table's order.
    fn scan(
        &self,
        source: &mut dyn Source,
        visit: &mut dyn FnMut(Function) -> Result<(), End>,
    ) -> Result<(), End>;

    /// Adds the rows of the function that holds the wanted byte, which lies in `segment`.
    ///
    /// As it learns more, it narrows the code of `rows`. If the result is false or
    /// [`End::BadTable`], that code is what has no function, or what the damage spoils.
    fn compile(
        &self,
        source: &mut dyn Source,
        index: Index<'_>,
        scratch: &mut Self::Scratch,
        segment: &Range<u64>,
        rows: &mut Rows,
    ) -> Result<bool, End>;
}
