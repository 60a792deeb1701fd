// SPDX-License-Identifier: GPL-2.0

//! The one worker. Each of its turns serves all misses, and then gives one file a short slice.

use kernel::mm::Mm;
use kernel::prelude::*;
use kernel::sync::aref::ARef;
use kernel::sync::{new_mutex, Mutex};

use crate::background::inbox::{MappedCode, Request, IS_EARLY_WANTED, MAPPINGS, MISSES};
use crate::background::watch::Watches;
use crate::stats::Counter;
use crate::sys::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::sys::cpu::NmiWatch;
use crate::sys::mm::Kind;
use crate::sys::sync::Global;
use crate::sys::time::Deadline;
use crate::sys::{module, task};
use crate::target::budget::WaitPolicy;
use crate::target::prepare::{Compiled, Preparer};
use crate::unwind::atomic::WORKSPACES;
use crate::unwind::walk::CACHE;
use crate::walk::trace::End;

const SLICE_MILLIS: u32 = 4;
/// The most jobs that wait, and the most that one user has among them.
const JOBS: usize = 1024;
const JOBS_FOR_ONE: usize = 256;
/// Processes that were running already are taken up while fewer jobs than these wait.
const FEW_JOBS: usize = 16;
/// A file is given up after so many slices in a row have only waited for its pages.
const MAX_STALLS: u32 = 400;
/// What a slice counts as that could not keep its work: the table cannot grow, or a walk is adding.
const STALLS_A_FAILURE: u32 = MAX_STALLS / 8;

/// Compiling each file that a process maps in `from..end`.
struct Job {
    mm: ARef<Mm>,
    user: u32,
    from: u64,
    end: u64,
    /// Whether no walk has lacked its table yet.
    is_early: bool,
    stalls: u32,
}

/// What there is while any tracer makes atomic walks.
struct Active {
    preparer: Preparer,
    /// They take turns.
    jobs: KVVec<Job>,
    next_job: usize,
    /// The lowest ID of the running processes that are yet to be taken up.
    next_process: Option<i32>,
    watches: Watches,
    _nmi_watch: NmiWatch,
}

struct State {
    tracers: usize,
    /// How many of them want tables early.
    early_tracers: usize,
    active: Option<Active>,
}

/// The worker holds the lock for one turn at a time.
pub(crate) struct Worker {
    state: Pin<KBox<Mutex<State>>>,
    /// How many jobs there are. It is not zero during a turn.
    jobs: AtomicUsize,
}

pub(crate) static WORKER: Global<Worker> = Global::new();

impl Worker {
    pub(crate) fn new() -> Result<Self> {
        let state = State {
            tracers: 0,
            early_tracers: 0,
            active: None,
        };

        Ok(Self {
            state: KBox::pin_init(new_mutex!(state), GFP_KERNEL)?,
            jobs: AtomicUsize::new(0),
        })
    }

    /// `ustack_atomic_get()`.
    pub(crate) fn get(&self) -> Result {
        let mut state = self.state.lock();

        if state.active.is_none() {
            let active = Active {
                preparer: Preparer::new()?,
                jobs: KVVec::with_capacity(JOBS, GFP_KERNEL)?,
                next_job: 0,
                next_process: None,
                watches: Watches::default(),
                _nmi_watch: NmiWatch::new()?,
            };

            (WORKSPACES.get().stock()).inspect_err(|_| WORKSPACES.get().clear())?;
            state.active = Some(active);
        }
        state.tracers = state.tracers.saturating_add(1);
        Ok(())
    }

    /// `ustack_atomic_put()`.
    pub(crate) fn put(&self) {
        let mut state = self.state.lock();

        state.tracers = state.tracers.saturating_sub(1);
        if state.tracers == 0 {
            WORKSPACES.get().clear();
            state.active = None;
            drop_requests();
            self.jobs.store(0, Relaxed);
        }
    }

    /// `ustack_prepare_start()` or `ustack_prepare_stop()`.
    pub(crate) fn want_early(&self, is_start: bool) {
        let state = &mut *self.state.lock();

        state.early_tracers =
            (state.early_tracers).saturating_add_signed(if is_start { 1 } else { -1 });
        IS_EARLY_WANTED.store(state.early_tracers != 0, Relaxed);
        match &mut state.active {
            Some(active) if is_start => {
                active.next_process = Some(1);
                self.jobs.store(active.pending(), Relaxed);
                module::wake_background();
            }
            Some(active) if state.early_tracers == 0 => active.watches.drop_early(),
            _ => {}
        }
    }

    /// How much work is under way or waiting.
    pub(crate) fn pending(&self) -> usize {
        (MISSES.requests.len().wrapping_add(MAPPINGS.requests.len()))
            .wrapping_add(self.jobs.load(Relaxed))
    }

    /// Takes one turn, and tells whether another is needed. Sleeps.
    pub(crate) fn turn(&self) -> bool {
        let mut state = self.state.lock();
        let Some(active) = &mut state.active else {
            drop_requests();
            return false;
        };

        self.jobs.store(active.pending().max(1), Relaxed);
        // A CPU may have come online. Without memory, its next walk asks again.
        let _ = WORKSPACES.get().stock();
        active.serve_misses();
        active.take_up_jobs();
        active.work_a_slice();
        self.jobs.store(active.pending(), Relaxed);
        if !active.watches.is_idle() {
            module::schedule_tick();
        }
        active.pending() != 0
    }

    /// Checks the files that are watched, and adds jobs for those that need them. Sleeps.
    pub(crate) fn tick(&self) {
        let mut state = self.state.lock();
        let Some(active) = &mut state.active else {
            return;
        };

        active.watches.tick(|witness, is_early| {
            let range = (witness.address, witness.address.saturating_add(1));

            add_job(
                &mut active.jobs,
                Job::new((&witness.mm, witness.user), range, is_early),
            )
        });
        self.jobs.store(active.pending(), Relaxed);
        if active.pending() != 0 {
            module::wake_background();
        }
        if !active.watches.is_idle() {
            module::schedule_tick();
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

/// Adds `new`, unless it is there already. False if there is no room for it.
fn add_job(jobs: &mut KVVec<Job>, new: Job) -> bool {
    let key = |job: &Job| (job.mm.as_raw(), job.from, job.end);

    if let Some(same) = jobs.iter_mut().find(|job| key(job) == key(&new)) {
        same.is_early &= new.is_early;
        return true;
    }
    jobs.iter().filter(|job| job.user == new.user).count() < JOBS_FOR_ONE
        && jobs.push_within_capacity(new).is_ok()
}

impl Active {
    fn pending(&self) -> usize {
        self.jobs
            .len()
            .wrapping_add(self.next_process.is_some().into())
    }

    fn serve_misses(&mut self) {
        for Request { mm, user, what } in MISSES.requests.drain() {
            let by = Deadline::after_millis(SLICE_MILLIS);
            let compiled = (MISSES.credit).spend(user, || {
                (self.preparer).rule(CACHE.get(), (&mm, user), what, WaitPolicy::Until(&by))
            });

            Counter::BACKGROUND_MISSES.add(1);
            if let Some(Compiled { start, .. }) = compiled.flatten() {
                self.add(&mm, user, (start, start.saturating_add(1)), false);
            }
        }
    }

    fn take_up_jobs(&mut self) {
        for Request { mm, user, what } in MAPPINGS.requests.drain() {
            let range = (what.start, what.start.saturating_add(1));

            MAPPINGS.credit.spend(user, || {
                // The process may fork and exit before the job has run.
                if IS_EARLY_WANTED.load(Relaxed) {
                    self.watches.add((&mm, user), what, true);
                }
                self.add(&mm, user, range, true);
            });
        }
        if !IS_EARLY_WANTED.load(Relaxed) {
            self.next_process = None;
            self.jobs.retain(|job| !job.is_early);
        }
        if let Some(from) = self.next_process.filter(|_| self.jobs.len() < FEW_JOBS) {
            let process;

            (self.next_process, process) = task::next_process(from);
            if let Some((mm, user)) = process {
                self.add(&mm, user, (0, u64::MAX), true);
            }
        }
    }

    fn add(&mut self, mm: &Mm, user: u32, range: (u64, u64), is_early: bool) {
        if !add_job(&mut self.jobs, Job::new((mm, user), range, is_early)) {
            Counter::BACKGROUND_DROPPED.add(1);
        }
    }

    fn work_a_slice(&mut self) {
        let next = self.next_job.min(self.jobs.len());
        let mut turns = Iterator::chain(next..self.jobs.len(), 0..next);
        // Files that walks have lacked come first.
        let is_lacked = |&index: &usize| self.jobs.get(index).is_some_and(|job| !job.is_early);
        let index = (turns.clone().find(is_lacked).or(turns.next())).unwrap_or(0);
        let Some(job) = self.jobs.get_mut(index) else {
            return;
        };

        match MAPPINGS
            .credit
            .spend(job.user, || job.step(&mut self.preparer, &mut self.watches))
        {
            Some(true) => self.next_job = index.wrapping_add(1),
            over => {
                Counter::BACKGROUND_DROPPED.add(over.is_none().into());
                self.next_job = index;
                drop(self.jobs.remove(index));
            }
        }
    }
}

impl Job {
    fn new((mm, user): (&Mm, u32), (from, end): (u64, u64), is_early: bool) -> Self {
        Self {
            mm: mm.into(),
            user,
            from,
            end,
            is_early,
            stalls: 0,
        }
    }

    /// Works for one slice, and tells whether there is more to do.
    fn step(&mut self, preparer: &mut Preparer, watches: &mut Watches) -> bool {
        let by = Deadline::after_millis(SLICE_MILLIS);
        let slice = match preparer.file(
            CACHE.get(),
            (&self.mm, self.user),
            (self.from, self.end),
            &by,
        ) {
            Ok(Some(slice)) => slice,
            Ok(None) => return false,
            Err(_) => return !self.has_stalled(1),
        };

        if slice.placement.kind == Kind::File {
            let code = MappedCode::new(&slice.placement, slice.binary);

            watches.add((&self.mm, self.user), code, self.is_early);
        }
        Counter::BACKGROUND_PAGES.add(slice.pages);
        if slice.pages != 0 {
            self.stalls = 0;
        }
        let is_over = match slice.is_done {
            Ok(is_done) => is_done,
            Err(End::WouldWait) => self.has_stalled(1),
            Err(End::NoMemory) => self.has_stalled(MAX_STALLS),
            Err(_) => self.has_stalled(STALLS_A_FAILURE),
        };
        if is_over {
            (self.from, self.stalls) =
                (slice.placement.start.saturating_add(slice.placement.len), 0);
        }
        self.from < self.end
    }

    /// Counts a slice that has ended early, and tells whether it is time to give up.
    fn has_stalled(&mut self, stalls: u32) -> bool {
        self.stalls = self.stalls.saturating_add(stalls);
        Counter::BACKGROUND_DROPPED.add((self.stalls >= MAX_STALLS).into());
        self.stalls >= MAX_STALLS
    }
}
