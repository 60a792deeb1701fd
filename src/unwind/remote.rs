// SPDX-License-Identifier: GPL-2.0

//! Walks another task.
//!
//! One that is asleep is walked from outside, and the result counts only if it has not run
//! meanwhile. One that runs is sent an self_walk, which it does on its way to user space. Both are
//! tried until one succeeds, since a task can change from one state to the other at any time.

use core::ptr::{self, NonNull};

use kernel::bindings::{self, callback_head};
use kernel::mm::{MmWithUser, MmWithUserAsync};
use kernel::prelude::*;
use kernel::sync::{aref::ARef, new_spinlock, Arc, Completion, SpinLock};
use kernel::task::Task;
use kernel::types::Opaque;

use crate::sys::arch::UserRegisters;
use crate::sys::task::{Current, Mark, Thread};
use crate::sys::{self, c, ModuleRef};
use crate::target::budget::{Deadline, WaitPolicy};
use crate::unwind::options::Options;
use crate::unwind::trace::Stack;
use crate::unwind::workspace;
use crate::walk::machine::Address;
use crate::walk::trace::End;

const DEFAULT_TIMEOUT_MS: u32 = 1000;
/// How many ticks past the deadline an self_walk that has begun gets to hand in its result.
const GRACE_TICKS: usize = 25;

/// What is to be walked, and how.
#[derive(Clone, Copy)]
struct Request {
    /// The address of the address space, to compare.
    mm: usize,
    options: Options,
    deadline: Deadline,
}

impl Request {
    fn policy(&self) -> WaitPolicy<'_> {
        match self.options.may_wait() {
            true => WaitPolicy::Until(&self.deadline),
            false => WaitPolicy::NoWait,
        }
    }

    fn check(&self, thread: &Thread<'_>) -> Result {
        if thread.is_exiting() || thread.raw_mm() as usize != self.mm {
            return Err(ESRCH);
        }
        match thread.stays_in_kernel() {
            true => Err(EINVAL),
            false => Ok(()),
        }
    }
}

/// The address space of `task`.
pub(crate) fn mm_of(task: &Task) -> Result<ARef<MmWithUser>> {
    // SAFETY: The task is alive.
    let mm = NonNull::new(unsafe { bindings::get_task_mm(task.as_ptr()) });

    match mm {
        // SAFETY: `get_task_mm` has added a user.
        Some(mm) => Ok(unsafe { ARef::from_raw(mm.cast()) }),
        None if Thread::other(task).is_exiting() => Err(ESRCH),
        None => Err(EINVAL),
    }
}

/// Walks `task`, which is not the current one, as long as `mm` is its address space. Sleeps.
pub(crate) fn walk(
    task: &Task,
    mm: ARef<MmWithUser>,
    options: Options,
    timeout_ms: u32,
) -> Result<Stack> {
    // If this turns out to be the last user, the teardown is not this caller's to wait for.
    let mm: ARef<MmWithUserAsync> = MmWithUser::into_mmput_async(mm);
    let thread = Thread::other(task);
    let request = Request {
        mm: mm.as_raw() as usize,
        options,
        deadline: Deadline::after_millis(match timeout_ms {
            0 => DEFAULT_TIMEOUT_MS,
            given => given,
        }),
    };
    let mut sent = None;

    loop {
        request.check(&thread)?;
        let from_outside = walk_sleeper(thread, &mm, &request)?;
        if sys::killed() {
            return Err(EINTR);
        }
        if let Some(stack) = from_outside {
            return Ok(stack);
        }

        let self_walk = match &sent {
            Some(self_walk) => self_walk,
            None => sent.insert(Sent::new(task, request)?),
        };
        if let Some(result) = self_walk.wait_a_tick() {
            return result;
        }
        if request.deadline.has_passed() {
            return self_walk.last_word().unwrap_or(Err(EAGAIN));
        }
    }
}

/// The stack of a thread that is asleep from the start of the walk to its end.
fn walk_sleeper(thread: Thread<'_>, mm: &MmWithUser, request: &Request) -> Result<Option<Stack>> {
    let task = thread.as_ptr();
    // SAFETY: The task is alive, and this is called only while it cannot run.
    let switches = || unsafe { (*task).nvcsw.wrapping_add((*task).nivcsw) };
    let look = || {
        // SAFETY: A task that sleeps has its kernel stack, and cannot change its registers.
        let registers = unsafe { *c::ustack_glue_user_regs(task).cast::<UserRegisters>() };
        request.check(&thread)?;
        // Late in `execve` the registers are still the old program's, until the new one is started.
        // SAFETY: `mm` is alive, and is this task's, which alone sets the field.
        let first_sp = Address(unsafe { (*mm.as_raw()).__bindgen_anon_1.start_stack } as u64);
        let gone = thread.is_marked(Mark::EXEC) && registers.sp() != first_sp;
        Ok::<_, Error>((registers, gone, switches()))
    };

    let Some((registers, gone, before)) = thread.while_still(look).transpose()? else {
        return Ok(None);
    };
    if !registers.are_user() {
        return Err(EINVAL);
    }
    let stack = match gone {
        true => Stack::empty(End::StackGone),
        false => workspace::walk(
            thread,
            mm,
            &registers,
            request.options.depth(),
            request.policy(),
        ),
    };

    Ok((thread.while_still(switches) == Some(before)).then_some(stack))
}

/// Task work that makes a task walk itself. While it is queued, it owns a reference to itself.
#[pin_data]
#[repr(C)]
struct SelfWalk {
    #[pin]
    work: Opaque<callback_head>,
    request: Request,
    #[pin]
    result: SpinLock<Option<Result<Stack>>>,
    #[pin]
    done: Completion,
    _module: ModuleRef,
}

// SAFETY: `work` is the kernel's to use, under its own rules. All else can be sent and shared.
unsafe impl Send for SelfWalk {}
// SAFETY: As above.
unsafe impl Sync for SelfWalk {}

impl SelfWalk {
    /// # Safety
    ///
    /// Only the kernel calls it, for work that [`Sent::new`] added.
    unsafe extern "C" fn run(work: *mut callback_head) {
        // SAFETY: The work is at the start of an self_walk, and brings its reference. This is task
        // work, so it runs in the task and may sleep.
        let (self_walk, task) = unsafe { (Arc::from_raw(work.cast::<Self>()), Current::get()) };
        let request = &self_walk.request;
        let result = (request.check(&task))
            .map(|()| task.walk_here(request.options.depth(), request.policy()));

        *self_walk.result.lock() = Some(result);
        self_walk.done.complete_all();
    }
}

/// An self_walk that was sent. Dropping it calls it off.
struct Sent<'a> {
    task: &'a Task,
    self_walk: Arc<SelfWalk>,
}

impl<'a> Sent<'a> {
    fn new(task: &'a Task, request: Request) -> Result<Self> {
        let init = try_pin_init!(SelfWalk {
            work: Opaque::new(callback_head {
                next: ptr::null_mut(),
                func: Some(SelfWalk::run),
            }),
            request,
            result <- new_spinlock!(None),
            done <- Completion::new(),
            _module: ModuleRef::get().ok_or(EAGAIN)?,
        });
        let self_walk = Arc::pin_init(init, GFP_KERNEL)?;
        let work = Arc::into_raw(self_walk.clone());
        let mode = bindings::task_work_notify_mode_TWA_RESUME;

        // SAFETY: The task is alive, and the work has a reference. This mode wakes no sleeper.
        if unsafe { bindings::task_work_add(task.as_ptr(), work.cast_mut().cast(), mode) } != 0 {
            // SAFETY: The work was not queued, so its reference is ours again.
            drop(unsafe { Arc::from_raw(work) });
            return Err(ESRCH);
        }
        Ok(Self { task, self_walk })
    }

    fn wait_a_tick(&self) -> Option<Result<Stack>> {
        let done = ptr::from_ref(&self.self_walk.done).cast_mut();

        // SAFETY: A `Completion` is nothing but the kernel's, and the context can sleep.
        unsafe { c::ustack_glue_wait_a_tick(done.cast()) };
        self.self_walk.result.lock().take()
    }

    /// Takes the self_walk back, unless the task has begun it.
    fn call_off(&self) -> bool {
        // SAFETY: Both are alive. Work that is taken off the list leaves its reference to us.
        unsafe {
            let taken =
                c::ustack_glue_task_work_cancel(self.task.as_ptr(), self.self_walk.work.get());
            if taken {
                drop(Arc::from_raw(Arc::as_ptr(&self.self_walk)));
            }
            taken
        }
    }

    /// The result of an self_walk that is under way. It has the same deadline, so it ends soon.
    fn last_word(&self) -> Option<Result<Stack>> {
        let ticks = if self.call_off() { 0 } else { GRACE_TICKS };

        (0..ticks).find_map(|_| self.wait_a_tick())
    }
}

impl Drop for Sent<'_> {
    fn drop(&mut self) {
        self.call_off();
    }
}
