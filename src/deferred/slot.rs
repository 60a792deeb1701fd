// SPDX-License-Identifier: GPL-2.0

//! What is kept for a task from its first request until it exits.

use core::cell::Cell;

use kernel::bindings;
use kernel::prelude::*;
use kernel::types::Opaque;

use crate::deferred::cookie;
use crate::deferred::kept::Kept;
use crate::deferred::ledger::{Cookie, Ledger};
use crate::sys::atomic::AtomicPtr;
use crate::sys::task_work;
use crate::unwind::trace::Stack;

/// A pointer to a slot in a chain of the table, or null.
pub(super) type Link = AtomicPtr<Slot>;

/// The function of a slot's task work.
pub(super) type Work = unsafe extern "C" fn(*mut bindings::callback_head);

/// One task's state.
///
/// # Invariants
///
/// It is a `kmalloc` object. Other tasks touch only `next`, `task` and `ledger` until unloading.
#[repr(C)]
pub(super) struct Slot {
    /// First, so that `kfree` can be the work's function. Last of all it is the RCU head.
    pub(super) work: Opaque<bindings::callback_head>,
    pub(super) next: Link,
    pub(super) task: *mut bindings::task_struct,
    pub(super) ledger: Ledger,
    pub(super) cookie: cookie::State,
    /// A stack that was walked before `execve` or `exit` took it away. For task context only.
    pub(super) captured: Cell<Option<(Cookie, Stack)>>,
    /// What `unwind_user_faultable` last gave. For task context only.
    pub(super) kept: Kept,
}

static_assert!(size_of::<Slot>() <= 256);

impl Slot {
    /// Puts the work on the task's list.
    ///
    /// # Safety
    ///
    /// The slot is the current task's, which has not run its last task work, and the ledger has
    /// given the caller this duty.
    #[inline(always)]
    pub(super) unsafe fn queue(&self, mode: bindings::task_work_notify_mode) {
        // SAFETY: The work is on no list, and the slot lasts until it has run. By the caller's
        // guarantee this cannot fail.
        unsafe { task_work::add(self.task, self.work.get(), mode) };
    }

    /// Frees what the slot holds. Does not sleep.
    pub(super) fn clear(&self) {
        drop(self.captured.take());
        self.kept.clear();
    }
}
