// SPDX-License-Identifier: GPL-2.0

//! A task's cookie, on a kernel that does not tell when an entry has ended.
//!
//! This file needs `core`, the ledger and `super::atomic` alone, so that a model checker can run it.
//!
//! A cookie is *open* from the first request until the work has run, and then *closed*. It does not
//! end there: a probe on the way to user space would get a new one after each delivery, and the task
//! would never leave. It ends at the first request with a sign that the program has run since it was
//! closed. A sign may be missing, and then two entries share a cookie. But one entry gives only so
//! many.
//!
//! Only the task's own CPU comes here, and requests nest as they do in the ledger.

use super::atomic::AtomicU64;
use super::atomic::Ordering::{AcqRel, Acquire, Release};
use super::ledger::Cookie;

const CLOSED: u64 = 1;

#[derive(Default)]
pub(crate) struct Epoch {
    /// The cookie or zero, above [`CLOSED`]. In one word, so that a new cookie is never seen closed.
    state: AtomicU64,
    /// The task's state when the cookie was closed.
    snapshot: AtomicU64,
}

impl Epoch {
    #[inline(always)]
    fn cookie_in(&self, state: u64, has_run_since: impl FnOnce(u64) -> bool) -> Option<Cookie> {
        let has_ended = || state & CLOSED != 0 && has_run_since(self.snapshot.load(Acquire));

        (state >> 1 != 0 && !has_ended()).then_some(Cookie(state >> 1))
    }

    /// The cookie, unless there is none or it has ended.
    #[inline(always)]
    pub(crate) fn current(&self, has_run_since: impl FnOnce(u64) -> bool) -> Option<Cookie> {
        self.cookie_in(self.state.load(Acquire), has_run_since)
    }

    /// As [`Epoch::current`], but takes a `new` cookie, of 63 bits, in place of none.
    #[inline(always)]
    pub(crate) fn mint(
        &self,
        has_run_since: impl FnOnce(u64) -> bool,
        new: impl FnOnce() -> u64,
    ) -> Cookie {
        let seen = self.state.load(Acquire);

        self.cookie_in(seen, has_run_since).unwrap_or_else(|| {
            let new = new() << 1;

            // On failure, a nested request was first.
            Cookie(
                match self.state.compare_exchange(seen, new, AcqRel, Acquire) {
                    Ok(_) => new >> 1,
                    Err(theirs) => theirs >> 1,
                },
            )
        })
    }

    /// Keeps the cookie from ending while the work runs.
    #[inline(always)]
    pub(crate) fn open(&self) {
        self.state.fetch_and(!CLOSED, AcqRel);
    }

    /// Lets the cookie end.
    #[inline(always)]
    pub(crate) fn close(&self, snapshot: u64) {
        self.snapshot.store(snapshot, Release);
        self.state.fetch_or(CLOSED, AcqRel);
    }
}
