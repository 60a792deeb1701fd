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
use crate::walk::code::x86::reader::{CodeReader, Skip};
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
    /// The rule at the origin, and whether it is beyond doubt.
    pub(super) found: Option<(Guess, bool)>,
    /// Where the code ends that has told the rule.
    pub(super) end: u64,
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
            found: None,
            end: 0,
            known: Visited::new(Layout::entry(WordSize::Eight)),
            passed: [(0, 0); MAX_PASSED],
            passed_count: 0,
        }
    }

    /// Sets [`Ahead::found`].
    #[inline(never)]
    pub(super) fn search(
        &mut self,
        code: &mut CodeReader<'_>,
        origin: u64,
        is_after_call: bool,
    ) -> Result<(), End> {
        let limit = code.work().wrapping_add(code.most);
        let mut path = Path::new(origin);

        code.limit = limit;
        (self.len, self.first_call, self.passed_count, self.found) = (0, None, 0, None);
        self.blocks.clear();
        self.enter(&path);
        if is_after_call {
            self.note_call(code, &mut path)?;
        }
        while code.work() < limit {
            match self.step(code, &mut path)? {
                Step::Next => continue,
                Step::Abandon => {}
                end => self.note_end(code, &path, end)?,
            }
            let is_sure = self.found.map(|it| it.1);

            // A path that is sure to be doubted cannot improve on what has been found.
            if is_sure == Some(true)
                || !self.take(&mut path)
                || (is_sure.is_some() && path.doubt >= SWITCH_DOUBT)
            {
                break;
            }
        }
        Ok(())
    }

    /// Takes in the rule that the `end` of `path` tells, if it is the first or is beyond doubt.
    #[inline(never)]
    fn note_end(&mut self, code: &mut CodeReader<'_>, path: &Path, end: Step) -> Result<(), End> {
        let (mut guess, is_sure) = match end {
            Step::ReturnAt(place, is_sure) => match path.returns(place, code.word) {
                Some((cfa, fp, is_plain)) => (guessed(cfa, fp, code.word), is_sure && is_plain),
                None => return Ok(()),
            },
            Step::Framed => (Guess::frame_pointer(code.word), true),
            _ => (Guess::OUTERMOST, false),
        };

        if planted::ends_preemption(code, path.at)? {
            guess.action = Some(Action::Interrupted);
        }
        if is_sure || self.found.is_none() {
            (self.found, self.end) = (Some((guess, is_sure)), path.at);
        }
        Ok(())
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

    /// Keeps the layouts of the blocks that the last search has passed, by that of its origin.
    #[inline(never)]
    pub(super) fn learn(&mut self, word: WordSize) {
        let origin = self.found.and_then(|(guess, _)| Layout::of(&guess));

        for &(at, sp) in self.passed.iter().take(self.passed_count) {
            if let Some(layout) = origin.and_then(|it| it.after(Effect::MoveSp(sp), word)) {
                self.known.insert(at, layout);
            }
        }
    }

    /// Keeps a copy of `path`, to go on from `at` with `more` doubt. Without room it replaces another.
    fn put(&mut self, path: &Path, at: u64, more: u16) {
        let doubt = path.doubt.saturating_add(more);
        if doubt > MAX_DOUBT || self.blocks.get(at).is_some() {
            return;
        }
        let index = match self.len {
            MAX_PENDING => at as usize % MAX_PENDING,
            len => len,
        };

        if let Some(place) = self.pending.get_mut(index) {
            (*place, self.len) = (*path, self.len.max(index.wrapping_add(1)));
            (place.at, place.doubt) = (at, doubt);
        }
    }

    /// Turns to the latest of the paths that are doubted least, and start a new block. False if none.
    #[inline(never)]
    fn take(&mut self, path: &mut Path) -> bool {
        while let Some(pending @ &mut [.., last]) = self.pending.get_mut(..self.len) {
            if let Some(best) = pending.iter_mut().rev().min_by_key(|path| path.doubt) {
                *path = core::mem::replace(best, last);
            }
            self.len = self.len.wrapping_sub(1);
            if self.enter(path) {
                return true;
            }
        }
        false
    }

    /// Notes the call that `path` has just passed. False if it shows signs of not returning.
    #[inline(always)]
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
                self.put(path, path.at, SWITCH_DOUBT);
                return Ok(Step::Abandon);
            }
            Effect::Jump(distance) => {
                path.at = path.at.wrapping_add_signed(distance.into());
                starts_block = true;
            }
            Effect::Branch(distance) => {
                (path.moved, starts_block) = (0, true);

                let target = path.at.wrapping_add_signed(distance.into());
                let is_cold = distance.unsigned_abs() >= COLD_DISTANCE as u32;

                match self.known.get(target) {
                    Some(_) => {
                        self.put(path, path.at, 0);
                        path.at = target;
                    }
                    None => self.put(path, target, is_cold.into()),
                }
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
                    self.put(path, path.at, 1);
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
