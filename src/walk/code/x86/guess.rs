// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Guesses the rule at one instruction of code that has no table.
//!
//! The code ahead tells, as far as the function's return. Where that is in doubt or there is none,
//! the code behind does, from the function's start. The last resort is the frame pointer.

use crate::walk::code::x86::ahead::Ahead;
use crate::walk::code::x86::behind::Behind;
use crate::walk::code::x86::layout::pops_fp_last;
use crate::walk::code::x86::planted;
use crate::walk::code::x86::reader::{CodeReader, MAX_WORK};
use crate::walk::machine::{Position, WordSize};
use crate::walk::rule::{Action, Rule, Saved};
use crate::walk::source::{FileOffset, Source};
use crate::walk::trace::End;

/// How far back a function's start is looked for: in most functions, in large ones, and at most.
const NEAR: u64 = 1 << 8;
const FAR: u64 = 1 << 12;
const FARTHEST: u64 = 1 << 14;

/// What guessing needs that is too large for a kernel stack.
pub struct Scratch {
    pub(super) ahead: Ahead,
    behind: Behind,
}

impl Scratch {
    /// Makes room for one guess at a time.
    pub const fn new() -> Self {
        Self {
            ahead: Ahead::new(),
            behind: Behind::new(),
        }
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

/// A rule for the frame whose address is at `offset` of `source`.
///
/// Where the code does not tell, it is [`Rule::frame_pointer`]. Every error is the [`Source`]'s.
#[inline(never)]
pub fn guess(
    source: &mut dyn Source,
    scratch: &mut Scratch,
    FileOffset(origin): FileOffset,
    position: Position,
    word: WordSize,
) -> Result<Rule, End> {
    let code = &mut CodeReader::new(source, word);

    if let Some(rule) = planted::rule(&code.around(origin)?, origin, position, word) {
        return Ok(rule);
    }
    scratch.ahead.known.clear();
    let ahead = scratch
        .ahead
        .search(code, origin, position == Position::AfterCall)?;
    let found = match settle(code, scratch, origin, &ahead)? {
        Some(found) if pops_fp_last(&found, word) => {
            frame_pointer(code, scratch, origin, &found)?.or(Some(found))
        }
        found => found,
    };

    Ok(found.unwrap_or(Rule::frame_pointer(word)))
}

/// The rule at `origin`. The code behind it is asked if the search ahead has not `found` a sure one.
pub(super) fn settle(
    code: &mut CodeReader<'_>,
    Scratch { ahead, behind }: &mut Scratch,
    origin: u64,
    found: &Option<(Rule, bool)>,
) -> Result<Option<Rule>, End> {
    let doubtful = match found {
        Some((rule, true)) => return Ok(Some(*rule)),
        found => found.as_ref().map(|(rule, _)| rule),
    };

    // The farthest search is too expensive for a rule in doubt, or after much other work.
    for reach in [FAR, FARTHEST] {
        if reach == FARTHEST && (doubtful.is_some() || code.work() >= MAX_WORK / 2) {
            break;
        }
        if let Some(rule) = behind.search(code, ahead, origin, (reach, doubtful))? {
            return Ok(Some(rule));
        }
    }
    Ok(doubtful.copied())
}

/// The frame pointer's rule, if the function that [`settle`] has `found` a rule in has set one up.
///
/// Its epilogue may be the same either way. The frame pointer is then the better guide, since
/// runtimes move the stack pointer between frames.
fn frame_pointer(
    code: &mut CodeReader<'_>,
    Scratch { ahead, behind }: &mut Scratch,
    origin: u64,
    found: &Rule,
) -> Result<Option<Rule>, End> {
    let mut from_start = |reach| behind.search(code, ahead, origin, (reach, Some(found)));
    let other = match from_start(NEAR)?.filter(|it| it.row.fp != Saved::Same) {
        None => from_start(FAR)?,
        near => near,
    };

    Ok(other.filter(|it| it.action == Action::FromFp))
}
