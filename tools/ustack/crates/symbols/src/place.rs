// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where a frame is, in terms that outlast its process.

use std::ops::Index;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use ustack_probes::Frame;
use ustack_process::{Files, MappedFile, PerfMap, Pid, Range, Space};
use ustack_profile::ScriptFunction;

use crate::debug_file;

/// What holds an instruction.
#[derive(Clone)]
pub enum Code {
    File(Arc<MappedFile>),
    Generated(Arc<PerfMap>),
    Script(Arc<ScriptFunction>),
    Unknown,
}

impl Code {
    /// Tells it from all others, for as long as it is held.
    pub fn identity(&self) -> usize {
        match self {
            Self::File(file) => Arc::as_ptr(file).addr(),
            Self::Generated(map) => Arc::as_ptr(map).addr(),
            Self::Script(function) => Arc::as_ptr(function).addr(),
            Self::Unknown => 0,
        }
    }
}

/// A frame before it has a name.
pub struct Place {
    pub code: Code,
    /// A file offset, the address of generated code, or a script's line.
    pub offset: u64,
    pub guessed: bool,
}

/// An index into [`Places`].
pub type PlaceId = u32;

/// The places that some stacks have, each once. It holds their files open.
#[derive(Default)]
pub struct Places {
    ids: FxHashMap<(usize, u64, bool), PlaceId>,
    all: Vec<Place>,
}

impl Index<PlaceId> for Places {
    type Output = Place;

    fn index(&self, id: PlaceId) -> &Place {
        &self.all[id as usize]
    }
}

/// The code around `address`, and where that lies.
fn code_around(space: &mut Space, address: u64, pid: Pid, files: &mut Files) -> (Code, Range) {
    match space.mapping_at(address, pid, files) {
        Some((range, Some(file))) if !file.holds_generated_code() => {
            file.prepare(|file, path| debug_file::find(file, path, &space.roots(pid)));
            (Code::File(file), range)
        }
        Some((range, _)) => {
            let offset = range.start;
            (
                Code::Generated(space.perf_map(pid, files)),
                Range { offset, ..range },
            )
        }
        None => (
            Code::Unknown,
            Range {
                start: address,
                end: address,
                offset: 0,
            },
        ),
    }
}

impl Places {
    pub fn all(&self) -> &[Place] {
        &self.all
    }

    #[inline]
    pub fn add(&mut self, code: &Code, offset: u64, guessed: bool) -> PlaceId {
        let key = (code.identity(), offset, guessed);

        self.ids.get(&key).copied().unwrap_or_else(|| {
            let id = self.all.len() as PlaceId;
            self.all.push(Place {
                code: code.clone(),
                offset,
                guessed,
            });
            self.ids.insert(key, id);
            id
        })
    }

    /// The place of each of the `frames` of process `pid`, which has this address `space`.
    pub fn resolve(
        &mut self,
        frames: &[Frame],
        space: &mut Space,
        pid: Pid,
        files: &mut Files,
    ) -> Vec<PlaceId> {
        // Neighbouring frames are mostly in one mapping.
        let (mut code, mut range) = (Code::Unknown, Range::default());
        let place = |frame: &Frame| {
            let address = frame.instruction();
            if !(range.start..range.end).contains(&address) {
                (code, range) = code_around(space, address, pid, files);
            }
            let offset = range.offset.wrapping_add(address - range.start);

            self.add(&code, offset, frame.is_guessed())
        };

        frames.iter().map(place).collect()
    }
}
