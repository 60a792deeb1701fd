// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Knowing a lock's own functions by name, so that a stack ends at the code that wanted the lock.

use std::rc::Rc;

use ustack_profile::{Function, Location};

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
fn skip(stack: &mut Vec<Rc<Location>>, unwanted: impl Fn(&Function) -> bool) {
    let Some(first) = stack
        .iter()
        .position(|l| !l.functions.iter().all(&unwanted))
    else {
        return;
    };
    stack.drain(..first);

    let inlined = stack[0]
        .functions
        .iter()
        .take_while(|f| unwanted(f))
        .count();
    if inlined > 0 {
        Rc::make_mut(&mut stack[0]).functions.drain(..inlined);
    }
}

/// Cuts the two halves of a wait's stack down to whoever wanted the lock.
///
/// Returns whether the wait was for a lock at all, which is `known` of some.
pub fn trim(kernel: &mut Vec<Rc<Location>>, user: &mut Vec<Rc<Location>>, known: bool) -> bool {
    let innermost_is = |stack: &[Rc<Location>], test: &dyn Fn(&Function) -> bool| {
        stack
            .first()
            .and_then(|l| l.functions.first())
            .is_some_and(test)
    };

    skip(kernel, |function| is_among(SCHEDULER, function));
    let in_lock = innermost_is(kernel, &is_kernel_lock);
    skip(kernel, is_kernel_lock);

    let in_futex = innermost_is(kernel, &|function| is_among(FUTEX_WAITS, function));
    if in_futex {
        kernel.clear();
        skip(user, is_user_lock);
    }
    known || in_lock || in_futex
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Frames are set apart by spaces, and the functions of one frame by commas.
    fn trimmed(kernel: &str, user: &str) -> Option<String> {
        let parse = |text: &str| -> Vec<_> {
            let location = |frame: &str| Location {
                functions: frame.split(',').map(Function::named).collect(),
                ..Location::default()
            };
            text.split(' ').map(location).map(Rc::new).collect()
        };
        let (mut kernel, mut user) = (parse(kernel), parse(user));

        trim(&mut kernel, &mut user, false).then(|| {
            let functions = kernel.iter().chain(&user).flat_map(|l| &l.functions);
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
