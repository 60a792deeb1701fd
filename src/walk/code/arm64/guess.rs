// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Guesses the rule at one instruction of code that has no table.
//!
//! The code ahead tells, as far as the function's return. Where there is none, the code behind does,
//! from the function's start. The last resort is the frame record.

use crate::walk::arch::{FP, SP};
use crate::walk::code::arm64::ahead::{self, Ahead, Found};
use crate::walk::code::arm64::decode::{Effect, LEN};
use crate::walk::code::arm64::path::{Path, Value};
use crate::walk::code::arm64::reader::CodeReader;
use crate::walk::code::arm64::{behind, idioms};
use crate::walk::code::glance::Glance;
use crate::walk::code::guess::{Effort, Guess};
use crate::walk::code::window::{Buffer, EMPTY};
use crate::walk::machine::{Position, WordSize};
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::rule::Saved;
use crate::walk::source::{FileOffset, Source};
use crate::walk::trace::{End, Method};

/// How many instructions a glance reads.
const GLANCE: usize = 8;

/// What guessing needs that is too large for a kernel stack.
pub struct Scratch(pub(super) Ahead, pub(super) Buffer);

impl Scratch {
    /// Makes room for one guess at a time.
    pub const fn new() -> Self {
        Self(Ahead::new(), EMPTY)
    }

    /// Where the code ends that has settled the last guess.
    pub fn end(&self) -> FileOffset {
        FileOffset(self.0.end)
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

/// A rule for the frame whose address is at `offset`.
///
/// Where the code does not tell, it is the frame record's. Every error is the [`Source`]'s.
#[inline(never)]
pub fn guess(
    source: &mut dyn Source,
    Scratch(ahead, buffer): &mut Scratch,
    (FileOffset(offset), position): (FileOffset, Position),
    word: WordSize,
    effort: Effort,
) -> Result<Guess, End> {
    let (code, usual) = (
        &mut CodeReader::new(source, buffer),
        Guess::frame_pointer(word),
    );
    let origin = offset.wrapping_sub(position.lookback()) & !(LEN - 1);
    let rule = match idioms::planted(&code.around(offset)?, offset, position, word) {
        None => analyse(code, ahead, origin)?.unwrap_or(usual),
        Some(planted) => planted,
    };

    // A return address in generated code gets the frame record's rule if its function has one, since
    // runtimes move the stack pointer between frames, and that rule can be used again unchecked.
    if (effort, position) != (Effort::Generated, Position::AfterCall) || rule.fp == Saved::Same {
        return Ok(rule);
    }
    Ok(match rule.packed(word).kind() {
        Kind::FromSp
            if behind::search(code, offset, Some(true))?.is_some_and(|it| !it.has_record) =>
        {
            rule
        }
        Kind::FromSp | Kind::FromFp => usual,
        _ => rule,
    })
}

/// What the function that holds the instruction at `origin` says of it.
pub(super) fn analyse(
    code: &mut CodeReader<'_>,
    ahead: &mut Ahead,
    origin: u64,
) -> Result<Option<Guess>, End> {
    Ok(match ahead.search(code, origin)? {
        Found::Return(rule) => Some(rule),
        Found::Nothing { is_saved } => {
            behind::search(code, origin, is_saved)?.and_then(|it| it.rule)
        }
    })
}

/// The rule for the frame whose address is at `offset`, if a few instructions in a row show it.
///
/// It sees through epilogues and trampolines, and as a last resort through prologues.
#[inline(never)]
pub fn glance(
    glance: &mut Glance,
    (source, buffer): (&mut dyn Source, &mut Buffer),
    (FileOffset(offset), position): (FileOffset, Position),
    word: WordSize,
) -> Result<Option<PackedRule>, End> {
    let (code, mut path) = (&mut CodeReader::new(source, buffer), Path::new(offset));
    let is_after_call = position == Position::AfterCall;

    if is_after_call {
        path.apply(Effect::Call);
    }
    for _ in 0..GLANCE.min(glance.work_left) {
        let effect = code.effect(path.at)?;

        (path.at, glance.work_left) = (path.at.wrapping_add(LEN), glance.work_left.wrapping_sub(1));
        if let Some(rule) = ahead::returns(code, &path, effect)? {
            let may_have_record = is_after_call && rule.fp != Saved::Same;

            glance.reach = path.at.wrapping_sub(offset) as i32;
            return Ok(
                Some(rule.packed(word)).filter(|it| it.is_kind(Kind::FromSp) && !may_have_record)
            );
        }
        // Of a prologue, it is not known how much of the frame it has made already.
        let starts_frame = matches!(effect, Effect::Add(FP, SP, _)) || effect.saves_link();
        if starts_frame && path.link == Value::OWN_LINK {
            let rule =
                Some(Guess::function_entry(word).packed(word)).filter(|_| glance.is_last_resort);

            return Ok(rule.map(|it| it.with_method(Method::FramePointer)));
        }
        if effect.ends_block() || effect == Effect::Call {
            break;
        }
        path.apply(effect);
    }
    Ok(None)
}
