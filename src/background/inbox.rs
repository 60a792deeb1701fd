// SPDX-License-Identifier: GPL-2.0

//! Asks the worker for tables. Nothing here sleeps, allocates or waits for a lock.
//!
//! A request names a process and an address, and holds neither the process's memory nor a file.

use kernel::mm::Mm;
use kernel::sync::aref::ARef;

use crate::background::credit::{place_of, Credit};
use crate::binary::cache::Handle;
use crate::binary::identity::Identity;
use crate::stats::Counter;
use crate::sys::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sys::mailbox::Mailbox;
use crate::sys::mm::{Kind, Placement, IDENTITY_WORDS};
use crate::sys::sync::rcu_read_lock;
use crate::sys::{module, task};
use crate::target::atomic::Miss;
use crate::unwind::walk::CACHE;

/// One user can fill only one of so many parts of an inbox.
const PARTS: usize = 8;

/// What is asked for, in which process, and who has caused that.
pub(super) struct Request<T> {
    pub(super) mm: ARef<Mm>,
    pub(super) user: u32,
    pub(super) what: T,
}

/// A mapping of a file's code.
#[derive(Clone, Copy)]
pub(super) struct MappedCode {
    pub(super) start: u64,
    /// The address of the file's inode.
    pub(super) inode: u64,
    /// The file's binary, if that is in the cache.
    pub(super) binary: Option<Handle>,
}

impl MappedCode {
    pub(super) fn new(placement: &Placement, binary: Option<Handle>) -> Self {
        Self {
            start: placement.start,
            inode: placement.inode.number(),
            binary,
        }
    }
}

/// One kind of request. Each has its own credit, so that early work never uses up that for misses.
pub(super) struct Inbox<T, const N: usize> {
    pub(super) requests: Mailbox<Request<T>, N>,
    pub(super) credit: Credit,
}

pub(super) static MISSES: Inbox<Miss, 64> = Inbox::new();
/// New mappings.
pub(super) static MAPPINGS: Inbox<MappedCode, 512> = Inbox::new();

/// Whether a tracer wants tables before any walk has lacked them.
pub(super) static IS_EARLY_WANTED: AtomicBool = AtomicBool::new(false);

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
        let user = task::current_payer();
        let make = || Request {
            mm: mm.into(),
            user,
            what,
        };

        match self.credit.allows(user)
            && self.requests.put(place_of::<PARTS>(user), N / PARTS, make)
        {
            true => module::wake_background(),
            false => Counter::BACKGROUND_DROPPED.add(1),
        }
    }
}

/// Has a rule compiled that the current task's walk has lacked.
#[inline(always)]
pub(crate) fn missed(mm: &Mm, miss: Miss) {
    MISSES.ask(mm, miss);
}

/// Has the file of a new mapping compiled and watched, if that is wanted and of any use.
pub(crate) fn mapped(mm: &Mm, placement: &Placement, words: [u64; IDENTITY_WORDS]) {
    let (cache, digest) = (CACHE.get(), placement.digest);
    let identity = Identity { words, digest };

    if !(IS_EARLY_WANTED.load(Relaxed) && placement.kind == Kind::File && identity.is_settled()) {
        return;
    }
    let rcu = rcu_read_lock();
    let binary = (cache.peek(&identity, &rcu)).inspect(|it| cache.mark_mapped(it));

    if !binary.is_some_and(|it| it.is_watched.load(Relaxed) && it.uncompiled().is_none()) {
        let handle = binary.and_then(|it| Handle::of(it));

        MAPPINGS.ask(mm, MappedCode::new(placement, handle));
    }
}
