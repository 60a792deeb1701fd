// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The loop that nearly all frames go through: their rule is of a common kind, and their words lie
//! close to those of the frame before. It follows few registers, and leaves all else to the walker.

use core::slice::IterMut;

use crate::walk::cursor::{Cursor, FastRule};
use crate::walk::lookup::{self, NoRule, Site};
use crate::walk::machine::{Address, Position, WordSize};
use crate::walk::output::Output;
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::process::Process;
use crate::walk::recent::Recent;

/// Where the fast path has stopped.
#[derive(Clone, Copy)]
pub(super) enum Stop {
    /// It has written the outermost frame.
    Outermost,
    /// At a frame that it has not looked up.
    Frame,
    /// At a frame that it has looked up, with this result, and cannot leave.
    Found(Result<PackedRule, NoRule>),
}

/// Why [`recent_frames`] has returned.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pause {
    Outermost,
    /// The next frame's rule is not recent, or there is no room for the frame.
    Miss,
    /// The next frame's rule is not of a common kind, or its words are not near.
    Stuck,
}

/// Writes and leaves frames from `cursor` on, for as long as it can.
#[inline(never)]
pub(super) fn run(
    process: &mut impl Process,
    cursor: &mut Cursor,
    mut position: Position,
    out: &mut Output<'_>,
) -> Stop {
    // A frame that a probe has stopped may look like any other. A return address cannot.
    if position != Position::AfterCall && process.is_probed() {
        return Stop::Frame;
    }
    loop {
        let pause = (process.fast_path())
            .map(|(recent, word_at)| recent_frames(cursor, position, &recent, &word_at, out));
        let (ip, sp, found_by) = (cursor.ip, cursor.sp(), out.method());

        match pause {
            Some((Pause::Outermost, _)) => return Stop::Outermost,
            Some((Pause::Miss, now)) if !process.is_probed() && out.write(ip, sp).is_some() => {
                position = now
            }
            _ => return Stop::Frame,
        }
        let found = lookup::find(process, (ip, position), found_by, |process| Site {
            ip,
            sp,
            fp: cursor.fp(process).ok().flatten(),
            position,
            found_by,
            word: WordSize::Eight,
            features: cursor.features(),
        });
        let (Ok(rule), Some((_, word_at))) = (found, process.fast_path()) else {
            return Stop::Found(found);
        };

        match leave(cursor, &FastRule::new(rule), &word_at, out) {
            Ok(()) => position = Position::AfterCall,
            Err(Pause::Outermost) => return Stop::Outermost,
            Err(_) => return Stop::Found(found),
        }
    }
}

/// Writes and leaves frames for as long as their rules are recent. Gives the next one's position.
#[inline(always)]
pub(super) fn recent_frames(
    cursor: &mut Cursor,
    mut position: Position,
    recent: &Recent<'_>,
    word_at: &impl Fn(Address) -> Option<u64>,
    out: &mut Output<'_>,
) -> (Pause, Position) {
    let mut next =
        (recent.get(cursor.ip, position)).filter(|_| out.write(cursor.ip, cursor.sp()).is_some());

    while let Some(rule) = next {
        if let Err(pause) = leave(cursor, rule, word_at, out) {
            return (pause, position);
        }
        let (addresses, pointers) = out.room();
        let (tag, room, left);

        (tag, room) = (rule.run_tag(), addresses.len());
        (left, next) = match pointers {
            [] => one_method(cursor, tag, recent, word_at, addresses, |_, _| {}),
            pointers => one_method(cursor, tag, recent, word_at, addresses, |left, sp| {
                if let Some(place) = pointers.get_mut(room.wrapping_sub(left)) {
                    *place = sp.0;
                }
            }),
        };
        position = Position::AfterCall;
        out.advance(room.wrapping_sub(left));
    }
    (Pause::Miss, position)
}

/// Leaves the frame that has just been written, which may have been found in any way.
#[inline(always)]
fn leave(
    cursor: &mut Cursor,
    rule: &FastRule,
    word_at: &impl Fn(Address) -> Option<u64>,
    out: &mut Output<'_>,
) -> Result<(), Pause> {
    let (sp, head) = (cursor.sp(), rule.head());

    if head.is_kind(Kind::Outermost) {
        out.advance(1);
        return Err(Pause::Outermost);
    }
    if !(head.is_kind(Kind::FromSp) || head.is_kind(Kind::FromFp)) {
        return Err(Pause::Stuck);
    }
    let exact_sp = cursor
        .first_step(rule, head.is_kind(Kind::FromFp), out.method(), word_at)
        .ok_or(Pause::Stuck)?;

    out.advance(1);
    if exact_sp != sp {
        out.correct_last_sp(exact_sp);
    }
    out.set_method(head.method());
    Ok(())
}

/// Writes and leaves frames for as long as their rules are recent, and have the method of `sp_tag`.
///
/// Returns how many of `addresses` are still free, and the rule of the next frame if that is recent
/// and has been written. `keep_sp` is given the same count.
#[inline(never)]
fn one_method<'a>(
    cursor: &mut Cursor,
    sp_tag: u8,
    recent: &'a Recent<'_>,
    word_at: &impl Fn(Address) -> Option<u64>,
    addresses: &mut [u64],
    mut keep_sp: impl FnMut(usize, Address),
) -> (usize, Option<&'a FastRule>) {
    const FRAME_POINTER: FastRule = FastRule::new(PackedRule::FRAME_POINTER);

    let (mut own, mut slots) = (*cursor, addresses.iter_mut());

    // Each loop is specialised for its rules, so that its values fit into registers.
    let next = match sp_tag == FRAME_POINTER.run_tag() {
        true => frames(
            &mut own,
            recent,
            &mut slots,
            &mut keep_sp,
            |cursor, rule| {
                rule.tag() == FRAME_POINTER.tag()
                    && cursor.step(&FRAME_POINTER, true, word_at).is_some()
            },
        ),
        false => frames(
            &mut own,
            recent,
            &mut slots,
            &mut keep_sp,
            |cursor, rule| match rule.tag() == sp_tag {
                true => cursor.step(rule, false, word_at).is_some(),
                false => rule.sp_tag() == sp_tag && cursor.step(rule, true, word_at).is_some(),
            },
        ),
    };

    *cursor = own;
    (
        slots.len().wrapping_add(next.is_some().into()),
        next.flatten(),
    )
}

/// Writes frames for as long as their rules are recent and `step` leaves them.
///
/// Returns the rule of the last, if it is recent, or else nothing if the slots have run out.
#[inline(always)]
fn frames<'a>(
    cursor: &mut Cursor,
    recent: &'a Recent<'_>,
    slots: &mut IterMut<'_, u64>,
    keep_sp: &mut impl FnMut(usize, Address),
    step: impl Fn(&mut Cursor, &FastRule) -> bool,
) -> Option<Option<&'a FastRule>> {
    loop {
        keep_sp(slots.len(), cursor.sp());
        *slots.next()? = cursor.ip.0;
        match recent.get(cursor.ip, Position::AfterCall) {
            Some(rule) if step(cursor, rule) => {}
            rule => return Some(rule),
        }
    }
}
