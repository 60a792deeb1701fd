// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Guesses the rule at one instruction of code that has no table.
//!
//! The code ahead tells, as far as the function's return. Where there is none, the code behind does,
//! from the function's start. The last resort is the frame record.

use crate::walk::arch::{FP, SP};
use crate::walk::code::arm64::ahead::{self, Ahead, Found};
use crate::walk::code::arm64::decode::{Effect, LEN};
use crate::walk::code::arm64::path::{Path, Value};
use crate::walk::code::arm64::reader::{CodeReader, MAX_WORK};
use crate::walk::code::arm64::{behind, idioms};
use crate::walk::code::glance::Glance;
use crate::walk::code::guess::{Effort, Guess};
use crate::walk::code::window::{Buffer, EMPTY};
use crate::walk::machine::{Position, WordSize};
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::source::{FileOffset, Source};
use crate::walk::trace::{End, Method};

/// How many instructions a glance reads.
const GLANCE: usize = 512;
/// After so many jumps backward, its path is taken to be in a loop that it cannot leave.
const MAX_BACKWARD_JUMPS: u8 = 2;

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
    let code = &mut CodeReader::new(source, buffer);
    let origin = offset.wrapping_sub(position.lookback()) & !(LEN - 1);

    Ok(
        match idioms::planted(&code.around(offset)?, offset, position, word) {
            None => analyse(code, ahead, origin, effort)?.unwrap_or(Guess::frame_pointer(word)),
            Some(planted) => planted,
        },
    )
}

/// What the function that holds the instruction at `origin` says of it.
pub(super) fn analyse(
    code: &mut CodeReader<'_>,
    ahead: &mut Ahead,
    origin: u64,
    effort: Effort,
) -> Result<Option<Guess>, End> {
    // A JIT compiler's functions are small, and its interpreter has none to be found.
    let (most_work, reach) = match effort {
        Effort::Generated => (MAX_WORK / 4, 1 << 11),
        _ => (MAX_WORK, 1 << 15),
    };

    match ahead.search(code, origin, most_work)? {
        Found::Return(rule) => Ok(Some(rule)),
        Found::Nothing { is_saved } => behind::search(code, origin, is_saved, reach),
    }
}

/// The rule for the frame whose address is at `offset`, if one path through the code shows it.
#[inline(never)]
pub fn glance(
    glance: &mut Glance,
    (source, buffer): (&mut dyn Source, &mut Buffer),
    (FileOffset(offset), position): (FileOffset, Position),
    word: WordSize,
) -> Result<Option<PackedRule>, End> {
    let (code, mut path) = (&mut CodeReader::new(source, buffer), Path::new(offset));
    let (limit, mut backward_jumps) = (glance.work_left.min(GLANCE), 0u8);

    if position == Position::AfterCall {
        path.apply(Effect::Call);
    }
    let rule = loop {
        if code.work() >= limit {
            break None;
        }
        let (watched, is_untouched) = (path.watched(), path.fp == Value::OWN_FP);
        let effect = code.skip(&mut path.at, watched, limit)?;
        let has_record = is_untouched && glance.fp_has_record;

        if let Some(rule) = ahead::returns(code, &path, effect)? {
            // Unlike the frame record's rule, this one tells the caller's stack pointer.
            break Some(rule.packed(word))
                .filter(|&it| it.is_kind(Kind::FromSp) || it == PackedRule::FRAME_POINTER);
        }
        match effect {
            _ if has_record && effect.uses_fp() => break Some(PackedRule::FRAME_POINTER),
            _ if path.link == Value::OWN_LINK
                && (matches!(effect, Effect::Add(FP, SP, _)) || effect.saves_link()) =>
            {
                break in_prologue(glance, &path, effect, word)
            }
            _ if effect.starts_function() && path.link == Value::Unknown => break None,
            Effect::Jump(distance) if backward_jumps < MAX_BACKWARD_JUMPS => {
                path.at = path
                    .at
                    .wrapping_sub(LEN)
                    .wrapping_add_signed(distance.into());
                path.sp_at_jump = path.sp_at_jump.or(Some(path.sp));
                backward_jumps = backward_jumps.wrapping_add((distance < 0).into());
            }
            // An interpreter goes from one handler to the next like this.
            Effect::JumpTo(_) => break has_record.then_some(PackedRule::FRAME_POINTER),
            _ if effect.ends_block() => break None,
            _ => path.apply(effect),
        }
    };

    glance.reach = path.at.wrapping_sub(offset) as i32;
    glance.work_left = glance.work_left.saturating_sub(code.work());
    Ok(rule)
}

/// The rule of a glance that has come to this `effect` of a prologue.
fn in_prologue(glance: &Glance, path: &Path, effect: Effect, word: WordSize) -> Option<PackedRule> {
    let rule = Guess::function_entry(word).packed(word);

    match effect {
        Effect::Access(it) if it.moves < 0 && path.sp == Value::Sum((SP, 0)) => Some(rule),
        // It is not known how much of the frame has been made already.
        _ => (glance.is_last_resort).then(|| rule.with_method(Method::FramePointer)),
    }
}
