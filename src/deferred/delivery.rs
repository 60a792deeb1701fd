// SPDX-License-Identifier: GPL-2.0

//! The task work: one walk for each entry that is owed, and a callback for each tracer.
//!
//! Nothing holds the module for this code. It sleeps only with a `ModuleRef`, or in the callback
//! of a tracer, whose own module holds this one.

use core::ptr::NonNull;

use kernel::bindings::unwind_work;

use crate::deferred::entry;
use crate::deferred::ledger::{Cookie, Debt, Record, Tracers};
use crate::deferred::registry::Number;
use crate::deferred::slots::Slot;
use crate::stats::Counter;
use crate::sys::task::Current;
use crate::target::budget::WaitPolicy;
use crate::unwind::trace::{Stack, Trace};

/// The depth of the deepest of `tracers`, and the policy of the most patient.
#[inline(always)]
pub(super) fn wishes(tracers: Tracers) -> (usize, WaitPolicy<'static>) {
    let (mut depth, mut policy) = (0, WaitPolicy::NoWait);

    for options in Number::each(tracers).map(Number::options) {
        depth = options.depth().max(depth);
        if options.may_wait() {
            policy = WaitPolicy::Killable;
        }
    }
    (depth, policy)
}

/// Serves all that the current task owes.
#[inline(always)]
pub(super) fn deliver(task: &Current, slot: &Slot) {
    let mut captured = slot.captured.take();

    for record in slot.ledger.begin_work() {
        let Some(debt) = record.take_debt() else {
            continue;
        };
        let stack = match captured.take_if(|(cookie, _)| *cookie == debt.cookie) {
            Some((_, stack)) => stack,
            None => {
                let (depth, policy) = wishes(debt.tracers);
                entry::stack(task, &debt, depth, policy)
            }
        };
        serve(record, &debt, &stack);
    }

    // What an earlier entry was given is no longer in use.
    let kept = slot.kept.take();
    slot.kept
        .set(kept.filter(|kept| Some(kept.cookie) == entry::cookie(task)));
}

#[inline(always)]
fn serve(record: &Record, debt: &Debt, stack: &Stack) {
    for number in Number::each(debt.tracers) {
        number.with_tracer(|tracer| match tracer {
            Some(work) if record.settle(debt.cookie, number.bit()) => {
                // SAFETY: `with_tracer` keeps the tracer valid.
                unsafe { call(work, stack.trace(&number.options()), debt.cookie) }
            }
            Some(_) => {}
            None => record.write_off(number.bit()),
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
