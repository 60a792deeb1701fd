// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Knowing a lock's own functions by name, so that a stack ends at the code that wanted the lock.

use ustack_profile::{Function, Location, LocationId};

use crate::Halves;

// Each list has the beginnings of names, without their leading underscores.

const SCHEDULER: &[&str] = &[
    "schedule",
    "io_schedule",
    "preempt_schedule",
    "rt_mutex_schedule",
];

const KERNEL_LOCKS: &[&str] = &[
    "down_",
    "mutex_lock",
    "native_queued_",
    "osq_",
    "percpu_down_",
    "percpu_rwsem_",
    "pv_queued_",
    "queued_",
    "raw_read_lock",
    "raw_spin_",
    "raw_write_lock",
    "resilient_queued_",
    "rt_mutex_",
    "rt_spin_",
    "rwbase_",
    "rwsem_",
    "ww_mutex_lock",
];

const FUTEX_WAITS: &[&str] = &["futex_do_wait", "futex_lock_pi", "futex_wait"];

const USER_LOCKS: &[&str] = &[
    // C libraries
    "GI___futex",
    "GI___lll_",
    "GI___pthread_",
    "cnd_",
    "do_futex_wait",
    "futex_",
    "internal_syscall_cancel",
    "kernel_vsyscall",
    "lll_",
    "mtx_",
    "new_sem_wait",
    "pthread_barrier_wait",
    "pthread_clockjoin",
    "pthread_cond_",
    "pthread_join",
    "pthread_mutex_",
    "pthread_once",
    "pthread_rwlock_",
    "pthread_timedjoin",
    "sem_clockwait",
    "sem_timedwait",
    "sem_wait",
    "syscall_cancel",
    // C++
    "gthread_",
    "glibcxx_rwlock_",
    "absl::Mutex::",
    "absl::synchronization_internal::",
    "std::__atomic_futex_",
    "std::__atomic_wait",
    "std::__condvar::",
    "std::__detail::__platform_wait",
    "std::__shared_mutex_",
    "std::condition_variable",
    "std::lock_guard<",
    "std::mutex::",
    "std::recursive_mutex::",
    "std::scoped_lock<",
    "std::shared_lock<",
    "std::shared_mutex::",
    "std::timed_mutex::",
    "std::unique_lock<",
    // Rust
    "lock_api::",
    "parking_lot::",
    "parking_lot_core::",
    "std::sync::condvar::",
    "std::sync::mutex::",
    "std::sync::poison::",
    "std::sync::rwlock::",
    "std::sys::futex::",
    "std::sys::pal::unix::futex::",
    "std::sys::sync::",
    // Go and Python
    "runtime.futex",
    "runtime.lock2",
    "runtime.notesleep",
    "runtime.notetsleep",
    "PyThread_acquire_lock",
];

fn is_among(list: &[&str], function: &Function) -> bool {
    let name = function.name.trim_start_matches(['_', '<']);

    list.iter().any(|beginning| name.starts_with(beginning))
}

fn is_kernel_lock(function: &Function) -> bool {
    is_among(KERNEL_LOCKS, function) || function.name.trim_start_matches('_') == "down"
}

/// In a stripped C library, the functions under a lock's exported ones have no names.
fn is_user_lock(function: &Function) -> bool {
    let name = &function.name;
    let is_unnamed = name.contains("+0x");
    let is_system = ["libc.so", "ld-musl", "[vdso]"]
        .iter()
        .any(|l| name.starts_with(l));

    is_among(USER_LOCKS, function) || name == "syscall" || (is_unnamed && is_system)
}

/// Drops the innermost functions that are `unwanted`, inlined ones too, but not the whole stack.
fn skip(
    locations: &mut Vec<Location>,
    stack: &mut Vec<LocationId>,
    unwanted: impl Fn(&Function) -> bool,
) {
    let functions = |id: LocationId| locations[id as usize].functions.iter();
    let Some(first) = stack.iter().position(|&id| !functions(id).all(&unwanted)) else {
        return;
    };
    stack.drain(..first);

    let inlined = functions(stack[0]).take_while(|it| unwanted(it)).count();
    if inlined > 0 {
        let mut shorter = locations[stack[0] as usize].clone();
        shorter.functions = shorter.functions[inlined..].into();
        stack[0] = locations.len() as LocationId;
        locations.push(shorter);
    }
}

/// The innermost function in the kernel.
fn innermost<'a>(stack: &'a Halves) -> Option<&'a Function> {
    stack.locations[*stack.kernel.first()? as usize]
        .functions
        .first()
}

/// Cuts a wait's stack down to whoever wanted the lock, and tells whether it was for one at all.
pub fn trim(stack: &mut Halves) -> bool {
    skip(stack.locations, &mut stack.kernel, |it| {
        is_among(SCHEDULER, it)
    });
    let in_lock = innermost(stack).is_some_and(is_kernel_lock);
    skip(stack.locations, &mut stack.kernel, is_kernel_lock);

    let in_futex = innermost(stack).is_some_and(|it| is_among(FUTEX_WAITS, it));
    if in_futex {
        stack.kernel.clear();
        skip(stack.locations, &mut stack.user, is_user_lock);
    }
    stack.for_lock || in_lock || in_futex
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::waits::tests::halves;

    fn trimmed(kernel: &str, user: &str) -> Option<String> {
        let mut locations = Vec::new();
        let mut stack = halves(&mut locations, kernel, user);

        trim(&mut stack).then(|| {
            let ids = stack.kernel.iter().chain(&stack.user);
            let functions = ids.flat_map(|&id| &*stack.locations[id as usize].functions);
            let names: Vec<_> = functions.map(|f| f.name.as_str()).collect();
            names.join(" ")
        })
    }

    #[test]
    fn a_futex_wait_ends_at_the_caller_of_the_lock() {
        let kernel = "__schedule schedule futex_do_wait __futex_wait do_futex do_syscall_64";
        let user = "libc.so.6+0x8f0 pthread_mutex_lock std::mutex::lock,pay main libc.so.6+0x290";

        assert_eq!(trimmed(kernel, user).unwrap(), "pay main libc.so.6+0x290");
    }

    #[test]
    fn a_kernel_lock_keeps_the_path_to_it() {
        let kernel = "schedule_preempt_disabled rwsem_down_write_slowpath down_write vfs_write";

        assert_eq!(
            trimmed(kernel, "syscall save").unwrap(),
            "vfs_write syscall save"
        );
    }

    #[test]
    fn other_sleeps_are_left_out() {
        assert_eq!(trimmed("schedule do_nanosleep", "sleep main"), None);
    }
}
