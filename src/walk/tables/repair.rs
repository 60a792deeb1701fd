// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Makes up for what toolchains are known to get wrong or to leave out.

use crate::walk::arch::FP;
use crate::walk::code;
use crate::walk::machine::{Position, WordSize};
use crate::walk::rule::{Action, Row, Rule, Saved};
use crate::walk::source::{FileOffset, Source};
use crate::walk::tables::{sframe, unless_damaged};
use crate::walk::tables::{IndexEntry, Place, Scratch, Tables};
use crate::walk::trace::{End, Method};

impl Tables {
    /// SFrame's rule, or that of `.eh_frame` where SFrame has none that holds.
    pub(super) fn find(
        &self,
        source: &mut dyn Source,
        index: &[IndexEntry],
        scratch: &mut Scratch,
        place: &Place,
    ) -> Result<Option<Rule>, End> {
        let found = match self.sframe_row(source, index, place) {
            Ok(Some(found)) => found,
            Ok(None) => return self.eh_frame_rule(source, index, scratch, place),
            Err(End::BadTable) => {
                let rule = self.eh_frame_rule(source, index, scratch, place)?;
                return rule.ok_or(End::BadTable).map(Some);
            }
            Err(end) => return Err(end),
        };
        let rule = found.rule();

        if found.trust == sframe::Trust::Sound {
            return Ok(Some(rule));
        }
        let other = unless_damaged(self.eh_frame_rule(source, index, scratch, place))?;
        Ok(match other.flatten() {
            Some(other) if !agree(&rule, &other) => Some(other),
            None if found.trust == sframe::Trust::Wrong => None,
            _ => Some(rule),
        })
    }

    /// The rule for the code that a process starts with, if `offset` is in it.
    pub fn entry_rule(
        &self,
        source: &mut dyn Source,
        offset: FileOffset,
        position: Position,
        word: WordSize,
    ) -> Result<Option<Rule>, End> {
        let instruction = FileOffset(offset.0.wrapping_sub(position.lookback()));
        let Some(entry) = self.entry else {
            return Ok(None);
        };

        // The file's own header says so, which is as good as a table.
        Ok(code::in_entry_code(source, entry, instruction, word)?
            .then_some(Rule::without_row(Method::EhFrame, Action::Outermost)))
    }

    /// The rule for code that C libraries leave out of their tables on purpose.
    pub(super) fn fill_gap(
        &self,
        source: &mut dyn Source,
        index: &[IndexEntry],
        scratch: &mut Scratch,
        offset: FileOffset,
        position: Position,
    ) -> Result<Option<Rule>, End> {
        if let Some(rule) = self.entry_rule(source, offset, position, WordSize::Eight)? {
            return Ok(Some(rule));
        }
        match position {
            Position::AfterCall => Ok(None),
            _ => self.after_clone(source, index, scratch, offset),
        }
    }

    /// Around `clone`, one row cannot describe both the parent and the child, so glibc has none.
    fn after_clone(
        &self,
        source: &mut dyn Source,
        index: &[IndexEntry],
        scratch: &mut Scratch,
        offset: FileOffset,
    ) -> Result<Option<Rule>, End> {
        let Some(call) = code::clone_call(source, offset)? else {
            return Ok(None);
        };
        let Some(before) = self.place(call, Position::AfterCall) else {
            return Ok(None);
        };
        let entry = Row::function_entry(WordSize::Eight);

        Ok(match self.find(source, index, scratch, &before)? {
            Some(rule) if rule.action() != Action::FromSp || rule.row().cfa != entry.cfa => None,
            Some(rule) if call != offset => {
                Some(Rule::without_row(rule.method(), Action::AfterClone))
            }
            rule => rule,
        })
    }
}

/// Whether two rules agree on all that SFrame can say.
fn agree(a: &Rule, b: &Rule) -> bool {
    let said = |rule: &Rule| {
        let row = rule.row();
        (rule.action(), row.cfa, row.return_address, row.fp)
    };

    said(a) == said(b)
}

/// In a function that realigns its stack, gcc goes on finding saved registers through the frame
/// pointer after the epilogue has restored them and it.
pub(super) fn realigned_epilogue(
    rule: Rule,
    source: &mut dyn Source,
    offset: FileOffset,
) -> Result<Rule, End> {
    if rule.action() != Action::General {
        return Ok(rule);
    }
    let mut row = rule.row();

    if row.fp != Saved::AtRegister(FP, 0)
        || row.cfa.then_load.is_some()
        || !code::returns_without_frame(source, offset)?
    {
        return Ok(rule);
    }
    for saved in row.callee_saved.iter_mut().chain([&mut row.fp]) {
        if matches!(saved, Saved::AtRegister(FP, _)) {
            *saved = Saved::Same;
        }
    }
    Ok(Rule::new(rule.method(), &row, WordSize::Eight))
}
