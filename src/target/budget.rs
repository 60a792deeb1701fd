// SPDX-License-Identifier: GPL-2.0

//! How long a walk may wait, and how much work it may do.
//!
//! Work is counted in instructions. Each step that can be expensive is paid for first, at about its
//! worst case, so that no process can stretch a walk that runs with interrupts off.

use kernel::prelude::*;

use crate::stats::Counter;
use crate::sys::mm::{self, Hold};
use crate::sys::module::ModuleRef;
use crate::sys::page::Effort;
use crate::sys::task;
use crate::sys::time::Deadline;
use crate::walk::trace::End;

/// The instructions that a walk may spend, and what each frame of its depth adds.
const ALLOWANCE: (usize, usize) = (1 << 25, 1 << 15);
const NO_SLEEP_ALLOWANCE: (usize, usize) = (1 << 23, 0);
const ATOMIC_ALLOWANCE: (usize, usize) = (20_000, 320);
/// What a walk may spend on indexing files: enough for the largest index.
const INDEX_ALLOWANCE: usize = Cost::READ.0 * (5 << 20);
/// The most operations that an atomic walk runs for one row. A PLT's has nine.
pub(super) const EXPRESSION_STEPS: usize = 40;
/// How many ticks a walk sleeps for a lock that may be its own task's: a second's worth.
const MAX_NAPS: u16 = kernel::bindings::CONFIG_HZ as u16;

/// The price of one step.
#[derive(Clone, Copy)]
pub(super) struct Cost(pub(super) usize);

impl Cost {
    /// Decoding one instruction of the process.
    pub(super) const DECODE: Self = Self(100);
    /// Searching the mappings that are known.
    pub(super) const OTHER_MAPPING: Self = Self(120);
    /// Going by frame pointer for want of a table.
    pub(super) const MISS: Self = Self(120);
    /// Reading and checking the code around an address.
    pub(super) const AROUND: Self = Self(400);
    /// Searching a table.
    pub(super) const TABLE: Self = Self(400);
    /// Searching its points too, after its rows.
    pub(super) const POINTS: Self = Self(450);
    /// Reading from a file or from the process.
    pub(super) const READ: Self = Self(512);
    /// Looking a mapping up in the process.
    pub(super) const MAPPING: Self = Self(800);
    /// Leaving a frame outside the fast path.
    pub(super) const SLOW_FRAME: Self = Self(900);
    /// Looking a mapping up, and remembering it.
    pub(super) const NEW_MAPPING: Self = Self(1600);
    /// Running the expressions of one row, for at most [`EXPRESSION_STEPS`].
    pub(super) const EXPRESSIONS: Self = Self(6000);
    /// The page faults that it takes to find a word absent.
    pub(super) const FAULTS: Self = Self(6000);

    pub(super) fn times(self, count: usize) -> Self {
        Self(self.0.saturating_mul(count))
    }
}

/// What a walk does about a page or a lock that is not to be had.
#[derive(Clone, Copy)]
pub(crate) enum WaitPolicy<'a> {
    /// Takes no lock or page at all, and reads no file. The context may be any.
    Atomic,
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

/// What is left of one walk's time and work.
pub(crate) struct Budget<'a> {
    policy: WaitPolicy<'a>,
    left: usize,
    /// The allowance for indexing, or during that, the ordinary one.
    other: usize,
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
        let (fixed, per_frame) = match policy {
            WaitPolicy::Atomic => ATOMIC_ALLOWANCE,
            WaitPolicy::NoSleep => NO_SLEEP_ALLOWANCE,
            _ => ALLOWANCE,
        };

        Self {
            policy,
            left: depth.wrapping_mul(per_frame).wrapping_add(fixed),
            other: INDEX_ALLOWANCE,
            naps: 0,
            module: None,
            is_speculative: false,
            user: None,
        }
    }

    /// Asks for leave to sleep from now until the end of the walk.
    pub(crate) fn may_sleep(&mut self) -> bool {
        if !matches!(self.policy, WaitPolicy::Atomic | WaitPolicy::NoSleep) && self.module.is_none()
        {
            self.module = ModuleRef::get();
        }
        self.module.is_some()
    }

    /// Whether the task that walks may hold its own `mmap_lock`.
    pub(crate) fn may_hold_lock(&self) -> bool {
        matches!(self.policy, WaitPolicy::InKernel)
    }

    /// Pays for a step. Once one could not be paid for, no other can.
    pub(super) fn spend(&mut self, cost: Cost) -> Result<(), End> {
        self.left = self.left.saturating_sub(cost.0);
        (self.left != 0).then_some(()).ok_or(End::Budget)
    }

    /// How many instructions the walk may still spend.
    pub(crate) fn left(&self) -> usize {
        self.left
    }

    /// Turns to the allowance for indexing, if the walk can be preempted, and tells whether it did.
    ///
    /// Indexing is the one job that can take long, so it does not start once time is up.
    pub(super) fn begin_indexing(&mut self) -> Result<bool, End> {
        let late = matches!(self.policy, WaitPolicy::Until(deadline) if deadline.has_passed());
        let may_sleep = self.may_sleep();

        if may_sleep && (late || task::killed()) {
            return Err(End::WouldWait);
        }
        if may_sleep {
            self.swap_allowances();
        }
        Ok(may_sleep)
    }

    /// Goes from the ordinary allowance to that for indexing, or back.
    pub(super) fn swap_allowances(&mut self) {
        core::mem::swap(&mut self.left, &mut self.other);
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
            WaitPolicy::Killable if !task::killed() => self
                .spend(Cost::READ.times(64))
                .or(Err(End::WouldWait))
                .and(Ok(Effort::Lock)),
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
