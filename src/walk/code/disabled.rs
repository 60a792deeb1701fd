// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Stands in for the readers of machine code, without `CONFIG_USTACK_MACHINE_CODE`.
//!
//! Code that has no table is then walked by frame pointer, and tables are believed as they are.

#![expect(missing_docs, reason = "the real functions have them")]

use core::ops::Range;

use crate::walk::code::around::Around;
use crate::walk::code::glance::Glance;
use crate::walk::code::guess::{Effort, Guess};
use crate::walk::code::window::Buffer;
use crate::walk::machine::{Position, WordSize};
use crate::walk::packed::PackedRule;
use crate::walk::rows::Rows;
use crate::walk::rule::Rule;
use crate::walk::source::{FileOffset, Source};
use crate::walk::trace::End;

type Code<'a> = &'a mut dyn Source;
type Result<T> = core::result::Result<T, End>;

pub const MAX_ENTRY_CODE: u64 = 0;

#[derive(Default)]
pub struct Scratch;

impl Scratch {
    pub const fn new() -> Self {
        Self
    }

    pub fn end(&self) -> FileOffset {
        FileOffset(0)
    }
}

pub fn follows_call(_: &Around) -> bool {
    true
}

pub fn changes_frame(_: &Around) -> bool {
    false
}

pub use changes_frame as returns_at_once;

pub fn call_distance(_: &Around) -> Option<i32> {
    None
}

pub fn planted(_: &Around, _: u64, _: Position, _: WordSize) -> Option<Guess> {
    None
}

pub fn glance(
    _: &mut Glance,
    _: (Code<'_>, &mut Buffer),
    _: (FileOffset, Position),
    word: WordSize,
) -> Result<Option<PackedRule>> {
    Ok(Some(PackedRule::frame_pointer(word)))
}

pub fn guess(
    _: Code<'_>,
    _: &mut Scratch,
    _: (FileOffset, Position),
    word: WordSize,
    _: Effort,
) -> Result<Guess> {
    Ok(Guess::frame_pointer(word))
}

pub fn keeps_frame_pointers(_: Code<'_>, _: &Range<u64>, _: WordSize) -> Result<bool> {
    Ok(false)
}

pub fn sweep(
    _: Code<'_>,
    _: &mut Scratch,
    word: WordSize,
    _: (&Range<u64>, &Range<u64>),
    _: Effort,
    rows: &mut Rows,
) -> Result<()> {
    rows.set_all(PackedRule::frame_pointer(word));
    Ok(())
}

pub fn entry_code(_: Code<'_>, _: FileOffset, _: WordSize) -> Result<Range<u64>> {
    Ok(0..0)
}

pub fn clone_call(_: Code<'_>, _: FileOffset) -> Result<Option<FileOffset>> {
    Ok(None)
}

pub fn starts_context(_: Code<'_>, _: FileOffset, _: WordSize) -> Result<bool> {
    Ok(false)
}

pub fn mark_doubts(_: Code<'_>, _: &mut Rows) -> Result<()> {
    Ok(())
}

pub fn repair(_: Code<'_>, _: FileOffset, rule: &Rule, _: WordSize) -> Result<Rule> {
    Ok(*rule)
}
