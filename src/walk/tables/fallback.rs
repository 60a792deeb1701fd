// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rule of one frame of a file: its table's, or else one that is guessed from the code.
//!
//! A stretch of code that keeps frame pointers gets one row. Other code gets rows for a few
//! functions at a time. Both depend on the file's bytes alone, and not on where a thread stopped.

use core::ops::Range;

use crate::walk::code::{self, Effort};
use crate::walk::long::LongRule;
use crate::walk::machine::{Position, WordSize};
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::rows::Rows;
use crate::walk::rule::{Action, Row, Rule};
use crate::walk::source::FileOffset;
use crate::walk::tables::compile::{Compiler, Scratch};
use crate::walk::trace::{End, Method};

/// Rows are guessed for so much code at a time.
const GUESSED: u64 = 512;
/// Whether code keeps frame pointers is judged for so much at a time.
const JUDGED: u64 = 1 << 17;
/// No rows are guessed for less code than this between two functions. It is nearly always padding.
const SMALLEST_GAP: u64 = 32;

/// How much is guessed for a frame that no table covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guessing {
    /// The rule for its address alone, which is cheapest.
    Point,
    /// Rows for the code around it.
    Rows,
    /// A point that takes the place of [`PackedRule::FRAMED`].
    FinerPoint,
    /// Rows that do.
    FinerRows,
}

/// What was compiled for one frame.
pub struct Compiled<'a> {
    /// The frame's rule, which is never [`PackedRule::NONE`].
    pub rule: PackedRule,
    /// What it stands for, if it is long.
    pub long: &'a LongRule,
    /// The rows around the frame, if any were found.
    pub rows: Option<&'a Rows>,
    /// Whether the rule is none of theirs, and holds for this frame address alone.
    pub is_point: bool,
}

/// The part of `gap` that lies in the same aligned block of `size` as `offset`.
fn block(offset: u64, size: u64, gap: &Range<u64>) -> Range<u64> {
    let start = offset & size.wrapping_neg();

    start.max(gap.start)..start.saturating_add(size).min(gap.end)
}

/// Starts guessed rows, which count in offsets and not in addresses.
fn begin(rows: &mut Rows, offset: u64, code: Range<u64>) -> &mut Rows {
    rows.begin(offset, code);
    rows.to_offset = 0;
    rows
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
            if !self.framed_row(scratch, offset.0, &gap)? {
                self.sweep(scratch, offset.0, &gap, Effort::Ahead)?;
            }
        }
        Ok(Some(&scratch.rows))
    }

    /// Makes one row of the stretch of `gap` around `offset`, if that keeps frame pointers.
    #[inline(never)]
    fn framed_row(
        &mut self,
        scratch: &mut Scratch,
        offset: u64,
        gap: &Range<u64>,
    ) -> Result<bool, End> {
        let (stretch, serial) = (block(offset, JUDGED, gap), self.source.serial());
        // A stretch that the gap cuts short is judged together with its neighbour.
        let start = stretch
            .start
            .min(gap.end.saturating_sub(JUDGED))
            .max(gap.start);

        if serial.is_none() || (scratch.verdict.0, scratch.verdict.1) != (serial, start) {
            let judged = start..start.saturating_add(JUDGED).min(gap.end);

            scratch.verdict = (
                serial,
                start,
                code::keeps_frame_pointers(self.source, &judged, self.tables.word())?,
            );
        }
        if scratch.verdict.2 {
            begin(&mut scratch.rows, offset, stretch).set_all(PackedRule::FRAMED);
        }
        Ok(scratch.verdict.2)
    }

    /// Guesses the rows around `offset`, which lies in `gap`.
    #[inline(always)]
    fn sweep(
        &mut self,
        scratch: &mut Scratch,
        offset: u64,
        gap: &Range<u64>,
        effort: Effort,
    ) -> Result<(), End> {
        let code = block(offset, GUESSED, gap);
        let (entry, word) = (self.entry_code(&code)?, self.tables.word());

        code::sweep(
            self.source,
            &mut scratch.code,
            word,
            (gap, &entry),
            effort,
            begin(&mut scratch.rows, offset, code),
        )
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
    #[inline(always)]
    pub fn frame(
        mut self,
        scratch: &mut Scratch,
        offset: FileOffset,
        position: Position,
        word: WordSize,
        guessing: impl Fn() -> Guessing,
    ) -> Result<Compiled<'_>, End> {
        let at = offset.0.wrapping_sub(position.lookback());
        // Any process can run any file with either word size, but its rows hold for its own alone.
        let rows = match word == self.tables.word() {
            true => self.rows(scratch, FileOffset(at))?,
            false => None,
        };
        let (mut rule, gap) = (
            rows.map_or(PackedRule::NONE, Rows::rule),
            rows.and_then(gap),
        );
        let (mut has_rows, mut is_point) = (true, false);

        if !rule.holds_at(position) {
            let known = self.known_rule(scratch, (offset, position), word, rule)?;
            let guessing = guessing();
            let effort = match guessing {
                Guessing::FinerPoint | Guessing::FinerRows => Effort::Framed,
                _ => Effort::File,
            };

            has_rows = match (gap.filter(|_| known.is_none()), guessing) {
                (None, _) | (_, Guessing::Point | Guessing::FinerPoint) => false,
                (Some(gap), Guessing::Rows) if self.framed_row(scratch, at, &gap)? => true,
                // A function has few return addresses, and their points cost less than its rows.
                (_, Guessing::Rows) if position == Position::AfterCall => false,
                (Some(gap), _) => self.sweep(scratch, at, &gap, effort).map(|()| true)?,
            };
            rule = Rows::rule(&scratch.rows);
            is_point = !(has_rows && rule.holds_at(position));
            if is_point {
                let (code, long) = (&mut scratch.code, &mut scratch.rows.long);

                rule = match known {
                    Some(rule) => rule,
                    None => code::guess(self.source, code, (offset, position), word, effort)?
                        .keep(long, word)?,
                };
            }
            if effort == Effort::Framed {
                Rows::mark_framed(&mut scratch.rows);
                rule = rule.with_marks(PackedRule::IN_FRAMED);
            }
        }
        let rows: &Rows = &scratch.rows;

        Ok(Compiled {
            rule,
            long: &rows.long,
            rows: has_rows.then_some(rows),
            is_point,
        })
    }

    /// The rule for code that toolchains leave out of their tables or get wrong there.
    ///
    /// `row` is what the table has, which does not hold for this frame.
    #[inline(always)]
    fn known_rule(
        &mut self,
        scratch: &mut Scratch,
        (offset, position): (FileOffset, Position),
        word: WordSize,
        row: PackedRule,
    ) -> Result<Option<PackedRule>, End> {
        let at = offset.0.wrapping_sub(position.lookback());

        if row.is_kind(Kind::Long) {
            return self.repair(&mut scratch.rows.long, offset, word).map(Some);
        }
        // The file's own header says so, which is as good as a table.
        if self.entry_code(&(at..at.saturating_add(1)))?.contains(&at) {
            return Ok(Some(PackedRule::outermost(Method::EhFrame)));
        }
        // Around `clone`, one row cannot describe both the parent and the child, so glibc has none.
        let call = match (position, word) {
            (Position::AfterCall, _) | (_, WordSize::Four) => None,
            _ => code::clone_call(self.source, offset)?,
        };
        let Some(call) = call else {
            return Ok(None);
        };
        let before = self
            .rows(scratch, FileOffset(call.0.wrapping_sub(1)))?
            .map(Rows::rule);

        around_clone(
            before.unwrap_or_default(),
            call == offset,
            &mut scratch.rows.long,
        )
    }

    #[inline(never)]
    fn repair(
        &mut self,
        long: &mut LongRule,
        offset: FileOffset,
        word: WordSize,
    ) -> Result<PackedRule, End> {
        long.pack(&code::repair(self.source, offset, &long.get(), word)?, word)
    }
}

/// The rule at a `clone` system call or just past it, given the rule `before` it.
#[inline(never)]
fn around_clone(
    before: PackedRule,
    is_at_call: bool,
    long: &mut LongRule,
) -> Result<Option<PackedRule>, End> {
    let word = WordSize::Eight;
    let is_leaf =
        |it: &Rule| it.action == Action::FromSp && it.row.cfa == Row::function_entry(word).cfa;

    match before.unpack().filter(is_leaf) {
        Some(_) if is_at_call => Ok(Some(before)),
        Some(rule) => long
            .pack(&Rule::without_row(rule.method, Action::AfterClone), word)
            .map(Some),
        None => Ok(None),
    }
}

/// The offsets around the wanted byte that no table covers, if rows are to be guessed for them.
#[inline(never)]
fn gap(rows: &Rows) -> Option<Range<u64>> {
    let Range { start, end } = (rows.rule() == PackedRule::NONE).then(|| rows.wanted_code())?;

    (end.wrapping_sub(start) >= SMALLEST_GAP)
        .then(|| start.wrapping_add(rows.to_offset)..end.wrapping_add(rows.to_offset))
}
