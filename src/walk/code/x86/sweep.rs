// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Guesses the rows of a stretch of code that has no table.
//!
//! It goes through the instructions in order, and carries the frame's layout along straight code and
//! forward jumps. A block that is reached in no such way, as each function's first is, is analysed.
//! The rows depend on the bytes alone, and not on where some process has stopped in them.

use core::ops::Range;

use crate::walk::code::guess::Effort;
use crate::walk::code::x86::ahead::Ahead;
use crate::walk::code::x86::behind::Behind;
use crate::walk::code::x86::effect::Effect;
use crate::walk::code::x86::guess::{settle, Scratch, FAR_REACHES};
use crate::walk::code::x86::layout::Layout;
use crate::walk::code::x86::planted;
use crate::walk::code::x86::reader::{CodeReader, Skip, MAX_WORK};
use crate::walk::machine::{Position, WordSize};
use crate::walk::packed::PackedRule;
use crate::walk::rows::Rows;
use crate::walk::source::Source;
use crate::walk::trace::{End, Method};

/// How far before its code a sweep starts, to see the prologue of the function that reaches into it.
const LEAD: u64 = 256;
/// How much of that it only decodes, to fall into step with the instructions.
const SETTLING: u64 = 48;
/// How many instructions without an effect it passes at a time.
const MAX_SKIPPED: usize = 32;

/// What is known at an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Layout(Layout),
    /// This rule holds until the stack changes. With none, each address is guessed at by itself.
    Rule(PackedRule),
}

/// Fills `rows`, which have been begun, for code that lies in `gap`.
///
/// `entry` is the code that a process starts with. Both ranges are offsets.
#[inline(never)]
pub(in crate::walk) fn sweep(
    source: &mut dyn Source,
    Scratch {
        ahead,
        behind,
        buffer,
    }: &mut Scratch,
    word: WordSize,
    (gap, entry): (&Range<u64>, &Range<u64>),
    effort: Effort,
    rows: &mut Rows,
) -> Result<(), End> {
    let (code, wanted) = (&mut CodeReader::new(source, buffer, word), rows.code());
    let mut at = wanted.start.saturating_sub(LEAD).max(gap.start);
    let settled = at.wrapping_add(if at == gap.start { 0 } else { SETTLING });

    while at < settled {
        code.next(&mut at)?;
    }
    ahead.known.clear();
    code.most = if effort == Effort::Framed {
        MAX_WORK / 4
    } else {
        MAX_WORK / 4 * 3
    };

    // What the instruction before has left, what kind it was, and where any padding since starts.
    let (mut carried, mut before, mut row_start) = (None, Effect::Trap, at);
    let mut last = (State::Rule(PackedRule::NONE), PackedRule::NONE);

    // Whether a call would be the first thing in its block, or has had arguments pushed.
    let mut may_not_return = false;
    let (mut starts_go, mut is_in_dead_ends) = (false, false);

    rows.append(wanted.start.min(at), PackedRule::NONE);
    while at <= wanted.end {
        let (start, is_jumped_to) = (at, before.ends_block());
        let is_seam = is_jumped_to || before == Effect::Call;
        let mut planted = None;

        if is_seam {
            if let Some(layout) = ahead.known.get(start) {
                (carried, before) = (Some(State::Layout(layout)), Effect::None);
            }
            planted = planted::rule(&code.around(start)?, start, Position::AfterCall, word)
                .map(|it| it.packed(word));
            starts_go = (starts_go && before != Effect::Return) || planted::starts_go(code, start)?;
        }
        if let (Some(rule), true) = (planted, start > gap.start) {
            last.1 = rule.for_calls_only();
            rows.append(start.wrapping_sub(1), last.1);
            row_start = start;
        }
        if start == wanted.end {
            break;
        }
        // lld fills the gaps between sections with zeros, of which one would swallow what follows.
        let effect = if before.ends_block() && matches!(code.bytes(start)?, [0, ..]) {
            at = at.wrapping_add(1);
            Effect::Padding
        } else {
            code.limit = code.work().wrapping_add(MAX_SKIPPED);
            code.skip(&mut at, if is_seam { Skip::Nothing } else { Skip::All })?
        };
        let is_filler =
            effect == Effect::Padding || (effect == Effect::Trap && before.ends_block());

        if is_seam && is_filler && before != Effect::None && at < wanted.end && planted.is_none() {
            continue;
        }

        let state = match carried {
            _ if starts_go || entry.contains(&start) => {
                Some(State::Rule(PackedRule::outermost(Method::EhFrame)))
            }
            _ if planted.is_some() => Some(State::Rule(PackedRule::NONE)),
            // A call that does not return may end its function, or leave its arguments pushed.
            Some(_)
                if before == Effect::Call
                    && (may_not_return
                        || row_start != start
                        || start % 16 == 0
                        || effect.grows_stack()) =>
            {
                solve(
                    code,
                    (ahead, behind),
                    start,
                    last.0,
                    (effort, &mut is_in_dead_ends),
                )?
                .or(carried)
            }
            Some(_) => carried,
            None => solve(
                code,
                (ahead, behind),
                start,
                last.0,
                (effort, &mut is_in_dead_ends),
            )?,
        };
        let state = state.unwrap_or(State::Rule(PackedRule::frame_pointer(word)));
        let rule = match state {
            _ if state == last.0 && planted.is_none() => last.1,
            State::Layout(layout) => layout.packed(word),
            State::Rule(rule) => rule,
        };

        last = (state, rule);
        rows.append(row_start, rule);
        if let (Effect::Jump(to) | Effect::Branch(to), State::Layout(layout)) = (effect, state) {
            ahead
                .known
                .insert(at.wrapping_add_signed(to.into()), layout);
            if !effect.ends_block() {
                ahead.known.insert(at, layout);
            }
        }
        carried = match (state, effect) {
            _ if effect.ends_block() || at == entry.end => None,
            (State::Layout(layout), _) => layout.after(effect, word).map(State::Layout),
            (_, Effect::None | Effect::Padding | Effect::Branch(_) | Effect::Call) => Some(state),
            _ => None,
        };
        may_not_return = match effect {
            Effect::Branch(_) => false,
            _ if is_seam => is_jumped_to || effect.grows_stack(),
            _ => may_not_return || effect.grows_stack(),
        };
        (before, row_start) = (effect, at);
    }
    rows.finish();
    Ok(())
}

/// The state at `at`, if the analysis tells. That of the instruction `before` may well be the same.
#[inline(always)]
fn solve(
    code: &mut CodeReader<'_>,
    (ahead, behind): (&mut Ahead, &mut Behind),
    at: u64,
    before: State,
    (effort, is_in_dead_ends): (Effort, &mut bool),
) -> Result<Option<State>, End> {
    let (done, searches) = (code.work(), if effort == Effort::Ahead { 8 } else { 1 });

    if done >= code.most.saturating_mul(searches) {
        return Ok(Some(State::Rule(PackedRule::NONE)));
    }
    ahead.search(code, at, false)?;
    let had_frame = matches!(before, State::Layout(Layout { fp: Some(_), .. }));
    let is_dead_end = ahead.found.is_none();

    // A function's calls that never return lie side by side, and one search behind serves them all.
    if core::mem::replace(is_in_dead_ends, is_dead_end) && is_dead_end && had_frame {
        return Ok(Some(before));
    }
    match ahead.found {
        Some((_, true)) => ahead.learn(code.word),
        _ if effort == Effort::Framed || code.work().wrapping_sub(done) >= code.most => {
            return Ok(Some(State::Rule(PackedRule::NONE)))
        }
        _ => settle(code, (ahead, behind), at, FAR_REACHES)?,
    }
    let found = ahead.found.as_ref();

    Ok(found.map(|(rule, _)| match (Layout::of(rule), before) {
        // An epilogue need not show that a frame pointer is set up.
        (Some(new), State::Layout(old)) if new == (Layout { fp: None, ..old }) => before,
        (Some(new), _) => State::Layout(new),
        (None, _) => State::Rule(PackedRule::NONE),
    }))
}
