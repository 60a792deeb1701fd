// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Sequences of instructions that the kernel, C libraries and linkers are known to emit.

use core::ops::Range;

use crate::walk::arch::{Register, SP};
use crate::walk::code::arm64::decode::{decode, is_call, system_call, Effect, LEN, SVC};
use crate::walk::code::arm64::go;
use crate::walk::code::arm64::reader::CodeReader;
use crate::walk::machine::WordSize;
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::rows::Rows;
use crate::walk::rule::{Action, Cfa, Row, Rule, Saved};
use crate::walk::source::{FileOffset, Source};
use crate::walk::trace::{End, Method};

/// No entry code starts an instruction this far from its first.
pub const MAX_ENTRY_CODE: u64 = 128;

/// How long glibc's `clone` and `clone3` may be.
const CLONE_LEN: Range<u64> = 32..160;

const EXIT: u32 = system_call(93);
const SIGRETURN: u32 = system_call(139);
const CLONE: u32 = system_call(220);
const CLONE3: u32 = system_call(435);
/// `cmp x0, #0`.
const TEST_RESULT: u32 = 0xf100_001f;
/// The breakpoint that a uprobe puts in the place of an instruction.
const UPROBE: u32 = 0xd420_00a0;
/// How glibc's lazy resolver starts: `bti c; stp x8, x9, [sp, #-208]!`.
const RESOLVER: [u32; 2] = [0xd503_245f, 0xa9b3_27e8];

/// Whether the eight `bytes` before an address end in a call, or in a probe that may hide one.
pub fn ends_in_call(bytes: &[u8; 8], _: WordSize) -> bool {
    let last = (u64::from_le_bytes(*bytes) >> 32) as u32;

    last == UPROBE || is_call(last)
}

/// The rule for the instruction at `at`, if it is one of a signal trampoline's two.
pub(super) fn trampoline(code: &mut CodeReader<'_>, at: u64) -> Result<Option<Rule>, End> {
    let start = match code.word(at)? {
        SIGRETURN => at,
        SVC => at.wrapping_sub(LEN),
        _ => return Ok(None),
    };

    Ok((code.words(start)? == [SIGRETURN, SVC])
        .then_some(Rule::without_row(Method::Guess, Action::Signal)))
}

/// The rule for the return address `at`, if a runtime has planted it or has lost the way back.
pub(super) fn planted(code: &mut CodeReader<'_>, at: u64) -> Result<Option<Rule>, End> {
    let words @ [before, first, second, third] = code.words(at.wrapping_sub(LEN))?;
    let is_outermost = match [first, second, third] {
        [SIGRETURN, SVC, _] => return trampoline(code, at),
        // `clone` calls a thread's first function, and exits.
        [EXIT, SVC, _] | [_, EXIT, SVC] => is_call(before),
        _ if !is_call(before) && is_start_context([first, second, third]) => true,
        _ => return go::planted(code, at, words),
    };

    Ok(is_outermost.then_some(Rule::without_row(Method::Guess, Action::Outermost)))
}

/// Whether the jump that ends at `at` is that of a PLT's head, which has pushed two words for the
/// lazy resolver: `stp x16, x30, [sp, #-16]!`.
pub(super) fn ends_plt_head(code: &mut CodeReader<'_>, at: u64) -> Result<bool, End> {
    Ok(code.word(at.wrapping_sub(5 * LEN))? == 0xa9bf_7bf0)
}

/// Whether these start glibc's `__startcontext`: `mov x0, x19; cbnz x0`, and a jump to `exit`.
fn is_start_context([first, second, third]: [u32; 3]) -> bool {
    first == 0xaa13_03e0
        && second & 0xff00_001f == 0xb500_0000
        && matches!(decode(second), Effect::Branch(..0))
        && matches!(decode(third), Effect::Jump(_))
}

/// Whether `offset` is what the first function of a coroutine returns to.
pub fn starts_context(
    source: &mut dyn Source,
    offset: FileOffset,
    _: WordSize,
) -> Result<bool, End> {
    Ok(is_start_context(CodeReader::new(source).words(offset.0)?))
}

/// Whether `at` starts a `clone` or `clone3` system call as glibc makes it.
fn is_clone(code: &mut CodeReader<'_>, at: u64) -> Result<bool, End> {
    Ok(matches!(
        code.words(at)?,
        [CLONE | CLONE3, SVC, TEST_RESULT]
    ))
}

/// That system call, if both parent and child can be at `offset`: until its result has been tested.
pub fn clone_call(source: &mut dyn Source, offset: FileOffset) -> Result<Option<FileOffset>, End> {
    let code = &mut CodeReader::new(source);

    for call in [0, LEN, 2 * LEN].map(|back| offset.0.wrapping_sub(back)) {
        if is_clone(code, call.wrapping_sub(LEN))? {
            return Ok(Some(FileOffset(call)));
        }
    }
    Ok(None)
}

/// glibc's lazy resolver tells of what the PLT has pushed only after its landing pad.
fn mend_resolver(source: &mut dyn Source, rows: &mut Rows) -> Result<(), End> {
    let Range { start, end } = rows.code();
    let is_suspect = match rows.from(start) {
        [_, second, ..] => second.start == start.wrapping_add(LEN) && second.rule.offset() == 16,
        _ => end == start.wrapping_add(LEN),
    };

    if is_suspect && CodeReader::new(source).words(start.wrapping_add(rows.to_offset))? == RESOLVER
    {
        let row = Row {
            cfa: Cfa::at(SP, 16),
            return_address: Saved::AtCfa(-8),
            ..Row::function_entry(WordSize::Eight)
        };
        let rule = Rule::new(Method::EhFrame, &row, WordSize::Eight);

        rows.replace(
            start,
            PackedRule::new(&rule, WordSize::Eight).unwrap_or_default(),
        );
    }
    Ok(())
}

/// Takes out of a table's `rows` those that do not hold for every frame.
///
/// glibc's one row for `clone` is the parent's. It would give a new thread its creator's caller.
pub(in crate::walk) fn mark_doubts(source: &mut dyn Source, rows: &mut Rows) -> Result<(), End> {
    mend_resolver(source, rows)?;

    let (Range { start, end }, rule) = (rows.code(), rows.rule());
    let is_leaf = rule.is_kind(Kind::FromSp) && rule.offset() == 0 && rows.from(start).len() == 1;

    if !is_leaf || !CLONE_LEN.contains(&end.wrapping_sub(start)) {
        return Ok(());
    }
    let code = &mut CodeReader::new(source);

    for at in (start..end.saturating_sub(4 * LEN)).step_by(LEN as usize) {
        if is_clone(code, at.wrapping_add(rows.to_offset))? {
            rows.append(at.wrapping_add(LEN), PackedRule::NONE);
            rows.append(at.wrapping_add(4 * LEN), rule);
            break;
        }
    }
    Ok(())
}

/// What holds where a table has a long `rule` that has been marked. None is here, so that.
pub(in crate::walk) fn repair(
    _: &mut dyn Source,
    _: FileOffset,
    rule: &Rule,
    _: WordSize,
) -> Result<Rule, End> {
    Ok(*rule)
}

/// The code that a process starts with, given the file's `entry` point. It may be empty.
///
/// A library's entry point can be any function. Real entry code clears the link register, and goes
/// straight on to a call or a jump.
pub fn entry_code(
    source: &mut dyn Source,
    FileOffset(entry): FileOffset,
    _: WordSize,
) -> Result<Range<u64>, End> {
    let (code, mut clears_link) = (&mut CodeReader::new(source), false);

    for at in (entry..entry.saturating_add(MAX_ENTRY_CODE)).step_by(LEN as usize) {
        match code.effect(at)? {
            Effect::Set(Register(30), 0) => clears_link = true,
            Effect::Call | Effect::Jump(_) if clears_link => return Ok(entry..at.wrapping_add(LEN)),
            effect if effect.ends_block() || effect.saves_link() => break,
            _ => {}
        }
    }
    Ok(entry..entry)
}
