// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds the start of the function that holds an instruction, the *origin*, and follows the code
//! from there. That serves functions that never return, and tells whether a frame pointer is set up.

use crate::walk::code::x86::ahead::Ahead;
use crate::walk::code::x86::effect::Effect;
use crate::walk::code::x86::layout::Layout;
use crate::walk::code::x86::reader::{CodeReader, Skip, MAX_WORK};
use crate::walk::code::x86::visited::Visited;
use crate::walk::machine::WordSize;
use crate::walk::trace::End;

/// How many of the nearest starts are tried.
const MAX_STARTS: usize = 16;
/// How many paths wait to be followed.
const MAX_PENDING: usize = 48;
/// A jump that is shorter is taken to stay within its function.
const SHORT_JUMP: i32 = 128;

/// Where a function may start.
#[derive(Clone, Copy)]
struct Start {
    at: u64,
    /// Whether the code before may go on into it.
    follows_call: bool,
}

pub(super) struct Behind {
    /// A ring, which the latest start is the last of.
    starts: [Option<Start>; MAX_STARTS],
    pending: [(u64, Layout); MAX_PENDING],
    blocks: Visited<()>,
    /// The start that was followed last.
    pub(super) start: u64,
}

impl Behind {
    pub(super) const fn new() -> Self {
        Self {
            starts: [None; MAX_STARTS],
            pending: [(0, Layout::entry(WordSize::Eight)); MAX_PENDING],
            blocks: Visited::new(()),
            start: 0,
        }
    }

    /// The layout at `origin`, if its function starts within `reach`.
    ///
    /// `ahead` has searched from there.
    #[inline(never)]
    pub(super) fn search(
        &mut self,
        code: &mut CodeReader<'_>,
        ahead: &Ahead,
        origin: u64,
        reach: u64,
    ) -> Result<Option<Layout>, End> {
        let count = self.find_starts(code, origin.saturating_sub(reach), origin)?;
        let (word, limit) = (code.word, code.work().wrapping_add(MAX_WORK / 4));

        for number in (0..count).rev().take(MAX_STARTS) {
            let Some(&Some(start)) = self.starts.get(number % MAX_STARTS) else {
                continue;
            };
            let Some((layout, is_leaf)) = self.follow(code, ahead, start.at, limit)? else {
                continue;
            };
            // A place in mid-function can pass for the start of a function that has no frame yet.
            let is_start = match &ahead.found {
                _ if !is_leaf => true,
                Some((found, _)) => {
                    Layout::of(found).is_some_and(|it| it.packed(word) == layout.packed(word))
                }
                None => ahead.first_call.is_some() || !start.follows_call,
            };

            if is_start
                && ahead
                    .first_call
                    .is_none_or(|sp| layout.suits_call(sp, word))
            {
                return Ok(Some(layout));
            }
        }
        Ok(None)
    }

    /// Notes the places from `at` to `origin` that no code before falls into or jumps past.
    ///
    /// `at` need not start an instruction: decoding falls into step within a few.
    #[inline(always)]
    fn find_starts(
        &mut self,
        code: &mut CodeReader<'_>,
        mut at: u64,
        origin: u64,
    ) -> Result<usize, End> {
        let (mut count, mut passed) = (0usize, 0);
        // What has ended the code before, if nothing but padding has come since.
        let mut ended_by = (at == 0).then_some(Effect::Trap);
        let mut is_padded = false;

        code.limit = code.work().wrapping_add(origin.wrapping_sub(at) as usize);
        while at <= origin {
            let start = at;
            let effect = code.skip(&mut at, ended_by.map_or(Skip::All, |_| Skip::Nothing))?;

            if effect == Effect::Padding && start != origin {
                is_padded = true;
                continue;
            }
            let follows_call = ended_by == Some(Effect::Call);
            let may_start = !follows_call || is_padded || effect.grows_stack();

            if ended_by.is_some() && may_start && start >= passed && effect != Effect::Trap {
                if let Some(place) = self.starts.get_mut(count % MAX_STARTS) {
                    *place = Some(Start {
                        at: start,
                        follows_call,
                    });
                }
                count = count.wrapping_add(1);
            }
            if let Effect::Jump(distance @ 0..) | Effect::Branch(distance @ 0..) = effect {
                let target = at.wrapping_add_signed(distance.into());

                if target <= origin || distance < SHORT_JUMP {
                    passed = passed.max(target.wrapping_add(1));
                }
            }
            ended_by = Some(effect).filter(|&it| it.ends_block() || it == Effect::Call);
            is_padded = false;
        }
        Ok(count)
    }

    /// Follows the function at `start` until it meets a path from the origin, and gives the layout
    /// at the origin, and whether the stack has not grown on the way.
    fn follow(
        &mut self,
        code: &mut CodeReader<'_>,
        ahead: &Ahead,
        start: u64,
        limit: usize,
    ) -> Result<Option<(Layout, bool)>, End> {
        let word = code.word;
        let (mut at, mut layout, mut len) = (start, Layout::entry(word), 0usize);
        let mut is_leaf = true;

        self.start = start;
        self.blocks.clear();
        while code.work() < limit {
            if let Some(Some(sp)) = ahead.blocks.get(at) {
                let at_origin = layout.after(Effect::MoveSp(sp.wrapping_neg()), word);

                return Ok(at_origin.map(|it| (it, is_leaf)));
            }
            let is_new = self.blocks.get(at).is_none();
            let here = at;
            let effect = code.next(&mut at)?;
            let target = |distance: i32| at.wrapping_add_signed(distance.into());

            is_leaf &= !effect.grows_stack();
            let next = match effect {
                _ if !is_new => None,
                Effect::Jump(distance) => {
                    self.blocks.insert(here, ());
                    Some((target(distance), layout))
                }
                Effect::Branch(distance) => {
                    self.blocks.insert(here, ());
                    if let Some(place) = self.pending.get_mut(len) {
                        (*place, len) = ((target(distance), layout), len.wrapping_add(1));
                    }
                    Some((at, layout))
                }
                Effect::Call if !layout.suits_call(0, word) => None,
                _ if effect.ends_block() => None,
                _ => layout.after(effect, word).map(|layout| (at, layout)),
            };
            let mut waiting = || {
                len = len.checked_sub(1)?;
                self.pending.get(len).copied()
            };

            match next.or_else(&mut waiting) {
                Some(next) => (at, layout) = next,
                None => break,
            }
        }
        Ok(None)
    }
}
