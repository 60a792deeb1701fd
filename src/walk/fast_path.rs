// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The loop that nearly all frames go through: their rule is of a common kind, and their words lie
//! close to those of the frame before. It follows few registers, and leaves all else to the walker.

use crate::walk::cursor::{Cursor, FastRule};
use crate::walk::lookup::{self, NoRule, Site};
use crate::walk::machine::{Address, Position, WordSize};
use crate::walk::output::Output;
use crate::walk::packed::{Kind, PackedRule, FP_TAG};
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

/// Writes and leaves frames from `cursor` on, for as long as it can.
#[inline(always)]
pub(super) fn run(
    process: &mut impl Process,
    cursor: &mut Cursor,
    position: Position,
    out: &mut Output<'_>,
) -> Stop {
    // A frame that a probe has stopped may look like any other. A return address cannot.
    if position != Position::AfterCall && process.is_probed() {
        return Stop::Frame;
    }
    // The first frame is apart, so that the position is a constant for the others.
    let mut result = round(process, cursor, position, out);

    loop {
        match result {
            Ok(()) => result = round(process, cursor, Position::AfterCall, out),
            Err(stop) => return stop,
        }
    }
}

/// Leaves one frame, and then those whose rules are recent and of the same method.
#[inline(always)]
fn round<P: Process>(
    process: &mut P,
    cursor: &mut Cursor,
    position: Position,
    out: &mut Output<'_>,
) -> Result<(), Stop> {
    let (ip, sp, found_by) = (cursor.ip, cursor.sp(), out.method());

    out.write(ip, sp).ok_or(Stop::Frame)?;
    let recent = process
        .fast_path()
        .ok_or(Stop::Frame)?
        .0
        .get(ip, position)
        .copied();
    let (rule, stop) = match recent {
        Some(rule) => (rule, Stop::Frame),
        None if process.is_probed() => return Err(Stop::Frame),
        None => {
            let found = lookup::find(process, (ip, position), found_by, |process| Site {
                ip,
                sp,
                fp: cursor.fp(process).ok().flatten(),
                position,
                found_by,
                word: WordSize::Eight,
                features: cursor.features(),
            });

            (
                FastRule::new(found.unwrap_or(PackedRule::NONE)),
                Stop::Found(found),
            )
        }
    };
    let (rules, word_at) = process.fast_path().ok_or(stop)?;
    let from_fp = rule.head().is_kind(Kind::FromFp);

    if rule.head().is_kind(Kind::Outermost) {
        out.advance(1);
        return Err(Stop::Outermost);
    }
    if !(from_fp || rule.head().is_kind(Kind::FromSp)) {
        return Err(stop);
    }
    let exact_sp = (cursor.first_step(&rule, from_fp, found_by, &word_at)).ok_or(stop)?;

    if exact_sp != sp {
        out.write(ip, exact_sp);
    }
    out.advance(1);
    out.set_method(rule.head().method());

    // Return addresses that are not recent come in runs.
    if recent.is_some() || position != Position::AfterCall {
        let tag = (rule.run_tag()).wrapping_sub(if from_fp { FP_TAG } else { 0 });
        let (done, is_last) = match out.room() {
            (addresses, []) => recent_frames(cursor, &rules, &word_at, tag, addresses, |_, _| {}),
            (addresses, pointers) => {
                recent_frames(cursor, &rules, &word_at, tag, addresses, |index, sp| {
                    if let Some(place) = pointers.get_mut(index) {
                        *place = sp.0;
                    }
                })
            }
        };

        out.advance(done.wrapping_add(is_last.into()));
        if is_last {
            return Err(Stop::Outermost);
        }
    }
    Ok(())
}

/// Writes and leaves frames for as long as their rules are recent, and have the method of `sp_tag`.
///
/// Returns how many frames it left, and whether the next, which it has written, is the outermost.
#[inline(never)]
fn recent_frames(
    cursor: &mut Cursor,
    recent: &Recent<'_>,
    word_at: &impl Fn(Address) -> Option<u64>,
    sp_tag: u8,
    addresses: &mut [u64],
    mut keep_sp: impl FnMut(usize, Address),
) -> (usize, bool) {
    let mut index = 0;

    loop {
        // The innermost loop takes SP-based rules only, so that its values fit into registers.
        let rule = loop {
            let Some(address) = addresses.get_mut(index) else {
                return (index, false);
            };

            *address = cursor.ip.0;
            keep_sp(index, cursor.sp());
            match recent.get(cursor.ip, Position::AfterCall) {
                Some(rule) if rule.tag() != sp_tag => break rule,
                Some(rule) if cursor.step(rule, false, word_at).is_some() => {}
                _ => return (index, false),
            }
            index = index.wrapping_add(1);
        };

        if rule.sp_tag() != sp_tag || cursor.step(rule, true, word_at).is_none() {
            return (index, rule.head().is_kind(Kind::Outermost));
        }
        index = index.wrapping_add(1);
    }
}
