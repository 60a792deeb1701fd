// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What every format yields: the rules of a stretch of code, each from where its row starts.

use core::ops::{ControlFlow, Range};

use crate::walk::long::LongRule;
use crate::walk::packed::{Kind, PackedRule};

/// One row. It ends where the next one starts.
#[derive(Clone, Copy)]
pub struct PackedRow {
    /// Its first byte of code.
    pub start: u64,
    /// Its rule.
    pub rule: PackedRule,
}

/// The rows around one byte of code, the *wanted* one.
///
/// Formats count in the addresses that the file was linked at. Only the row of the wanted byte can
/// have a long rule, so the rows end before any other such row.
///
/// The buffer has a fixed size. A function with more rows is compiled in several stretches.
pub struct Rows<T: ?Sized = [PackedRow]> {
    wanted: u64,
    /// The code that the rows are good for. The first rows may start before it.
    code: Range<u64>,
    len: usize,
    /// The rule of the wanted byte, once the rows are finished.
    rule: PackedRule,
    /// Added to an address of the code, it gives the offset in the file.
    pub to_offset: u64,
    /// What the wanted row's rule stands for, if that is [`PackedRule::LONG`].
    pub long: LongRule,
    rows: T,
}

impl<const N: usize> Rows<[PackedRow; N]> {
    pub(super) const fn new() -> Self {
        const UNUSED: PackedRow = PackedRow {
            start: 0,
            rule: PackedRule::NONE,
        };

        Self {
            wanted: 0,
            code: 0..0,
            len: 0,
            rule: PackedRule::NONE,
            rows: [UNUSED; N],
            to_offset: 0,
            long: LongRule::new(),
        }
    }
}

impl Rows {
    /// Starts again, with no rows. `code` contains `wanted`.
    pub(super) fn begin(&mut self, wanted: u64, code: Range<u64>) {
        (self.wanted, self.code, self.len) = (wanted, code, 0);
        self.rule = PackedRule::NONE;
        self.long.clear();
    }

    /// The byte of code that the rows were compiled for.
    pub fn wanted(&self) -> u64 {
        self.wanted
    }

    /// The code that the rows cover. It contains the wanted byte.
    pub fn code(&self) -> Range<u64> {
        self.code.clone()
    }

    /// Narrows the code, but never so far that the wanted byte is left out.
    pub(super) fn limit(&mut self, code: &Range<u64>) {
        self.code.start = self.code.start.max(code.start.min(self.wanted));
        self.code.end = (self.code.end).min(code.end.max(self.wanted.saturating_add(1)));
    }

    /// Narrows the code to a function's, or else to the wanted byte's side of it. True for the first.
    pub(super) fn limit_to_function(&mut self, code: &Range<u64>) -> bool {
        match self.wanted {
            wanted if code.contains(&wanted) => self.limit(code),
            wanted if wanted < code.start => self.limit(&(0..code.start)),
            _ => self.limit(&(code.end..u64::MAX)),
        }
        code.contains(&self.wanted)
    }

    /// Ends the rows at `end`, if that is past the wanted byte.
    pub(super) fn end_at(&mut self, end: u64) -> ControlFlow<()> {
        if end <= self.wanted {
            return ControlFlow::Continue(());
        }
        self.code.end = self.code.end.min(end);
        ControlFlow::Break(())
    }

    /// Drops the rows so far, all of which end before the wanted byte.
    pub(super) fn clear(&mut self) {
        self.len = 0;
    }

    /// The room that no row has taken yet. [`Rows::took`] says how much of it was filled.
    #[cfg(CONFIG_USTACK_EH_FRAME)]
    pub(super) fn room(&mut self) -> &mut [PackedRow] {
        self.rows.get_mut(self.len..).unwrap_or_default()
    }

    #[cfg(CONFIG_USTACK_EH_FRAME)]
    pub(super) fn took(&mut self, rows: usize) {
        self.len = self.len.wrapping_add(rows);
    }

    /// Adds a row, which starts after the last. Breaks if there is no room, and the wanted row is in.
    pub(super) fn push(&mut self, start: u64, rule: PackedRule) -> ControlFlow<()> {
        let (len, row) = (self.len, PackedRow { start, rule });

        match self.rows.get_mut(len) {
            Some(place) => (*place, self.len) = (row, len.wrapping_add(1)),
            None => {
                self.end_at(start)?;
                self.set_first(row);
            }
        }
        ControlFlow::Continue(())
    }

    /// Adds the row for `code`, which follows that of the last. Breaks once no more can be added.
    pub(super) fn add(&mut self, code: &Range<u64>, rule: PackedRule) -> ControlFlow<()> {
        if rule.kind() == Kind::Long && !code.contains(&self.wanted) {
            self.end_at(code.start)?;
            self.clear();
        } else {
            self.push(code.start, rule)?;
        }
        match code.end < self.code.end {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    }

    /// Makes `rule` hold from `start` on, in place of any rows there.
    pub(super) fn append(&mut self, start: u64, rule: PackedRule) {
        let last = |rows: &Self| rows.rows.get(rows.len.wrapping_sub(1)).copied();

        while last(self).is_some_and(|row| row.start >= start) {
            self.len = self.len.wrapping_sub(1);
        }
        if last(self).is_none_or(|row| row.rule != rule) {
            let _ = self.push(start, rule);
        }
        if start <= self.wanted {
            self.rule = rule;
        }
    }

    /// Marks each rule as one of code that keeps frame pointers.
    pub(super) fn mark_framed(&mut self) {
        for PackedRow { rule, .. } in self.rows.iter_mut().take(self.len) {
            *rule = match *rule {
                PackedRule::NONE => PackedRule::FRAMED,
                rule => rule.with_marks(PackedRule::IN_FRAMED),
            };
        }
    }

    /// Makes `rule` that of the only row.
    pub(super) fn set_all(&mut self, rule: PackedRule) {
        let start = self.code.start;

        self.set_first(PackedRow { start, rule });
        self.rule = rule;
    }

    fn set_first(&mut self, row: PackedRow) {
        if let Some(first) = self.rows.first_mut() {
            (*first, self.len) = (row, 1);
        }
    }

    /// Completes the rows, at least one of which starts at or before the wanted byte.
    pub(super) fn finish(&mut self) {
        let start = self.rows.first().map_or(0, |first| first.start);

        self.limit(&(start..u64::MAX));
        self.rule = (self.from(self.wanted).first()).map_or(PackedRule::NONE, |row| row.rule);
    }

    /// The rows from that of the byte `at` on.
    pub fn from(&self, at: u64) -> &[PackedRow] {
        let rows = self.rows.get(..self.len).unwrap_or_default();
        let before = match rows {
            [_, second, ..] if second.start <= at => rows.partition_point(|row| row.start <= at),
            _ => 0,
        };

        rows.get(before.saturating_sub(1)..).unwrap_or_default()
    }

    /// The code of the wanted byte's row.
    pub(super) fn wanted_code(&self) -> Range<u64> {
        let rows = self.from(self.wanted);
        let start = |index: usize| rows.get(index).map(|row| row.start);

        start(0).unwrap_or(0).max(self.code.start)..start(1).unwrap_or(u64::MAX).min(self.code.end)
    }

    /// The rule of the wanted byte.
    pub fn rule(&self) -> PackedRule {
        self.rule
    }

    /// Replaces the rule of the row that holds the byte `at`.
    #[cfg(CONFIG_USTACK_MACHINE_CODE)]
    pub(super) fn replace(&mut self, at: u64, rule: PackedRule) {
        let place = self.len.wrapping_sub(self.from(at).len());

        if let Some(row) = self.rows.get_mut(place) {
            row.rule = rule;
        }
        self.finish();
    }
}

#[cfg(CONFIG_USTACK_MACHINE_CODE)]
#[cfg(not(any(target_arch = "aarch64", CONFIG_ARM64)))]
impl Rows {
    /// Whether the rule of the wanted byte is a long one.
    pub(super) fn has_long(&self) -> bool {
        self.rule.kind() == Kind::Long
    }

    /// Sets a mark on the rule of the wanted byte.
    pub(super) fn mark_wanted(&mut self, mark: u64) {
        self.replace(self.wanted, self.rule.with_marks(mark));
    }
}
