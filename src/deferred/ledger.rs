// SPDX-License-Identifier: GPL-2.0

//! Which tracers have a request of one task pending, and for which kernel entry.
//!
//! This file needs `core` and `super::atomic` alone, so that a model checker can run it.
//!
//! # Who runs it
//!
//! Requests run on the task's CPU with preemption off. They nest: an interrupt or an NMI makes a
//! whole request between any two steps of another, or of the worker. The worker is the task's own
//! task work, and never runs inside a request. Only [`Ledger::forget`] comes from another CPU, and
//! it only clears the bit of a tracer that makes no more requests. So what matters is the order of
//! the steps in the program, which `Acquire` and `Release` keep.
//!
//! # States
//!
//! In the record of an entry, each tracer goes from *nothing* to *pending* by a request, and from
//! there to *served* by the worker, which sets the new bit before it clears the old one.
//!
//! A request can follow the kernel's last look for task work. Its record is then still pending when
//! the next entry opens one, so two records take turns. The work runs before that next entry ends,
//! so two are enough.

use super::atomic::Ordering::{AcqRel, Acquire, Release};
use super::atomic::{AtomicBool, AtomicU64};

/// Names one kernel entry. Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cookie(pub(crate) u64);

/// A set of tracers, a bit for each.
pub(crate) type Tracers = u64;

/// What the first request of an entry saw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    /// Where the program was, by its instruction, stack and frame pointers.
    pub(crate) place: [u64; 3],
    /// Whether it was made in an interrupt or an NMI, which may see the registers half written.
    pub(crate) interrupted: bool,
}

/// What became of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Claim {
    /// The tracer is pending, and the caller must queue the work.
    MustQueue,
    /// The tracer is pending, and the work is queued already, or about to be.
    Queued,
    /// The tracer has asked before in this entry.
    Repeat,
    /// Two earlier entries are still pending.
    Full,
}

/// The requests of one entry that are pending at one moment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pending {
    pub(crate) cookie: Cookie,
    pub(crate) tracers: Tracers,
    pub(crate) origin: Origin,
    /// Whether an NMI has just asked, which forces the task into the kernel before it can run on.
    pub(crate) forced: bool,
}

/// The requests of one entry.
#[derive(Default)]
pub(crate) struct Record {
    cookie: AtomicU64,
    pending: AtomicU64,
    served: AtomicU64,
    /// Whether an NMI has asked since the work last came by.
    forced: AtomicBool,
    place: [AtomicU64; 3],
    interrupted: AtomicBool,
}

impl Record {
    #[inline(always)]
    fn is_for(&self, cookie: Cookie) -> bool {
        self.cookie.load(Acquire) == cookie.0
    }

    /// Gives the record to a new entry, unless it is pending.
    ///
    /// A nested request may do all of this too, and then set `pending`. No step here undoes that.
    #[inline(always)]
    fn open(&self, cookie: Cookie, origin: Origin) -> bool {
        if self.pending.load(Acquire) != 0 {
            return self.is_for(cookie);
        }
        self.served.store(0, Release);
        for (to, from) in self.place.iter().zip(origin.place) {
            to.store(from, Release);
        }
        self.interrupted.store(origin.interrupted, Release);
        self.cookie.store(cookie.0, Release);
        true
    }

    /// What is pending now, if anything.
    #[inline(always)]
    pub(crate) fn pending(&self) -> Option<Pending> {
        // First, since a record that is pending keeps its entry.
        let tracers = self.pending.load(Acquire);

        (tracers != 0).then(|| {
            let cookie = self.cookie.load(Acquire);
            Pending {
                cookie: Cookie(cookie),
                tracers,
                origin: Origin {
                    place: self.place.each_ref().map(|word| word.load(Acquire)),
                    interrupted: self.interrupted.load(Acquire),
                },
                forced: self.forced.load(Acquire),
            }
        })
    }

    /// As [`Record::pending`], for the work.
    ///
    /// An NMI that the work has served says nothing of a request that comes later. One whose mark
    /// is lost here came in time, and is served before its entry ends.
    #[inline(always)]
    pub(crate) fn take_pending(&self) -> Option<Pending> {
        let pending = self.pending();

        self.forced.store(false, Release);
        pending
    }

    /// Marks `tracer` as served, and tells whether it was pending for `cookie` and must be called.
    #[inline(always)]
    pub(crate) fn mark_served(&self, cookie: Cookie, tracer: Tracers) -> bool {
        if self.pending.load(Acquire) & tracer == 0 || !self.is_for(cookie) {
            return false;
        }
        self.served.fetch_or(tracer, AcqRel);
        self.pending.fetch_and(!tracer, AcqRel);
        true
    }

    /// Drops the pending request of a tracer that is being cancelled.
    pub(crate) fn drop_pending(&self, tracer: Tracers) {
        self.pending.fetch_and(!tracer, AcqRel);
    }
}

/// The requests of one task.
#[derive(Default)]
pub(crate) struct Ledger {
    records: [Record; 2],
    /// Which record is the newer.
    turn: AtomicBool,
    /// Whether the work is on the task's list, or off it and not yet begun.
    queued: AtomicBool,
}

impl Ledger {
    #[inline(always)]
    fn record(&self, turn: bool) -> &Record {
        let [first, second] = &self.records;

        if turn {
            second
        } else {
            first
        }
    }

    /// Whether a request would be a [`Claim::Repeat`]. Writes nothing.
    #[inline(always)]
    pub(crate) fn has_asked(&self, cookie: Cookie, tracer: Tracers) -> bool {
        let record = self.record(self.turn.load(Acquire));

        record.is_for(cookie)
            && (record.pending.load(Acquire) | record.served.load(Acquire)) & tracer != 0
    }

    /// Notes that `tracer` asks in the entry `cookie`. `forced` is set by an NMI.
    #[inline(always)]
    pub(crate) fn request(
        &self,
        cookie: Cookie,
        tracer: Tracers,
        origin: Origin,
        forced: bool,
    ) -> Claim {
        let turn = self.turn.load(Acquire);
        let mut record = self.record(turn);

        if !record.is_for(cookie) {
            record = self.record(!turn);
            if !record.open(cookie, origin) {
                return Claim::Full;
            }
            self.turn.store(!turn, Release);
        }

        if record.served.load(Acquire) & tracer != 0
            || record.pending.fetch_or(tracer, AcqRel) & tracer != 0
        {
            return Claim::Repeat;
        }
        if forced {
            record.forced.store(true, Release);
        }
        match self.must_queue() {
            true => Claim::MustQueue,
            false => Claim::Queued,
        }
    }

    /// Takes on the duty to queue the work, unless somebody has.
    #[inline(always)]
    pub(crate) fn must_queue(&self) -> bool {
        !self.queued.swap(true, AcqRel)
    }

    /// Whether the work is yet to run.
    pub(crate) fn is_queued(&self) -> bool {
        self.queued.load(Acquire)
    }

    /// Begins the work, and gives the records, the older first. Later requests queue it again.
    #[inline(always)]
    pub(crate) fn begin_work(&self) -> [&Record; 2] {
        // Not a plain store, which a later load could pass.
        self.queued.swap(false, AcqRel);
        let turn = self.turn.load(Acquire);

        [self.record(!turn), self.record(turn)]
    }

    /// The record of the latest entry that made a request.
    pub(crate) fn newest(&self) -> &Record {
        self.record(self.turn.load(Acquire))
    }

    /// Forgets a cancelled tracer, so that another can have its bit.
    pub(crate) fn forget(&self, tracer: Tracers) {
        for record in &self.records {
            if (record.pending.load(Acquire) | record.served.load(Acquire)) & tracer != 0 {
                record.pending.fetch_and(!tracer, AcqRel);
                record.served.fetch_and(!tracer, AcqRel);
            }
        }
    }
}
