// SPDX-License-Identifier: GPL-2.0

//! The one worker. Each of its turns serves all misses, and then compiles one file for a short time.

use kernel::prelude::*;
use kernel::sync::{new_mutex, Mutex};

use crate::background::inbox::{EARLY_TRACERS, MAPPINGS, MISSES};
use crate::background::scan::{MappedCode, Process, Scan};
use crate::background::watch::Watches;
use crate::binary::object::Priority;
use crate::stats::Counter;
use crate::sys::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::sys::cpu::NmiWatch;
use crate::sys::sync::{rcu_read_lock, Global};
use crate::sys::time::Deadline;
use crate::sys::{mm, module};
use crate::target::atomic::Miss;
use crate::target::budget::WaitPolicy;
use crate::target::prepare::{Preparer, SLICE_MILLIS};
use crate::unwind::atomic::WORKSPACES;
use crate::unwind::walk::CACHE;

const TICK_MILLIS: u32 = 1000;
const SCANNED: usize = 16;

/// What exists while any tracer makes atomic walks.
struct Active {
    tracers: usize,
    preparer: Preparer,
    watches: Watches,
    /// The IDs of address spaces that a miss has had scanned since the last tick, as a hash table.
    scanned: [u64; SCANNED],
    next_tick: Deadline,
    _nmi_watch: NmiWatch,
}

/// The worker holds the lock for one turn at a time.
pub(crate) struct Worker {
    active: Pin<KBox<Mutex<Option<Active>>>>,
    /// How many jobs there are. It is not zero while requests are being served.
    jobs: AtomicUsize,
}

pub(crate) static WORKER: Global<Worker> = Global::new();

impl Worker {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            active: KBox::pin_init(new_mutex!(None), GFP_KERNEL)?,
            jobs: AtomicUsize::new(0),
        })
    }

    /// `ustack_atomic_get()`.
    pub(crate) fn get(&self) -> Result {
        let mut active = self.active.lock();

        if let Some(active) = &mut *active {
            active.tracers = active.tracers.saturating_add(1);
            return Ok(());
        }
        let new = Active {
            tracers: 1,
            preparer: Preparer::new()?,
            watches: Watches::default(),
            scanned: [0; SCANNED],
            next_tick: Deadline::default(),
            _nmi_watch: NmiWatch::new()?,
        };

        (WORKSPACES.get().stock()).inspect_err(|_| WORKSPACES.get().clear())?;
        *active = Some(new);
        Ok(())
    }

    /// `ustack_atomic_put()`.
    pub(crate) fn put(&self) {
        match &mut *self.active.lock() {
            Some(active) if active.tracers > 1 => active.tracers = active.tracers.saturating_sub(1),
            last => {
                WORKSPACES.get().clear();
                *last = None;
                drop_requests();
                self.jobs.store(0, Relaxed);
            }
        }
    }

    /// `ustack_prepare_start()` or `ustack_prepare_stop()`.
    pub(crate) fn want_early(&self, is_start: bool) {
        let mut active = self.active.lock();
        let tracers =
            (EARLY_TRACERS.load(Relaxed)).saturating_add_signed(if is_start { 1 } else { -1 });

        EARLY_TRACERS.store(tracers, Relaxed);
        match &mut *active {
            Some(active) if is_start => {
                active.watches.start_scan(Priority::MAPPED);
                self.jobs.store(active.watches.pending(), Relaxed);
                module::wake_background();
            }
            Some(active) if tracers == 0 => active.watches.drop_early(),
            _ => {}
        }
    }

    /// How much work is under way or waiting.
    pub(crate) fn pending(&self) -> usize {
        (MISSES.requests.len().wrapping_add(MAPPINGS.requests.len()))
            .wrapping_add(self.jobs.load(Relaxed))
    }

    /// Takes one turn. Returns the nanoseconds until the next is needed, if one is. Sleeps.
    pub(crate) fn turn(&self) -> Option<u64> {
        let Some(active) = &mut *self.active.lock() else {
            drop_requests();
            return None;
        };

        if active.next_tick.has_passed() {
            (active.next_tick, active.scanned) =
                (Deadline::after_millis(TICK_MILLIS), [0; SCANNED]);
            CACHE.get().tick();
            active.watches.tick();
        }
        self.jobs.fetch_max(1, Relaxed);
        // A CPU may have come online. Without memory, its next walk asks again.
        let _ = WORKSPACES.get().stock();
        active.serve_requests();
        active.watches.work(&mut active.preparer);

        let jobs = active.watches.pending();
        self.jobs.store(jobs, Relaxed);
        match jobs {
            0 if active.watches.is_empty() => None,
            0 => Some(active.next_tick.remaining()),
            _ => Some(0),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        drop_requests();
    }
}

fn drop_requests() {
    MISSES.requests.drain().for_each(drop);
    MAPPINGS.requests.drain().for_each(drop);
}

impl Active {
    fn serve_requests(&mut self) {
        for (process, miss) in MISSES.requests.drain() {
            (MISSES.credit).spend(process.user, || self.serve_miss(&process, miss));
            Counter::BACKGROUND_MISSES.add(1);
        }
        for (process, code) in MAPPINGS.requests.drain() {
            let add = || self.watches.add(&process, code, Priority::MAPPED);

            if EARLY_TRACERS.load(Relaxed) != 0 {
                MAPPINGS.credit.spend(process.user, add);
            }
        }
    }

    /// Compiles the missing rule. The walk could not see which files the rest of its stack is in,
    /// so this also has all files of the process compiled.
    fn serve_miss(&mut self, process: &Process, miss: Miss) -> Option<()> {
        let by = Deadline::after_millis(SLICE_MILLIS);
        let whose = (&*process.mm, process.user);

        (self.preparer).rule(CACHE.get(), whose, miss, WaitPolicy::Until(&by));

        let mm = mm::hold(&process.mm)?;
        let code = MappedCode::at(&mm, miss.ip.0.wrapping_sub(miss.position.lookback()))?;
        let is_new = self.watches.add(process, code, Priority::MISSED);
        let id = mm::observe(&mm, &rcu_read_lock()).id;
        let scanned = self.scanned.get_mut(id as usize % SCANNED)?;

        // A process goes on missing until its tables are ready, and need not be scanned each time.
        if core::mem::replace(scanned, id) != id || is_new {
            Scan::of(process).resume(|_, it| _ = self.watches.add(process, it, Priority::NEEDED));
        }
        Some(())
    }
}
