// SPDX-License-Identifier: GPL-2.0

//! Has another task do a job on its way to user space, and waits for the result.

use core::ptr;

use kernel::bindings::{self, callback_head};
use kernel::prelude::*;
use kernel::sync::{new_spinlock, Arc, Completion, SpinLock};
use kernel::task::Task;
use kernel::types::Opaque;

use crate::sys::c;
use crate::sys::module::ModuleRef;
use crate::sys::task::{self, Current};

/// Whether the kernel lets modules queue task work. kernel.org's does not.
pub(crate) const IS_EXPORTED: bool = cfg!(ustack_task_work);

/// Puts `work` on the list of `task`. False if the task is past its last work.
///
/// # Safety
///
/// The task is alive. The work is on no list, and lasts until it has run.
pub(crate) unsafe fn add(
    task: *mut bindings::task_struct,
    work: *mut callback_head,
    mode: bindings::task_work_notify_mode,
) -> bool {
    // SAFETY: By the caller's guarantees.
    IS_EXPORTED && unsafe { bindings::task_work_add(task, work, mode) } == 0
}

/// `ENOSYS`, for which the kernel's crate has no name.
pub(crate) fn unsupported() -> Error {
    Error::from_errno((bindings::ENOSYS as c_int).wrapping_neg())
}

/// Something for a task to do. It may sleep.
pub(crate) trait Job: Send + Sync + 'static {
    type Output: Send + Unpin;

    fn run(&self, task: &Current) -> Self::Output;
}

/// While it is queued, it owns a reference to itself.
#[pin_data]
#[repr(C)]
struct Work<J: Job> {
    #[pin]
    head: Opaque<callback_head>,
    job: J,
    #[pin]
    result: SpinLock<Option<J::Output>>,
    #[pin]
    done: Completion,
    _module: ModuleRef,
}

// SAFETY: `head` is the kernel's to use, under its own rules. All else can be sent and shared.
unsafe impl<J: Job> Send for Work<J> {}
// SAFETY: As above.
unsafe impl<J: Job> Sync for Work<J> {}

impl<J: Job> Work<J> {
    /// # Safety
    ///
    /// Only the kernel calls it, for work that [`Queued::new`] added.
    unsafe extern "C" fn run(head: *mut callback_head) {
        // SAFETY: The head is at the start of the work, and brings its reference. This is task work,
        // so it runs in the task.
        let (work, task) = unsafe { (Arc::from_raw(head.cast::<Self>()), Current::get()) };
        let result = work.job.run(&task);

        *work.result.lock() = Some(result);
        work.done.complete_all();
    }
}

/// A job that was queued for a task. Dropping it cancels the job.
pub(crate) struct Queued<'a, J: Job> {
    task: &'a Task,
    work: Arc<Work<J>>,
}

impl<'a, J: Job> Queued<'a, J> {
    /// Interrupts `task` if it is running, but wakes no sleeper. Sleeps.
    pub(crate) fn new(task: &'a Task, job: J) -> Result<Self> {
        let init = try_pin_init!(Work {
            head: Opaque::new(callback_head {
                next: ptr::null_mut(),
                func: Some(Work::<J>::run),
            }),
            job,
            result <- new_spinlock!(None),
            done <- Completion::new(),
            _module: ModuleRef::get().ok_or(EAGAIN)?,
        });
        let work = Arc::pin_init(init, GFP_KERNEL)?;
        let head = Arc::into_raw(work.clone());
        let mode = bindings::task_work_notify_mode_TWA_RESUME;

        // SAFETY: The task is alive, and the work has a reference.
        if !unsafe { add(task.as_ptr(), head.cast_mut().cast(), mode) } {
            // SAFETY: The work was not queued, so its reference is ours again.
            drop(unsafe { Arc::from_raw(head) });
            return Err(ESRCH);
        }
        Ok(Self { task, work })
    }

    /// Sleeps, killably, until the job is done or a tick has passed.
    pub(crate) fn wait_a_tick(&self) -> Option<J::Output> {
        task::wait_killably(&self.work.done, 1);
        self.work.result.lock().take()
    }

    /// Takes the job back, unless the task has begun it.
    pub(crate) fn cancel(&self) -> bool {
        // SAFETY: Both are alive. Work that is taken off the list leaves its reference to us.
        unsafe {
            let taken = c::ustack_glue_task_work_cancel(self.task.as_ptr(), self.work.head.get());
            if taken {
                drop(Arc::from_raw(Arc::as_ptr(&self.work)));
            }
            taken
        }
    }
}

impl<J: Job> Drop for Queued<'_, J> {
    fn drop(&mut self) {
        self.cancel();
    }
}
