// SPDX-License-Identifier: GPL-2.0

//! The function that every walk goes through.

use kernel::mm::MmWithUser;

use crate::binary::cache::Cache;
use crate::stats::Counter;
use crate::sys::sync::Global;
use crate::sys::user::Window;
use crate::target::budget::{Budget, WaitPolicy};
use crate::target::memory::UserMemory;
use crate::target::process::{LiveProcess, Start};
use crate::target::rules::{Known, Rules};
use crate::unwind::options::Wanted;
use crate::unwind::trace::Stack;
use crate::unwind::workspace::{Lease, WalkRoom};
use crate::walk::machine::Address;
use crate::walk::output::{Outcome, Output};
use crate::walk::trace::End;
use crate::walk::walker::Progress;

/// The cache that all walks share.
pub(crate) static CACHE: Global<Cache> = Global::new();

/// One walk that is asked for.
#[derive(Clone, Copy)]
pub(super) struct Walk<'a> {
    pub(super) start: Start<'a>,
    /// The thread's address space.
    pub(super) mm: &'a MmWithUser,
    pub(super) wanted: Wanted,
    pub(super) policy: WaitPolicy<'a>,
}

/// What a walk has found.
pub(super) struct Walked {
    pub(super) outcome: Outcome,
    /// How many rules were not in the cache.
    pub(super) misses: usize,
    pub(super) has_used_up_budget: bool,
}

impl<'a> Walk<'a> {
    /// Walks with rules that may sleep, and counts what it has found.
    #[inline(always)]
    pub(super) fn run(self) -> Stack {
        let mut lease = Lease::take(self.wanted, self.policy);
        let Some(workspace) = lease.0.as_deref_mut() else {
            return Stack::empty(End::NoMemory);
        };

        match self.run_in(&mut workspace.room, &mut workspace.rules, self.wanted.depth) {
            Some(it) => Stack::new(lease, it.outcome, it.misses, self.wanted.stack_pointers),
            None => Stack::empty(End::NoMemory),
        }
    }

    /// Walks in `room`, which is large enough for what is wanted, with the budget of `depth` frames.
    #[inline(always)]
    pub(super) fn run_in<R: Rules<ATOMIC>, const ATOMIC: bool>(
        self,
        room: &mut WalkRoom,
        rules: &mut R,
        depth: usize,
    ) -> Option<Walked> {
        let (start, wanted, word) = (self.start, self.wanted, self.start.registers.word_size());
        if !ATOMIC && room.recent.rules.is_none() {
            room.recent.note_walk(self.policy);
        }
        let (space, state) = room.spaces.enter::<ATOMIC>(self.mm, CACHE.get())?;
        let window = Window::new();
        let stack_pointers = match wanted.stack_pointers {
            true => &mut *room.stack_pointers,
            false => &mut [],
        };
        let out = Output::new(
            room.addresses.get_mut(..wanted.depth)?,
            &mut room.methods,
            stack_pointers,
        );
        let progress = Progress::new(
            #[inline(always)]
            || start.frame(),
            word,
            out,
        );
        let is_current = start.thread.is_current();
        let process = LiveProcess {
            salt: space.salt(),
            known: Known {
                memory: UserMemory::new((self.mm, &state), is_current, (window, &mut room.spans)),
                cache: CACHE.get(),
                space,
                evaluator: &mut room.evaluator,
                budget: Budget::new(self.policy, depth),
                word,
                reach: 0,
                misses: 0,
                is_probed: state.probed != 0,
            },
            rules,
            recent: room.recent.rules.as_deref_mut(),
            code: &mut room.code,
            start,
        };

        Some(room.arena.with(
            (process, progress),
            #[inline(always)]
            |(process, progress)| {
                let sp = (start.from).map_or(start.registers.sp(), |&[_, sp, _]| Address(sp));

                process.known.memory.show_stack(sp);
                let outcome = progress.finish(process, &mut room.state);
                let misses = process.known.misses.into();

                // The budget holds the module for as long as the walk may sleep, so it is dropped later.
                process.rules.finish();
                if misses != 0 {
                    Counter::CACHE_MISSES.add(misses);
                }
                Walked {
                    outcome,
                    misses,
                    has_used_up_budget: process.known.budget.left() == 0,
                }
            },
        ))
    }
}
