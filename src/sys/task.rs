// SPDX-License-Identifier: GPL-2.0

//! Tasks: their state, their user registers, and what uprobes keep for them.

use core::ops::Deref;
use core::ptr::NonNull;

use kernel::bindings::{self, pid_type_PIDTYPE_PID as PIDTYPE_PID, task_struct};
use kernel::mm::MmWithUser;
use kernel::sync::{aref::ARef, Completion};
use kernel::task::{Kuid, Task};
use kernel::types::NotThreadSafe;

use crate::sys::arch::UserRegisters;
use crate::sys::c;
use crate::sys::sync::rcu_read_lock;
use crate::walk::machine::Address;

/// Whether the current task has been killed.
pub(crate) fn killed() -> bool {
    // SAFETY: The function has no requirements.
    unsafe { c::ustack_glue_killed() }
}

/// Sleeps for a tick or so. False if the task was killed.
pub(crate) fn nap() -> bool {
    // SAFETY: The function has no requirements.
    unsafe { bindings::schedule_timeout_killable(1) };
    !killed()
}

/// Sleeps until `done` is complete, the task is killed or `ticks` have passed, if not `isize::MAX`.
pub(super) fn wait_killably(done: &Completion, ticks: isize) {
    let done = core::ptr::from_ref(done).cast_mut();

    // SAFETY: A `Completion` is nothing but the kernel's.
    unsafe { bindings::wait_for_completion_killable_timeout(done.cast(), ticks as usize) };
}

/// The current task's effective user ID.
pub(crate) fn current_user() -> u32 {
    Kuid::current_euid().into_raw().val
}

/// The user who pays for the work that `task` causes in the background. For any context.
///
/// Whoever has made a user namespace pays for all the IDs in it, unless that is root.
pub(crate) fn payer_of(task: &Task) -> u32 {
    let _rcu = rcu_read_lock();

    // SAFETY: RCU keeps the credentials, which never change. They keep their namespace, and each
    // namespace keeps its parent.
    unsafe {
        let cred = (&raw const (*task.as_ptr()).real_cred).read_volatile();
        let (mut payer, mut namespace) = ((*cred).euid.val, (*cred).user_ns);

        while !(*namespace).parent.is_null() {
            if (*namespace).owner.val != 0 {
                payer = (*namespace).owner.val;
            }
            namespace = (*namespace).parent;
        }
        payer
    }
}

/// The thread with this ID in the current task's PID namespace.
pub(crate) fn find(tid: i32) -> Option<ARef<Task>> {
    let _rcu = rcu_read_lock();
    // SAFETY: Both functions take null, and RCU keeps what they find.
    let task = unsafe { bindings::pid_task(bindings::find_vpid(tid), PIDTYPE_PID) };

    // SAFETY: A task that RCU keeps still has a reference. `Task` is transparent.
    unsafe { task.cast::<Task>().as_ref() }.map(ARef::from)
}

/// The first task whose ID is at least `from`. Returns the ID, and the task if it stands for a
/// process: a thread does only once its leader has exited.
pub(crate) fn next_process(from: i32) -> Option<(i32, Option<ARef<Task>>)> {
    let _rcu = rcu_read_lock();

    // SAFETY: RCU keeps the ID, its task and that task's leader, each with a reference. The first of
    // an ID's numbers is that of the initial namespace. `Task` is transparent.
    unsafe {
        let pid = bindings::find_ge_pid(from, &raw mut bindings::init_pid_ns);
        let id = (*(&raw const (*NonNull::new(pid)?.as_ptr()).numbers).cast::<bindings::upid>()).nr;
        let task = (bindings::pid_task(pid, PIDTYPE_PID).cast::<Task>().as_ref()).filter(|task| {
            let leader = (&raw const (*task.as_ptr()).group_leader).read_volatile();

            leader == task.as_ptr() || Thread::other(&*leader.cast()).raw_mm().is_null()
        });

        Some((id, task.map(ARef::from)))
    }
}

/// A thread as it was while it slept.
pub(crate) struct Asleep {
    pub(crate) registers: UserRegisters,
    /// If it is the same later, the thread has not run.
    pub(crate) switches: usize,
}

/// Any task.
#[derive(Clone, Copy)]
pub(crate) struct Thread<'a> {
    task: &'a Task,
    is_current: bool,
}

impl<'a> Thread<'a> {
    /// A task that is not the current one.
    pub(crate) fn other(task: &'a Task) -> Self {
        Self {
            task,
            is_current: false,
        }
    }

    pub(crate) fn as_ptr(&self) -> *mut task_struct {
        self.task.as_ptr()
    }

    pub(crate) fn is_current(&self) -> bool {
        self.is_current
    }

    fn flags(&self) -> u32 {
        // SAFETY: The task is alive. The word is written whole.
        unsafe { (&raw const (*self.as_ptr()).flags).read_volatile() }
    }

    pub(crate) fn is_exiting(&self) -> bool {
        self.flags() & bindings::PF_EXITING != 0
    }

    /// Whether it is a kernel thread, or a worker that the kernel runs for a process.
    pub(crate) fn stays_in_kernel(&self) -> bool {
        self.flags() & (bindings::PF_KTHREAD | bindings::PF_USER_WORKER) != 0
    }

    /// Its address space at this moment, to compare.
    pub(crate) fn raw_mm(&self) -> *mut bindings::mm_struct {
        // SAFETY: The task is alive. The pointer is written whole.
        unsafe { (&raw const (*self.as_ptr()).mm).read_volatile() }
    }

    /// Where its user registers are, for as long as it has a kernel stack.
    fn raw_registers(&self) -> *const UserRegisters {
        // SAFETY: The task is alive, and the offset is written only as the module is loaded.
        unsafe {
            (*self.as_ptr())
                .stack
                .wrapping_byte_add(c::ustack_user_regs_offset)
                .cast()
        }
    }

    /// Runs `job`, which must not sleep, while the thread cannot run. Fails if it is not asleep.
    fn while_still<T>(&self, job: impl FnOnce() -> T) -> Option<T> {
        if self.is_current {
            return Some(job());
        }
        // SAFETY: The task is alive, and is released if it was held.
        unsafe {
            c::ustack_glue_hold_asleep(self.as_ptr()).then(|| {
                let result = job();
                c::ustack_glue_release_asleep(self.as_ptr());
                result
            })
        }
    }

    /// The thread's state if it is asleep, with what `look` makes of it meanwhile.
    pub(crate) fn if_asleep<T>(&self, look: impl FnOnce() -> T) -> Option<(Asleep, T)> {
        let task = self.as_ptr();

        self.while_still(|| {
            // SAFETY: A task that sleeps has its kernel stack, and changes none of this.
            let asleep = unsafe {
                Asleep {
                    registers: *self.raw_registers(),
                    switches: (*task).nvcsw.wrapping_add((*task).nivcsw),
                }
            };
            (asleep, look())
        })
    }

    /// A reference to its address space, if it has one.
    pub(crate) fn get_mm(&self) -> Option<ARef<MmWithUser>> {
        // SAFETY: The task is alive, and `get_task_mm` adds a user.
        unsafe {
            NonNull::new(bindings::get_task_mm(self.as_ptr())).map(|mm| ARef::from_raw(mm.cast()))
        }
    }

    fn ask_uprobes(
        &self,
        question: unsafe extern "C" fn(*mut task_struct, usize) -> usize,
        about: Address,
    ) -> Option<Address> {
        // SAFETY: Both questions need only a task that cannot run.
        let answer = self.while_still(|| unsafe { question(self.as_ptr(), about.0 as usize) })?;

        (answer != 0).then_some(Address(answer as u64))
    }

    /// The return address that a uretprobe took from a function that was entered with `slot` as its
    /// stack pointer.
    pub(crate) fn hijacked_return(&self, slot: Address) -> Option<Address> {
        cfg!(CONFIG_UPROBES).then(|| self.ask_uprobes(c::ustack_glue_hijacked_return, slot))?
    }

    /// Where `ip`, in the slot where a probed instruction is run, really belongs.
    pub(crate) fn stepped_address(&self, ip: Address) -> Option<Address> {
        cfg!(CONFIG_UPROBES).then(|| self.ask_uprobes(c::ustack_glue_stepped_address, ip))?
    }
}

/// The current task.
pub(crate) struct Current(Thread<'static>, NotThreadSafe);

impl Deref for Current {
    type Target = Thread<'static>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Current {
    /// # Safety
    ///
    /// `task` is the current task, and the result is dropped before the caller returns to the
    /// kernel's code, which may change the task's address space and registers.
    pub(crate) unsafe fn from_raw(task: *mut task_struct) -> Self {
        let thread = Thread {
            // SAFETY: By the caller's guarantee. `Task` is transparent.
            task: unsafe { &*task.cast() },
            is_current: true,
        };

        Self(thread, NotThreadSafe)
    }

    /// # Safety
    ///
    /// As for [`Current::from_raw`].
    pub(crate) unsafe fn get() -> Self {
        // SAFETY: By the caller's guarantee.
        unsafe { Self::from_raw(Task::current_raw()) }
    }

    pub(crate) fn registers(&self) -> &UserRegisters {
        // SAFETY: They lie at the top of the task's stack. Only the task itself changes them while
        // it is not stopped, in code that is not running, or that this has interrupted.
        unsafe { &*self.raw_registers() }
    }

    pub(crate) fn has_user_stack(&self) -> bool {
        !self.stays_in_kernel() && !self.raw_mm().is_null() && self.registers().are_user()
    }

    pub(crate) fn has_hit_uprobes(&self) -> bool {
        #[cfg(CONFIG_UPROBES)]
        // SAFETY: The task is alive, and the pointer is written whole.
        return !unsafe { (&raw const (*self.as_ptr()).utask).read_volatile() }.is_null();
        #[cfg(not(CONFIG_UPROBES))]
        false
    }

    /// Whether the kernel may be moving the task's registers for a uprobe.
    pub(crate) fn may_be_in_uprobe(&self) -> bool {
        cfg!(CONFIG_UPROBES) && self.registers().may_be_in_uprobe()
            && self.mm().is_some()
            // SAFETY: The current task has an address space.
            && unsafe { c::ustack_glue_may_be_in_uprobe() }
    }

    /// Whether the task is in a system call, whatever its registers say.
    pub(crate) fn entered_by_syscall(&self) -> bool {
        // SAFETY: The function has no requirements.
        unsafe { c::ustack_glue_entered_by_syscall() }
    }

    pub(crate) fn mm(&self) -> Option<&MmWithUser> {
        let mm = self.raw_mm();

        // SAFETY: The task is a user of its address space.
        (!mm.is_null()).then(|| unsafe { MmWithUser::from_raw(mm) })
    }
}
