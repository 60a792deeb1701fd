// SPDX-License-Identifier: GPL-2.0

//! How long a walk may wait, and how much work it may do.

use kernel::alloc::{flags, Flags};
use kernel::prelude::*;
use kernel::time::{Delta, Instant, Monotonic};

use crate::stats::Counter;
use crate::sys::{self, c, ModuleRef};
use crate::walk::trace::End;

/// The reads of tables and code that any walk may make, and what each frame of its depth adds.
const BUDGET: usize = 1 << 16;
const BUDGET_PER_FRAME: usize = 64;
/// The reads of a walk that cannot sleep.
const ATOMIC_BUDGET: usize = 1 << 14;
/// The reads that a walk may make to index files: enough for the largest index, in both passes.
const INDEX_BUDGET: usize = 5 << 20;
/// The pages of the stack that one row may read.
const ROW_BUDGET: usize = 1 << 10;

/// A moment by which a walk must be over.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    start: Instant<Monotonic>,
    allowed: Delta,
}

impl Deadline {
    pub(crate) fn after_millis(millis: u32) -> Self {
        Self {
            start: Instant::now(),
            allowed: Delta::from_millis(millis.into()),
        }
    }

    pub(crate) fn has_passed(&self) -> bool {
        self.start.elapsed() >= self.allowed
    }
}

/// What a walk does about a page or a lock that is not to be had.
#[derive(Clone, Copy)]
pub(crate) enum WaitPolicy<'a> {
    /// Gives up. The context cannot sleep, or the task can no longer be killed.
    Atomic,
    /// Starts the read, and gives up.
    NoWait,
    /// Starts the read, and tries again each tick.
    Until(&'a Deadline),
    /// Waits until the task is killed.
    Killable,
}

/// What is left of one walk's time and work.
pub(crate) struct Budget<'a> {
    policy: WaitPolicy<'a>,
    budget: usize,
    /// The budget for indexing, or during that, the ordinary one.
    other_budget: usize,
    /// Taken before the first thing that may sleep.
    module: Option<ModuleRef>,
}

impl<'a> Budget<'a> {
    #[inline]
    pub(crate) fn new(policy: WaitPolicy<'a>, depth: usize) -> Self {
        Self {
            policy,
            budget: match policy {
                WaitPolicy::Atomic => ATOMIC_BUDGET,
                _ => depth.wrapping_mul(BUDGET_PER_FRAME).wrapping_add(BUDGET),
            },
            other_budget: INDEX_BUDGET,
            module: None,
        }
    }

    /// Asks for leave to sleep from now until the end of the walk.
    pub(crate) fn may_sleep(&mut self) -> bool {
        if !matches!(self.policy, WaitPolicy::Atomic) && self.module.is_none() {
            self.module = ModuleRef::get();
        }
        self.module.is_some()
    }

    /// The flags to allocate with.
    pub(crate) fn gfp(&mut self) -> Flags {
        flags::__GFP_NOWARN
            | match self.may_sleep() {
                true => GFP_KERNEL,
                false => flags::GFP_NOWAIT,
            }
    }

    /// Takes `work` from the budget.
    #[inline]
    pub(crate) fn spend(&mut self, work: usize) -> Result<(), End> {
        self.budget = self.budget.checked_sub(work).ok_or(End::Budget)?;
        Ok(())
    }

    /// What is left of the budget.
    #[inline]
    pub(crate) fn budget(&self) -> usize {
        self.budget
    }

    /// A second budget, for the few words of the stack that one row reads.
    pub(crate) fn lend(&self) -> Self {
        Self {
            policy: self.policy,
            budget: ROW_BUDGET,
            other_budget: 0,
            module: None,
        }
    }

    /// Turns to the budget for indexing, if the walk can be preempted, and tells whether it did.
    ///
    /// Indexing is the one job that can take long, so it does not start once time is up.
    pub(crate) fn begin_indexing(&mut self) -> Result<bool, End> {
        let late = matches!(self.policy, WaitPolicy::Until(deadline) if deadline.has_passed());
        let may_sleep = self.may_sleep();

        if may_sleep && (late || sys::killed()) {
            return Err(End::WouldWait);
        }
        if may_sleep {
            self.swap_budgets();
        }
        Ok(may_sleep)
    }

    /// Goes from the ordinary budget to that for indexing, or back.
    pub(crate) fn swap_budgets(&mut self) {
        core::mem::swap(&mut self.budget, &mut self.other_budget);
    }

    /// Gets something through the glue, with as much effort and as many tries as are allowed.
    ///
    /// `attempt` fails with `EAGAIN` where more effort or time could help.
    pub(crate) fn obtain<T>(
        &mut self,
        mut attempt: impl FnMut(c::ustack_effort, &mut usize) -> Result<T>,
    ) -> Result<T, End> {
        let mut effort = c::USTACK_EFFORT_RESIDENT;

        loop {
            let mut pages_read = 0;
            let result = attempt(effort, &mut pages_read);
            if pages_read != 0 {
                Counter::PAGES_READ.add(pages_read);
            }
            match result {
                Ok(thing) => return Ok(thing),
                Err(error) if error == ENOMEM => return Err(End::NoMemory),
                Err(error) if error != EAGAIN => return Err(End::Unreadable),
                Err(_) => effort = self.next_effort(effort).ok_or(End::WouldWait)?,
            }
        }
    }

    #[cold]
    fn next_effort(&mut self, last: c::ustack_effort) -> Option<c::ustack_effort> {
        if !self.may_sleep() {
            return None;
        }
        let first = last == c::USTACK_EFFORT_RESIDENT;

        match self.policy {
            WaitPolicy::NoWait if first => Some(c::USTACK_EFFORT_START),
            WaitPolicy::Until(_) if first => Some(c::USTACK_EFFORT_SWAP),
            WaitPolicy::Until(deadline) => {
                // SAFETY: `may_sleep` has allowed it.
                let go_on = !deadline.has_passed() && unsafe { c::ustack_glue_nap() };
                go_on.then_some(last)
            }
            // A page that was read can be locked again, by whatever is evicting it.
            WaitPolicy::Killable if !sys::killed() => {
                self.spend(64).ok().and(Some(c::USTACK_EFFORT_WAIT))
            }
            _ => None,
        }
    }
}
