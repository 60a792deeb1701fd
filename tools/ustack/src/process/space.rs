// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The executable mappings of one address space.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::maps::{self, Listed};
use super::{live_thread, Files, MappedFile, Pid, VDSO};
use crate::names::{Code, PerfMap, Place};
use crate::stack::Frame;

/// Where a mapping lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub start: u64,
    pub end: u64,
    /// The place of `start` in the file.
    pub offset: u64,
}

type Mappings = BTreeMap<u64, (Range, Option<Rc<MappedFile>>)>;

#[derive(Default)]
pub struct Space {
    /// By start. A child shares its parent's until either maps something.
    mappings: Rc<Mappings>,
    perf_map: Option<Rc<PerfMap>>,
    /// The process has gone or does not answer, and is asked no more.
    is_silent: bool,
    /// A process that has the same root folder and may live longer, or 0.
    pub elder: u32,
    /// The file that the process executed.
    pub program: Option<Rc<MappedFile>>,
}

impl Space {
    /// What a child starts with.
    pub fn forked(&self) -> Self {
        Self {
            mappings: self.mappings.clone(),
            elder: self.elder,
            program: self.program.clone(),
            ..Self::default()
        }
    }

    /// Adds a mapping in place of whatever was there.
    pub fn map(&mut self, new: Range, file: Option<Rc<MappedFile>>) {
        let mappings = Rc::make_mut(&mut self.mappings);
        let overlapping: Vec<_> = mappings
            .range(..new.end)
            .rev()
            .map(|(_, mapping)| mapping.clone())
            .take_while(|(old, _)| old.end > new.start)
            .collect();

        for (old, file) in overlapping {
            mappings.remove(&old.start);
            if old.start < new.start {
                let end = new.start;
                mappings.insert(old.start, (Range { end, ..old }, file.clone()));
            }
            if old.end > new.end {
                let rest = Range {
                    start: new.end,
                    end: old.end,
                    offset: old.offset.wrapping_add(new.end - old.start),
                };
                mappings.insert(rest.start, (rest, file));
            }
        }
        mappings.insert(new.start, (new, file));
    }

    /// The mappings of files, lowest first.
    pub fn files(&self) -> impl Iterator<Item = (Range, &MappedFile)> {
        let mappings = self.mappings.values();

        mappings.filter_map(|(range, file)| Some((*range, file.as_deref()?)))
    }

    fn find(&self, address: u64) -> Option<&(Range, Option<Rc<MappedFile>>)> {
        let (_, mapping) = self.mappings.range(..=address).next_back()?;

        (address < mapping.0.end).then_some(mapping)
    }

    fn add(&mut self, listed: &Listed, pid: Pid, files: &mut Files) {
        let file = match listed.inode {
            0 => (listed.path == Path::new(VDSO)).then(|| files.vdso(listed.range)),
            _ => Some(files.listed(pid, listed)),
        };
        if self.program.is_none() && listed.is_program_of(pid) {
            self.program.clone_from(&file);
        }
        self.map(listed.range, file);
    }

    /// Fills the gaps from `/proc`.
    pub fn load(&mut self, pid: Pid, files: &mut Files) {
        for listed in maps::all(pid) {
            if self.find(listed.range.start).is_none() {
                self.add(&listed, pid, files);
            }
        }
    }

    fn place(&mut self, frame: &Frame, pid: Pid, files: &mut Files) -> Place {
        let address = frame.instruction();

        if self.find(address).is_none() && !self.is_silent {
            match maps::around(pid, address) {
                Ok(Some(listed)) => self.add(&listed, pid, files),
                Ok(None) => {}
                Err(_) => self.is_silent = true,
            }
        }
        let elder = self.elder;
        let root = |id| PathBuf::from(format!("/proc/{}/root", live_thread(id)));
        let roots = || [pid.visible, elder].map(root);
        let (code, offset) = match self.find(address) {
            None => (Code::Unknown, 0),
            Some((range, Some(file))) if !file.holds_generated_code() => {
                file.prepare(roots);
                let offset = range.offset.wrapping_add(address - range.start);
                (Code::File(file.clone()), offset)
            }
            Some(_) => {
                let open = || Rc::new(PerfMap::open(pid, &roots(), files));
                let map = self.perf_map.get_or_insert_with(open);
                (Code::Generated(map.clone()), address)
            }
        };

        Place {
            code,
            offset,
            guessed: frame.is_guessed(),
        }
    }

    /// Where each frame is, in terms that outlast the process.
    pub fn places(&mut self, frames: &[Frame], pid: Pid, files: &mut Files) -> Vec<Place> {
        let place = |frame| self.place(frame, pid, files);

        frames.iter().map(place).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(start: u64, end: u64, offset: u64) -> Range {
        Range { start, end, offset }
    }

    fn ranges(space: &Space) -> Vec<Range> {
        space.mappings.values().map(|(range, _)| *range).collect()
    }

    #[test]
    fn a_mapping_splits_and_replaces_those_under_it() {
        let mut space = Space::default();
        space.map(range(10, 50, 100), None);
        space.map(range(20, 30, 0), None);
        let child = space.forked();
        space.map(range(15, 40, 7), None);

        assert_eq!(
            ranges(&child),
            [range(10, 20, 100), range(20, 30, 0), range(30, 50, 120)]
        );
        assert_eq!(
            ranges(&space),
            [range(10, 15, 100), range(15, 40, 7), range(40, 50, 130)]
        );
    }
}
