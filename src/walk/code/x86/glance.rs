// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Follows one path through the code, as far as the first instruction that settles the frame.
//!
//! It needs no memory and stops at a limit, so any walk can afford it. Where it is not sure, it
//! leaves the frame to the analysis in [`super::guess`].

use crate::walk::arch::SP;
use crate::walk::code::around::Around;
use crate::walk::code::glance::Glance;
use crate::walk::code::window::Buffer;
use crate::walk::code::x86::effect::Effect;
use crate::walk::code::x86::path::{Path, Step, COLD_DISTANCE, SWITCH_DOUBT};
use crate::walk::code::x86::planted;
use crate::walk::code::x86::reader::{CodeReader, Skip};
use crate::walk::machine::{Position, WordSize};
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::rule::Cfa;
use crate::walk::source::{FileOffset, Source};
use crate::walk::trace::End;

/// After so many jumps backward, the path is taken to be in a loop that it cannot leave.
const MAX_BACKWARD_JUMPS: u8 = 3;
/// How many instructions are followed from where a function was entered.
const MAX_TO_ORIGIN: usize = 48;

/// The nearest forward branches that the path has not taken: each one's target and stack pointer.
struct Exits([Option<(u64, i32)>; 4]);

impl Exits {
    /// Notes a branch that ends at `at`, in the place of one whose target is passed or is farthest.
    fn add(&mut self, at: u64, (target, sp): (u64, i32)) {
        let distance =
            |exit: &Option<(u64, i32)>| exit.map_or(u64::MAX, |it| it.0.wrapping_sub(at));
        let worst = self.0.iter_mut().max_by_key(|exit| distance(exit));

        if let Some(exit) = worst.filter(|exit| distance(exit) > target.wrapping_sub(at)) {
            *exit = Some((target, sp));
        }
    }

    /// Moves `path` to the nearest target from `lowest` on, if there is one.
    fn take(&mut self, path: &mut Path, lowest: u64) -> bool {
        let ahead = (self.0.iter_mut()).filter(|exit| exit.is_some_and(|(at, _)| at >= lowest));

        (ahead.min_by_key(|exit| **exit).and_then(Option::take))
            .map(|(at, sp)| path.restart(at, sp))
            .is_some()
    }
}

/// Whether the instruction at an address of 64-bit code may be a part of a prologue or an epilogue
/// in which the frame pointer is the caller's, and the return address is not on top of the stack.
/// A signal trampoline is like that too.
pub fn changes_frame(code: &Around) -> bool {
    match code.from(0) {
        // `pop`, of any register but the frame pointer.
        [0x58..=0x5b | 0x5e | 0x5f | 0x9d, ..] | [0x41, 0x58..=0x5f, ..] => true,
        // `add $SIZE, %rsp`, `sub $-128, %rsp` and `mov %rsp, %rbp`.
        [0x48, 0x81 | 0x83, 0xc4, ..] | [0x48, 0x83, 0xec, 0x80, ..] => true,
        [0x48, 0x89, 0xe5, ..] | [0x48, 0x8b, 0xec, ..] => true,
        // `mov %rbp, PLACE(%rsp)`, and `lea PLACE(%rsp)` into either register.
        [0x48, 0x89 | 0x8d, 0x2c | 0x6c | 0xac | 0x64 | 0xa4, 0x24, ..] => true,
        // A signal trampoline: `mov $15, %rax` and `syscall`.
        [0x48, 0xc7, 0xc0, 15, ..] | [0xb8, 15, ..] | [0x0f, 0x05, ..] => true,
        _ => false,
    }
}

/// The rule for the frame whose address is at `offset`, if one path shows it.
#[inline(never)]
pub fn glance(
    glance: &mut Glance,
    (source, buffer): (&mut dyn Source, &mut Buffer),
    (FileOffset(offset), position): (FileOffset, Position),
    word: WordSize,
) -> Result<Option<PackedRule>, End> {
    let code = &mut CodeReader::new(source, buffer, word);
    let rule = match glance.entered_at {
        Some(entry) if leads_to(code, offset.wrapping_add_signed(entry.into()), offset)? => {
            Ok(PackedRule::guessed(Kind::FromSp, word as i32, None, word))
        }
        _ => follow(glance, code, offset, position == Position::AfterCall),
    };

    glance.work_left = glance.work_left.saturating_sub(code.work());
    rule
}

/// Whether the code from `at` on gets to `origin`, and leaves the stack and the frame pointer alone.
///
/// Assembly can make calls without a frame, which [`follow`] would take for a sign of one.
#[inline(always)]
fn leads_to(code: &mut CodeReader<'_>, mut at: u64, origin: u64) -> Result<bool, End> {
    for _ in 0..MAX_TO_ORIGIN {
        if at == origin {
            return Ok(true);
        }
        match code.next(&mut at)? {
            Effect::Jump(distance) => at = at.wrapping_add_signed(distance.into()),
            Effect::Branch(distance @ 0..) if at.wrapping_add(distance as u64) <= origin => {
                at = at.wrapping_add(distance as u64)
            }
            Effect::None | Effect::Padding | Effect::Branch(_) => {}
            _ => break,
        }
    }
    Ok(false)
}

fn follow(
    glance: &mut Glance,
    code: &mut CodeReader<'_>,
    origin: u64,
    is_after_call: bool,
) -> Result<Option<PackedRule>, End> {
    let (word, mut exits) = (code.word, Exits([None; 4]));
    let (mut path, mut backward_jumps) = (Path::new(origin), 0u8);
    let mut after_call = is_after_call.then_some(Effect::Call);
    // How many calls the path has made in the origin's frame, and the stack pointer with which it
    // has first jumped out of sight from there.
    let (mut calls, mut jumped_away) = (0u8, None);
    let (mut has_branched, mut is_first_path) = (false, true);

    code.limit = glance.work_left;
    while code.work() < glance.work_left && backward_jumps <= MAX_BACKWARD_JUMPS {
        let is_untouched = path.is_untouched();
        let effect = match after_call.take() {
            Some(call) => call,
            None if glance.fp_has_record && is_untouched => {
                code.skip(&mut path.at, Skip::UntilFpIsUsed)?
            }
            None => code.skip(&mut path.at, Skip::All)?,
        };
        let end = path.at;
        let target = |distance: i32| end.wrapping_add_signed(distance.into());

        let step = match effect {
            Effect::UseFp => Step::Framed,
            Effect::Branch(distance) => {
                if is_untouched && (1..COLD_DISTANCE).contains(&distance) {
                    exits.add(end, (target(distance), path.sp));
                }
                (path.moved, has_branched) = (0, true);
                Step::Next
            }
            Effect::Jump(distance) if code.contains(target(distance)) => {
                is_first_path &= distance >= 0;
                if distance >= 0 || !exits.take(&mut path, end) {
                    path.at = target(distance);
                    backward_jumps = backward_jumps.wrapping_add((distance < 0).into());
                }
                Step::Next
            }
            // The cases of a `switch` mostly follow its jump through a table.
            Effect::JumpAnywhere
                if glance.code_keeps_fp
                    && !matches!(code.bytes(end.wrapping_sub(2))?, [0xff, 0xe0..=0xe7, ..]) =>
            {
                path.doubt = SWITCH_DOUBT;
                Step::Next
            }
            Effect::Jump(_) | Effect::JumpAnywhere => {
                if is_untouched && calls <= is_after_call.into() {
                    jumped_away = jumped_away.or(Some(path.sp));
                }
                Step::Abandon
            }
            Effect::Call if planted::ends_thread(code.bytes(end)?, word) => return Ok(None),
            Effect::Call => {
                let next = code.next(&mut { end })?;

                calls = calls.saturating_add(is_untouched.into());
                match glance.code_keeps_fp && is_untouched {
                    // One call may be no proof. A function can branch to a stub that grows its stack,
                    // before it has a frame.
                    true if calls > 1 || (has_branched && is_first_path) => Step::Framed,
                    true if next.may_start_function() => Step::Framed,
                    true => Step::Next,
                    false if path.pass_call(next) => Step::Next,
                    // The callee may pop its arguments. Then only the frame pointer can tell.
                    false if glance.fp_has_record => {
                        path.doubt = SWITCH_DOUBT;
                        Step::Next
                    }
                    false => Step::Abandon,
                }
            }
            Effect::SetFp(_) => {
                // `push %rbp`, or a uprobe in its place.
                let was_pushed = || {
                    Ok(matches!(
                        code.bytes(origin.wrapping_sub(1))?,
                        [0x55 | 0xcc, ..]
                    ))
                };

                path.apply(effect, word);
                match path.new_frame(was_pushed)? {
                    Some(_) if planted::preempts(code.bytes(end)?) => return Ok(None),
                    Some(record) => Step::ReturnAt(record.wrapping_add(word as i32), true),
                    None => Step::Next,
                }
            }
            _ => path.apply(effect, word),
        };

        glance.reach = end.wrapping_sub(origin) as i32;
        match step {
            Step::Next => continue,
            Step::Framed => return Ok(Some(PackedRule::frame_pointer(word))),
            Step::ReturnAt(..) if planted::ends_preemption(code, end)? => return Ok(None),
            Step::ReturnAt(place, true) => {
                if let Some(rule) = returns(glance, &path, place, word) {
                    return Ok(Some(rule));
                }
            }
            _ => {}
        }
        is_first_path = false;
        if !exits.take(&mut path, 0) {
            break;
        }
    }

    // No path has settled the frame, so the stack does: a tail call needs a return address on top.
    Ok(match jumped_away {
        _ if glance.code_keeps_fp && calls != 0 => Some(PackedRule::frame_pointer(word)),
        Some(place) if glance.code_keeps_fp => returns(glance, &Path::new(origin), place, word),
        Some(_) if glance.fp_has_record => Some(PackedRule::frame_pointer(word)),
        _ => None,
    })
}

/// The origin's rule if `path` is sure of it, and the return address is at `place`.
///
/// If the frame pointer points to where its old value is saved, the function has set it up.
fn returns(glance: &Glance, path: &Path, place: i32, word: WordSize) -> Option<PackedRule> {
    let (cfa, saved_fp, is_sure) = path
        .returns(place, word)
        .filter(|it| it.0 == Cfa::at(SP, it.0.offset))?;
    let record = place.wrapping_sub(word as i32) as u64;

    match saved_fp == Some((word as i32).wrapping_mul(2)) && glance.fp_distance == Some(record) {
        true => Some(PackedRule::frame_pointer(word)),
        false => PackedRule::guessed(Kind::FromSp, cfa.offset, saved_fp, word).filter(|_| is_sure),
    }
}
