// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The address spaces of the traced processes, as the kernel reports them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use ustack_probes::wire::{Fork, Header, Mapping};
use ustack_process::{Files, MappedFile, Pid, Range, Space};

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
    /// The ID of the process that was asked for, if one was.
    target: Option<u32>,
    /// The target is a command, which is the first to map a program.
    first_is_target: bool,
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
    pub fn new(files: Files, target: Option<u32>, first_is_target: bool) -> Self {
        Self {
            files,
            target,
            first_is_target,
            ..Self::default()
        }
    }

    /// The program that a task runs.
    pub fn program(&self, task: &Header) -> Option<&Arc<MappedFile>> {
        self.by_key
            .get(&task.process)?
            .spaces
            .get(&task.exec_id)?
            .program
            .as_ref()
    }

    /// Counts samples towards the main program.
    pub fn count(&mut self, program: &Arc<MappedFile>, samples: u64) {
        let entry = self.samples.entry(Arc::as_ptr(program));

        entry.or_insert_with(|| (program.clone(), 0)).1 += samples;
    }

    /// Returns the program of the target, or else the one that had the most samples in the period.
    pub fn end_period(&mut self) -> Option<Arc<MappedFile>> {
        let samples = std::mem::take(&mut self.samples).into_values();
        let busiest = samples.max_by_key(|&(_, samples)| samples);

        (self.target_program.clone()).or(busiest.map(|(program, _)| program))
    }

    fn note_program(&mut self, task: &Header) {
        if self.first_is_target {
            self.target.get_or_insert(task.pid);
        }
        if self.target == Some(task.pid) {
            self.target_program = self.space(task).0.program.clone();
        }
    }

    /// The address space that a record is from, and the files to fill its gaps with.
    pub fn space(&mut self, task: &Header) -> (&mut Space, &mut Files) {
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
            self.note_program(task);
        }
    }

    /// Whether a change of the mappings of a record's process was lost.
    pub fn is_stale(&self, task: &Header) -> bool {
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

    /// Tells whether the parent's mappings were known. If not, the child must be adopted.
    pub fn fork(&mut self, fork: &Fork) -> bool {
        let (parent, child) = (self.by_key.get(&fork.parent), &fork.header);
        let current = parent.filter(|it| !it.is_stale(fork.parent_epoch as u32));
        let space = current.and_then(|it| it.spaces.get(&child.exec_id));
        let mut process = Process::new(child, child.epoch);

        process
            .spaces
            .extend(space.map(|it| (child.exec_id, it.forked())));
        let is_known = !process.spaces.is_empty();
        self.by_key.insert(child.process, process);
        is_known
    }

    /// Returns the file of the new mapping, if it has one.
    pub fn map(&mut self, mapping: &Mapping, path: &Path) -> Option<Arc<MappedFile>> {
        let task = &mapping.header;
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
                return Some(file);
            }
        }
        None
    }

    pub fn forget(&mut self, process: u64) {
        self.by_key.remove(&process);
    }

    /// The key and the ID of each process.
    pub fn known(&self) -> impl ExactSizeIterator<Item = (u64, u32)> + '_ {
        self.by_key.iter().map(|(&key, it)| (key, it.pid))
    }

    /// The files that the processes map now. A file comes once for each of its mappings.
    pub fn mapped_files(&self) -> impl Iterator<Item = &MappedFile> {
        let processes = self.by_key.values();
        let latest = processes.filter_map(|it| it.spaces.values().next_back());

        latest.flat_map(Space::files).map(|(_, file)| &**file)
    }
}
