// SPDX-License-Identifier: GPL-2.0

//! The stack that the task entered the kernel with.

use crate::deferred::cookie;
use crate::deferred::ledger::Pending;
use crate::deferred::slot::Slot;
use crate::sys::marks::{self, Mark};
use crate::sys::task::Current;
use crate::target::budget::WaitPolicy;
use crate::unwind::current;
use crate::unwind::options::Wanted;
use crate::unwind::trace::Stack;
use crate::walk::trace::End;

/// Walks the stack that `pending` is for, or says that it is gone.
#[inline(always)]
pub(super) fn stack(
    task: &Current,
    slot: &Slot,
    pending: &Pending,
    wanted: Wanted,
    policy: WaitPolicy<'_>,
) -> Stack {
    let now = task.registers();
    let unmoved = now.place() == pending.origin.place;

    if task.is_marked(Mark::ANY) || (now.look_restored() && current::was_restored(task, policy)) {
        return Stack::empty(End::StackGone);
    }
    // An interrupt may have seen the registers half saved. Only marks tell that from a signal.
    let may_have_been_torn = pending.origin.interrupted && marks::ARE_KEPT;

    if cookie::current(task, slot) != Some(pending.cookie) {
        // That entry has ended. Only an NMI's interrupt keeps the program from having run since.
        if !(pending.forced && unmoved) {
            return Stack::empty(End::StackGone);
        }
    } else if !unmoved && !may_have_been_torn {
        return moved_stack(task, pending, wanted, policy);
    }
    current::walk_from(task, now, wanted, policy)
}

/// The kernel moves a task to restart a system call, and to get past a uprobe. Neither changes the
/// stack. Anything else, such as a debugger, may have.
#[cold]
#[inline(never)]
fn moved_stack(task: &Current, pending: &Pending, wanted: Wanted, policy: WaitPolicy<'_>) -> Stack {
    let (now, place) = (task.registers(), pending.origin.place);

    let is_probed = task.has_hit_uprobes() && now.may_be_probed_at(place);

    if is_probed && pending.origin.interrupted && !now.restarts(place) {
        // The place may have been in the uprobes page, and what that stood for is forgotten.
        current::walk_from(task, now, wanted, policy)
    } else if is_probed || now.restarts(place) {
        current::walk_from(task, &now.moved_to(place), wanted, policy)
    } else {
        Stack::empty(End::StackGone)
    }
}
