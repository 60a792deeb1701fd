// SPDX-License-Identifier: GPL-2.0

//! The CPU that the caller runs on, and what may be done only with preemption off.

use core::ptr::NonNull;

use kernel::prelude::*;
use kernel::types::NotThreadSafe;

use crate::sys::c;

/// What the caller runs in.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Context {
    Task,
    Interrupt,
    Nmi,
}

/// What the interrupt or NMI that the caller runs in has interrupted.
#[derive(Clone, Copy)]
pub(crate) enum Interrupted {
    /// User code, or the caller runs in neither.
    NoKernelCode,
    /// Perhaps by preempting it.
    Kernel,
    /// The code that saves and restores user registers.
    NoWalk,
}

/// While there is one, [`ThisCpu::interrupted`] knows of NMIs. There is at most one at a time.
pub(crate) struct NmiWatch(());

impl NmiWatch {
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: The function has no requirements.
        kernel::error::to_result(unsafe { c::ustack_glue_watch_nmis() }).map(|()| Self(()))
    }
}

impl Drop for NmiWatch {
    fn drop(&mut self) {
        // SAFETY: This undoes `new`. It sleeps.
        unsafe { c::ustack_glue_unwatch_nmis() }
    }
}

/// Whether the CPU with this number is online.
pub(crate) fn is_online(number: u32) -> bool {
    // SAFETY: The number is checked.
    number < kernel::cpu::nr_cpu_ids() && unsafe { c::ustack_glue_cpu_online(number) }
}

/// The current CPU.
///
/// # Invariants
///
/// Preemption is off while it exists, which also makes that time an RCU section.
pub(crate) struct ThisCpu(NotThreadSafe);

impl ThisCpu {
    /// # Safety
    ///
    /// Preemption is off until the result is dropped.
    pub(crate) unsafe fn new() -> Self {
        Self(NotThreadSafe)
    }

    /// Runs `job`, which must not sleep, with preemption off.
    pub(crate) fn with<T>(job: impl FnOnce(&Self) -> T) -> T {
        // SAFETY: The two calls pair up, and `job` cannot keep what it borrows.
        unsafe {
            c::ustack_glue_preempt_disable();
            let result = job(&Self::new());
            c::ustack_glue_preempt_enable();
            result
        }
    }

    pub(crate) fn number(&self) -> u32 {
        // SAFETY: By the invariant.
        unsafe { c::ustack_glue_cpu() }
    }

    pub(crate) fn context(&self) -> Context {
        // SAFETY: The function has no requirements.
        match unsafe { c::ustack_glue_context() } {
            c::USTACK_CONTEXT_TASK => Context::Task,
            c::USTACK_CONTEXT_NMI => Context::Nmi,
            _ => Context::Interrupt,
        }
    }

    pub(crate) fn interrupted(&self) -> Interrupted {
        // SAFETY: By the invariant.
        match unsafe { c::ustack_glue_interrupted() } {
            c::USTACK_INTERRUPTED_NO_KERNEL_CODE => Interrupted::NoKernelCode,
            c::USTACK_INTERRUPTED_KERNEL => Interrupted::Kernel,
            _ => Interrupted::NoWalk,
        }
    }

    /// Advances this CPU's count of cookies. It is even, and wraps.
    pub(crate) fn next_cookie_count(&self) -> u32 {
        // SAFETY: By the invariant.
        unsafe { c::ustack_glue_next_cookie_count() }
    }

    /// Raises an interrupt on this CPU, which makes the current task run its task work.
    pub(crate) fn interrupt(&self) {
        // SAFETY: By the invariant.
        unsafe { c::ustack_glue_interrupt_self() }
    }

    /// Allocates a `kmalloc` object for a `T` in any context. It can fail with memory to spare.
    pub(crate) fn alloc_nolock<T>(&self) -> Option<NonNull<T>> {
        // SAFETY: By the invariant.
        NonNull::new(unsafe { c::ustack_glue_alloc_nolock(size_of::<T>()) }.cast())
    }
}
