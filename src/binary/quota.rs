// SPDX-License-Identifier: GPL-2.0

//! The limit on the memory of indexes.
//!
//! The cache's limit is not enough. A walk holds an index while it sorts it, or uses one that cannot
//! be cached, and a process may have any number of threads in such walks.

use crate::sys::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::sys::{module, task};
use crate::walk::trace::End;

/// In multiples of the cache's limit: what one user's walks may hold, and what all may.
const FOR_ONE: usize = 4;
const FOR_ALL: usize = 8;
/// Users whose IDs differ by a multiple of this count as one.
const USERS: usize = 251;

static BY_USER: [AtomicUsize; USERS] = [const { AtomicUsize::new(0) }; USERS];
static BY_ALL: AtomicUsize = AtomicUsize::new(0);

/// Bytes that count against one limit, until it is dropped.
struct Part {
    used: &'static AtomicUsize,
    bytes: usize,
}

impl Part {
    fn take(used: &'static AtomicUsize, bytes: usize, cache_limits: usize) -> Option<Self> {
        let limit = module::cache_limit().saturating_mul(cache_limits);
        let add = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= limit);

        used.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Self { used, bytes })
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, Relaxed);
    }
}

/// Leave to hold some memory, until it is dropped.
pub(super) struct Charge {
    _parts: [Part; 2],
}

impl Charge {
    /// Counts `bytes` against the current task's user. Never waits.
    pub(super) fn new(bytes: usize) -> Result<Self, End> {
        let user = task::current_user() as usize % USERS;
        let take = || {
            let own = Part::take(BY_USER.get(user)?, bytes, FOR_ONE)?;
            Some([own, Part::take(&BY_ALL, bytes, FOR_ALL)?])
        };

        take().map(|_parts| Self { _parts }).ok_or(End::Budget)
    }
}
