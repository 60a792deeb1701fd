// SPDX-License-Identifier: GPL-2.0

//! The request. Nothing here sleeps or waits for a lock.

use kernel::bindings;
use kernel::prelude::*;

use crate::deferred::ledger::{Claim, Cookie, Origin, Tracers};
use crate::deferred::registry::Number;
use crate::deferred::slot::Slot;
use crate::deferred::{delivery, entry, reserve, slots};
use crate::stats::Counter;
use crate::sys::c;
use crate::sys::task::Current;

/// Why a request was refused.
#[derive(Clone, Copy)]
pub(crate) enum Refusal {
    /// The task has no user stack.
    NoStack,
    Exiting,
    /// The tracer is not registered.
    Cancelled,
    /// There is no room to note the request.
    NoSlot,
}

impl Refusal {
    /// Counts the refusal, and gives its error.
    #[cold]
    pub(crate) fn report(self) -> Error {
        let (counter, error) = match self {
            Self::NoStack => (Counter::REFUSED_NO_STACK, EINVAL),
            Self::Exiting => (Counter::REFUSED_EXITING, EINVAL),
            Self::Cancelled => (Counter::REFUSED_CANCELLED, EINVAL),
            Self::NoSlot => (Counter::REFUSED_NO_SLOT, ENOMEM),
        };

        counter.add(1);
        error
    }
}

/// An accepted request.
pub(crate) struct Ticket {
    pub(crate) cookie: u64,
    /// Whether the tracer had asked before in this entry.
    pub(crate) repeat: bool,
}

/// Answers a request that repeats an earlier one, which takes far less than any other.
///
/// # Safety
///
/// Preemption is off.
#[inline(always)]
pub(crate) unsafe fn repeated(task: &Current, number: Option<Number>) -> Option<u64> {
    let cookie = entry::cookie(task).filter(|_| !task.is_exiting())?;
    // SAFETY: With preemption off this is an RCU section.
    let slot = unsafe { slots::find(task) }?;

    slot.ledger.has_asked(cookie, number?.bit()).then(|| {
        Counter::REPEATS.add(1);
        cookie.0
    })
}

/// Has the tracer called back for this entry.
///
/// # Safety
///
/// Preemption has been off since `number` was read.
#[inline(always)]
pub(crate) unsafe fn request(task: &Current, number: Option<Number>) -> Result<Ticket, Refusal> {
    if task.is_exiting() {
        return Err(Refusal::Exiting);
    }
    if !task.has_user_stack() {
        return Err(Refusal::NoStack);
    }
    let tracer = number.ok_or(Refusal::Cancelled)?.bit();

    // SAFETY: Preemption is off, which also makes this an RCU section. The task is not exiting.
    let (slot, cookie) = unsafe {
        let slot =
            slots::find(task).or_else(|| Some(slots::add(task, reserve::take()?, delivery::run)));
        (slot.ok_or(Refusal::NoSlot)?, entry::mint(task))
    };
    let repeat = claim(task, slot, cookie, tracer)?;

    match repeat {
        true => Counter::REPEATS.add(1),
        false => Counter::REQUESTS.add(1),
    }
    Ok(Ticket {
        cookie: cookie.0,
        repeat,
    })
}

#[inline(always)]
fn claim(task: &Current, slot: &Slot, cookie: Cookie, tracer: Tracers) -> Result<bool, Refusal> {
    // SAFETY: The function has no requirements.
    let context = unsafe { c::ustack_glue_context() };
    let nmi = context == c::USTACK_CONTEXT_NMI;
    let origin = Origin {
        place: task.registers().place(),
        interrupted: context != c::USTACK_CONTEXT_TASK,
    };

    // The return from an NMI runs no task work, so an NMI must also raise an interrupt.
    match slot.ledger.request(cookie, tracer, origin, nmi) {
        Claim::Repeat => return Ok(true),
        Claim::Full => return Err(Refusal::NoSlot),
        // SAFETY: The ledger gave this call the duty, and the task is not exiting.
        Claim::MustQueue => unsafe {
            slot.queue(match nmi {
                true => bindings::task_work_notify_mode_TWA_NMI_CURRENT,
                false => bindings::task_work_notify_mode_TWA_RESUME,
            })
        },
        // SAFETY: An NMI is not preempted.
        Claim::Queued if nmi => unsafe { c::ustack_glue_interrupt_self() },
        Claim::Queued => {}
    }
    Ok(false)
}
