// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The loop that nearly all frames go through: their rule is of a common kind, and their words lie
//! close to those of the frame before. It follows few registers, and leaves all else to the walker.

use crate::walk::cursor::{Cursor, FastRule};
use crate::walk::lookup::{self, NoRule, Site};
use crate::walk::machine::{Address, Position, WordSize};
use crate::walk::output::Output;
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::process::Process;
use crate::walk::recent::Recent;

const FRAME_POINTER: FastRule = FastRule::new(PackedRule::FRAME_POINTER);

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
    while let Some(rule) = recent.get(cursor.ip, position) {
        if out.write(cursor.ip, cursor.sp()).is_none() {
            break;
        }
        if let Err(pause) = leave(cursor, rule, word_at, out) {
            return (pause, position);
        }
        let (done, is_last) = match out.room() {
            (addresses, []) => run_of(rule, cursor, recent, word_at, addresses, |_, _| {}),
            (addresses, pointers) => run_of(rule, cursor, recent, word_at, addresses, |i, sp| {
                pointers.get_mut(i).into_iter().for_each(|it| *it = sp.0)
            }),
        };

        position = Position::AfterCall;
        out.advance(done.wrapping_add(is_last.into()));
        if is_last {
            return (Pause::Outermost, position);
        }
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

/// Writes and leaves frames for as long as their rules are recent, and have the method of `like`.
///
/// Returns how many frames it left, and whether the next, which it has written, is the outermost.
#[inline(always)]
fn run_of(
    like: &FastRule,
    cursor: &mut Cursor,
    recent: &Recent<'_>,
    word_at: &impl Fn(Address) -> Option<u64>,
    addresses: &mut [u64],
    keep_sp: impl FnMut(usize, Address),
) -> (usize, bool) {
    match like.run_tag() {
        tag if tag == FRAME_POINTER.run_tag() => {
            frames::<true>(cursor, recent, word_at, tag, addresses, keep_sp)
        }
        tag => frames::<false>(cursor, recent, word_at, tag, addresses, keep_sp),
    }
}

/// The loop of [`run_of`]. It has its own copy for frame `RECORDS`, whose rule is a constant, and
/// each copy has few enough values to keep them all in registers.
#[inline(never)]
fn frames<const RECORDS: bool>(
    cursor: &mut Cursor,
    recent: &Recent<'_>,
    word_at: &impl Fn(Address) -> Option<u64>,
    sp_tag: u8,
    addresses: &mut [u64],
    mut keep_sp: impl FnMut(usize, Address),
) -> (usize, bool) {
    let (tag, mut index) = (if RECORDS { FRAME_POINTER.tag() } else { sp_tag }, 0);

    loop {
        let rule = loop {
            let Some(address) = addresses.get_mut(index) else {
                return (index, false);
            };
            *address = cursor.ip.0;
            keep_sp(index, cursor.sp());
            let rule = match recent.get(cursor.ip, Position::AfterCall) {
                Some(rule) if rule.tag() != tag => break rule,
                Some(_) if RECORDS => &FRAME_POINTER,
                Some(rule) => rule,
                None => return (index, false),
            };
            if cursor.step(rule, RECORDS, word_at).is_none() {
                return (index, false);
            }
            index = index.wrapping_add(1);
        };

        if RECORDS || rule.sp_tag() != tag || cursor.step(rule, true, word_at).is_none() {
            return (index, rule.head().is_kind(Kind::Outermost));
        }
        index = index.wrapping_add(1);
    }
}
