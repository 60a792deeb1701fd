// SPDX-License-Identifier: GPL-2.0

//! How long a walk may wait, and how much work it may do.

use kernel::prelude::*;

use crate::stats::Counter;
use crate::sys::mm::{self, Hold};
use crate::sys::module::ModuleRef;
use crate::sys::page::Effort;
use crate::sys::task;
use crate::sys::time::Deadline;
use crate::target::meter::Meter;
use crate::walk::trace::End;

/// The reads of tables and code that any walk may make, and what each frame of its depth adds.
const BUDGET: usize = 1 << 16;
const BUDGET_PER_FRAME: usize = 64;
/// The reads of a walk that cannot sleep.
const NO_SLEEP_BUDGET: usize = 1 << 14;
/// The reads that a walk may make to index files: enough for the largest index, in both passes.
const INDEX_BUDGET: usize = 5 << 20;
/// How many ticks a walk sleeps for a lock that may be its own task's: a second's worth.
const MAX_NAPS: u16 = kernel::bindings::CONFIG_HZ as u16;

/// What a walk does about a page or a lock that is not to be had.
#[derive(Clone, Copy)]
pub(crate) enum WaitPolicy<'a> {
    /// Takes no lock or page at all, and reads no file. The context may be any.
    Atomic(&'a Meter),
    /// Gives up. The context cannot sleep, or the task can no longer be killed.
    NoSleep,
    /// Starts the read, and gives up.
    NoWait,
    /// Starts the read, and tries again each tick.
    Until(&'a Deadline),
    /// Waits until the task is killed. The task is on its way to user space, and holds no lock.
    Killable,
    /// As [`WaitPolicy::Killable`], from anywhere in the kernel. The task may hold its `mmap_lock`,
    /// or the lock of a mapping that a writer waits for, so it never queues for that lock.
    InKernel,
}

impl<'a> WaitPolicy<'a> {
    /// The meter, if the walk is atomic.
    #[inline(always)]
    pub(crate) fn meter(self) -> Option<&'a Meter> {
        match self {
            Self::Atomic(meter) => Some(meter),
            _ => None,
        }
    }
}

/// What is left of one walk's time and work.
pub(crate) struct Budget<'a> {
    policy: WaitPolicy<'a>,
    reads: usize,
    /// The reads for indexing, or during that, the ordinary ones.
    other_reads: usize,
    /// How often it has slept for a tick under [`WaitPolicy::InKernel`].
    naps: u16,
    /// Taken before the first thing that may sleep.
    module: Option<ModuleRef>,
    /// Whether no walk needs what is being compiled, yet.
    pub(super) is_speculative: bool,
    /// Whose work it is, if not the current task's.
    pub(super) user: Option<u32>,
}

impl<'a> Budget<'a> {
    #[inline(always)]
    pub(crate) fn new(policy: WaitPolicy<'a>, depth: usize) -> Self {
        Self {
            policy,
            reads: match policy {
                WaitPolicy::NoSleep => NO_SLEEP_BUDGET,
                _ => depth.wrapping_mul(BUDGET_PER_FRAME).wrapping_add(BUDGET),
            },
            other_reads: INDEX_BUDGET,
            naps: 0,
            module: None,
            is_speculative: false,
            user: None,
        }
    }

    /// Asks for leave to sleep from now until the end of the walk.
    pub(crate) fn may_sleep(&mut self) -> bool {
        if !matches!(self.policy, WaitPolicy::Atomic(_) | WaitPolicy::NoSleep)
            && self.module.is_none()
        {
            self.module = ModuleRef::get();
        }
        self.module.is_some()
    }

    /// Whether the task that walks may hold its own `mmap_lock`.
    #[inline(always)]
    pub(crate) fn may_hold_lock(&self) -> bool {
        matches!(self.policy, WaitPolicy::InKernel)
    }

    /// Counts so many reads.
    #[inline(always)]
    pub(super) fn spend(&mut self, reads: usize) -> Result<(), End> {
        self.reads = self.reads.checked_sub(reads).ok_or(End::Budget)?;
        Ok(())
    }

    #[inline(always)]
    pub(super) fn reads_left(&self) -> usize {
        self.reads
    }

    /// Turns to the reads for indexing, if the walk can be preempted, and tells whether it did.
    ///
    /// Indexing is the one job that can take long, so it does not start once time is up.
    pub(super) fn begin_indexing(&mut self) -> Result<bool, End> {
        let late = matches!(self.policy, WaitPolicy::Until(deadline) if deadline.has_passed());
        let may_sleep = self.may_sleep();

        if may_sleep && (late || task::killed()) {
            return Err(End::WouldWait);
        }
        if may_sleep {
            self.swap_reads();
        }
        Ok(may_sleep)
    }

    /// Goes from the ordinary reads to those for indexing, or back.
    pub(super) fn swap_reads(&mut self) {
        core::mem::swap(&mut self.reads, &mut self.other_reads);
    }

    /// Gets a page or a lock, with as much effort and as many tries as are allowed.
    ///
    /// `attempt` fails with `EAGAIN` where more effort or time could help. It counts the pages that
    /// it has read in.
    #[inline(always)]
    pub(crate) fn obtain<T>(
        &mut self,
        mut attempt: impl FnMut(Effort, &mut usize) -> Result<T>,
    ) -> Result<T, End> {
        let mut effort = Effort::Resident;

        if self.policy.meter().is_some() {
            return Err(End::WouldWait);
        }
        loop {
            let mut pages_read = 0;
            let result = attempt(effort, &mut pages_read);
            if pages_read != 0 {
                Counter::PAGES_READ.add(pages_read);
            }
            match result {
                Ok(thing) => return Ok(thing),
                Err(error) => effort = self.next_effort(error, effort)?,
            }
        }
    }

    /// What to try after the `last` effort has failed with `error`.
    #[cold]
    #[inline(never)]
    fn next_effort(&mut self, error: Error, last: Effort) -> Result<Effort, End> {
        if error != EAGAIN {
            return Err(if error == ENOMEM {
                End::NoMemory
            } else {
                End::Unreadable
            });
        }
        if !self.may_sleep() {
            return Err(End::WouldWait);
        }
        match self.policy {
            WaitPolicy::NoWait if last == Effort::Resident => Ok(Effort::Start),
            WaitPolicy::Until(_) if last == Effort::Resident => Ok(Effort::Swap),
            WaitPolicy::Until(deadline) if !deadline.has_passed() && task::nap() => Ok(last),
            // A page that was read can be locked again, by whatever is evicting it.
            WaitPolicy::Killable if !task::killed() => {
                self.spend(64).or(Err(End::WouldWait)).and(Ok(Effort::Lock))
            }
            WaitPolicy::InKernel => self.next_effort_in_kernel(last).ok_or(End::WouldWait),
            _ => Err(End::WouldWait),
        }
    }

    /// A page is waited for only while the task cannot be holding `mmap_lock`, since the page may
    /// have to come from a thread that needs the lock.
    fn next_effort_in_kernel(&mut self, last: Effort) -> Option<Effort> {
        let effort = match mm::own_lock() {
            Hold::None => Effort::Wait,
            Hold::MaybeRead => Effort::Swap,
            Hold::Write => return (last == Effort::Resident).then_some(Effort::Start),
        };

        if last == Effort::Resident {
            return (!task::killed()).then_some(effort);
        }
        self.naps = self.naps.saturating_add(1);
        (self.naps <= MAX_NAPS && task::nap()).then_some(effort)
    }
}
