// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Guesses the rule at one instruction of code that has no table.
//!
//! The code ahead tells, as far as the function's return. Where that is in doubt or there is none,
//! the code behind does, from the function's start. The last resort is the frame pointer.

use crate::walk::code::guess::{Effort, Guess};
use crate::walk::code::window::{Buffer, EMPTY, VIEW};
use crate::walk::code::x86::ahead::Ahead;
use crate::walk::code::x86::behind::Behind;
use crate::walk::code::x86::layout::Layout;
use crate::walk::code::x86::planted;
use crate::walk::code::x86::reader::{CodeReader, MAX_WORK};
use crate::walk::machine::{Position, WordSize};
use crate::walk::source::{FileOffset, Source};
use crate::walk::trace::End;

/// How far back a function's start is looked for: in most functions, in large ones, and at most.
const NEAR: u64 = 1 << 8;
const FAR: u64 = 1 << 12;
const FARTHEST: u64 = 1 << 14;
pub(super) const FAR_REACHES: [u64; 2] = [FAR, FARTHEST];

/// What guessing needs that is too large for a kernel stack.
pub struct Scratch {
    pub(super) ahead: Ahead,
    pub(super) behind: Behind,
    pub(super) buffer: Buffer,
}

impl Scratch {
    /// Makes room for one guess at a time.
    pub const fn new() -> Self {
        Self {
            ahead: Ahead::new(),
            behind: Behind::new(),
            buffer: EMPTY,
        }
    }

    /// Where the code ends that has settled the last guess.
    pub fn end(&self) -> FileOffset {
        FileOffset(self.ahead.end)
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

/// A rule for the frame whose address is at `origin`.
///
/// Where the code does not tell, it is the frame pointer's. Every error is the [`Source`]'s.
#[inline(never)]
pub fn guess(
    source: &mut dyn Source,
    Scratch {
        ahead,
        behind,
        buffer,
    }: &mut Scratch,
    (FileOffset(origin), position): (FileOffset, Position),
    word: WordSize,
    effort: Effort,
) -> Result<Guess, End> {
    let (code, usual) = (
        &mut CodeReader::new(source, buffer, word),
        Guess::frame_pointer(word),
    );

    if let Some(planted) = planted::rule(&code.around(origin)?, origin, position, word) {
        return Ok(planted);
    }
    code.most = if effort >= Effort::File {
        MAX_WORK
    } else {
        MAX_WORK / 2
    };
    // A thread goes on after a breakpoint that is a part of its code.
    let is_breakpoint = matches!(code.bytes(origin)?, [0xcc, next, ..] if *next != 0xcc);
    let origin = origin.wrapping_add((is_breakpoint && position == Position::Exact).into());

    ahead.known.clear();
    ahead.search(code, origin, position == Position::AfterCall)?;
    if effort != Effort::Generated || ahead.found.is_none() {
        // A JIT compiler's functions are small, and its interpreter has none to be found.
        let reaches = match effort {
            Effort::Generated => [NEAR, 4 * NEAR],
            _ => FAR_REACHES,
        };

        settle(code, (ahead, behind), origin, reaches)?;
    }
    let Some((found, _)) = &ahead.found else {
        return Ok(usual);
    };
    // An epilogue that pops the frame pointer last need not show whether one is set up. If so, that
    // is the better guide, since runtimes move the stack pointer between frames.
    if effort == Effort::File
        && found.fp == usual.fp
        && Layout::of(found).is_some_and(|it| it.fp.is_none())
    {
        for reach in [NEAR, FAR] {
            match behind.search(code, ahead, origin, reach)? {
                Some(layout) if layout.fp.is_some() => return Ok(layout.guess(word)),
                Some(layout) if layout.saved_fp.is_some() => break,
                _ => {}
            }
        }
    }
    Ok(*found)
}

/// Asks the code behind `origin`, if the search ahead has not found a rule that is beyond doubt.
#[inline(always)]
pub(super) fn settle(
    code: &mut CodeReader<'_>,
    (ahead, behind): (&mut Ahead, &mut Behind),
    origin: u64,
    reaches: [u64; 2],
) -> Result<(), End> {
    for reach in reaches {
        // The farthest search is too expensive for a rule in doubt, or after much other work.
        let is_dear =
            ahead.found.is_some() || code.work() >= MAX_WORK / 2 || code.most <= MAX_WORK / 2;

        if matches!(ahead.found, Some((_, true))) || (reach == FARTHEST && is_dear) {
            break;
        }
        if let Some(layout) = behind.search(code, ahead, origin, reach)? {
            ahead.found = Some((layout.guess(code.word), true));
            ahead.end = behind.start.wrapping_add(VIEW as u64);
        }
    }
    Ok(())
}
