// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Keeping up with a target that has many more busy threads than there are CPUs.
//!
//! At their priority, the tool would get one thread's share of a CPU for all of their records.

const HIGHEST: i32 = -20;

/// A nice value. Each thread has its own, and passes it on to those that it starts.
#[derive(Clone, Copy)]
pub struct Priority(i32);

impl Priority {
    /// That of the calling thread.
    pub fn current() -> Self {
        // SAFETY: The call takes no pointers.
        Self(unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) })
    }

    /// The highest, unless the user has chosen this one, as with `nice`.
    pub fn raised(self) -> Self {
        Self(if self.0 == 0 { HIGHEST } else { self.0 })
    }

    /// Gives it to the calling thread, if that is allowed. It may be called after `fork`.
    pub fn set(self) {
        // SAFETY: The call takes no pointers.
        unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, self.0) };
    }
}
