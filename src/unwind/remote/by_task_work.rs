// SPDX-License-Identifier: GPL-2.0

//! Has a running task walk itself on its way back to user space.

use kernel::prelude::*;
use kernel::task::Task;

use crate::sys::task::Current;
use crate::sys::task_work::{Job, Queued};
use crate::unwind::current;
use crate::unwind::remote::request::{Request, RunningWalk};
use crate::unwind::trace::Stack;

/// How many ticks past the deadline the caller waits for a walk that has already begun.
const GRACE_TICKS: usize = 25;

impl Job for Request {
    type Output = Result<Stack>;

    fn run(&self, task: &Current) -> Result<Stack> {
        let (from, wanted) = (self.from.as_ref(), self.options.wanted());
        let registers = current::live_registers(task);

        (self.check(task))
            .map(|()| current::walk_shared(task, registers, from, wanted, self.policy()))
    }
}

pub(super) struct ByTaskWork<'a> {
    task: &'a Task,
    queued: Option<Queued<'a, Request>>,
}

impl<'a> ByTaskWork<'a> {
    pub(super) fn new(task: &'a Task) -> Self {
        Self { task, queued: None }
    }
}

impl RunningWalk for ByTaskWork<'_> {
    #[inline(never)]
    fn try_for_a_tick(&mut self, request: &Request) -> Result<Option<Stack>> {
        let work = match &self.queued {
            Some(work) => work,
            None => self.queued.insert(Queued::new(self.task, *request)?),
        };

        work.wait_a_tick().transpose()
    }

    #[inline(never)]
    fn give_up(self) -> Result<Stack> {
        // A walk that is under way has the same deadline, so it ends soon.
        (self.queued.filter(|work| !work.cancel()))
            .and_then(|work| (0..GRACE_TICKS).find_map(|_| work.wait_a_tick()))
            .unwrap_or(Err(EAGAIN))
    }
}
