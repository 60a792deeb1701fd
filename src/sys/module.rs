// SPDX-License-Identifier: GPL-2.0

//! The module itself: its parameters, its background work and its reference count.

use core::ptr;

use crate::sys::c;

/// The module parameter `max_depth`.
pub(crate) fn max_depth() -> usize {
    // SAFETY: The variable is static, and is only ever written whole.
    unsafe { ptr::read_volatile(&raw const c::ustack_max_depth) as usize }
}

/// The module parameter `cache_limit_kb`, in bytes.
pub(crate) fn cache_limit() -> usize {
    // SAFETY: The variable is static, and is only ever written whole.
    unsafe { (ptr::read_volatile(&raw const c::ustack_cache_limit_kb) as usize) << 10 }
}

/// The module parameter `background_ms`.
pub(crate) fn background_nanos() -> u64 {
    // SAFETY: The variable is static, and is only ever written whole.
    u64::from(unsafe { ptr::read_volatile(&raw const c::ustack_background_ms) })
        .wrapping_mul(1_000_000)
}

/// Has the worker that compiles tables take a turn soon. For any context.
pub(crate) fn wake_background() {
    // SAFETY: The function has no requirements.
    unsafe { c::ustack_glue_wake_background() }
}

/// Whether less memory is available than the cache takes by default, which is 1/64 of all.
pub(crate) fn is_memory_low() -> bool {
    // SAFETY: The function has no requirements, and the total is only ever written whole.
    unsafe {
        let total = (&raw const kernel::bindings::_totalram_pages.counter).read_volatile();

        (kernel::bindings::si_mem_available() as i64) < total / 64
    }
}

/// Has the reserve of slots refilled and the cache trimmed soon. For any context.
pub(crate) fn schedule_upkeep() {
    // SAFETY: The function has no requirements.
    unsafe { c::ustack_glue_schedule_upkeep() }
}

/// Random bits that no process can know. Does not sleep, but takes a lock.
pub(crate) fn random() -> u64 {
    // SAFETY: The function has no requirements.
    unsafe { kernel::bindings::get_random_u64() }
}

/// Keeps the module loaded.
///
/// Unloading waits for every task to sleep or reach user space once. So work that nothing else
/// holds the module for needs one of these only to sleep, and may run on after dropping it.
pub(crate) struct ModuleRef(());

impl ModuleRef {
    /// Fails if the module is being unloaded.
    pub(crate) fn get() -> Option<Self> {
        // SAFETY: The module is there, since this is its code.
        unsafe { c::ustack_glue_module_get() }.then(|| Self(()))
    }
}

impl Drop for ModuleRef {
    fn drop(&mut self) {
        // SAFETY: `get` took the reference.
        unsafe { c::ustack_glue_module_put() }
    }
}
