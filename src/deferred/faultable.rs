// SPDX-License-Identifier: GPL-2.0

//! The walk whose result stays with the task until it returns to user space.

use core::ptr::NonNull;

use kernel::bindings;
use kernel::prelude::*;
use kernel::sync::rcu;

use crate::deferred::reserve::Room;
use crate::deferred::slot::Slot;
use crate::deferred::{cookie, delivery, slots};
use crate::sys::cpu::ThisCpu;
use crate::sys::task::Current;
use crate::sys::task_work;
use crate::unwind::current;
use crate::unwind::options::Options;

fn slot(task: &Current) -> Result<&Slot> {
    if let Some(slot) = slots::own(task) {
        return Ok(slot);
    }
    if (task.is_exiting() || cookie::ENDS_WITH_WORK) && !task_work::IS_EXPORTED {
        return Err(task_work::unsupported());
    }
    let room = Room::new()?;
    let _rcu = rcu::read_lock();

    // SAFETY: The guard is held. An exiting task may be past the hook that frees its slot, so it
    // gets the work, which does that too: with an address space, its last task work is yet to come.
    unsafe {
        let slot = slots::add(task, room, delivery::run);
        if task.is_exiting() && slot.ledger.must_queue() {
            slot.queue(bindings::task_work_notify_mode_TWA_NONE);
        }
        Ok(slot)
    }
}

/// The current task's stack. It is valid, and the same for each call, until the entry ends.
pub(crate) fn walk(task: &Current) -> Result<NonNull<[u64]>> {
    if !task.has_user_stack() {
        return Err(EINVAL);
    }
    let slot = slot(task)?;
    let is_new = cookie::ENDS_WITH_WORK && cookie::current(task, slot).is_none();
    let cookie = ThisCpu::with(|cpu| cookie::mint(task, slot, cpu));

    if is_new && slot.ledger.must_queue() {
        // SAFETY: The ledger gave this call the duty. With an address space, the task's last task
        // work is yet to come.
        unsafe { slot.queue(bindings::task_work_notify_mode_TWA_RESUME) };
    }

    match slot.kept.get(cookie) {
        Some(addresses) => Ok(addresses),
        None => {
            let stack = current::walk_now(task, None, &Options::default());

            slot.kept.set(cookie, stack.addresses())
        }
    }
}
