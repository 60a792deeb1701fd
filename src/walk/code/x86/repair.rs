// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Rows of tables that are wrong, and that the code can correct.
//!
//! In a function that realigns its stack, gcc goes on finding saved registers through the frame
//! pointer after the epilogue has restored them and it.

use crate::walk::arch::FP;
use crate::walk::code::x86::idioms::returns_without_frame;
use crate::walk::machine::WordSize;
use crate::walk::packed::PackedRule;
use crate::walk::rows::Rows;
use crate::walk::rule::{Action, Rule, Saved};
use crate::walk::source::{FileOffset, Source};
use crate::walk::trace::End;

/// Marks those of a table's `rows` that do not hold for every frame.
pub(in crate::walk) fn mark_doubts(_: &mut dyn Source, rows: &mut Rows) -> Result<(), End> {
    if rows.has_long() && is_realigned(&rows.long.get()) {
        rows.mark_wanted(PackedRule::CALLS_ONLY);
    }
    Ok(())
}

/// Whether `rule` is of the kind that gcc leaves in force for too long.
fn is_realigned(rule: &Rule) -> bool {
    rule.action == Action::General
        && rule.row.fp == Saved::AtRegister(FP, 0)
        && rule.row.cfa.then_load.is_none()
}

/// What holds at `offset`, where a table has a long `rule` that has been marked.
#[cold]
#[inline(never)]
pub(in crate::walk) fn repair(
    source: &mut dyn Source,
    offset: FileOffset,
    rule: &Rule,
    word: WordSize,
) -> Result<Rule, End> {
    let mut row = rule.row;

    if returns_without_frame(source, offset, word)? {
        for saved in row.callee_saved.iter_mut().chain([&mut row.fp]) {
            if matches!(saved, Saved::AtRegister(FP, _)) {
                *saved = Saved::Same;
            }
        }
    }
    Ok(Rule::new(rule.method, &row, word))
}
