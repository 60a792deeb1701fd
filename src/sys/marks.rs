// SPDX-License-Identifier: GPL-2.0

//! What is known of a task's current kernel entry.
//!
//! With `CONFIG_UNWIND_USER` that is kept in `unwind_info`, which the kernel clears on the way to user
//! space. Without, there is nowhere to keep it, and the architecture's glue works it out.

use kernel::mm::MmWithUser;

use crate::sys::arch::UserRegisters;
#[cfg(CONFIG_UNWIND_USER)]
use crate::sys::atomic::{AtomicU64, Ordering::Relaxed};
#[cfg(not(CONFIG_UNWIND_USER))]
use crate::sys::c;
use crate::sys::task::{Current, Thread};

/// Whether a task keeps its marks until it returns to user space.
pub(crate) const ARE_KEPT: bool = cfg!(CONFIG_UNWIND_USER);

/// Says that a task's registers are no longer those that it entered the kernel with.
///
/// A mark is a bit of `unwind_info.unwind_mask`. The kernel gives its own tracers the bits from the
/// lowest up, and perf is the only one.
#[derive(Clone, Copy)]
pub(crate) struct Mark(u64);

impl Mark {
    pub(crate) const EXEC: Self = Self(1 << 63);
    pub(crate) const SIGNAL: Self = Self(1 << 62);
    pub(crate) const ANY: Self = Self(Self::EXEC.0 | Self::SIGNAL.0);
}

#[cfg(CONFIG_UNWIND_USER)]
impl Thread<'_> {
    pub(crate) fn unwind_mask(&self) -> &AtomicU64 {
        // SAFETY: The task is alive, and the kernel too treats the word as an atomic.
        unsafe { AtomicU64::from_ptr((&raw mut (*self.as_ptr()).unwind_info.unwind_mask).cast()) }
    }

    pub(crate) fn is_marked(&self, mark: Mark) -> bool {
        self.unwind_mask().load(Relaxed) & mark.0 != 0
    }

    /// Whether `execve` has replaced the program of a thread with these registers and mappings.
    pub(crate) fn has_new_program(&self, _: &UserRegisters, _: &MmWithUser) -> bool {
        self.is_marked(Mark::EXEC)
    }
}

#[cfg(CONFIG_UNWIND_USER)]
impl Current {
    pub(crate) fn mark(&self, mark: Mark) {
        self.unwind_mask().fetch_or(mark.0, Relaxed);
    }

    /// `union unwind_task_id`, where the kernel keeps the cookie of this entry.
    pub(crate) fn unwind_id(&self) -> &AtomicU64 {
        // SAFETY: The task is alive, the field is aligned, and only this task's CPU touches it.
        unsafe { AtomicU64::from_ptr(&raw mut (*self.as_ptr()).unwind_info.id.id) }
    }
}

#[cfg(not(CONFIG_UNWIND_USER))]
impl Thread<'_> {
    /// Whether `execve` has replaced the program of a thread with these registers and mappings.
    pub(crate) fn has_new_program(&self, registers: &UserRegisters, mm: &MmWithUser) -> bool {
        // SAFETY: `mm` is alive. The word is written whole, when the program has been loaded.
        let start_code =
            unsafe { (&raw const (*mm.as_raw()).__bindgen_anon_1.start_code).read_volatile() };

        start_code == 0 || registers.are_fresh()
    }
}

#[cfg(not(CONFIG_UNWIND_USER))]
impl Current {
    /// A signal is never marked. It shows in the stack pointer, and in `ThisCpu::interrupted`.
    pub(crate) fn is_marked(&self, mark: Mark) -> bool {
        mark.0 & Mark::EXEC.0 != 0
            && (self.mm()).is_some_and(|mm| self.has_new_program(self.registers(), mm))
    }

    /// The task's state, for [`Current::has_run_since`].
    pub(crate) fn snapshot(&self) -> u64 {
        // SAFETY: The function has no requirements.
        unsafe { c::ustack_glue_snapshot() }
    }

    /// Whether there is a sign that the task has been to user space.
    pub(crate) fn has_run_since(&self, snapshot: u64) -> bool {
        // SAFETY: The function has no requirements.
        unsafe { c::ustack_glue_has_run_since(snapshot) }
    }

    pub(crate) fn mark(&self, mark: Mark) {
        if mark.0 & Mark::SIGNAL.0 != 0 {
            // SAFETY: The function has no requirements.
            unsafe { c::ustack_glue_note_signal() }
        }
    }
}
