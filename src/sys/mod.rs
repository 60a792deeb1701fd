// SPDX-License-Identifier: GPL-2.0

//! The C glue's declarations, and safe forms of the small ones that every layer uses.

use core::alloc::Layout;
use core::ptr::{self, NonNull};

use kernel::alloc::{allocator::KVmalloc, AllocError, Allocator, Flags, NumaNode};

pub(crate) mod arch;
pub(crate) mod compat;
pub(crate) mod task;

/// What bindgen makes of `glue.h`.
#[allow(
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    missing_docs,
    non_camel_case_types,
    unreachable_pub,
    improper_ctypes
)]
pub(crate) mod c {
    use kernel::{bindings::*, ffi};

    include!(env!("USTACK_BINDINGS"));
}

/// The module parameter `max_depth`.
#[inline]
pub(crate) fn max_depth() -> usize {
    // SAFETY: The variable is static, and is only ever written whole.
    unsafe { ptr::read_volatile(&raw const c::ustack_max_depth) as usize }
}

/// The module parameter `cache_limit_kb`, in bytes.
pub(crate) fn cache_limit() -> usize {
    // SAFETY: The variable is static, and is only ever written whole.
    unsafe { (ptr::read_volatile(&raw const c::ustack_cache_limit_kb) as usize) << 10 }
}

/// Has the reserve of slots and the cache seen to soon. For any context.
pub(crate) fn schedule_upkeep() {
    // SAFETY: The function has no requirements.
    unsafe { c::ustack_glue_schedule_upkeep() }
}

/// Random bits that no process can know. Does not sleep.
pub(crate) fn random() -> u64 {
    // SAFETY: The function has no requirements.
    unsafe { kernel::bindings::get_random_u64() }
}

/// Whether the current task has been killed.
pub(crate) fn killed() -> bool {
    // SAFETY: The function has no requirements.
    unsafe { c::ustack_glue_killed() }
}

/// Runs `job`, which must not sleep, with preemption off.
pub(crate) fn without_preemption<T>(job: impl FnOnce() -> T) -> T {
    // SAFETY: The two calls pair up.
    unsafe {
        c::ustack_glue_preempt_disable();
        let result = job();
        c::ustack_glue_preempt_enable();
        result
    }
}

/// Keeps the module loaded.
///
/// Unloading waits for every task to sleep or reach user space once. So task work, which nothing
/// else holds the module for, needs one of these only to sleep, and may run on after dropping it.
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

/// [`KVmalloc`], but with a `free` that never sleeps.
pub(crate) struct Anywhere;

/// A vector of any size that can be dropped in any task context. It must not be grown.
pub(crate) type Array<T> = kernel::alloc::Vec<T, Anywhere>;

// SAFETY: All memory comes from `KVmalloc`, and goes back by a function that is meant for it.
unsafe impl Allocator for Anywhere {
    const MIN_ALIGN: usize = KVmalloc::MIN_ALIGN;

    unsafe fn realloc(
        old: Option<NonNull<u8>>,
        layout: Layout,
        old_layout: Layout,
        flags: Flags,
        node: NumaNode,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: The caller's guarantees are the ones that `KVmalloc` needs.
        unsafe { KVmalloc::realloc(old, layout, old_layout, flags, node) }
    }

    unsafe fn free(memory: NonNull<u8>, layout: Layout) {
        if layout.size() != 0 {
            // SAFETY: The caller gives up memory of this allocator, which has a size and so is real.
            unsafe { c::ustack_glue_free_anywhere(memory.as_ptr().cast()) }
        }
    }
}
