// SPDX-License-Identifier: GPL-2.0

//! The limit on the memory of indexes and tables, from their allocation until they are freed.
//!
//! The cache's limit is not enough. A walk holds an index while it sorts it, or uses one that cannot
//! be cached, and a process may have any number of threads in such walks. A table that the cache has
//! let go of stays for a grace period, in which a walk can replace it many times.

use crate::sys::alloc::Arc;
use crate::sys::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::sys::{module, task};
use crate::walk::trace::End;

/// In multiples of the cache's limit: what one user's walks may hold, and what all may.
const FOR_ONE: usize = 4;
const FOR_ALL: usize = 8;
/// Users whose IDs differ by a multiple of this count as one.
const USERS: usize = 251;

/// The bytes that are charged.
pub(super) struct Quota {
    by_user: [AtomicUsize; USERS],
    by_all: AtomicUsize,
}

impl Quota {
    pub(super) const fn new() -> Self {
        Self {
            by_user: [const { AtomicUsize::new(0) }; USERS],
            by_all: AtomicUsize::new(0),
        }
    }

    /// The bytes that are charged to `user`.
    pub(super) fn used_by(&self, user: u32) -> usize {
        (self.by_user.get(user as usize % USERS)).map_or(0, |used| used.load(Relaxed))
    }
}

/// Adds `bytes` to `used`, unless that passes so many times the cache's limit.
fn take(used: &AtomicUsize, bytes: usize, cache_limits: usize) -> Result<usize, End> {
    let limit = module::cache_limit().saturating_mul(cache_limits);
    let add = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= limit);

    (used.fetch_update(Relaxed, Relaxed, add)).or(Err(End::Budget))
}

/// Counts some memory against a user, until it is dropped.
pub(super) struct Charge {
    quota: Arc<Quota>,
    user: usize,
    bytes: usize,
}

impl Charge {
    /// Counts `bytes` against `user`, or else the current task's. Never waits.
    pub(super) fn new(quota: &Arc<Quota>, user: Option<u32>, bytes: usize) -> Result<Self, End> {
        let user = user.unwrap_or_else(task::current_user) as usize % USERS;
        let own = quota.by_user.get(user).ok_or(End::Budget)?;

        take(own, bytes, FOR_ONE)?;
        take(&quota.by_all, bytes, FOR_ALL).inspect_err(|_| {
            own.fetch_sub(bytes, Relaxed);
        })?;
        Ok(Self {
            quota: quota.clone(),
            user,
            bytes,
        })
    }

    /// Whether it counts against `user`.
    pub(super) fn is_of(&self, user: u32) -> bool {
        self.user == user as usize % USERS
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if let Some(own) = self.quota.by_user.get(self.user) {
            own.fetch_sub(self.bytes, Relaxed);
        }
        self.quota.by_all.fetch_sub(self.bytes, Relaxed);
    }
}
