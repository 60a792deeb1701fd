// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Telling a thread that waits for work from one whose work is held up.

use std::time::Duration;

use ustack_profile::text::{count, percent};
use ustack_profile::{Location, LocationId, Profile, Tally};

use crate::Halves;

// Each list has the beginnings of names, without their leading underscores.

const SCHEDULER: &[&str] = &["schedule", "poll_schedule_timeout"];

/// Where the kernel waits for events, connections, signals, children or time to pass.
const IN_KERNEL: &[&str] = &[
    "do_epoll_wait",
    "do_nanosleep",
    "do_poll",
    "do_select",
    "do_sigtimedwait",
    "do_sys_pause",
    "do_sys_poll",
    "do_wait",
    "ep_poll",
    "hrtimer_nanosleep",
    "inet_csk_accept",
    "io_cqring_wait",
    "kthread_worker_fn",
    "n_tty_read",
    "sigsuspend",
    "smpboot_thread_fn",
    "unix_accept",
    "worker_thread",
];

/// Condition variables, joins, and the idle threads of runtimes. Semaphores are often locks.
const IN_PROGRAM: &[&str] = &[
    "cnd_timedwait",
    "cnd_wait",
    "pthread_clockjoin",
    "pthread_cond_clockwait",
    "pthread_cond_timedwait",
    "pthread_cond_wait",
    "pthread_join",
    "pthread_timedjoin",
    "thrd_join",
    "std::condition_variable",
    "std::thread::join",
    "parking_lot::condvar::",
    "std::sync::condvar::",
    "std::sync::mpmc::",
    "std::sync::poison::condvar::",
    "std::sys::sync::condvar::",
    "std::thread::park",
    "runtime.notesleep",
    "runtime.notetsleep",
];

/// Locks that are made of a condition variable, and the mutex that one takes when it wakes.
const LOCKS: &[&str] = &[
    "ObjectMonitor::EnterI",
    "ObjectMonitor::enter",
    "PyEval_AcquireThread",
    "PyEval_RestoreThread",
    "lll_lock_wait",
    "pthread_mutex_",
    "take_gil",
];

/// How many of the innermost functions tell what a wait is for.
const KERNEL_DEPTH: usize = 2;
const PROGRAM_DEPTH: usize = 12;

fn names<'a>(
    locations: &'a [Location],
    ids: &'a [LocationId],
) -> impl Iterator<Item = &'a str> + Clone {
    let functions = ids
        .iter()
        .flat_map(|&id| &*locations[id as usize].functions);

    functions.map(|function| function.name.trim_start_matches(['_', '<']))
}

fn is_among(list: &[&str], name: &str) -> bool {
    list.iter().any(|beginning| name.starts_with(beginning))
}

/// Whether a wait with this stack is for work.
pub fn is_idle(stack: &Halves) -> bool {
    let [kernel, user] = [&stack.kernel, &stack.user].map(|ids| names(stack.locations, ids));
    let kernel = kernel.skip_while(|name| is_among(SCHEDULER, name));
    let (mut kernel, user) = (kernel.take(KERNEL_DEPTH), user.take(PROGRAM_DEPTH));
    let has = |list| user.clone().any(|name| is_among(list, name));

    // `do_wait_for_common` is another matter: it waits for a disk, for one.
    kernel.any(|name| is_among(IN_KERNEL, name) && !name.starts_with("do_wait_"))
        || (has(IN_PROGRAM) && !has(LOCKS))
}

/// The waits for work of one profile.
#[derive(Default)]
pub struct Idle {
    pub is_left_out: bool,
    pub tally: Tally,
}

impl Idle {
    /// What the summary says of them.
    pub fn summary(&self, profile: &Profile) -> Option<String> {
        let total = profile.weight();
        let Tally { samples, weight } = self.tally;

        if self.is_left_out {
            let (time, waits) = (Duration::from_nanos(weight), count(samples, "wait"));
            return Some(format!("left out: {time:.1?} in {waits} for work"));
        }
        (weight > total / 10).then(|| {
            let share = percent(weight, total);
            format!("{share} of the time is waiting for work; --no-idle leaves that out")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::waits::tests::halves;

    #[test]
    fn a_condition_variable_is_idle_unless_it_is_part_of_a_lock() {
        let futex = "__schedule schedule futex_do_wait __futex_wait";

        for (kernel, user, expected) in [
            (futex, "libc.so.6+0x10 pthread_cond_wait worker", true),
            (futex, "pthread_cond_timedwait take_gil", false),
            (futex, "__lll_lock_wait pthread_cond_wait", false),
            (futex, "pthread_mutex_lock worker", false),
            ("schedule_hrtimeout_range ep_poll", "epoll_wait", true),
            (
                "schedule rwsem_down_read_slowpath down_read ep_poll",
                "f",
                false,
            ),
            ("schedule_timeout do_wait_for_common", "fsync", false),
        ] {
            assert_eq!(
                is_idle(&halves(&mut Vec::new(), kernel, user)),
                expected,
                "{user}"
            );
        }
    }
}
