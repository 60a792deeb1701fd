// SPDX-License-Identifier: GPL-2.0

//! Has a running task walk itself in a timer's interrupt, on kernels that do not export task work.
//!
//! That is an atomic walk, in a workspace that the caller brings. The caller can sleep, so it
//! compiles the rule that the walk lacked, and tries again.

use kernel::mm::MmWithUser;
use kernel::prelude::*;
use kernel::task::Task;

use crate::sys::{interrupt, task};
use crate::target::atomic::Miss;
use crate::target::prepare::Preparer;
use crate::target::recent::RecentTable;
use crate::unwind::atomic::{self, Reuse};
use crate::unwind::remote::request::{Request, RunningWalk};
use crate::unwind::trace::Stack;
use crate::unwind::walk::CACHE;
use crate::unwind::workspace::Workspace;

pub(super) struct ByInterrupt<'a> {
    task: &'a Task,
    mm: &'a MmWithUser,
    /// For the next walk.
    workspace: Option<KBox<Workspace>>,
    preparer: Option<Preparer>,
    /// The last walk, which lacked a rule.
    guessed: Option<Stack>,
}

impl<'a> ByInterrupt<'a> {
    pub(super) fn new(task: &'a Task, mm: &'a MmWithUser) -> Self {
        Self {
            task,
            mm,
            workspace: None,
            preparer: None,
            guessed: None,
        }
    }

    /// Tells whether the next walk will have the rule.
    fn compile(&mut self, request: &Request, miss: Miss) -> Result<bool> {
        let preparer = match &mut self.preparer {
            Some(preparer) => preparer,
            None => self.preparer.insert(Preparer::new()?),
        };
        let whose = (&**self.mm, task::current_user());

        Ok(preparer.rule(CACHE.get(), whose, miss, request.policy()))
    }
}

impl RunningWalk for ByInterrupt<'_> {
    #[inline(never)]
    fn try_for_a_tick(&mut self, request: &Request) -> Result<Option<Stack>> {
        if self.workspace.is_none() {
            let recent = RecentTable::new().unwrap_or_default();

            self.workspace = Some(Workspace::for_atomic(recent)?);
        }
        let workspace = &mut self.workspace;
        let walked = interrupt::within_a_tick(self.task, |task, cpu| {
            request.check(task).ok()?;
            let mm = atomic::walkable_mm(task, cpu).filter(|_| task.has_user_stack())?;
            let (from, options) = (request.from.as_ref(), &request.options);

            (workspace.take()).map(|it| atomic::walk_in(it, Reuse::Any, (task, mm), from, options))
        });

        match walked {
            None => Ok(None),
            Some((stack, Some(miss))) if self.compile(request, miss)? => {
                self.workspace = self.guessed.replace(stack).and_then(Stack::into_workspace);
                Ok(None)
            }
            Some((stack, _)) => Ok(Some(stack)),
        }
    }

    fn give_up(self) -> Result<Stack> {
        self.guessed.ok_or(EAGAIN)
    }
}
