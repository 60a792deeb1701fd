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
enum Pause {
    Outermost,
    /// It could not leave the frame whose rule it was given.
    AtFirst,
    /// The next frame's rule is not recent.
    Miss,
    /// It could not leave a later frame.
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
        let (ip, sp, found_by) = (cursor.ip, cursor.sp(), out.method());
        let recent = match (out.write(ip, sp), process.fast_path()) {
            (Some(()), Some((recent, _))) => recent.get(ip, position).copied(),
            _ => return Stop::Frame,
        };
        let (rule, stop) = match recent {
            Some(rule) => (rule, Stop::Frame),
            None if process.is_probed() => return Stop::Frame,
            None => match lookup::find(process, (ip, position), found_by, |process| Site {
                ip,
                sp,
                fp: cursor.fp(process).ok().flatten(),
                position,
                found_by,
                word: WordSize::Eight,
                features: cursor.features(),
            }) {
                Ok(rule) => (FastRule::new(rule), Stop::Found(Ok(rule))),
                none => return Stop::Found(none),
            },
        };
        let Some((rules, word_at)) = process.fast_path() else {
            return stop;
        };

        let pause = match out.keeps_stack_pointers() {
            // Return addresses that are not recent come in runs.
            _ if recent.is_none() && position == Position::AfterCall => {
                leave(cursor, &rule, &word_at, out)
                    .err()
                    .unwrap_or(Pause::Miss)
            }
            false => recent_frames::<false>(cursor, &rule, &rules, &word_at, out),
            true => recent_frames::<true>(cursor, &rule, &rules, &word_at, out),
        };
        match pause {
            Pause::Outermost => return Stop::Outermost,
            Pause::AtFirst => return stop,
            Pause::Stuck => return Stop::Frame,
            Pause::Miss => position = Position::AfterCall,
        }
    }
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

    if !(head.is_kind(Kind::FromSp) || head.is_kind(Kind::FromFp)) {
        let is_outermost = head.is_kind(Kind::Outermost);

        out.advance(is_outermost.into());
        return Err(if is_outermost {
            Pause::Outermost
        } else {
            Pause::AtFirst
        });
    }
    let exact_sp = cursor
        .first_step(rule, head.is_kind(Kind::FromFp), out.method(), word_at)
        .ok_or(Pause::AtFirst)?;

    out.advance(1);
    if exact_sp != sp {
        out.correct_last_sp(exact_sp);
    }
    out.set_method(head.method());
    Ok(())
}

/// Leaves the frame that has just been written by `first`, and then those whose rules are recent.
#[inline(never)]
fn recent_frames<const KEEPS_SP: bool>(
    cursor: &mut Cursor,
    first: &FastRule,
    recent: &Recent<'_>,
    word_at: &impl Fn(Address) -> Option<u64>,
    out: &mut Output<'_>,
) -> Pause {
    let mut rule = first;

    loop {
        match leave(cursor, rule, word_at, out) {
            Err(Pause::AtFirst) if !core::ptr::eq(rule, first) => return Pause::Stuck,
            Err(pause) => return pause,
            Ok(()) => {}
        }
        let (addresses, stack_pointers) = out.room();
        let (done, next) = one_method::<KEEPS_SP>(
            cursor,
            rule.run_tag(),
            recent,
            word_at,
            (addresses, stack_pointers),
        );

        out.advance(done);
        match next {
            Some(next) => rule = next,
            None => return Pause::Miss,
        }
    }
}

/// Writes and leaves frames for as long as their rules are recent, and have the method of `sp_tag`.
///
/// Returns how many it has left, and the rule of the next if that is recent and has been written.
#[inline(always)]
fn one_method<'a, const KEEPS_SP: bool>(
    cursor: &mut Cursor,
    sp_tag: u8,
    recent: &'a Recent<'_>,
    word_at: &impl Fn(Address) -> Option<u64>,
    (addresses, stack_pointers): (&mut [u64], &mut [u64]),
) -> (usize, Option<&'a FastRule>) {
    let mut index = 0;

    loop {
        // The innermost loop takes SP-based rules only, so that its values fit into registers.
        let rule = loop {
            let Some(address) = addresses.get_mut(index) else {
                return (index, None);
            };

            *address = cursor.ip.0;
            if let Some(place) = stack_pointers.get_mut(index).filter(|_| KEEPS_SP) {
                *place = cursor.sp().0;
            }
            match recent.get(cursor.ip, Position::AfterCall) {
                Some(rule) if rule.tag() != sp_tag => break rule,
                Some(rule) if cursor.step(rule, false, word_at).is_some() => {}
                rule => return (index, rule),
            }
            index = index.wrapping_add(1);
        };

        if rule.sp_tag() != sp_tag || cursor.step(rule, true, word_at).is_none() {
            return (index, Some(rule));
        }
        index = index.wrapping_add(1);
    }
}
