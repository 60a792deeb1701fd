// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where a frame is, in terms that outlast its process.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ustack_probes::Frame;
use ustack_process::{Files, Mapped, MappedFile, PerfMap, Pid, Space};
use ustack_profile::ScriptFunction;

use crate::debug_file;

/// What holds an instruction. Two are equal if they are the same one.
#[derive(Clone)]
pub enum Code {
    File(Arc<MappedFile>),
    Generated(Arc<PerfMap>),
    Script(Arc<ScriptFunction>),
    Unknown,
}

impl Code {
    fn identity(&self) -> usize {
        match self {
            Self::File(file) => Arc::as_ptr(file).addr(),
            Self::Generated(map) => Arc::as_ptr(map).addr(),
            Self::Script(function) => Arc::as_ptr(function).addr(),
            Self::Unknown => 0,
        }
    }
}

impl PartialEq for Code {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Code {}

impl Hash for Code {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// A frame before it has a name.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Place {
    pub code: Code,
    /// A file offset, the address of generated code, or a script's line.
    pub offset: u64,
    pub guessed: bool,
}

/// The place of each of the `frames` of process `pid`.
pub fn places(space: &mut Space, frames: &[Frame], pid: Pid, files: &mut Files) -> Vec<Place> {
    // Neighbouring frames are mostly in one mapping.
    let mut last: Option<Mapped> = None;
    let place = |frame: &Frame| {
        let address = frame.instruction();
        let covers = |(range, _): &Mapped| (range.start..range.end).contains(&address);

        if !last.as_ref().is_some_and(covers) {
            last = space.mapping_at(address, pid, files);
        }
        let (code, offset) = match &last {
            None => (Code::Unknown, 0),
            Some((range, Some(file))) if !file.holds_generated_code() => {
                file.prepare(|file, path| debug_file::find(file, path, &space.roots(pid)));
                let offset = range.offset.wrapping_add(address - range.start);
                (Code::File(file.clone()), offset)
            }
            Some(_) => (Code::Generated(space.perf_map(pid, files)), address),
        };
        Place {
            code,
            offset,
            guessed: frame.is_guessed(),
        }
    };

    frames.iter().map(place).collect()
}
