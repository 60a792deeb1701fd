// SPDX-License-Identifier: GPL-2.0

//! The executable mappings of one address space.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::{Files, MappedFile, Pid};
use crate::names::{Code, PerfMap, Place};
use crate::stack::Frame;

/// How long to wait for a process that may hold its `mmap_lock` for good.
const PATIENCE: Duration = Duration::from_secs(5);
/// How often an address outside every known mapping makes us look again.
const RELOAD_EVERY: Duration = Duration::from_secs(1);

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
    reloaded: Option<Instant>,
    /// A process that has the same root folder and may live longer, or 0.
    pub elder: u32,
}

/// The range, inode and path of an executable mapping in `/proc/PID/maps`.
fn parse_line(line: &[u8]) -> Option<(Range, u64, &Path)> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || std::str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();

    let (start, end) = field()?.split_once('-')?;
    field().filter(|permissions| permissions.contains('x'))?;
    let range = Range {
        start: hex(start)?,
        end: hex(end)?,
        offset: hex(field()?)?,
    };
    let inode = field().and(field())?.parse().ok()?;
    let path = fields.next().unwrap_or_default().trim_ascii_start();

    Some((range, inode, Path::new(OsStr::from_bytes(path))))
}

fn read_maps(pid: Pid) -> Option<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    let read = move || sender.send(fs::read(pid.path("maps")));

    thread::Builder::new().spawn(read).ok()?;
    receiver.recv_timeout(PATIENCE).ok()?.ok()
}

impl Space {
    /// What a child starts with.
    pub fn forked(&self) -> Self {
        Self {
            mappings: self.mappings.clone(),
            elder: self.elder,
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

    fn find(&self, address: u64) -> Option<&(Range, Option<Rc<MappedFile>>)> {
        let (_, mapping) = self.mappings.range(..=address).next_back()?;

        (address < mapping.0.end).then_some(mapping)
    }

    /// Fills the gaps from `/proc`.
    pub fn load(&mut self, pid: Pid, files: &mut Files) {
        let maps = read_maps(pid).unwrap_or_default();

        for (range, inode, path) in maps.split(|&byte| byte == b'\n').filter_map(parse_line) {
            if self.find(range.start).is_none() {
                let file = match inode {
                    0 => (path == Path::new("[vdso]")).then(|| files.vdso(range)),
                    _ => Some(files.listed(pid, range, path, inode)),
                };
                self.map(range, file);
            }
        }
    }

    fn place(&mut self, frame: &Frame, pid: Pid, files: &mut Files) -> Place {
        let address = frame.instruction();

        if self.find(address).is_none() && self.reloaded.is_none_or(|t| t.elapsed() > RELOAD_EVERY)
        {
            self.load(pid, files);
            self.reloaded = Some(Instant::now());
        }
        let elder = self.elder;
        let roots = || [pid.visible, elder].map(|id| PathBuf::from(format!("/proc/{id}/root")));
        let (code, offset) = match self.find(address) {
            None => (Code::Unknown, 0),
            Some((range, Some(file))) if !file.holds_generated_code() => {
                file.prepare(roots);
                let offset = range.offset.wrapping_add(address - range.start);
                (Code::File(file.clone()), offset)
            }
            Some(_) => {
                let open = || Rc::new(PerfMap::open(pid, &roots()));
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

    #[test]
    fn only_executable_lines_are_read() {
        assert_eq!(
            parse_line(b"1000-3000 r-xp 00002000 08:01 77     /opt/my app"),
            Some((range(0x1000, 0x3000, 0x2000), 77, Path::new("/opt/my app")))
        );
        assert_eq!(parse_line(b"1000-3000 rw-p 00000000 00:00 0 "), None);
    }
}
