// SPDX-License-Identifier: GPL-2.0

//! What takes a stack away before task work runs: `execve`, `exit` and signal delivery.

use crate::deferred::slot::Slot;
use crate::deferred::{cookie, delivery, entry, slots};
use crate::sys::marks::Mark;
use crate::sys::module;
use crate::sys::task::Current;
use crate::target::budget::WaitPolicy;
use crate::unwind::current;

/// Walks now for this entry's requests, and keeps the stack for the work, which is queued.
///
/// Tracers that ask later get the same stack, so it is as deep as any can want.
#[inline(never)]
fn capture(task: &Current, slot: &Slot, may_sleep: bool) {
    let pending = slot.ledger.newest().pending();
    let Some(pending) =
        pending.filter(|pending| Some(pending.cookie) == cookie::current(task, slot))
    else {
        return;
    };

    let captured = slot.captured.take().unwrap_or_else(|| {
        let (mut wanted, mut policy) = delivery::combined_options(pending.tracers);

        wanted.depth = module::max_depth();
        if !may_sleep {
            policy = WaitPolicy::NoSleep;
        }
        (
            pending.cookie,
            entry::stack(task, slot, &pending, policy, |registers| {
                current::walk_shared(task, registers, None, wanted, policy)
            }),
        )
    });
    slot.captured.set(Some(captured));
}

/// `execve` has opened the new program, and can still sleep and fail.
#[inline]
pub(crate) fn before_exec(task: &Current) {
    if let Some(slot) = slots::own(task) {
        capture(task, slot, true);
    }
}

/// `execve` is at its point of no return.
#[inline]
pub(crate) fn exec(task: &Current) {
    if let Some(slot) = slots::own(task) {
        capture(task, slot, false);
    }
    task.mark(Mark::EXEC);
}

/// The task is exiting, and is about to lose its address space.
#[inline]
pub(crate) fn exit(task: &Current) {
    match slots::own(task) {
        // The work removes the slot.
        Some(slot) if slot.ledger.is_queued() => capture(task, slot, false),
        // SAFETY: The task is exiting, so its requests are refused, and the work is not queued.
        Some(slot) => unsafe { slots::remove(slot.into()) },
        None => {}
    }
}

/// A handler is about to be called. Earlier requests have been served, since task work came first.
#[inline]
pub(crate) fn signal(task: &Current) {
    task.mark(Mark::SIGNAL);
}
