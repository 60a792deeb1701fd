// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The address spaces of the traced processes, as the kernel reports them.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::kept::Kept;
use ustack_events::probing::Probing;
use ustack_probes::device::Device;
use ustack_probes::wire::{Header, Mapping};
use ustack_probes::End;
use ustack_process::{Files, MappedFile, Pid, Range, Space};
use ustack_runtimes::Runtimes;
use ustack_runtimes::Stack;
use ustack_symbols::Place;

/// A stack from before an `execve` arrives after the new program's mappings.
const SPACES_KEPT: usize = 2;

struct Process {
    pid: u32,
    /// The [`Header::epoch`] in which `spaces` are right.
    epoch: u32,
    /// By `exec_id`.
    spaces: BTreeMap<u32, Space>,
}

#[derive(Default)]
pub struct Processes {
    by_key: FxHashMap<u64, Process>,
    files: Files,
    pub kept: Kept,
    pub runtimes: Runtimes,
    pub probing: Option<Probing>,
    /// The ID of the process that was asked for, if one was.
    pub target: Option<u32>,
    /// The target is a command, which is the first to map a program.
    pub first_is_target: bool,
    /// The last program that it executed.
    target_program: Option<Arc<MappedFile>>,
    /// The samples of each program, by the address of its entry.
    samples: FxHashMap<*const MappedFile, (Arc<MappedFile>, u64)>,
}

impl Process {
    fn new(task: &Header, epoch: u32) -> Self {
        Self {
            pid: task.pid,
            epoch,
            spaces: BTreeMap::new(),
        }
    }

    /// Whether a change of its mappings was lost before the record that `epoch` is from.
    fn is_stale(&self, epoch: u32) -> bool {
        epoch.wrapping_sub(self.epoch) as i32 > 0
    }
}

impl Processes {
    pub fn new(files: Files) -> Self {
        Self {
            files,
            ..Self::default()
        }
    }

    /// The program of the target, or else the one that has the most samples.
    pub fn main_program(&self) -> Option<&MappedFile> {
        let busiest = self.samples.values().max_by_key(|(_, samples)| samples);

        self.target_program
            .as_deref()
            .or(busiest.map(|(program, _)| &**program))
    }

    /// The path of the program that a task runs.
    pub fn program(&self, task: &Header) -> Option<&Path> {
        let space = self.by_key.get(&task.process)?.spaces.get(&task.exec_id)?;

        Some(space.program.as_ref()?.path())
    }

    /// From now on, files stay open for a while after their processes have gone.
    pub fn keep_files(&mut self) {
        self.kept = Kept::on(self.files.own_devices());
    }

    /// Lets go of the files that no process maps.
    pub fn end_period(&mut self) {
        self.kept.clear();
        self.samples = FxHashMap::default();
    }

    fn note_program(&mut self, task: &Header) {
        if self.first_is_target {
            self.target.get_or_insert(task.pid);
        }
        if self.target == Some(task.pid) {
            self.target_program = self.space(task).0.program.clone();
        }
    }

    fn space(&mut self, task: &Header) -> (&mut Space, &mut Files) {
        let process = self.by_key.entry(task.process);
        let spaces = &mut process
            .or_insert_with(|| Process::new(task, task.epoch))
            .spaces;

        if !spaces.contains_key(&task.exec_id) && spaces.len() == SPACES_KEPT {
            spaces.pop_first();
        }
        (spaces.entry(task.exec_id).or_default(), &mut self.files)
    }

    /// Takes in a process that ran before it was recorded, or whose records were lost.
    pub fn adopt(&mut self, task: &Header) {
        if self.is_stale(task) {
            self.by_key
                .insert(task.process, Process::new(task, task.epoch));
        }
        if task.in_kernel_only == 0 {
            let (space, files) = self.space(task);
            space.load(Pid::of(task), files);
            let space = &self.by_key[&task.process].spaces[&task.exec_id];
            self.runtimes.look_in(space);
            self.runtimes.ask(space, task.pid);
            if let Some(probing) = &mut self.probing {
                space.files().for_each(|(_, file)| probing.follow(file));
            }
            self.note_program(task);
        }
    }

    fn is_stale(&self, task: &Header) -> bool {
        let process = self.by_key.get(&task.process);

        process.map_or(task.epoch != 0, |it| it.is_stale(task.epoch))
    }

    /// Has each process's mappings read again at its next record, if it is still there now.
    pub fn doubt_all(&mut self) {
        let is_there = |pid| Path::new(&format!("/proc/{pid}")).exists();

        for process in self.by_key.values_mut().filter(|it| is_there(it.pid)) {
            process.epoch = process.epoch.wrapping_sub(1);
        }
    }

    /// Reads a process's mappings again, if a change of them was lost.
    fn refresh(&mut self, task: &Header) {
        if self.is_stale(task) {
            self.adopt(task);
        }
    }

    pub fn fork(&mut self, parent: u64, parent_epoch: u32, child: &Header) {
        let parent = self.by_key.get(&parent);
        let current = parent.filter(|it| !it.is_stale(parent_epoch));
        let space = current.and_then(|it| it.spaces.get(&child.exec_id));
        let mut process = Process::new(child, child.epoch);

        process
            .spaces
            .extend(space.map(|it| (child.exec_id, it.forked())));
        let is_known = !process.spaces.is_empty();
        self.by_key.insert(child.process, process);
        if !is_known {
            self.adopt(child);
        }
    }

    pub fn map(&mut self, task: &Header, mapping: &Mapping, path: &Path) {
        self.refresh(task);
        let (space, files) = self.space(task);
        let range = Range {
            start: mapping.start,
            end: mapping.end,
            offset: mapping.offset,
        };

        space.elder = mapping.elder;
        match mapping.file.address {
            0 if path == Path::new("/[vdso]") => {
                space.map(Range { offset: 0, ..range }, Some(files.vdso(range)));
            }
            0 => space.map(range, None),
            _ => {
                let file = files.reported(Pid::of(task), range, path, mapping.file);
                space.map(range, Some(file.clone()));
                if mapping.is_program != 0 {
                    space.program = Some(file.clone());
                    self.note_program(task);
                }
                let space = &self.by_key[&task.process].spaces[&task.exec_id];
                self.runtimes.ask(space, task.pid);
                self.runtimes.look_at(&file);
                if let Some(probing) = &mut self.probing {
                    probing.follow(&file);
                }
                self.kept.keep(mapping.file, &file);
            }
        }
    }

    pub fn forget(&mut self, process: u64) {
        self.by_key.remove(&process);
    }

    /// The key and the ID of each process.
    pub fn known(&self) -> impl Iterator<Item = (u64, u32)> + '_ {
        self.by_key.iter().map(|(&key, it)| (key, it.pid))
    }

    pub fn follow_arrivals(&mut self) {
        if let Some(probing) = &mut self.probing {
            probing.uprobes.follow_arrivals();
        }
    }

    /// Brings the uprobes in line with the files that are mapped now.
    ///
    /// `is_read` says that the ring has just been read to its end.
    pub fn tidy_uprobes(&mut self, is_read: bool) {
        if let Some(probing) = &mut self.probing {
            let latest = self
                .by_key
                .values()
                .filter_map(|it| it.spaces.values().next_back());
            let mapped = latest.flat_map(Space::files).map(|(_, file)| &**file);

            probing.tidy(self.by_key.len(), mapped, is_read);
        }
    }

    pub fn stop_probing(&mut self) {
        if let Some(probing) = &mut self.probing {
            probing.uprobes.stop(self.by_key.len());
        }
    }

    /// The stack of a thread, now.
    pub fn walk(&mut self, device: &mut Device, task: &Header) -> io::Result<Stack> {
        self.refresh(task);
        let process = self.by_key.get(&task.process);

        match process.and_then(|it| it.spaces.get(&task.exec_id)) {
            Some(space) => self.runtimes.walk(device, space, task.pid, task.tid),
            None => device.walk(task.pid, task.tid).map(Stack::from),
        }
    }

    /// Where the frames are of a stack that has this many `samples`, and why there are no more.
    pub fn places(&mut self, task: &Header, stack: &Stack, samples: u64) -> (Vec<Place>, End) {
        self.refresh(task);
        let (space, files) = self.space(task);
        let mut places = ustack_symbols::places(space, &stack.frames, Pid::of(task), files);

        if let Some(program) = space.program.clone() {
            let entry = self.samples.entry(Arc::as_ptr(&program));
            entry.or_insert((program, 0)).1 += samples;
        }
        let space = &self.by_key[&task.process].spaces[&task.exec_id];
        self.runtimes.ask(space, task.pid);
        let end = self.runtimes.weave(space, stack, &mut places, samples).end;
        (places, end)
    }
}
