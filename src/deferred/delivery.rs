// SPDX-License-Identifier: GPL-2.0

//! The task work: one walk for each entry with requests pending, and a callback for each tracer.
//!
//! Nothing holds the module for this code. It sleeps only with a `ModuleRef`, or in the callback
//! of a tracer, whose own module holds this one.

use core::ptr::NonNull;

use kernel::bindings::{self, unwind_work};

use crate::deferred::ledger::{Cookie, Pending, Record, Tracers};
use crate::deferred::registry::Number;
use crate::deferred::slot::Slot;
use crate::deferred::{cookie, entry, slots};
use crate::stats::Counter;
use crate::sys::task::Current;
use crate::target::budget::WaitPolicy;
use crate::unwind::current;
use crate::unwind::options::Wanted;
use crate::unwind::trace::{Stack, Trace};

/// All that any of `tracers` wants, and a policy that waits if any of them allows it.
#[inline(always)]
pub(super) fn combined_options(tracers: Tracers) -> (Wanted, WaitPolicy<'static>) {
    let (mut all, mut policy) = (Wanted::default(), WaitPolicy::NoWait);

    for options in Number::each(tracers).map(Number::options) {
        let wanted = options.wanted();

        all.depth = wanted.depth.max(all.depth);
        all.stack_pointers |= wanted.stack_pointers;
        if options.may_wait() {
            policy = WaitPolicy::Killable;
        }
    }
    (all, policy)
}

/// The task work.
///
/// # Safety
///
/// Only the kernel calls it, for work that [`Slot::queue`] added.
pub(super) unsafe extern "C" fn run(work: *mut bindings::callback_head) {
    // SAFETY: The work is at the start of the current task's slot, which is kept for it.
    let (task, slot) = unsafe { (Current::get(), NonNull::new_unchecked(work.cast::<Slot>())) };

    if !slots::is_closing() {
        // SAFETY: As above. Unloading waits for those who did not see it begin.
        let own = unsafe { slot.as_ref() };
        cookie::during_work(&task, own, || deliver(&task, own));
        if !task.is_exiting() || own.ledger.is_queued() {
            return;
        }
    }
    // SAFETY: The task is exiting or no tracer is left, and this was the last run of the work. If
    // unloading has the slot in hand, it lets go before the lock is free.
    unsafe { slots::remove(slot) };
}

/// Calls back every tracer that has a request of the current task pending.
#[inline(always)]
fn deliver(task: &Current, slot: &Slot) {
    let mut captured = slot.captured.take();

    for record in slot.ledger.begin_work() {
        let Some(pending) = record.take_pending() else {
            continue;
        };
        let stack = match captured.take_if(|(cookie, _)| *cookie == pending.cookie) {
            Some((_, stack)) => stack,
            None => {
                let (wanted, policy) = combined_options(pending.tracers);

                entry::stack(task, slot, &pending, policy, |registers| {
                    current::walk(task, registers, None, wanted, policy)
                })
            }
        };
        serve(record, &pending, &stack);
    }
}

#[inline(always)]
fn serve(record: &Record, pending: &Pending, stack: &Stack) {
    for number in Number::each(pending.tracers) {
        number.with_tracer(|tracer| match tracer {
            Some(work) if record.mark_served(pending.cookie, number.bit()) => {
                // SAFETY: `with_tracer` keeps the tracer valid.
                unsafe { call(work, stack.trace(&number.options()), pending.cookie) }
            }
            Some(_) => {}
            None => record.drop_pending(number.bit()),
        });
    }
}

/// # Safety
///
/// `work` is a tracer whose cancelling cannot finish meanwhile.
#[inline(always)]
unsafe fn call(work: NonNull<unwind_work>, mut trace: Trace<'_>, cookie: Cookie) {
    Counter::DELIVERIES.add(1);
    // SAFETY: By the caller's guarantee. The trace outlives the call, which may sleep.
    unsafe {
        if let Some(func) = (*work.as_ptr()).func {
            func(work.as_ptr(), trace.as_raw().cast(), cookie.0);
        }
    }
}
