// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rule of one frame of a file: its table's, or else one that is guessed from the code.

use core::ops::Range;

use crate::walk::code;
use crate::walk::long::LongRule;
use crate::walk::machine::{Position, WordSize};
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::rows::Rows;
use crate::walk::rule::{Action, Row, Rule};
use crate::walk::source::FileOffset;
use crate::walk::tables::compile::{outermost, Compiler, Scratch};
use crate::walk::trace::{End, Method};

/// Rows are guessed for so much code at a time.
const GUESSED: u64 = 4096;
/// No rows are guessed for less code than this between two functions. It is nearly always padding.
const SMALLEST_GAP: u64 = 32;

/// What was compiled for one frame.
pub struct Compiled<'a> {
    /// The frame's rule, which is never [`PackedRule::NONE`].
    pub rule: PackedRule,
    /// What it stands for, if it is long.
    pub long: &'a LongRule,
    /// The rows that it is one of. If there are none, it holds for this frame address alone.
    pub rows: Option<&'a Rows>,
}

impl Compiler<'_> {
    /// As [`Compiler::rows`], with guesses where the tables have none.
    pub fn rows_or_guesses<'s>(
        &mut self,
        scratch: &'s mut Scratch,
        offset: FileOffset,
    ) -> Result<Option<&'s Rows>, End> {
        let Some(rows) = self.rows(scratch, offset)? else {
            return Ok(None);
        };
        if let Some(gap) = gap(rows) {
            self.guess_rows(scratch, offset, &gap)?;
        }
        Ok(Some(&scratch.rows))
    }

    /// Guesses the rows of the page that holds `offset`, as far as it lies in `gap`.
    #[cold]
    #[inline(never)]
    fn guess_rows(
        &mut self,
        scratch: &mut Scratch,
        FileOffset(offset): FileOffset,
        gap: &Range<u64>,
    ) -> Result<(), End> {
        let page = offset & !(GUESSED - 1)..(offset | (GUESSED - 1)).saturating_add(1);
        let entry = (&self.entry_code(&page)?, outermost(Method::EhFrame));
        let (rows, word): (&mut Rows, _) = (&mut scratch.rows, self.tables.word());

        rows.begin(offset, page);
        rows.limit(gap);
        rows.to_offset = 0;
        code::sweep(self.source, &mut scratch.code, word, gap, entry, rows)
    }

    /// The code that a process starts with, if it may reach into `near`.
    fn entry_code(&mut self, near: &Range<u64>) -> Result<Range<u64>, End> {
        let starts = near.start.saturating_sub(code::MAX_ENTRY_CODE)..near.end;

        match self.tables.entry.filter(|entry| starts.contains(&entry.0)) {
            Some(entry) => code::entry_code(self.source, entry, self.tables.word()),
            None => Ok(0..0),
        }
    }

    /// The rule for the frame whose address is at `offset`: a table's, or else a guess.
    ///
    /// Guessing rows takes much longer than guessing one rule, and is done only if `wants_rows`.
    pub fn frame(
        mut self,
        scratch: &mut Scratch,
        offset: FileOffset,
        position: Position,
        word: WordSize,
        wants_rows: impl Fn() -> bool,
    ) -> Result<Compiled<'_>, End> {
        let instruction = FileOffset(offset.0.wrapping_sub(position.lookback()));
        // Any process can run any file with either word size, but its rows hold for its own alone.
        let rows = match word == self.tables.word() {
            true => self.rows(scratch, instruction)?,
            false => None,
        };
        let found = rows.map_or(PackedRule::NONE, Rows::rule);

        let point = match found.kind() {
            _ if found.holds_at(position) => None,
            Kind::Long => {
                let rule = scratch.rows.long.get();

                Some(code::repair(self.source, offset, &rule, word)?)
            }
            _ => {
                let gap = rows.and_then(gap).filter(|_| wants_rows());

                self.without_table(scratch, (offset, position), word, gap)?
            }
        };
        let rows: &mut Rows = &mut scratch.rows;

        Ok(Compiled {
            rule: match &point {
                Some(rule) => rows.long.pack(rule, word)?,
                None => rows.rule(),
            },
            long: &rows.long,
            rows: point.is_none().then_some(rows),
        })
    }

    /// The rule for code that C libraries leave out of their tables on purpose, or else a guess.
    ///
    /// There is none if rows have been guessed for `gap`, and they have the rule.
    #[cold]
    #[inline(never)]
    fn without_table(
        &mut self,
        scratch: &mut Scratch,
        (offset, position): (FileOffset, Position),
        word: WordSize,
        gap: Option<Range<u64>>,
    ) -> Result<Option<Rule>, End> {
        let at = offset.0.wrapping_sub(position.lookback());

        // The file's own header says so, which is as good as a table.
        if self.entry_code(&(at..at.saturating_add(1)))?.contains(&at) {
            return Ok(Some(Rule::without_row(Method::EhFrame, Action::Outermost)));
        }
        if position != Position::AfterCall && word == WordSize::Eight {
            if let Some(rule) = self.after_clone(scratch, offset)? {
                return Ok(Some(rule));
            }
        }
        let rule =
            code::guess_in_file(self.source, &mut scratch.code, offset, position, word)?.rule;

        // Where rows cannot hold the rule, they would be guessed again for each address.
        if let (Some(gap), Some(_)) = (gap, PackedRule::new(&rule, word)) {
            self.guess_rows(scratch, FileOffset(at), &gap)?;
            if Rows::rule(&scratch.rows).holds_at(position) {
                return Ok(None);
            }
        }
        Ok(Some(rule))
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
}

/// The offsets around the wanted byte that no table covers, if rows are to be guessed for them.
fn gap(rows: &Rows) -> Option<Range<u64>> {
    let Range { start, end } = rows.wanted_code();

    (rows.rule() == PackedRule::NONE && end.wrapping_sub(start) >= SMALLEST_GAP)
        .then(|| start.wrapping_add(rows.to_offset)..end.wrapping_add(rows.to_offset))
}
