// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Sequences of instructions that the kernel, C libraries and linkers are known to emit.

use core::ops::Range;

use crate::walk::arch::{Register, SP};
use crate::walk::code::arm64::decode::{decode, is_call, system_call, Effect, LEN, SVC};
use crate::walk::code::arm64::go;
use crate::walk::code::arm64::reader::CodeReader;
use crate::walk::code::around::Around;
use crate::walk::code::guess::Guess;
use crate::walk::code::window::EMPTY;
use crate::walk::machine::{Position, WordSize};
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

/// The instructions from so many before an address on.
fn words<const N: usize>(code: &Around, back: usize) -> [u32; N] {
    let mut words = code
        .from(back.wrapping_mul(LEN as usize))
        .chunks_exact(LEN as usize);

    core::array::from_fn(|_| {
        (words.next().and_then(<[u8]>::first_chunk)).map_or(0, |it| u32::from_le_bytes(*it))
    })
}

/// Whether the code before an address ends in a call, or in a probe that may hide one.
pub fn follows_call(code: &Around) -> bool {
    let [last] = words(code, 1);

    last == UPROBE || is_call(last)
}

/// Not needed, since no code is taken to keep frame pointers.
pub fn changes_frame(_: &Around) -> bool {
    true
}

/// Nor is this.
pub fn call_distance(_: &Around) -> Option<i32> {
    None
}

/// A frame record does not tell its caller's stack pointer, which Go's switches of stacks need. So
/// rows are guessed for all code.
pub fn keeps_frame_pointers(_: &mut dyn Source, _: &Range<u64>, _: WordSize) -> Result<bool, End> {
    Ok(false)
}

/// The rule for the frame at `at`, if it is in a signal trampoline, or if a runtime has planted its
/// return address or has lost the way back.
pub fn planted(code: &Around, at: u64, position: Position, _: WordSize) -> Option<Guess> {
    let (before @ [.., earlier, last], after) = (words::<4>(code, 4), words(code, 0));
    let action = match (position, [earlier, last], after) {
        (_, _, [SIGRETURN, SVC, _])
        | (Position::Exact, [_, SIGRETURN], [SVC, ..])
        | (Position::AfterSyscall, [SIGRETURN, SVC], _) => Action::Signal,
        (Position::Exact | Position::AfterSyscall, ..) => return None,
        // `clone` calls a thread's first function, and exits.
        (_, _, [EXIT, SVC, _] | [_, EXIT, SVC]) if is_call(last) => Action::Outermost,
        _ if !is_call(last) && is_start_context(after) => Action::Outermost,
        _ => return go::planted(at, before, after),
    };

    Some(Guess::special(action, 0))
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
    Around::read(source, offset).map(|code| is_start_context(words(&code, 0)))
}

/// Whether `at` starts a `clone` or `clone3` system call as glibc makes it.
fn is_clone(code: &mut CodeReader<'_>, at: u64) -> Result<bool, End> {
    Ok(matches!(
        code.words(at)?,
        [CLONE | CLONE3, SVC, TEST_RESULT]
    ))
}

/// That system call, if both parent and child can be at `offset`: until its result has been tested.
#[inline(never)]
pub fn clone_call(source: &mut dyn Source, offset: FileOffset) -> Result<Option<FileOffset>, End> {
    let mut buffer = EMPTY;
    let code = &mut CodeReader::new(source, &mut buffer);

    for call in [0, LEN, 2 * LEN].map(|back| offset.0.wrapping_sub(back)) {
        if is_clone(code, call.wrapping_sub(LEN))? {
            return Ok(Some(FileOffset(call)));
        }
    }
    Ok(None)
}

/// glibc's lazy resolver tells of what the PLT has pushed only after its landing pad.
#[inline(never)]
fn mend_resolver(source: &mut dyn Source, rows: &mut Rows) -> Result<(), End> {
    let Range { start, end } = rows.code();
    let offset = FileOffset(start.wrapping_add(rows.to_offset));
    let is_suspect = match rows.from(start) {
        [_, second, ..] => second.start == start.wrapping_add(LEN) && second.rule.offset() == 16,
        _ => end == start.wrapping_add(LEN),
    };

    if is_suspect && words(&Around::read(source, offset)?, 0) == RESOLVER {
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
    let mut buffer = EMPTY;
    let code = &mut CodeReader::new(source, &mut buffer);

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
#[inline(never)]
pub fn entry_code(
    source: &mut dyn Source,
    FileOffset(entry): FileOffset,
    _: WordSize,
) -> Result<Range<u64>, End> {
    let (mut buffer, mut clears_link) = (EMPTY, false);
    let code = &mut CodeReader::new(source, &mut buffer);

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
