// SPDX-License-Identifier: GPL-2.0

//! The request. Nothing here sleeps or waits for a lock.

use kernel::bindings;
use kernel::prelude::*;

use crate::deferred::ledger::{Claim, Cookie, Origin, Tracers};
use crate::deferred::registry::Number;
use crate::deferred::slot::Slot;
use crate::deferred::{cookie, delivery, reserve, slots};
use crate::stats::Counter;
use crate::sys::cpu::{Context, ThisCpu};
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
#[inline(always)]
pub(crate) fn repeated(task: &Current, cpu: &ThisCpu, number: Option<Number>) -> Option<u64> {
    if !cookie::may_exist(task) || task.is_exiting() {
        return None;
    }
    let slot = slots::find(task, cpu)?;
    let cookie = cookie::current(task, slot)?;

    slot.ledger.has_asked(cookie, number?.bit()).then(|| {
        Counter::REPEATS.add(1);
        cookie.0
    })
}

/// Has the tracer called back for this entry. `number` is read while `cpu` exists, so that a
/// cancel waits for the request.
#[inline(always)]
pub(crate) fn request(
    task: &Current,
    cpu: &ThisCpu,
    number: Option<Number>,
) -> Result<Ticket, Refusal> {
    if task.is_exiting() {
        return Err(Refusal::Exiting);
    }
    if !task.has_user_stack() {
        return Err(Refusal::NoStack);
    }
    let tracer = number.ok_or(Refusal::Cancelled)?.bit();

    let slot = match slots::find(task, cpu) {
        Some(slot) => slot,
        None => {
            let room = reserve::take(cpu).ok_or(Refusal::NoSlot)?;
            // SAFETY: With preemption off this is an RCU section. The task is not exiting.
            unsafe { slots::add(task, room, delivery::run) }
        }
    };
    let cookie = cookie::mint(task, slot, cpu);
    let repeat = claim(task, cpu, slot, cookie, tracer)?;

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
fn claim(
    task: &Current,
    cpu: &ThisCpu,
    slot: &Slot,
    cookie: Cookie,
    tracer: Tracers,
) -> Result<bool, Refusal> {
    let context = cpu.context();
    let nmi = context == Context::Nmi;
    let origin = Origin {
        place: task.registers().place(),
        interrupted: context != Context::Task,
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
        Claim::Queued if nmi => cpu.interrupt(),
        Claim::Queued => {}
    }
    Ok(false)
}
