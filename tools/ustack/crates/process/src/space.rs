// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The executable mappings of one address space.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::Arc;

use super::maps::{self, Listed};
use super::{live_thread, Files, MappedFile, PerfMap, Pid, VDSO};

/// Where a mapping lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Range {
    pub start: u64,
    pub end: u64,
    /// The place of `start` in the file.
    pub offset: u64,
}

/// A mapping, and its file if it has one.
pub type Mapped = (Range, Option<Arc<MappedFile>>);

#[derive(Default)]
pub struct Space {
    /// By start. A child shares its parent's until either maps something.
    mappings: Arc<BTreeMap<u64, Mapped>>,
    /// 0 until it is asked for.
    version: u64,
    perf_map: Option<Arc<PerfMap>>,
    /// The process has gone or does not answer, and is asked no more.
    is_silent: bool,
    /// A process that has the same root folder and may live longer, or 0.
    pub elder: u32,
    /// The file that the process executed.
    pub program: Option<Arc<MappedFile>>,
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

    /// A number that no other space has, and that changes with the mappings. It is not 0.
    pub fn version(&mut self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);

        if self.version == 0 {
            self.version = NEXT.fetch_add(1, Relaxed);
        }
        self.version
    }

    /// Adds a mapping in place of whatever was there.
    pub fn map(&mut self, new: Range, file: Option<Arc<MappedFile>>) {
        self.version = 0;
        let mappings = Arc::make_mut(&mut self.mappings);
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
    pub fn files(&self) -> impl Iterator<Item = (Range, &Arc<MappedFile>)> {
        let mappings = self.mappings.values();

        mappings.filter_map(|(range, file)| Some((*range, file.as_ref()?)))
    }

    fn find(&self, address: u64) -> Option<&Mapped> {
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

    /// The mapping around `address`. One that is not known is looked for in `/proc`.
    pub fn mapping_at(&mut self, address: u64, pid: Pid, files: &mut Files) -> Option<Mapped> {
        if let Some(mapping) = self.find(address) {
            return Some(mapping.clone());
        }
        match (!self.is_silent).then(|| maps::around(pid, address))? {
            Ok(listed) => self.add(&listed?, pid, files),
            Err(_) => self.is_silent = true,
        }
        self.find(address).cloned()
    }

    /// Two ways to the root folder of the process. The second may outlast it.
    pub fn roots(&self, pid: Pid) -> [PathBuf; 2] {
        [pid.visible, self.elder].map(|id| format!("/proc/{}/root", live_thread(id)).into())
    }

    pub fn perf_map(&mut self, pid: Pid, files: &mut Files) -> Arc<PerfMap> {
        let open = || Arc::new(PerfMap::open(pid, &self.roots(pid), files));
        let map = self.perf_map.clone().unwrap_or_else(open);

        self.perf_map.insert(map).clone()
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
