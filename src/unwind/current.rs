// SPDX-License-Identifier: GPL-2.0

//! Walks the current task.

use crate::sys::arch::UserRegisters;
use crate::sys::marks::Mark;
use crate::sys::mm::{CodeArea, Kind};
use crate::sys::task::Current;
use crate::target::budget::{Budget, WaitPolicy};
use crate::unwind::options::{Options, Wanted};
use crate::unwind::trace::Stack;
use crate::unwind::walk::Walk;
use crate::walk::trace::End;

/// An exiting task can no longer be killed, so it waits for nothing.
#[inline(always)]
fn allowed<'a>(task: &Current, policy: WaitPolicy<'a>) -> WaitPolicy<'a> {
    match task.is_exiting() {
        true => WaitPolicy::NoSleep,
        false => policy,
    }
}

/// Walks from `registers`.
#[inline(always)]
pub(crate) fn walk_from(
    task: &Current,
    registers: &UserRegisters,
    wanted: Wanted,
    policy: WaitPolicy<'_>,
) -> Stack {
    walk(task, registers, None, wanted, policy)
}

#[inline(always)]
fn walk(
    task: &Current,
    registers: &UserRegisters,
    from: Option<&[u64; 3]>,
    wanted: Wanted,
    policy: WaitPolicy<'_>,
) -> Stack {
    match task.mm() {
        Some(mm) => Walk {
            thread: **task,
            mm,
            registers,
            from,
            wanted,
            policy: allowed(task, policy),
        }
        .run(),
        None => Stack::empty(End::StackGone),
    }
}

/// As [`walk_from`], for the callers that are seldom used and need no copy of its code.
#[inline(never)]
pub(crate) fn walk_from_rarely(
    task: &Current,
    registers: &UserRegisters,
    wanted: Wanted,
    policy: WaitPolicy<'_>,
) -> Stack {
    walk_from(task, registers, wanted, policy)
}

/// Walks from where the task would go on now, or `from` a return address and its two pointers.
#[inline(always)]
pub(super) fn walk_here(
    task: &Current,
    from: Option<&[u64; 3]>,
    wanted: Wanted,
    policy: WaitPolicy<'_>,
) -> Stack {
    match task.is_marked(Mark::EXEC) {
        true => Stack::empty(End::StackGone),
        false => walk(task, task.registers(), from, wanted, policy),
    }
}

/// As [`walk_here`], for a caller that may sleep, and that may hold `mmap_lock`.
#[inline(always)]
pub(crate) fn walk_now(task: &Current, from: Option<&[u64; 3]>, options: &Options) -> Stack {
    let policy = match options.may_wait() {
        true => WaitPolicy::InKernel,
        false => WaitPolicy::NoWait,
    };

    walk_here(task, from, options.wanted(), policy)
}

/// Whether registers that look restored were loaded by `sigreturn`.
///
/// Interrupts, exceptions and the system calls of uprobes leave them looking the same.
#[inline(never)]
pub(crate) fn was_restored(task: &Current, policy: WaitPolicy<'_>) -> bool {
    task.entered_by_syscall() && !(task.has_hit_uprobes() && is_in_probe_code(task, policy))
}

fn is_in_probe_code(task: &Current, policy: WaitPolicy<'_>) -> bool {
    let mut budget = Budget::new(allowed(task, policy), 0);
    let ip = task.registers().ip();
    let area =
        (task.mm()).map(|mm| budget.obtain(|effort, _| CodeArea::at(mm, ip.0, effort, false)));

    matches!(area, Some(Ok(area)) if matches!(area.placement.kind, Kind::UprobeSlots | Kind::UprobeTrampoline))
}
