// SPDX-License-Identifier: GPL-2.0

//! What the glue's hooks call. Each is for the context that its hook has.

use core::num::NonZero;

use kernel::bindings::{self, shrink_control, SHRINK_EMPTY, SHRINK_STOP};
use kernel::prelude::*;
use kernel::seq_file::SeqFile;
use kernel::uaccess::UserPtr;

use crate::background::watch::HAS_RECLAIMED;
use crate::background::worker::WORKER;
use crate::deferred::{lifetime, reserve, slots};
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::task::Current;
use crate::unwind::walk::CACHE;
use crate::{device, stats};

/// Defines the function by which the glue passes the current task to a hook.
macro_rules! task_hook {
    ($name:ident, $hook:path) => {
        /// # Safety
        ///
        /// `task` is the current task.
        #[no_mangle]
        unsafe extern "C" fn $name(task: *mut bindings::task_struct) {
            // SAFETY: By the caller's guarantee. It is dropped before the glue returns.
            $hook(&unsafe { Current::from_raw(task) });
        }
    };
}

task_hook!(ustack_rust_before_exec, lifetime::before_exec);
task_hook!(ustack_rust_exec, lifetime::exec);
task_hook!(ustack_rust_exit, lifetime::exit);
task_hook!(ustack_rust_signal, lifetime::signal);

#[no_mangle]
extern "C" fn ustack_rust_upkeep(_work: *mut c_void) {
    // Without memory the reserve stays low, and the next request that needs it calls again.
    let _ = reserve::upkeep();
    CACHE.get().trim();
}

#[no_mangle]
extern "C" fn ustack_rust_background() -> c_int {
    (WORKER.get().turn()).map_or(-1, |nanos| nanos.div_ceil(1000) as c_int)
}

#[no_mangle]
extern "C" fn ustack_rust_cache_count(_shrinker: *mut c_void, _: &shrink_control) -> usize {
    // Reclaim asks this even while the cache is empty.
    HAS_RECLAIMED.store(true, Relaxed);
    NonZero::new(CACHE.get().reclaimable()).map_or(SHRINK_EMPTY as usize, usize::from)
}

#[no_mangle]
extern "C" fn ustack_rust_cache_scan(_shrinker: *mut c_void, control: &shrink_control) -> usize {
    NonZero::new(CACHE.get().reclaim(control.nr_to_scan)).map_or(SHRINK_STOP as usize, usize::from)
}

/// # Safety
///
/// `file` is being shown.
#[no_mangle]
unsafe extern "C" fn ustack_rust_stats_show(
    file: *mut bindings::seq_file,
    _: *mut c_void,
) -> c_int {
    let (cache_files, cache_bytes) = CACHE.get().size();
    let (slots, slot_bytes) = slots::size();
    let gauges = [
        ("cache_files", cache_files),
        ("cache_bytes", cache_bytes),
        ("background_jobs", WORKER.get().pending()),
        ("slots", slots),
        ("slot_bytes", slot_bytes),
    ];

    // SAFETY: By the caller's guarantee.
    stats::show(unsafe { SeqFile::from_raw(file) }, &gauges);
    0
}

#[no_mangle]
extern "C" fn ustack_rust_ioctl(_file: *mut c_void, command: c_uint, argument: usize) -> c_long {
    match device::ioctl(command, UserPtr::from_addr(argument)) {
        Ok(()) => 0,
        Err(error) => error.to_errno() as c_long,
    }
}
