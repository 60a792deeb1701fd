// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The loop that nearly all frames go through: their rule is of a common kind, and their words lie
//! close to those of the frame before. It follows few registers, and leaves all else to the walker.

use core::ops::ControlFlow::{self, Break, Continue};

use crate::walk::cursor::{Cursor, FastRule};
use crate::walk::machine::{Address, Position};
use crate::walk::output::Output;
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::recent::Recent;
use crate::walk::trace::Method;

const FRAME_POINTER: FastRule = FastRule::new(PackedRule::FRAME_POINTER);

/// What is to be had at little cost. Where it has no answer, that costs time and nothing else.
pub trait Ready {
    /// A reader of the stack's eight-byte words near the last one that the walker has read.
    fn reader(&self) -> impl Fn(Address) -> Option<u64>;

    /// A frame's row in a table that is compiled, unless it is long.
    ///
    /// Otherwise it is [`PackedRule::ABSENT`] if the table has been searched, or [`PackedRule::NONE`].
    fn row(&mut self, _: &mut Recent<'_>, ip: Address, _: Position, found_by: Method)
        -> PackedRule;
}

/// Writes and leaves frames for as long as it can. The first one's rule may have been `found`.
///
/// Returns none once it has written the outermost frame. Otherwise it returns the row of the frame
/// that it has stopped at, if it has looked that up.
#[inline(always)]
pub(super) fn run(
    (mut recent, mut ready): (Recent<'_>, impl Ready),
    (cursor, position): (&mut Cursor, &mut Position),
    found: PackedRule,
    out: &mut Output<'_>,
) -> Option<PackedRule> {
    // The first frame is apart, so that the position is a constant for the others.
    if let Break(row) = round((&mut recent, &mut ready), (cursor, *position), found, out) {
        return row;
    }
    *position = Position::AfterCall;
    loop {
        let frame = (&mut *cursor, Position::AfterCall);

        if let Break(row) = round((&mut recent, &mut ready), frame, PackedRule::NONE, out) {
            return row;
        }
    }
}

/// Leaves one frame, and then those like it. It breaks with the result of [`run`].
#[inline(always)]
fn round(
    (recent, ready): (&mut Recent<'_>, &mut impl Ready),
    (cursor, position): (&mut Cursor, Position),
    found: PackedRule,
    out: &mut Output<'_>,
) -> ControlFlow<Option<PackedRule>> {
    if out.write(cursor.ip, cursor.sp()).is_none() {
        return Break(Some(PackedRule::NONE));
    }
    let (rule, is_run) = match (found, recent.get(cursor.ip, position)) {
        (PackedRule::NONE, Some(rule)) => (rule, true),
        (PackedRule::NONE, None) => match ready.row(recent, cursor.ip, position, out.method()) {
            row if !row.settles(out.method()) => return Break(Some(row)),
            // Return addresses that are not recent come in runs.
            row => (
                recent.add(cursor.ip, position, row),
                position != Position::AfterCall,
            ),
        },
        (found, _) => (&FastRule::new(found), true),
    };
    let (word_at, tag) = (&ready.reader(), rule.run_tag());

    if leave(cursor, rule, word_at, out).is_none() {
        let is_last = rule.head().is_kind(Kind::Outermost);

        out.advance(is_last.into());
        return Break((!is_last).then_some(PackedRule::NONE));
    }
    let is_last = is_run
        && out.append(
            #[inline(always)]
            |index, ips, sps| match sps {
                [] => run_of(tag, cursor, recent, word_at, (index, ips), |_, _| {}),
                sps => run_of(tag, cursor, recent, word_at, (index, ips), |index, sp| {
                    sps.get_mut(index).into_iter().for_each(|it| *it = sp.0)
                }),
            },
        );

    match is_last {
        true => Break(None),
        false => Continue(()),
    }
}

/// Leaves the frame that has just been written, which may have been found in any way.
#[inline(always)]
fn leave(
    cursor: &mut Cursor,
    rule: &FastRule,
    word_at: &impl Fn(Address) -> Option<u64>,
    out: &mut Output<'_>,
) -> Option<()> {
    let (sp, head) = (cursor.sp(), rule.head());

    (head.is_kind(Kind::FromSp) || head.is_kind(Kind::FromFp)).then_some(())?;
    let exact_sp = cursor.first_step(rule, head.is_kind(Kind::FromFp), out.method(), word_at)?;

    out.advance(1);
    if exact_sp != sp {
        out.correct_last_sp(exact_sp);
    }
    out.set_method(head.method());
    Some(())
}

/// Writes and leaves frames for as long as their rules are recent, and have the method of `tag`.
///
/// It writes from an index of the addresses on. It returns the index of the next frame, and whether
/// that is the outermost, which it has then written.
#[inline(always)]
fn run_of(
    tag: u8,
    cursor: &mut Cursor,
    recent: &Recent<'_>,
    word_at: &impl Fn(Address) -> Option<u64>,
    room: (usize, &mut [u64]),
    keep_sp: impl FnMut(usize, Address),
) -> (usize, bool) {
    match tag == FRAME_POINTER.run_tag() {
        true => records(cursor, recent, word_at, room, keep_sp),
        false => rows(tag, cursor, recent, word_at, room, keep_sp),
    }
}

/// [`run_of`] for frame records, whose rule is a constant.
#[inline(never)]
fn records(
    cursor: &mut Cursor,
    recent: &Recent<'_>,
    word_at: &impl Fn(Address) -> Option<u64>,
    (mut index, addresses): (usize, &mut [u64]),
    mut keep_sp: impl FnMut(usize, Address),
) -> (usize, bool) {
    let step = |cursor: &mut Cursor, _: &_| cursor.step(&FRAME_POINTER, true, word_at);
    let (mut own, room) = (*cursor, (&mut index, addresses));
    let other = frames(
        FRAME_POINTER.tag(),
        &mut own,
        recent,
        room,
        &mut keep_sp,
        step,
    );

    *cursor = own;
    (
        index,
        other.is_some_and(|it| it.head().is_kind(Kind::Outermost)),
    )
}

/// [`run_of`] for other rules. Most of them count from the stack pointer.
#[inline(never)]
fn rows(
    sp_tag: u8,
    cursor: &mut Cursor,
    recent: &Recent<'_>,
    word_at: &impl Fn(Address) -> Option<u64>,
    (mut index, addresses): (usize, &mut [u64]),
    mut keep_sp: impl FnMut(usize, Address),
) -> (usize, bool) {
    let step = |cursor: &mut Cursor, rule: &_| cursor.step(rule, false, word_at);

    loop {
        match frames(
            sp_tag,
            cursor,
            recent,
            (&mut index, addresses),
            &mut keep_sp,
            step,
        ) {
            Some(rule) if rule.sp_tag() == sp_tag && cursor.step(rule, true, word_at).is_some() => {
                index = index.wrapping_add(1)
            }
            other => {
                return (
                    index,
                    other.is_some_and(|it| it.head().is_kind(Kind::Outermost)),
                )
            }
        }
    }
}

/// The innermost loop, which has few enough values to keep them all in registers.
///
/// If it has stopped at a rule that has another `tag`, it returns that. Its frame has been written.
#[inline(always)]
fn frames<'a>(
    tag: u8,
    cursor: &mut Cursor,
    recent: &'a Recent<'_>,
    (index, addresses): (&mut usize, &mut [u64]),
    keep_sp: &mut impl FnMut(usize, Address),
    step: impl Fn(&mut Cursor, &FastRule) -> Option<()>,
) -> Option<&'a FastRule> {
    loop {
        *addresses.get_mut(*index)? = cursor.ip.0;
        keep_sp(*index, cursor.sp());
        match recent.get(cursor.ip, Position::AfterCall)? {
            rule if rule.tag() != tag => return Some(rule),
            rule => step(cursor, rule)?,
        }
        *index = index.wrapping_add(1);
    }
}
