// SPDX-License-Identifier: GPL-2.0

//! Walks another task.
//!
//! A sleeping task is walked from outside, and the result counts only if the task has not run
//! meanwhile. A running task walks itself: in task work if the kernel exports that, or else in an
//! interrupt. A task can wake or sleep at any time, so both ways are tried until one succeeds.

mod by_interrupt;
mod by_task_work;
mod request;

use kernel::mm::{MmWithUser, MmWithUserAsync};
use kernel::prelude::*;
use kernel::sync::aref::ARef;
use kernel::task::Task;

use crate::sys::task::{self, Asleep, Thread};
use crate::sys::time::Deadline;
use crate::sys::{alloc, mm, task_work};
use crate::target::process::Start;
use crate::unwind::options::Options;
use crate::unwind::remote::by_interrupt::ByInterrupt;
use crate::unwind::remote::by_task_work::ByTaskWork;
use crate::unwind::remote::request::{Request, RunningWalk};
use crate::unwind::trace::Stack;
use crate::unwind::walk::Walk;
use crate::walk::trace::End;

const DEFAULT_TIMEOUT_MS: u32 = 1000;

/// Returns a reference to the address space of `task`.
pub(crate) fn mm_of(task: &Task) -> Result<ARef<MmWithUser>> {
    let thread = Thread::other(task);

    (thread.get_mm()).ok_or_else(|| if thread.is_exiting() { ESRCH } else { EINVAL })
}

/// Walks `task`, which is not the current one, as long as `mm` is its address space. Sleeps.
pub(crate) fn walk(
    task: &Task,
    mm: ARef<MmWithUser>,
    from: Option<&[u64; 3]>,
    options: Options,
    timeout_ms: u32,
) -> Result<Stack> {
    // If this is the last reference, the caller must not have to wait for the teardown.
    let mm: ARef<MmWithUserAsync> = MmWithUser::into_mmput_async(mm);
    let thread = Thread::other(task);
    let request = Request {
        mm: mm.as_raw() as usize,
        from: from.copied(),
        options,
        deadline: Deadline::after_millis(match timeout_ms {
            0 => DEFAULT_TIMEOUT_MS,
            given => given,
        }),
    };
    let request = KBox::new(request, alloc::gfp(true))?;

    match task_work::IS_EXPORTED {
        true => keep_trying(thread, &mm, &request, ByTaskWork::new(task)),
        false => keep_trying(thread, &mm, &request, ByInterrupt::new(task, &mm)),
    }
}

fn keep_trying(
    thread: Thread<'_>,
    mm: &MmWithUser,
    request: &Request,
    mut running: impl RunningWalk,
) -> Result<Stack> {
    loop {
        request.check(&thread)?;
        let from_outside = walk_sleeper(thread, mm, request)?;
        if task::killed() {
            return Err(EINTR);
        }
        if let Some(stack) = from_outside {
            return Ok(stack);
        }
        if let Some(stack) = running.try_for_a_tick(request)? {
            return Ok(stack);
        }
        if request.deadline.has_passed() {
            return running.give_up();
        }
    }
}

/// If the thread is asleep, copies its state and tells whether its stack is gone.
///
/// The registers are large, so the copy is on the heap and this frame is gone during the walk.
#[inline(never)]
fn snapshot(
    thread: Thread<'_>,
    mm: &MmWithUser,
    request: &Request,
) -> Result<Option<(KBox<Asleep>, bool)>> {
    let first_sp = || mm::initial_sp(mm);
    let Some((asleep, seen)) = thread.if_asleep(|| request.check(&thread).map(|()| first_sp()))
    else {
        return Ok(None);
    };
    let (first_sp, registers) = (seen?, &asleep.registers);

    if !registers.are_user() {
        return Err(EINVAL);
    }
    // Late in `execve` the registers are still the old program's, until the new one is started.
    let is_gone = thread.has_new_program(registers, mm) && registers.sp() != first_sp;

    Ok(Some((KBox::new(asleep, alloc::gfp(true))?, is_gone)))
}

/// Whether the thread has stayed asleep since `before`.
#[inline(never)]
fn has_not_run(thread: Thread<'_>, before: &Asleep) -> bool {
    (thread.if_asleep(|| ())).is_some_and(|(now, ())| now.switches == before.switches)
}

/// Returns the stack of a thread that is asleep from the start of the walk to its end.
#[inline(always)]
fn walk_sleeper(thread: Thread<'_>, mm: &MmWithUser, request: &Request) -> Result<Option<Stack>> {
    let Some((before, is_gone)) = snapshot(thread, mm, request)? else {
        return Ok(None);
    };
    let stack = match is_gone {
        true => Stack::empty(End::StackGone),
        false => Walk {
            start: Start::new(thread, &before.registers, request.from.as_ref()),
            mm,
            wanted: request.options.wanted(),
            policy: request.policy(),
        }
        .run(),
    };

    Ok(has_not_run(thread, &before).then_some(stack))
}
