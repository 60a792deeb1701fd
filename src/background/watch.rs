// SPDX-License-Identifier: GPL-2.0

//! The files whose whole tables the worker compiles, and compiles again when they are lost.
//!
//! The kernel does not report that a file has changed, and holding the file would keep its
//! filesystem mounted. So each file has a *witness*: one process that maps it. The worker opens the
//! file through that mapping, and checks it there on each tick, once a second.
//!
//! A witness may exit while other processes, such as its children, still map the file. A scan of
//! all processes then finds a new witness, or shows that the file can be forgotten.

use kernel::mm::Mm;
use kernel::prelude::*;
use kernel::sync::aref::ARef;

use crate::background::inbox::MAPPINGS;
use crate::background::scan::{MappedCode, Process, Scan};
use crate::binary::cache::Handle;
use crate::binary::frameless::FRAMELESS;
use crate::binary::identity::Identity;
use crate::binary::object::{Binary, Priority};
use crate::stats::Counter;
use crate::sys::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sys::mm::{self, Placement};
use crate::sys::sync::rcu_read_lock;
use crate::sys::{alloc, module};
use crate::target::prepare::Preparer;
use crate::unwind::walk::CACHE;
use crate::walk::trace::End;

/// The most files that are watched, and the most for one user other than root.
const LIMITS: (usize, usize) = (8192, 2048);
/// The same with the extra files, which are compiled once and then forgotten.
const EXTRA_LIMITS: (usize, usize) = (8192 + 1024, 2048 + 256);
/// The most ticks between two tries at a file, and between two scans for witnesses.
const MAX_BACKOFF: u32 = 64;
/// The ticks for which a miss raises a file's priority, not counting those spent compiling it.
const RAISED_TICKS: u32 = 8;
/// A file is given up after so many slices in a row have only waited for its pages.
const MAX_STALLS: u32 = 400;
/// The value of [`Watch::compiled_to`] for a whole table.
const WHOLE: u64 = u64::MAX;

/// The shrinker sets this whenever the kernel looks for memory to free. Each tick clears it.
pub(crate) static HAS_RECLAIMED: AtomicBool = AtomicBool::new(false);

/// One file.
#[derive(Default)]
struct Watch {
    /// As in [`MappedCode`].
    file: u64,
    /// A process that maps the file, and the address.
    witness: Option<(ARef<Mm>, u64)>,
    /// The user of the latest witness.
    user: u32,
    /// The file's cached binary, which has a copy of `priority`.
    binary: Option<Handle>,
    priority: Priority,
    raised_ticks: u32,
    /// The file's stamp and the end of its table at the last [`Watch::refresh`].
    stamp: u64,
    compiled_to: u64,
    /// The ticks until the next try, and how many the last failure set that to.
    wait: u32,
    backoff: u32,
    stalls: u32,
    /// Whether the file is being compiled.
    is_pending: bool,
    /// Whether a walk has missed in a process that maps the file.
    is_missed: bool,
    /// Whether the file was added past [`LIMITS`].
    is_extra: bool,
    /// Whether the witness has been gone since before the current scan began.
    is_sought: bool,
}

impl Watch {
    /// Tells the cache how much `new` is worth keeping, and that the file's old binary is not.
    fn set_binary(&mut self, new: Option<&Binary>) {
        let (handle, rcu) = (new.and_then(Handle::of), rcu_read_lock());
        let old = core::mem::replace(&mut self.binary, handle).filter(|&old| Some(old) != handle);

        if let Some(old) = old.and_then(|old| CACHE.get().get(old, &rcu)) {
            old.set_watch(Priority::UNWATCHED, false);
        }
        if let Some(new) = new {
            new.set_watch(self.priority, self.witness.is_some());
        }
    }

    /// Looks at the file and its table. It drops a witness that is gone, and makes a file pending
    /// that is new or has changed.
    fn refresh(&mut self) {
        let identify = |placement: &Placement, words| {
            let digest = placement.digest;

            MappedCode::new(placement).filter(|code| code.file == self.file)?;
            Some((Identity { words, digest }, placement.file_number()))
        };
        let found = (self.witness.as_ref()).and_then(|(mm, address)| {
            Placement::peek_lockless(&*mm::hold(mm)?, *address, identify).transpose()
        });
        let (cache, rcu) = (CACHE.get(), rcu_read_lock());
        let (identity, number) = match found {
            Some(Ok(Some(file))) => file,
            // The mapping is being changed.
            Some(Err(_)) => return,
            Some(Ok(None)) | None => {
                (self.witness, self.is_pending) = (None, false);
                return self.set_binary(self.binary.and_then(|it| Some(&**cache.get(it, &rcu)?)));
            }
        };
        let binary = cache.peek(&identity, &rcu).map(|it| &**it);
        let compiled_to = binary.map_or(0, |it| it.uncompiled().unwrap_or(WHOLE));

        self.set_binary(binary);
        if let Some(binary) = binary {
            FRAMELESS.learn(number, binary);
        }
        if compiled_to != self.compiled_to {
            (self.compiled_to, self.wait, self.backoff, self.stalls) = (compiled_to, 0, 0, 0);
        }
        if identity.stamp() != self.stamp {
            (self.stamp, self.wait, self.backoff) = (identity.stamp(), 0, 0);
            self.is_pending = self.is_due();
        }
    }

    /// Whether the table is not whole, could be cached, and may be tried now.
    fn is_due(&self) -> bool {
        self.compiled_to != WHOLE && self.stamp != 0 && self.wait == 0 && self.witness.is_some()
    }

    /// Notes that `process` maps the file. Returns whether that has started or hastened any work.
    fn offer(&mut self, process: &Process, address: u64, priority: Priority) -> bool {
        let (is_raised, was_pending) = (priority > self.priority, self.is_pending);
        let is_wanted = priority > Priority::UNWATCHED;

        if priority >= self.priority {
            (self.priority, self.raised_ticks) = (priority, RAISED_TICKS);
        }
        self.is_missed |= priority > Priority::MAPPED;
        if is_wanted {
            self.refresh();
        }
        // An older witness is likelier to stay. But a user who is out of credit must not keep a
        // table from the others who map the file.
        let can_pay = |user| MAPPINGS.credit.allows(user);
        if self.witness.is_none()
            || (self.compiled_to != WHOLE
                && (is_raised || !can_pay(self.user))
                && can_pay(process.user))
        {
            (self.witness, self.user) = (Some((process.mm.clone(), address)), process.user);
            (self.is_sought, self.wait, self.backoff) = (false, 0, 0);
            self.refresh();
        }
        self.is_pending |= is_wanted && self.is_due();
        is_raised || (self.is_pending && !was_pending)
    }

    /// Compiles a pending file for one slice of time. If that fails, a later tick retries. Sleeps.
    fn work(&mut self, preparer: &mut Preparer) {
        let (cache, user) = (CACHE.get(), self.user);
        let result = MAPPINGS.credit.spend(user, || match self.witness.clone() {
            Some((mm, address)) if cache.has_free_room(user, self.priority) => {
                preparer.file(cache, (&mm, user), address, |it| self.set_binary(Some(it)))
            }
            _ => Err(End::NoMemory),
        });

        self.refresh();
        self.stalls = self.stalls.saturating_add(match result {
            Some(Ok(false)) => 0,
            Some(Err(End::WouldWait)) => 1,
            None | Some(Ok(true) | Err(End::NoMemory)) => MAX_STALLS,
            // The table cannot grow, or a walk is adding to it.
            Some(Err(_)) => MAX_STALLS / 8,
        });
        if self.stalls >= MAX_STALLS {
            Counter::BACKGROUND_DROPPED.add((result != Some(Ok(true))).into());
            self.backoff = self.backoff.saturating_mul(2).clamp(1, MAX_BACKOFF);
            (self.is_pending, self.stalls, self.wait) = (false, 0, self.backoff);
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.set_binary(None);
    }
}

/// The files that the worker keeps ready.
#[derive(Default)]
pub(super) struct Watches {
    /// Sorted by [`Watch::file`].
    files: KVVec<Watch>,
    /// The index from which pending files take their turns.
    next: usize,
    /// The scan of all processes, and the priority that it gives to their files.
    scan: Option<(Scan, Priority)>,
    /// The ticks until the next scan for witnesses may begin.
    rest: u32,
    /// In how many ticks in a row the kernel has reclaimed memory.
    reclaim_ticks: u32,
}

impl Watches {
    pub(super) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    fn is_adding_all(&self) -> bool {
        matches!(self.scan, Some((_, Priority::MAPPED)))
    }

    /// How many jobs [`Watches::work`] has left.
    pub(super) fn pending(&self) -> usize {
        let files = self.files.iter().filter(|watch| watch.is_pending);

        files.count().wrapping_add(self.is_adding_all().into())
    }

    /// Has a file compiled and watched. With [`Priority::UNWATCHED`], it only offers a witness.
    ///
    /// Returns whether that has started or hastened any work. Sleeps.
    pub(super) fn add(&mut self, process: &Process, code: MappedCode, priority: Priority) -> bool {
        let index = match self.files.binary_search_by_key(&code.file, |it| it.file) {
            Ok(index) => index,
            Err(_) if priority == Priority::UNWATCHED => return false,
            Err(index) if self.insert(index, code.file, process.user).is_ok() => index,
            Err(_) => {
                Counter::BACKGROUND_DROPPED.add(1);
                return false;
            }
        };

        (self.files.get_mut(index)).is_some_and(|it| it.offer(process, code.address, priority))
    }

    fn insert(&mut self, index: usize, file: u64, user: u32) -> Result {
        let own = self.files.iter().filter(|watch| watch.user == user).count();
        let is_over = |(all, one)| self.files.len() >= all || (user != 0 && own >= one);
        let mut watch = Watch::default();

        if is_over(EXTRA_LIMITS) || !MAPPINGS.credit.allows(user) {
            return Err(ENOSPC);
        }
        (watch.file, watch.is_extra) = (file, is_over(LIMITS));
        self.files.reserve(1, alloc::gfp(true))?;
        (self.files.insert_within_capacity(index, watch)).or(Err(ENOMEM))
    }

    /// Starts a scan of all processes, which passes their files to [`Watches::add`].
    pub(super) fn start_scan(&mut self, priority: Priority) {
        for watch in self.files.iter_mut() {
            watch.is_sought = watch.witness.is_none();
        }
        self.scan = Some((Scan::of_all(), priority));
    }

    fn resume_scan(&mut self) {
        let Some((mut scan, priority)) = self.scan.take() else {
            return;
        };

        match scan.resume(|process, code| _ = self.add(process, code, priority)) {
            true => self.files.retain(|watch| !watch.is_sought),
            false => self.scan = Some((scan, priority)),
        }
    }

    /// Forgets the files that were added before any walk needed them.
    pub(super) fn drop_early(&mut self) {
        self.files.retain(|watch| watch.is_missed);
        self.scan = None;
    }

    /// Gives one pending file a slice of time. Those of processes that have missed come first.
    pub(super) fn work(&mut self, preparer: &mut Preparer) {
        if self.is_adding_all() {
            self.resume_scan();
        }
        let next = (self.files.iter_mut().enumerate())
            .filter(|(_, watch)| watch.is_pending)
            .min_by_key(|(index, watch)| (watch.priority == Priority::MAPPED, *index < self.next));

        if let Some((index, watch)) = next {
            watch.work(preparer);
            self.next = index.wrapping_add(1);
        }
    }

    /// Checks each file, makes those pending that have lost their tables, and seeks witnesses.
    pub(super) fn tick(&mut self) {
        let may_retry = self.reclaim_allows_retry();

        self.files.retain(|it| it.is_pending || !it.is_extra);
        for watch in self.files.iter_mut().filter(|watch| !watch.is_pending) {
            watch.raised_ticks = watch.raised_ticks.saturating_sub(1);
            watch.wait = watch.wait.saturating_sub(1);
            if watch.raised_ticks == 0 {
                watch.priority = Priority::MAPPED;
            }
            if self.reclaim_ticks != 0 {
                (watch.wait, watch.backoff) = (0, 0);
            }
            watch.refresh();
            watch.is_pending |= may_retry && watch.is_due();
        }
        self.seek_witnesses();
    }

    /// Recompiling at once would only give reclaim more to do, so that waits for a tick without
    /// reclaim. A machine that streams files may never have one, and retries ever less often.
    fn reclaim_allows_retry(&mut self) -> bool {
        let ticks = match HAS_RECLAIMED.swap(false, Relaxed) {
            true => self.reclaim_ticks.wrapping_add(1),
            false => 0,
        };

        self.reclaim_ticks = ticks;
        (ticks % MAX_BACKOFF == 0 || (ticks > 1 && ticks.is_power_of_two()))
            && !module::is_memory_low()
    }

    /// A scan that takes more than one tick is followed by four ticks of rest for each further one.
    fn seek_witnesses(&mut self) {
        let needs_one = |watch: &Watch| {
            watch.witness.is_none() || (watch.is_pending && !MAPPINGS.credit.allows(watch.user))
        };

        match self.scan {
            Some(_) => self.rest = self.rest.saturating_add(4).min(MAX_BACKOFF),
            None if self.rest != 0 => self.rest = self.rest.saturating_sub(1),
            None if self.files.iter().any(needs_one) => self.start_scan(Priority::UNWATCHED),
            None => {}
        }
        self.resume_scan();
    }
}
