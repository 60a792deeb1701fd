// SPDX-License-Identifier: GPL-2.0 OR MIT

//! From a place in a file to the rules that a table should keep for it.
//!
//! Nearly always those are the rows of the whole function. A few rules come from reading the code,
//! where tables are missing or known to be wrong. Those hold for one frame address only.

use crate::walk::arch::FP;
use crate::walk::code;
use crate::walk::long::LongRule;
use crate::walk::machine::{Position, WordSize};
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::rows::{PackedRow, Rows};
use crate::walk::rule::{Action, Row, Rule, Saved};
use crate::walk::source::{FileOffset, Source};
#[cfg(CONFIG_USTACK_EH_FRAME)]
use crate::walk::tables::eh_frame;
use crate::walk::tables::file::Tables;
use crate::walk::tables::format::Format;
use crate::walk::tables::index::{Index, IndexEntry};
use crate::walk::tables::merge::merge;
use crate::walk::tables::reader::unless_damaged;
use crate::walk::trace::{End, Method};

/// What compiling needs that is too large for a kernel stack.
pub struct Scratch {
    /// A function is run from its start for each go, so even a compiler's largest should take few.
    rows: Rows<[PackedRow; 1408]>,
    /// For files that have both tables.
    sframe_rows: Rows<[PackedRow; 128]>,
    eh_frame_rows: Rows<[PackedRow; 128]>,
    #[cfg(CONFIG_USTACK_EH_FRAME)]
    eh_frame: eh_frame::Scratch,
}

impl Scratch {
    /// Makes room for one compiler at a time.
    pub const fn new() -> Self {
        Self {
            rows: Rows::new(),
            sframe_rows: Rows::new(),
            eh_frame_rows: Rows::new(),
            #[cfg(CONFIG_USTACK_EH_FRAME)]
            eh_frame: eh_frame::Scratch::new(),
        }
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

/// What was compiled for one frame.
pub struct Compiled<'a> {
    /// The frame's rule, which is never [`PackedRule::NONE`].
    pub rule: PackedRule,
    /// What it stands for, if it is long.
    pub long: &'a LongRule,
    /// The rows that it is one of. If there are none, it holds for this frame address alone.
    pub rows: Option<&'a Rows>,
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

/// Fills `rows` from one table. Damage becomes a row, so that it is not looked at again.
#[inline(always)]
fn compile<F: Format>(
    format: Option<&F>,
    source: &mut dyn Source,
    index: Index<'_>,
    scratch: &mut F::Scratch,
    rows: &mut Rows,
) -> Result<(), End> {
    let segment = rows.code();
    let found = format.map_or(Ok(false), |it| {
        it.compile(source, index, scratch, &segment, rows)
    });

    match unless_damaged(found)? {
        Some(true) => rows.finish(),
        Some(false) => rows.set_all(PackedRule::NONE),
        None => rows.set_all(PackedRule::DAMAGED),
    }
    Ok(())
}

impl Compiler<'_> {
    /// The rows around the byte at `offset`, or none if that is not code.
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
        let [sframe_index, _eh_frame_index] = Index::split(self.index, tables.code.base());

        let rows: &mut Rows = match tables.sframe {
            Some(_) => &mut scratch.eh_frame_rows,
            None => &mut scratch.rows,
        };
        rows.begin(address, segment.clone());
        #[cfg(not(CONFIG_USTACK_EH_FRAME))]
        rows.set_all(PackedRule::NONE);
        #[cfg(CONFIG_USTACK_EH_FRAME)]
        {
            let (format, own) = (tables.eh_frame.as_ref(), &mut scratch.eh_frame);

            own.to_address = address.wrapping_sub(offset.0);
            compile(format, self.source, _eh_frame_index, own, rows)?;
        }

        if let Some(format) = &tables.sframe {
            let rows: &mut Rows = &mut scratch.sframe_rows;

            rows.begin(address, segment);
            compile(Some(format), self.source, sframe_index, &mut (), rows)?;
            merge(rows, &scratch.eh_frame_rows, &mut scratch.rows);
        }
        let rows: &mut Rows = &mut scratch.rows;

        if rows.has_long() && is_realigned(&rows.long.get()) {
            rows.mark_wanted(PackedRule::CALLS_ONLY);
        }
        rows.to_offset = offset.0.wrapping_sub(address);
        Ok(Some(rows))
    }

    /// The rule for the frame whose address is at `offset`: a table's, or else a guess.
    ///
    /// A guess that cannot read the code falls back on the frame pointer, so the caller must not
    /// keep the result if the source has failed.
    pub fn frame(
        mut self,
        scratch: &mut Scratch,
        offset: FileOffset,
        position: Position,
        word: WordSize,
    ) -> Result<Compiled<'_>, End> {
        let instruction = FileOffset(offset.0.wrapping_sub(position.lookback()));
        // Any process can run any file as 32-bit code, for which its tables do not hold.
        let rule = match word {
            WordSize::Eight => self
                .rows(scratch, instruction)?
                .map_or(PackedRule::NONE, Rows::rule),
            WordSize::Four => PackedRule::NONE,
        };

        if rule.holds_at(position) {
            return Ok(Compiled {
                rule,
                long: &scratch.rows.long,
                rows: Some(&scratch.rows),
            });
        }
        let rule = match rule.kind() {
            Kind::None => self.without_table(scratch, offset, position, word)?,
            _ => self.repair_realigned(scratch, offset)?,
        };
        let long = &mut scratch.rows.long;

        Ok(Compiled {
            rule: long.pack(&rule, word)?,
            long,
            rows: None,
        })
    }

    /// The rule for code that C libraries leave out of their tables on purpose, or else a guess.
    #[cold]
    #[inline(never)]
    fn without_table(
        &mut self,
        scratch: &mut Scratch,
        offset: FileOffset,
        position: Position,
        word: WordSize,
    ) -> Result<Rule, End> {
        let instruction = FileOffset(offset.0.wrapping_sub(position.lookback()));

        if let Some(entry) = self.tables.entry {
            // The file's own header says so, which is as good as a table.
            if code::in_entry_code(self.source, entry, instruction, word)? {
                return Ok(Rule::without_row(Method::EhFrame, Action::Outermost));
            }
        }
        if position != Position::AfterCall && word == WordSize::Eight {
            if let Some(rule) = self.after_clone(scratch, offset)? {
                return Ok(rule);
            }
        }
        Ok(code::guess(self.source, offset, position, word))
    }

    /// Around `clone`, one row cannot describe both the parent and the child, so glibc has none.
    fn after_clone(
        &mut self,
        scratch: &mut Scratch,
        offset: FileOffset,
    ) -> Result<Option<Rule>, End> {
        let Some(call) = code::clone_call(self.source, offset)? else {
            return Ok(None);
        };
        let before = self.rows(scratch, FileOffset(call.0.wrapping_sub(1)))?;
        let entry = Row::function_entry(WordSize::Eight);

        Ok(match before.and_then(|rows| rows.rule().unpack()) {
            Some(rule) if rule.action != Action::FromSp || rule.row.cfa != entry.cfa => None,
            Some(rule) if call != offset => {
                Some(Rule::without_row(rule.method, Action::AfterClone))
            }
            rule => rule,
        })
    }

    /// In a function that realigns its stack, gcc goes on finding saved registers through the frame
    /// pointer after the epilogue has restored them and it.
    #[cold]
    #[inline(never)]
    fn repair_realigned(&mut self, scratch: &Scratch, offset: FileOffset) -> Result<Rule, End> {
        let Rule {
            method, mut row, ..
        } = scratch.rows.long.get();

        if code::returns_without_frame(self.source, offset)? {
            for saved in row.callee_saved.iter_mut().chain([&mut row.fp]) {
                if matches!(saved, Saved::AtRegister(FP, _)) {
                    *saved = Saved::Same;
                }
            }
        }
        Ok(Rule::new(method, &row, WordSize::Eight))
    }
}

/// Whether `rule` is of the kind that gcc leaves in force for too long.
fn is_realigned(rule: &Rule) -> bool {
    rule.action == Action::General
        && rule.row.fp == Saved::AtRegister(FP, 0)
        && rule.row.cfa.then_load.is_none()
}
