// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Follows the code from an instruction, the *origin*, to where its function returns.
//!
//! What the path gives back of the stack tells where the return address is now. Paths are followed
//! depth first, and fall through where they can, since compilers lay the likely one out straight.

use crate::walk::code::guess::Guess;
use crate::walk::code::x86::effect::Effect;
use crate::walk::code::x86::layout::{guessed, Layout};
use crate::walk::code::x86::path::{Path, Step, COLD_DISTANCE, SWITCH_DOUBT};
use crate::walk::code::x86::planted;
use crate::walk::code::x86::reader::{CodeReader, Skip, MAX_WORK};
use crate::walk::code::x86::visited::Visited;
use crate::walk::machine::WordSize;
use crate::walk::rule::Action;
use crate::walk::trace::End;

/// How many paths wait to be followed.
const MAX_PENDING: usize = 96;

/// How many blocks of one search [`Ahead::learn`] keeps the layouts of.
const MAX_PASSED: usize = 256;

const MAX_DOUBT: u16 = 16 * SWITCH_DOUBT;

/// One search, and what it leaves for [`super::behind`].
pub(super) struct Ahead {
    pending: [Path; MAX_PENDING],
    len: usize,
    /// The blocks that were entered, with [`Path::sp_in_frame`].
    pub(super) blocks: Visited<Option<i32>, 1024>,
    /// The same at the first call.
    pub(super) first_call: Option<i32>,
    /// The layouts that a sweep has found so far. A path that meets one need go no further.
    pub(super) known: Visited<Layout, 1024>,
    /// The last blocks that were entered beyond doubt, each with its stack pointer, as a ring.
    passed: [(u64, i32); MAX_PASSED],
    passed_count: usize,
}

impl Ahead {
    pub(super) const fn new() -> Self {
        Self {
            pending: [Path::new(0); MAX_PENDING],
            len: 0,
            blocks: Visited::new(None),
            first_call: None,
            known: Visited::new(Layout::entry(WordSize::Eight)),
            passed: [(0, 0); MAX_PASSED],
            passed_count: 0,
        }
    }

    /// The rule at `origin`, and whether it is beyond doubt.
    #[inline(never)]
    pub(super) fn search(
        &mut self,
        code: &mut CodeReader<'_>,
        origin: u64,
        is_after_call: bool,
    ) -> Result<Option<(Guess, bool)>, End> {
        let (word, limit) = (
            code.word,
            code.most.max(code.work().wrapping_add(MAX_WORK / 4)),
        );
        let (mut path, mut doubtful) = (Path::new(origin), None);

        code.limit = limit;
        (self.len, self.first_call, self.passed_count) = (0, None, 0);
        self.blocks.clear();
        self.enter(&path);
        if is_after_call {
            self.note_call(code, &mut path)?;
        }
        while code.work() < limit {
            let found = match self.step(code, &mut path)? {
                Step::Next => continue,
                Step::Abandon => None,
                Step::ReturnAt(place, is_sure) => (path.returns(place, word))
                    .map(|(cfa, fp, is_plain)| (guessed(cfa, fp, word), is_sure && is_plain)),
                Step::Framed => Some((Guess::frame_pointer(word), true)),
                Step::Outermost => Some((Guess::OUTERMOST, false)),
            };

            if let Some((mut rule, is_sure)) = found {
                if planted::ends_preemption(code, path.at)? {
                    rule.action = Some(Action::Interrupted);
                }
                if is_sure {
                    return Ok(Some((rule, true)));
                }
                doubtful = doubtful.or(Some((rule, false)));
            }
            // A path that is sure to be doubted cannot improve on what has been found.
            match self.take() {
                Some(next) if doubtful.is_none() || next.doubt < SWITCH_DOUBT => path = next,
                _ => break,
            }
        }
        Ok(doubtful)
    }

    /// Notes that a path starts a block. False if one has been there before.
    fn enter(&mut self, path: &Path) -> bool {
        let is_new = self.blocks.get(path.at).is_none();

        if is_new {
            self.blocks.insert(path.at, path.sp_in_frame());
        }
        if let Some(place) = self.passed.get_mut(self.passed_count % MAX_PASSED) {
            if is_new && path.doubt == 0 && path.is_untouched() {
                (*place, self.passed_count) =
                    ((path.at, path.sp), self.passed_count.wrapping_add(1));
            }
        }
        is_new
    }

    /// Keeps the layouts of the blocks that the last search has passed, given that of its origin.
    pub(super) fn learn(&mut self, origin: Layout, word: WordSize) {
        for &(at, sp) in self.passed.iter().take(self.passed_count) {
            if let Some(layout) = origin.after(Effect::MoveSp(sp), word) {
                self.known.insert(at, layout);
            }
        }
    }

    /// Keeps a path for later. If there is no room, it takes the place of an earlier one.
    fn put(&mut self, path: Path) {
        if path.doubt > MAX_DOUBT || self.blocks.get(path.at).is_some() {
            return;
        }
        let index = match self.len {
            MAX_PENDING => path.at as usize % MAX_PENDING,
            len => len,
        };

        if let Some(place) = self.pending.get_mut(index) {
            (*place, self.len) = (path, self.len.max(index.wrapping_add(1)));
        }
    }

    /// The latest of the paths that are doubted least, and start a new block.
    fn take(&mut self) -> Option<Path> {
        loop {
            let pending = self.pending.get_mut(..self.len)?;
            let last = *pending.last()?;
            let best = pending.iter_mut().rev().min_by_key(|path| path.doubt)?;
            let path = core::mem::replace(best, last);

            self.len = self.len.wrapping_sub(1);
            if self.enter(&path) {
                return Some(path);
            }
        }
    }

    /// Notes the call that `path` has just passed. False if it shows signs of not returning.
    fn note_call(&mut self, code: &mut CodeReader<'_>, path: &mut Path) -> Result<bool, End> {
        let next = code.next(&mut { path.at })?;

        self.first_call = self.first_call.or(path.sp_in_frame());
        Ok(path.pass_call(next) && !next.may_start_function())
    }

    fn step(&mut self, code: &mut CodeReader<'_>, path: &mut Path) -> Result<Step, End> {
        let effect = code.skip(&mut path.at, Skip::All)?;
        let (word, mut starts_block) = (code.word, false);

        match effect {
            Effect::JumpAnywhere if path.moved <= 0 => {
                path.doubt = path.doubt.saturating_add(SWITCH_DOUBT);
                self.put(*path);
                return Ok(Step::Abandon);
            }
            Effect::Jump(distance) => {
                path.at = path.at.wrapping_add_signed(distance.into());
                starts_block = true;
            }
            Effect::Branch(distance) => {
                (path.moved, starts_block) = (0, true);

                let mut taken = *path;
                taken.at = path.at.wrapping_add_signed(distance.into());
                taken.doubt = path
                    .doubt
                    .wrapping_add((distance.unsigned_abs() >= COLD_DISTANCE as u32).into());
                if self.known.get(taken.at).is_some() {
                    core::mem::swap(path, &mut taken);
                }
                self.put(taken);
            }
            // A prologue that sets up the usual frame says as much as an epilogue.
            Effect::SetFp(0)
                if path.starts_frame(word) && !planted::preempts(code.bytes(path.at)?) =>
            {
                return Ok(Step::ReturnAt(0, true))
            }
            Effect::Call if planted::ends_thread(code.bytes(path.at)?, word) => {
                return Ok(Step::Outermost)
            }
            Effect::Call => {
                if !self.note_call(code, path)? {
                    path.doubt = path.doubt.wrapping_add(1);
                    self.put(*path);
                    return Ok(Step::Abandon);
                }
            }

            _ => match path.apply(effect, word) {
                Step::Next => {}
                end => return Ok(end),
            },
        }

        let known = starts_block.then(|| self.known.get(path.at)).flatten();
        if let Some(end) = known.and_then(|layout| path.meet(&layout, word)) {
            return Ok(end);
        }
        let is_new = match starts_block {
            true => self.enter(path),
            false => self.blocks.get(path.at).is_none(),
        };
        Ok(if is_new { Step::Next } else { Step::Abandon })
    }
}
