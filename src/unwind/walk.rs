// SPDX-License-Identifier: GPL-2.0

//! The function that every walk goes through.

use kernel::mm::MmWithUser;

use crate::binary::cache::Cache;
use crate::stats::Counter;
use crate::sys::arch::UserRegisters;
use crate::sys::sync::Global;
use crate::sys::task::Thread;
use crate::target::budget::{Budget, WaitPolicy};
use crate::target::memory::UserMemory;
use crate::target::process::LiveProcess;
use crate::target::rules::{Known, Rules};
use crate::unwind::options::Wanted;
use crate::unwind::trace::Stack;
use crate::unwind::workspace::{Lease, WalkRoom};
use crate::walk::arch::{FP, IP, SP};
use crate::walk::machine::{Address, Position, Registers};
use crate::walk::output::{Outcome, Output};
use crate::walk::process::Frame;
use crate::walk::source::FileOffset;
use crate::walk::trace::End;
use crate::walk::walker;

/// The cache that all walks share.
pub(crate) static CACHE: Global<Cache> = Global::new();

/// One walk that is asked for.
#[derive(Clone, Copy)]
pub(super) struct Walk<'a> {
    pub(super) thread: Thread<'a>,
    /// The thread's address space.
    pub(super) mm: &'a MmWithUser,
    /// Where to start.
    pub(super) registers: &'a UserRegisters,
    /// In their place, a return address and the stack and frame pointers that go with it.
    pub(super) from: Option<&'a [u64; 3]>,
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

        if workspace.room.recent.rules.is_none() {
            workspace.room.recent.note_walk(self.policy);
        }
        let budget = Budget::new(self.policy, self.wanted.depth);
        let walked = self.run_in(&mut workspace.room, &mut workspace.rules, budget);

        match walked {
            Some(it) => Stack::new(lease, it.outcome, it.misses, self.wanted.stack_pointers),
            None => Stack::empty(End::NoMemory),
        }
    }

    /// Walks in `room`, which is large enough for what is wanted.
    #[inline(always)]
    pub(super) fn run_in<R: Rules<ATOMIC>, const ATOMIC: bool>(
        self,
        room: &mut WalkRoom,
        rules: &mut R,
        mut budget: Budget<'a>,
    ) -> Option<Walked> {
        let Self {
            thread,
            mm,
            registers,
            from,
            wanted,
            ..
        } = self;
        let (cache, word) = (CACHE.get(), registers.word_size());
        let (space, state) = room.spaces.enter::<ATOMIC>(mm, cache, &mut budget)?;
        let stack_pointers = match wanted.stack_pointers {
            true => &mut *room.stack_pointers,
            false => &mut [],
        };
        let out = Output::new(
            room.addresses.get_mut(..wanted.depth)?,
            &mut room.methods,
            stack_pointers,
        );
        let sp = from.map_or(registers.sp(), |&[_, sp, _]| Address(sp));
        let mut process = LiveProcess {
            salt: space.salt(),
            known: Known {
                memory: UserMemory::new((mm, &state), thread.is_current(), &mut room.spans, sp),
                cache,
                space,
                evaluator: &mut room.evaluator,
                budget,
                word,
                misses: 0,
            },
            rules,
            recent: room.recent.rules.as_deref_mut(),
            thread,
            start_stack: Address(state.start_stack as u64),
            is_probed: state.probed != 0,
            offset: FileOffset(0),
        };
        let outcome = walker::walk(
            &mut process,
            #[inline(always)]
            move || first_frame(thread, registers, from),
            word,
            out,
        );
        let misses = process.known.misses;

        // The budget holds the module for as long as the walk may sleep.
        process.rules.finish();
        if misses != 0 {
            Counter::CACHE_MISSES.add(misses);
        }
        Some(Walked {
            outcome,
            misses,
            has_used_up_budget: process.known.budget.left() == 0,
        })
    }
}

#[inline(always)]
fn first_frame(thread: Thread<'_>, registers: &UserRegisters, from: Option<&[u64; 3]>) -> Frame {
    let mut frame = registers.frame(&thread);

    if let Some(&from) = from {
        (frame.registers, frame.position) = (Registers::unknown(), Position::AfterCall);
        for (register, value) in [IP, SP, FP].into_iter().zip(from) {
            frame.registers.set(register, Some(value));
        }
    }
    frame
}
