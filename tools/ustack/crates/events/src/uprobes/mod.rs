// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Putting uprobes into the recorded processes, and into no other.
//!
//! Each followed thread has a perf event for each probed file. The kernel passes those on to
//! children and applies them at `mmap`, so a new process needs nothing from the tool.
//! `uprobes.h` finds the threads that lack one, and the [`guard`] process owns the events.

mod client;
pub mod guard;
mod layers;
mod protocol;
pub mod tracefs;

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;
use std::{fmt, io, mem};

use anyhow::{bail, Context, Result};
use libbpf_rs::{Link, Program};

use client::{Client, News};
use layers::Layers;
pub use protocol::GUARD_NAME;
use protocol::{Verb, MAX_ARGUMENTS};
use ustack_probes::bpf::{self, Compiled, Plain, Variable};
use ustack_probes::wire::{Scope, SCOPE_ALL, SCOPE_CGROUP};
use ustack_probes::{generated_types, Plan, Recorder};
use ustack_process::Version;
pub use wire::Site;
use wire::{Membership, Unprobed, Workers};

use crate::Loss;

generated_types!(mod wire = "uprobes");

/// A thread's slots are the bits of a word, and [`Uprobes::renew`] needs a spare one.
const MAX_FILES: usize = u64::BITS as usize - 1;
/// The same when the whole machine is recorded, which needs no slots.
const MAX_FILES_EVERYWHERE: usize = 512;
/// How many events may be opened for tasks that arrive, before those of the dead are closed.
const RENEW_AFTER: usize = 4096;

/// Why a file got no uprobes.
#[derive(Debug)]
pub enum Refusal {
    /// It has changed since its offsets were found.
    Changed,
    OpenForWriting,
    NoGuard,
    NoLease(io::Error),
    TooManyFiles,
    Kernel(io::Error),
}

impl Refusal {
    pub fn may_pass(&self) -> bool {
        matches!(
            self,
            Self::Changed | Self::OpenForWriting | Self::TooManyFiles
        )
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Changed => write!(f, "it is being written"),
            Self::OpenForWriting => write!(f, "it is open for writing, or on a network filesystem"),
            Self::NoGuard => write!(f, "the {GUARD_NAME} process was killed"),
            Self::NoLease(error) => write!(f, "a lease to notice writes was refused: {error}"),
            Self::TooManyFiles => write!(f, "too many files are probed already"),
            Self::Kernel(error) => write!(f, "the kernel refused the probes: {error}"),
        }
    }
}

impl std::error::Error for Refusal {}

/// Who gets the uprobes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    /// The followed threads, and the threads that they start.
    Threads,
    /// Their children too.
    Family,
    Everywhere,
}

pub struct Uprobes {
    guard: Client,
    layers: Layers,
    list_unprobed: Link,
    wanted_slots: Variable<u64>,
    membership: Variable<Membership>,
    reach: Reach,
    /// The slot of each probed file, by its number. With [`Reach::Everywhere`], slots are 0.
    files: BTreeMap<u64, u64>,
    last_number: u64,
    /// The changes that have been followed.
    seen: Membership,
    opened_for_arrivals: usize,
    /// How often a file has lost its uprobes or been refused them, since the last period.
    pub files_missed: u64,
    /// The same for threads.
    threads_missed: u64,
}

impl Uprobes {
    /// What to load for an event whose `handler` runs on the uprobes.
    pub fn plan(objects: [&'static Compiled; 2], handler: &'static str, scope: Scope) -> Plan {
        Plan {
            trackers: match scope {
                SCOPE_ALL => Vec::new(),
                SCOPE_CGROUP => vec!["check_child", "check_program", "check_moved"],
                _ => vec!["check_child", "check_program"],
            },
            helpers: vec![
                "meet_workers",
                "list_unprobed",
                "count_users",
                "locate_mapping",
            ],
            ..Plan::new(objects, &[handler])
        }
    }

    /// Starts the guard. `reader` is the ID of the thread that reads the ring.
    pub fn new(recorder: &Recorder, handler: &str, reader: u32) -> Result<Self> {
        let mut guard =
            Client::start().context("cannot start the process that guards the uprobes")?;
        let mut workers = Workers {
            event_mark: fastrand::u64(1..),
            tids: [std::process::id(), reader, guard.pid()],
            padding: 0,
        };
        if recorder.run_once("meet_workers", bytemuck::bytes_of_mut(&mut workers))? != 0 {
            bail!("the process that guards the uprobes has gone");
        }

        let reach = match recorder.scope() {
            SCOPE_ALL => Reach::Everywhere,
            _ if recorder.threads_only() => Reach::Threads,
            _ => Reach::Family,
        };
        let id = |name| Program::id_from_fd(recorder.program(name).as_fd()).map(u64::from);
        let children_inherit = reach == Reach::Family;
        let settings = [
            id(handler)?,
            id("count_users")?,
            workers.event_mark,
            children_inherit.into(),
        ];
        (guard.ask(Verb::SetUp, 0, &settings)).with_context(|| {
            format!(
                "uprobes need a writable uprobe_events in {}",
                tracefs::MOUNTS[0]
            )
        })?;

        Ok(Self {
            guard,
            layers: Layers::new(recorder)?,
            list_unprobed: recorder.link("list_unprobed")?,
            wanted_slots: recorder.variable(".data.slots")?,
            membership: recorder.variable(".data.members")?,
            reach,
            files: BTreeMap::new(),
            last_number: 0,
            seen: Membership::default(),
            opened_for_arrivals: 0,
            files_missed: 0,
            threads_missed: 0,
        })
    }

    /// The number for the next file, which is the cookie of its uprobes.
    pub fn new_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// What tells `file` from others that could be probed.
    pub fn inode(&self, file: &File) -> Option<u64> {
        self.layers.inode(file)
    }

    pub fn is_full(&self) -> bool {
        match self.reach {
            Reach::Everywhere => self.files.len() >= MAX_FILES_EVERYWHERE,
            _ => self.files.len() >= MAX_FILES,
        }
    }

    /// Whether a file still has its uprobes, as far as [`Self::read_news`] has found.
    pub fn has(&self, number: u64) -> bool {
        self.files.contains_key(&number)
    }

    /// Forgets the files whose uprobes the guard has had to remove.
    pub fn read_news(&mut self) {
        let before = self.files.len();

        while !self.files.is_empty() {
            match self.guard.news(Duration::ZERO) {
                Some(News::Written(number)) => drop(self.files.remove(&number)),
                Some(News::Gone) => self.files.clear(),
                None => break,
            }
        }
        if self.files.len() < before {
            self.files_missed += (before - self.files.len()) as u64;
            self.publish_slots();
        }
    }

    fn slots(&self) -> u64 {
        self.files.values().sum()
    }

    fn publish_slots(&mut self) {
        self.wanted_slots.set(self.slots());
    }

    /// Gives a file a slot that no thread has an event in.
    fn assign_slot(&mut self, number: u64) {
        self.files.insert(number, 1 << self.slots().trailing_ones());
        self.publish_slots();
    }

    /// Probes `offsets`, in that order, in the given `version` of a file.
    pub fn add(
        &mut self,
        number: u64,
        file: &File,
        version: Version,
        offsets: &[u64],
    ) -> Result<(), Refusal> {
        if self.is_full() {
            return Err(Refusal::TooManyFiles);
        }
        let below = self.layers.below(file);
        let fd = below.as_ref().unwrap_or(file).as_raw_fd() as u64;
        (self.guard.ask(Verb::Lease, number, &[fd])).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => Refusal::OpenForWriting,
            io::ErrorKind::BrokenPipe => Refusal::NoGuard,
            _ => Refusal::NoLease(error),
        })?;

        let added = match file.metadata().is_ok_and(|it| Version::of(&it) == version) {
            true => self
                .plant(number, offsets)
                .map_err(|error| match error.kind() {
                    io::ErrorKind::StaleNetworkFileHandle => Refusal::Changed,
                    _ => Refusal::Kernel(error),
                }),
            false => Err(Refusal::Changed),
        };
        added.inspect_err(|_| self.remove(number))
    }

    fn plant(&mut self, number: u64, offsets: &[u64]) -> io::Result<()> {
        self.guard.ask(Verb::Define, number, offsets)?;
        if self.reach == Reach::Everywhere {
            self.files.insert(number, 0);
            return self.guard.ask(Verb::PlantEverywhere, number, &[]).map(drop);
        }
        self.assign_slot(number);
        let unprobed = self.unprobed()?;
        self.spread(number, &unprobed).map(drop)
    }

    pub fn remove(&mut self, number: u64) {
        self.files.remove(&number);
        self.publish_slots();
        let _ = self.guard.ask(Verb::Remove, number, &[]);
    }

    /// The followed threads that lack events.
    fn unprobed(&self) -> io::Result<Vec<Unprobed>> {
        let mut threads = Vec::new();

        bpf::iterate(&self.list_unprobed, |record| {
            threads.extend(Unprobed::array(record));
        })?;
        Ok(threads)
    }

    /// Gives a file's uprobes to those of the `unprobed` threads that lack them, and counts them.
    fn spread(&mut self, number: u64, unprobed: &[Unprobed]) -> io::Result<usize> {
        let slot = self.files[&number];
        let lacking = unprobed.iter().filter(|it| it.slots & slot != 0);
        // A thread outside the tool's PID namespace has no ID.
        let (threads, hidden): (Vec<_>, _) = lacking.map(|it| it.tid).partition(|&tid| tid != 0);

        self.threads_missed += hidden.len() as u64;
        for some in threads.chunks(MAX_ARGUMENTS - 1) {
            self.threads_missed +=
                self.guard
                    .ask(Verb::Follow, number, &[&[slot], some].concat())?;
        }
        if !threads.is_empty() {
            self.guard.ask(Verb::Plant, number, &[])?;
        }
        Ok(threads.len())
    }

    /// A file that cannot be spread any further has failed for good.
    fn spread_or_remove(&mut self, number: u64, unprobed: &io::Result<Vec<Unprobed>>) -> usize {
        match unprobed.as_ref().map(|it| self.spread(number, it)) {
            Ok(Ok(threads)) => threads,
            _ => {
                self.files_missed += 1;
                self.remove(number);
                0
            }
        }
    }

    fn numbers(&self) -> Vec<u64> {
        self.files.keys().copied().collect()
    }

    /// Gives the uprobes to the tasks that have arrived without them.
    pub fn follow_arrivals(&mut self) {
        let now = self.membership.get();

        if mem::replace(&mut self.seen.arrivals, now.arrivals) != now.arrivals {
            let unprobed = self.unprobed();
            for number in self.numbers() {
                self.opened_for_arrivals += self.spread_or_remove(number, &unprobed);
            }
        }
    }

    /// Gives each followed thread new events, and closes the old ones.
    ///
    /// An event can only be closed together with all that were inherited from it, so this is the
    /// way to take the uprobes from a task that has left the cgroup.
    fn renew(&mut self) {
        for number in self.numbers() {
            let old_slot = self.files[&number];
            self.assign_slot(number);
            self.spread_or_remove(number, &self.unprobed());
            let _ = self.guard.ask(Verb::Close, number, &[old_slot]);
        }
    }

    /// Does what is not urgent. That many `processes` are followed.
    pub fn tidy(&mut self, processes: usize) {
        let now = self.membership.get();
        let has_left = mem::replace(&mut self.seen.departures, now.departures) != now.departures;

        self.count(processes);
        self.read_news();
        self.follow_arrivals();
        if has_left || self.opened_for_arrivals > RENEW_AFTER {
            self.opened_for_arrivals = 0;
            self.renew();
        }
    }

    /// What was missed since the last call. That many files are `unprobed` now, and stay missed.
    pub fn take_losses(&mut self, unprobed: u64) -> Vec<Loss> {
        let files = mem::replace(&mut self.files_missed, unprobed);

        vec![
            (files, "files, not probed all the time".into()),
            (
                mem::take(&mut self.threads_missed),
                "threads, not probed".into(),
            ),
        ]
    }

    fn count(&mut self, processes: usize) {
        let _ = self.guard.ask(Verb::Count, 0, &[processes as u64]);
    }

    /// Begins to take the uprobes out of that many `processes`, which then run at full speed.
    pub fn stop(&mut self, processes: usize) {
        self.read_news();
        self.count(processes);
        self.files.clear();
        self.guard.dismiss();
    }
}
