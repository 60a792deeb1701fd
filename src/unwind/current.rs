// SPDX-License-Identifier: GPL-2.0

//! Walks the current task.
//!
//! Only the paths that each sample takes have a walk inlined. The others share [`walk_shared`].

use crate::sys::arch::UserRegisters;
use crate::sys::marks::Mark;
use crate::sys::mm::{CodeArea, Kind};
use crate::sys::task::Current;
use crate::target::budget::{Budget, WaitPolicy};
use crate::target::process::Start;
use crate::unwind::options::{Options, Wanted};
use crate::unwind::trace::Stack;
use crate::unwind::walk::Walk;
use crate::walk::trace::End;

/// Returns the policy that `task` may use. An exiting task cannot be killed, so it never sleeps.
fn allowed<'a>(task: &Current, policy: WaitPolicy<'a>) -> WaitPolicy<'a> {
    match task.is_exiting() {
        true => WaitPolicy::NoSleep,
        false => policy,
    }
}

/// Returns the policy for a caller that may sleep, and that may hold `mmap_lock`.
fn policy_in_kernel(options: &Options) -> WaitPolicy<'static> {
    match options.may_wait() {
        true => WaitPolicy::InKernel,
        false => WaitPolicy::NoWait,
    }
}

/// Returns the task's user registers, unless `execve` has replaced the stack that they point to.
pub(super) fn live_registers(task: &Current) -> Option<&UserRegisters> {
    (!task.is_marked(Mark::EXEC)).then(|| task.registers())
}

/// Walks from `registers`, or `from` a return address, a stack pointer and a frame pointer.
#[inline(always)]
pub(crate) fn walk(
    task: &Current,
    registers: Option<&UserRegisters>,
    from: Option<&[u64; 3]>,
    wanted: Wanted,
    policy: WaitPolicy<'_>,
) -> Stack {
    match registers.zip(task.mm()) {
        Some((registers, mm)) => Walk {
            start: Start::new(**task, registers, from),
            mm,
            wanted,
            policy: allowed(task, policy),
        }
        .run(),
        None => Stack::empty(End::StackGone),
    }
}

/// As [`walk`], in a frame of its own.
#[inline(never)]
pub(crate) fn walk_shared(
    task: &Current,
    registers: Option<&UserRegisters>,
    from: Option<&[u64; 3]>,
    wanted: Wanted,
    policy: WaitPolicy<'_>,
) -> Stack {
    walk(task, registers, from, wanted, policy)
}

/// Walks for a caller anywhere in the kernel that may sleep.
pub(crate) fn walk_now(task: &Current, from: Option<&[u64; 3]>, options: &Options) -> Stack {
    let policy = policy_in_kernel(options);

    walk_shared(task, live_registers(task), from, options.wanted(), policy)
}

/// As [`walk_now`], for `ustack_walk_task`, which perf calls for each sample.
#[inline(always)]
pub(crate) fn walk_now_inlined(task: &Current, options: &Options) -> Stack {
    let policy = policy_in_kernel(options);

    walk(task, live_registers(task), None, options.wanted(), policy)
}

/// Whether registers that look restored were loaded by `sigreturn`.
///
/// Interrupts, exceptions and the system calls of uprobes leave the registers looking the same.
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
