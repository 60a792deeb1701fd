// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The main thread's work on each batch: following processes, and resolving stacks to places.
//!
//! This may wait, for a process's mappings or for the kernel to attach a probe.

use std::sync::Arc;
use std::{io, mem};

use anyhow::Result;
use rustc_hash::FxHashMap;
use ustack_events::{Heap, Source};
use ustack_probes::bpf::Variable;
use ustack_probes::device::Device;
use ustack_probes::wire::{Header, SCOPE_COMMAND};
use ustack_probes::{Note, Recorder, Settings};
use ustack_process::{Files, MappedFile, Pid};
use ustack_profile::{text, Detail, Ending, Moment, Origin};
use ustack_runtimes::{Recording, Runtimes, Stack};
use ustack_symbols::PlaceId;

use super::batch::{Batch, Item, Key, Seen, UserSide};
use super::cgroups::Cgroups;
use super::kept::Kept;
use super::processes::Processes;
use super::sums::{Copier, Row, Sums};
use super::Options;

/// The stacks that were walked from outside as a period ended, by [`UserSide::Walked`].
pub type Walked = [Option<Stack<'static>>];

pub struct Tracker {
    pub source: Box<dyn Source>,
    pub processes: Processes,
    pub runtimes: Runtimes,
    settings: Settings,
    kept: Kept,
    cgroups: Cgroups,
    /// By process ID, thread ID, the address of the program's entry, and cgroup.
    origins: FxHashMap<(u32, u32, Option<*const MappedFile>, u64), Arc<Origin>>,
    /// Each block has the index of its row in `sums`.
    heap: Heap<usize>,
    /// The rows are those of blocks, which have no samples until a period ends.
    has_blocks: bool,
    sums: Sums,
    /// The number of the period that `sums` are of.
    period: u32,
    /// Tasks that wait for their uprobes go on when this passes their records.
    handled: Variable<u64>,
}

impl Tracker {
    /// `process` is the one that the user has named first.
    pub fn new(
        recorder: &Recorder,
        source: Box<dyn Source>,
        options: &Options,
        settings: Settings,
        process: Option<u32>,
    ) -> Result<Self> {
        let files = Files::new(recorder.identifier()?);
        let kept_devices = options.every.map(|_| files.own_devices());

        Ok(Self {
            source,
            kept: Kept::new(
                kept_devices.unwrap_or_default(),
                recorder.variable(".data.kept")?,
            ),
            processes: Processes::new(files, process, recorder.scope() == SCOPE_COMMAND),
            runtimes: match options.native {
                true => Runtimes::default(),
                false => Runtimes::new(Some(Recording::new(
                    recorder.identifier()?,
                    recorder.slots()?,
                ))),
            },
            settings,
            cgroups: Cgroups::default(),
            origins: FxHashMap::default(),
            heap: Heap::default(),
            has_blocks: false,
            sums: Sums::default(),
            period: 0,
            handled: recorder.variable(".data.handled")?,
        })
    }

    /// Takes in a process that ran before it was recorded, or whose records were lost.
    fn adopt(&mut self, task: &Header) {
        self.processes.adopt(task);
        if task.in_kernel_only == 0 {
            let (space, _) = self.processes.space(task);
            self.runtimes.look_in(space);
            self.runtimes.ask(space, task.pid);
            space.files().for_each(|(_, file)| self.source.follow(file));
        }
    }

    /// Reads a process's mappings again, if a change of them was lost.
    fn refresh(&mut self, task: &Header) {
        if self.processes.is_stale(task) {
            self.adopt(task);
        }
    }

    pub fn forget_process(&mut self, process: u64) {
        self.heap.forget_process(process);
        self.processes.forget(process);
    }

    fn take_note(&mut self, note: Note, recorder: &Recorder) {
        match note {
            Note::Mapping(mapping, path) => {
                let task = &mapping.header;
                self.refresh(task);
                if let Some(file) = self.processes.map(&mapping, &path) {
                    self.runtimes.ask(self.processes.space(task).0, task.pid);
                    self.runtimes.look_at(&file);
                    self.source.follow(&file);
                    self.kept.keep(mapping.file, &file);
                }
            }
            Note::Process(task) => self.adopt(&task),
            Note::Fork(fork) => {
                // The record of an earlier process's end, which had the same key, may be lost.
                self.heap.forget_process(fork.header.process);
                if !self.processes.fork(&fork) {
                    self.adopt(&fork.header);
                }
            }
            Note::ThreadGone(task) => self.heap.forget_thread(task.thread),
            Note::ProcessGone(task) => {
                self.heap.forget_thread(task.thread);
                self.forget_process(task.process);
            }
            Note::Cgroup(cgroup, path) => self.cgroups.add(cgroup.id, &path, cgroup.is_whole != 0),
            Note::Release(release) => self.heap.release(&release),
            Note::Routine(head, described) => self.runtimes.add_routine(&head, &described),
            Note::Attention => self.source.attend(recorder),
        }
    }

    /// The places of a stack that has this many `samples`, and why there are no more.
    fn resolve(&mut self, task: &Header, stack: &Stack, samples: u64) -> (Vec<PlaceId>, Ending) {
        self.refresh(task);
        let (space, files) = self.processes.space(task);
        let places = &mut self.sums.places;
        let version = space.version();
        let native = places.resolve(&stack.frames, space, Pid::of(task), files);

        // A mapping whose record was lost has been found just now.
        if space.version() != version {
            self.runtimes.look_in(space);
        }
        self.runtimes.ask(space, task.pid);
        let mut woven = self.runtimes.weave(space, stack, places, native, samples);
        let end = self.settings.cut.apply(&mut woven.places, woven.end);
        (woven.places, Ending::Walked(end))
    }

    fn origin(&mut self, key: &Key, program: Option<&Arc<MappedFile>>) -> Arc<Origin> {
        let Header { pid, tid, .. } = key.task;
        let new = || Origin {
            pid,
            tid,
            program: program.map(|it| text::path(it.path()).into()),
            cgroup: self.cgroups.get(key.cgroup),
        };
        let entry = self
            .origins
            .entry((pid, tid, program.map(Arc::as_ptr), key.cgroup));

        entry.or_insert_with(|| new().into()).clone()
    }

    fn row(&mut self, key: Key, user: UserSide, samples: u64, walked: &Walked) -> Row {
        let task = &key.task;
        let (user, ending) = match &user {
            _ if task.in_kernel_only != 0 => (Vec::new(), Ending::KernelOnly),
            UserSide::Missing(ending) => (Vec::new(), *ending),
            UserSide::Walked(index) => match &walked[*index] {
                Some(stack) => self.resolve(task, stack, samples),
                None => (Vec::new(), Ending::Lost),
            },
            UserSide::Sent(sent) => {
                let mut stack = self.runtimes.decode(sent, task.pid);
                // The allocator that was called may have jumped to another function since.
                if key.allocator != 0 && !stack.frames.is_empty() {
                    stack.frames.to_mut()[0].address = key.allocator;
                }
                self.resolve(task, &stack, samples)
            }
        };

        let program = self.processes.program(task).cloned();
        if let Some(program) = &program {
            // This also holds the program, whose address the origins have, until the period ends.
            self.processes.count(program, samples);
        }
        let has_origin = self.settings.detail >= Detail::Origins;
        let origin = has_origin.then(|| self.origin(&key, program.as_ref()));
        Row {
            kernel: key.kernel,
            user,
            ending,
            origin,
            is_late: key.period > self.period,
        }
    }

    pub fn take(&mut self, batch: Batch, recorder: &Recorder, walked: &Walked) {
        for item in batch.items {
            match item {
                Item::Samples(samples) => {
                    for ((key, user), seen) in samples {
                        let row = self.row(key, user, seen.tally.samples, walked);
                        self.sums.add(row, seen);
                    }
                }
                Item::Allocation(key, user, seen) => {
                    self.has_blocks = true;
                    let (task, block) = (key.task, key.block);
                    let row = self.row(key, user, 1, walked);
                    let time = seen.moments.first().map_or(0, |it| it.time);
                    let moment = Moment {
                        time,
                        weight: seen.tally.weight,
                    };
                    self.heap
                        .allocate(&task, block, self.sums.add(row, Seen::default()), moment);
                }
                Item::Note(note, position) => {
                    self.take_note(note, recorder);
                    self.handled.set(position);
                }
            }
        }
        self.handled.set(batch.end);
    }

    /// Does what is not urgent. All records from before the call have been taken.
    pub fn tidy(&mut self) {
        let count = self.processes.known().len();

        self.source.tidy(count, &mut self.processes.mapped_files());
    }

    /// The stack of a thread, now.
    pub fn walk(&mut self, device: &mut Device, task: &Header) -> io::Result<Stack<'static>> {
        self.refresh(task);
        let (space, _) = self.processes.space(task);

        self.runtimes.walk(device, space, task.pid, task.tid)
    }

    /// Counts the blocks that may have been freed unseen, because `frees_were_lost` now or earlier.
    pub fn blocks_in_doubt(&mut self, frees_were_lost: bool) -> u64 {
        self.heap.count_in_doubt(frees_were_lost)
    }

    /// Returns the period's stacks, and lets go of the files that no process maps.
    pub fn end_period(&mut self) -> Sums {
        let mut sums = mem::take(&mut self.sums);
        self.period += 1;
        self.kept.clear();
        self.cgroups.end_period();
        self.origins = FxHashMap::default();
        if !self.has_blocks {
            self.sums = sums.take_late();
            return sums;
        }

        // The profile has the blocks that are not freed. The next period goes on with those of them
        // whose processes still run.
        let mut leaks = Copier::new(&sums);
        self.heap.end_period(|&row, moment| {
            let index = leaks.copy(row);
            leaks.to.rows[index] += Seen::once(moment);
        });
        let mut next = Copier::new(&sums);
        self.heap
            .stacks_mut()
            .for_each(|row| *row = next.copy(*row));
        self.sums = next.to;
        leaks.to
    }
}
