// SPDX-License-Identifier: GPL-2.0

//! The arguments of a walk of another task.

use kernel::prelude::*;

use crate::sys::task::Thread;
use crate::sys::time::Deadline;
use crate::target::budget::WaitPolicy;
use crate::unwind::options::Options;
use crate::unwind::trace::Stack;

#[derive(Clone, Copy)]
pub(super) struct Request {
    /// The address of the task's `mm_struct`. It is only compared, to detect an `execve`.
    pub(super) mm: usize,
    pub(super) from: Option<[u64; 3]>,
    pub(super) options: Options,
    pub(super) deadline: Deadline,
}

impl Request {
    pub(super) fn policy(&self) -> WaitPolicy<'_> {
        match self.options.may_wait() {
            true => WaitPolicy::Until(&self.deadline),
            false => WaitPolicy::NoWait,
        }
    }

    pub(super) fn check(&self, thread: &Thread<'_>) -> Result {
        if thread.is_exiting() || thread.raw_mm() as usize != self.mm {
            return Err(ESRCH);
        }
        match thread.stays_in_kernel() {
            true => Err(EINVAL),
            false => Ok(()),
        }
    }
}

/// A way to have a running task walk itself.
pub(super) trait RunningWalk {
    /// Sleeps, killably, until the task has walked itself or a tick has passed.
    fn try_for_a_tick(&mut self, request: &Request) -> Result<Option<Stack>>;

    /// Returns the best stack so far, or `EAGAIN`, once the deadline has passed.
    fn give_up(self) -> Result<Stack>;
}
