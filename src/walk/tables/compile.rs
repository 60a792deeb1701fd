// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Compiles the rows of one function, from the first of SFrame, `.eh_frame` and `.debug_frame` that
//! has it.

use crate::walk::code;
use crate::walk::packed::PackedRule;
use crate::walk::rows::{PackedRow, Rows};
use crate::walk::source::{FileOffset, Source};
#[cfg(CONFIG_USTACK_EH_FRAME)]
use crate::walk::tables::eh_frame;
use crate::walk::tables::file::Tables;
use crate::walk::tables::index::{Index, IndexEntry};
use crate::walk::tables::merge::merge;
use crate::walk::tables::reader::{unless_damaged, Window};
use crate::walk::tables::search::Search;
use crate::walk::trace::{End, Method};

/// What `__start_context` is aligned to.
const FUNCTION_ALIGNMENT: u64 = 16;

/// What compiling needs that is too large for a kernel stack.
pub struct Scratch {
    /// A function with more rows is run from its start again for the rest, so this is large.
    pub(super) rows: Rows<[PackedRow; 1408]>,
    /// For files that have both tables.
    sframe_rows: Rows<[PackedRow; 128]>,
    eh_frame_rows: Rows<[PackedRow; 128]>,
    search: Search,
    sframe: Window,
    #[cfg(CONFIG_USTACK_EH_FRAME)]
    eh_frame: eh_frame::Scratch,
    /// For code that has no table.
    pub code: code::Scratch,
    /// The last stretch that was judged for frame pointers: its file, its start and the verdict.
    pub(super) verdict: (Option<core::num::NonZeroU64>, u64, bool),
}

impl Scratch {
    /// Makes room for one compiler at a time.
    pub const fn new() -> Self {
        Self {
            rows: Rows::new(),
            sframe_rows: Rows::new(),
            eh_frame_rows: Rows::new(),
            search: Search::new(),
            sframe: Window::new(),
            #[cfg(CONFIG_USTACK_EH_FRAME)]
            eh_frame: eh_frame::Scratch::new(),
            code: code::Scratch::new(),
            verdict: (None, 0, false),
        }
    }
}

impl Default for Scratch {
    #[inline] // Keeps it out of the module, whose stack is too small for it.
    fn default() -> Self {
        Self::new()
    }
}

/// A file whose tables can be compiled.
pub struct Compiler<'a> {
    /// What its headers say.
    pub tables: &'a Tables,
    /// What [`Tables::build_index`] filled, or nothing if no index is needed.
    pub index: &'a [IndexEntry],
    /// Its bytes.
    pub source: &'a mut dyn Source,
}

/// Completes `rows` after one table has compiled them, which narrows their code as it learns more.
///
/// If `found` is false or [`End::BadTable`], that code is what has no function, or what the damage
/// spoils. Damage becomes a row, so that it is not looked at again.
fn settle(found: Result<bool, End>, rows: &mut Rows) -> Result<(), End> {
    match unless_damaged(found)? {
        Some(true) => rows.finish(),
        Some(false) => rows.set_all(PackedRule::NONE),
        None => rows.set_all(PackedRule::DAMAGED),
    }
    Ok(())
}

impl Compiler<'_> {
    /// The tables' rows around the byte at `offset`, or none if that is not code.
    ///
    /// They depend on the file's bytes alone. Every error is the [`Source`]'s.
    #[inline(never)]
    pub fn rows<'s>(
        &mut self,
        scratch: &'s mut Scratch,
        offset: FileOffset,
    ) -> Result<Option<&'s Rows>, End> {
        let tables = self.tables;
        let Some((address, segment)) = tables.code.address(offset) else {
            return Ok(None);
        };
        let rows: &mut Rows = match tables.sframe {
            Some(_) => &mut scratch.eh_frame_rows,
            None => &mut scratch.rows,
        };
        let index = &Index {
            entries: self.index,
            code: &tables.code,
        };

        rows.begin(address, segment.clone());
        rows.set_all(PackedRule::NONE);
        rows.to_offset = offset.0.wrapping_sub(address);
        #[cfg(CONFIG_USTACK_EH_FRAME)]
        for section in [&tables.eh_frame, &tables.debug_frame] {
            if let (Some(section), PackedRule::NONE) = (section, rows.rule()) {
                let own = (&mut scratch.search, &mut scratch.eh_frame);

                rows.clear();
                settle(section.compile(self.source, index, own, rows), rows)?;
            }
        }
        if let Some(section) = &tables.sframe {
            let rows: &mut Rows = &mut scratch.sframe_rows;
            let own = (&mut scratch.search, &mut scratch.sframe);

            rows.begin(address, segment);
            settle(section.compile(self.source, index, own, rows), rows)?;
            merge(rows, &scratch.eh_frame_rows, &mut scratch.rows);
        }
        let rows: &mut Rows = &mut scratch.rows;

        rows.to_offset = offset.0.wrapping_sub(address);
        self.mend(rows)?;
        Ok(Some(rows))
    }

    /// Corrects the rows that toolchains are known to get wrong.
    #[inline(never)]
    fn mend(&mut self, rows: &mut Rows) -> Result<(), End> {
        code::mark_doubts(self.source, rows)?;
        if self.tables.is_static && rows.code().end % FUNCTION_ALIGNMENT == 0 {
            self.mind_start_context(rows)?;
        }
        Ok(())
    }

    /// Coroutines return to the first byte of `__start_context`, and are looked up by the byte before.
    /// A static link can make that another function's last.
    #[cold]
    #[inline(never)]
    fn mind_start_context(&mut self, rows: &mut Rows) -> Result<(), End> {
        let (end, word) = (rows.code().end, self.tables.word());
        let next = FileOffset(end.wrapping_add(rows.to_offset));

        if rows.rule() != PackedRule::NONE && code::starts_context(self.source, next, word)? {
            rows.append(
                end.wrapping_sub(1),
                PackedRule::outermost(Method::Guess).for_calls_only(),
            );
        }
        Ok(())
    }
}
