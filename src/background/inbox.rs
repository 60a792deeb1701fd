// SPDX-License-Identifier: GPL-2.0

//! Asks the worker for tables. Nothing here sleeps, allocates or waits for a lock.
//!
//! A request names a process and an address, and holds neither the process's memory nor a file.

use kernel::current;
use kernel::mm::Mm;

use crate::background::credit::{place_of, Credit};
use crate::background::scan::{MappedCode, Process};
use crate::binary::identity::Identity;
use crate::stats::Counter;
use crate::sys::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::sys::mailbox::Mailbox;
use crate::sys::mm::{Placement, IDENTITY_WORDS};
use crate::sys::sync::rcu_read_lock;
use crate::sys::{module, task};
use crate::target::atomic::Miss;
use crate::unwind::walk::CACHE;

/// One user can fill only one of so many parts of an inbox.
const PARTS: usize = 8;

/// One kind of request. Each has its own credit, so that early work never uses up that for misses.
pub(super) struct Inbox<T, const N: usize> {
    pub(super) requests: Mailbox<(Process, T), N>,
    pub(super) credit: Credit,
}

pub(super) static MISSES: Inbox<Miss, 64> = Inbox::new();
/// New mappings.
pub(super) static MAPPINGS: Inbox<MappedCode, 512> = Inbox::new();

/// How many tracers want tables before any walk has missed. The worker's lock covers changes.
pub(super) static EARLY_TRACERS: AtomicUsize = AtomicUsize::new(0);

impl<T: Copy, const N: usize> Inbox<T, N> {
    const fn new() -> Self {
        Self {
            requests: Mailbox::new(),
            credit: Credit::new(),
        }
    }

    #[cold]
    #[inline(never)]
    fn ask(&self, mm: &Mm, what: T) {
        let user = task::payer_of(current!());
        let make = || {
            let mm = mm.into();

            (Process { mm, user }, what)
        };

        match self.credit.allows(user)
            && self.requests.put(place_of::<PARTS>(user), N / PARTS, make)
        {
            true => module::wake_background(),
            false => Counter::BACKGROUND_DROPPED.add(1),
        }
    }
}

/// Reports the first rule that the current task's walk has missed.
pub(crate) fn missed(mm: &Mm, miss: Miss) {
    MISSES.ask(mm, miss);
}

/// Has the file of a new mapping compiled and watched, if that is wanted and not done already.
pub(crate) fn mapped(mm: &Mm, placement: &Placement, words: [u64; IDENTITY_WORDS]) {
    let (digest, rcu) = (placement.digest, rcu_read_lock());
    let identity = Identity { words, digest };

    if EARLY_TRACERS.load(Relaxed) != 0
        && identity.is_settled()
        && !(CACHE.get().peek(&identity, &rcu)).is_some_and(|binary| binary.is_kept_ready())
    {
        MappedCode::new(placement).inspect(|&code| MAPPINGS.ask(mm, code));
    }
}
