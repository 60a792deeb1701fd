// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The loop that nearly all frames go through: their rule is of a common kind, and their words lie
//! close to those of the frame before. It follows few registers, and leaves all else to the walker.

use core::mem::{replace, take};
use core::ops::ControlFlow;

use crate::walk::cursor::{Cursor, FastRule};
use crate::walk::machine::{Address, Position};
use crate::walk::output::Output;
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::recent::Recent;

const FRAME_POINTER: FastRule = FastRule::new(PackedRule::FRAME_POINTER);

/// What is to be had at little cost. Where it has no answer, that costs time and nothing else.
pub trait Ready {
    /// A reader of the stack's eight-byte words near the last one that the walker has read.
    fn reader(&self) -> impl Fn(Address) -> Option<u64>;

    /// A frame's row in a table that is compiled, unless it is long, or else [`PackedRule::NONE`].
    fn row(&mut self, recent: &mut Recent<'_>, ip: Address, position: Position) -> PackedRule;
}

/// Writes and leaves frames for as long as it can. The first one's rule may have been `found`.
///
/// It breaks once it has written the outermost frame. Otherwise it gives the row of the frame that it
/// has stopped at, if it has looked that up.
#[inline(always)]
pub(super) fn run(
    (mut recent, mut ready): (Recent<'_>, impl Ready),
    (cursor, position): (&mut Cursor, &mut Position),
    mut found: PackedRule,
    out: &mut Output<'_>,
) -> ControlFlow<(), PackedRule> {
    while out.write(cursor.ip, cursor.sp()).is_some() {
        let known = match take(&mut found) {
            PackedRule::NONE => recent.get(cursor.ip, *position).copied(),
            found => Some(FastRule::new(found)),
        };
        let rule = match known {
            Some(rule) => rule,
            None => match ready.row(&mut recent, cursor.ip, *position) {
                row if !row.settles(out.method()) => return ControlFlow::Continue(row),
                row => recent.insert(cursor.ip, *position, row).0,
            },
        };
        let word_at = &ready.reader();

        if rule.head().is_kind(Kind::Outermost) {
            out.advance(1);
            return ControlFlow::Break(());
        }
        if leave(cursor, &rule, word_at, out).is_none() {
            break;
        }
        // Return addresses that are not recent come in runs.
        if replace(position, Position::AfterCall) == Position::AfterCall && known.is_none() {
            continue;
        }
        let (done, is_last) = match out.room() {
            (ips, []) => run_of(&rule, cursor, &recent, word_at, ips, |_, _| {}),
            (ips, sps) => run_of(&rule, cursor, &recent, word_at, ips, |index, sp| {
                sps.get_mut(index).into_iter().for_each(|it| *it = sp.0)
            }),
        };

        out.advance(done.wrapping_add(is_last.into()));
        if is_last {
            return ControlFlow::Break(());
        }
    }
    ControlFlow::Continue(PackedRule::NONE)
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
