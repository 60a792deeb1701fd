// SPDX-License-Identifier: GPL-2.0

//! Per-CPU counters.

use kernel::{prelude::*, seq_file::SeqFile, seq_print};

use crate::sys::{c, percpu};
use crate::walk::trace::{End, Method};

/// The counters' names, in the order of their numbers.
const NAMES: [&str; 40] = [
    "requests",
    "repeats",
    "deliveries",
    "refused_no_stack",
    "refused_exiting",
    "refused_cancelled",
    "refused_no_slot",
    "walks",
    "frames_registers",
    "frames_sframe",
    "frames_eh_frame",
    "frames_signal",
    "frames_frame_pointer",
    "frames_guess",
    "end_outermost",
    "end_depth",
    "end_no_rule",
    "end_unreadable",
    "end_would_wait",
    "end_bad_table",
    "end_no_memory",
    "end_budget",
    "end_stack_gone",
    "cache_hits",
    "cache_misses",
    "pages_read",
    "atomic_end_outermost",
    "atomic_end_depth",
    "atomic_end_no_rule",
    "atomic_end_unreadable",
    "atomic_end_would_wait",
    "atomic_end_bad_table",
    "atomic_end_no_memory",
    "atomic_end_budget",
    "atomic_end_stack_gone",
    "atomic_refused",
    "background_misses",
    "background_pages",
    "background_dropped",
    "atomic_refused_stack",
];

static_assert!(NAMES.len() <= c::USTACK_COUNTERS as usize);

/// One counter, by its index in [`NAMES`].
#[derive(Clone, Copy)]
pub(crate) struct Counter(u32);

impl Counter {
    /// Requests that queued a callback.
    pub(crate) const REQUESTS: Self = Self(0);
    /// Requests of a tracer that had already asked in the same entry.
    pub(crate) const REPEATS: Self = Self(1);
    pub(crate) const DELIVERIES: Self = Self(2);
    pub(crate) const REFUSED_NO_STACK: Self = Self(3);
    pub(crate) const REFUSED_EXITING: Self = Self(4);
    pub(crate) const REFUSED_CANCELLED: Self = Self(5);
    pub(crate) const REFUSED_NO_SLOT: Self = Self(6);
    pub(crate) const CACHE_MISSES: Self = Self(24);
    pub(crate) const PAGES_READ: Self = Self(c::USTACK_COUNTER_PAGES_READ);
    pub(crate) const ATOMIC_REFUSED: Self = Self(35);
    /// The rules that atomic walks lacked, and that the worker has taken up.
    pub(crate) const BACKGROUND_MISSES: Self = Self(36);
    /// The pages of code that it has compiled besides.
    pub(crate) const BACKGROUND_PAGES: Self = Self(37);
    /// Work that it has left undone, for want of room or of the user's credit.
    pub(crate) const BACKGROUND_DROPPED: Self = Self(38);
    /// The refused atomic walks for which too little kernel stack was left.
    pub(crate) const ATOMIC_REFUSED_STACK: Self = Self(39);

    /// The frames that were found by `method`.
    pub(crate) const fn frames(method: Method) -> Self {
        Self((method as u32).wrapping_add(c::USTACK_COUNTER_FIRST_FRAMES))
    }

    /// The walks that ended for this reason.
    pub(crate) const fn ends(end: End) -> Self {
        Self((end as u32).wrapping_add(14))
    }

    /// The atomic walks among them.
    pub(crate) const fn atomic_ends(end: End) -> Self {
        Self((end as u32).wrapping_add(26))
    }

    /// Counts on this CPU. For any context.
    #[inline]
    pub(crate) fn add(self, amount: usize) {
        percpu::count(self.0, amount);
    }
}

/// Counts a walk and its first frame, the frames whose rule was known, the last run of frames that
/// were found by one method, and why it ended.
pub(crate) fn count_walk(hits: usize, (method, frames): (Method, usize), end: End) {
    percpu::count_walk(
        hits,
        (Counter::frames(method).0, frames),
        Counter::ends(end).0,
    );
}

/// Prints each counter's sum, then `gauges`, as lines of a name and a value.
pub(crate) fn show(file: &SeqFile, gauges: &[(&str, usize)]) {
    for (number, name) in (0..).zip(NAMES) {
        let sum = percpu::sum(number);
        seq_print!(file, "{name} {sum}\n");
    }
    for (name, value) in gauges {
        seq_print!(file, "{name} {value}\n");
    }
}
