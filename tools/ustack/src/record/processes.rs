// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The address spaces of the traced processes, as the kernel reports them.

use std::collections::BTreeMap;
use std::path::Path;

use rustc_hash::FxHashMap;

use super::wire::{Header, Mapping};
use crate::names::Place;
use crate::process::{Files, Inode, Range, Space};
use crate::stack::Frame;

/// A stack from before an `execve` arrives after the new program's mappings.
const SPACES_KEPT: usize = 2;

#[derive(Default)]
pub struct Processes {
    /// By process and then by `exec_id`.
    spaces: FxHashMap<u64, BTreeMap<u32, Space>>,
    files: Files,
}

impl Processes {
    fn space(&mut self, task: &Header) -> (&mut Space, &mut Files) {
        let spaces = self.spaces.entry(task.process).or_default();

        if !spaces.contains_key(&task.exec_id) && spaces.len() == SPACES_KEPT {
            spaces.pop_first();
        }
        (spaces.entry(task.exec_id).or_default(), &mut self.files)
    }

    /// Takes in a process that ran before the recording.
    pub fn adopt(&mut self, task: &Header) {
        if task.in_kernel_only == 0 {
            let (space, files) = self.space(task);
            space.load(task.pids(), files);
        }
    }

    pub fn fork(&mut self, parent: u64, child: &Header) {
        let theirs = self.spaces.get(&parent).and_then(|s| s.get(&child.exec_id));
        let space = theirs.map(Space::forked).unwrap_or_default();

        self.spaces
            .insert(child.process, [(child.exec_id, space)].into());
    }

    pub fn map(&mut self, task: &Header, mapping: &Mapping, path: &Path) {
        let (space, files) = self.space(task);
        let range = Range {
            start: mapping.start,
            end: mapping.end,
            offset: mapping.offset,
        };
        let inode = Inode {
            number: mapping.inode,
            size: mapping.size,
            modified: (mapping.mtime_sec, mapping.mtime_nsec.into()),
        };

        space.elder = mapping.elder as u32;
        match mapping.inode {
            0 if path == Path::new("/[vdso]") => {
                space.map(Range { offset: 0, ..range }, Some(files.vdso(range)));
            }
            0 => space.map(range, None),
            _ => {
                let file = files.reported(task.pids(), range, mapping.device, path, inode);
                space.map(range, Some(file));
            }
        }
    }

    pub fn forget(&mut self, process: u64) {
        self.spaces.remove(&process);
    }

    pub fn places(&mut self, task: &Header, frames: &[Frame]) -> Vec<Place> {
        let (space, files) = self.space(task);

        space.places(frames, task.pids(), files)
    }
}
