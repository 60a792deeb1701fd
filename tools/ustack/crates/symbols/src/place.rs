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

/// A place that was found lately. Outer frames repeat, and this spares them the slower maps.
#[derive(Clone, Copy, Default)]
struct Recent {
    /// Twice a space's version or the address of a script's function, plus one for a guess.
    owner: u64,
    /// An address or a line.
    position: u64,
    id: PlaceId,
}

/// A power of two.
const NR_RECENT: usize = 2048;

/// The places that some stacks have, each once. It holds their files open.
#[derive(Default)]
pub struct Places {
    ids: FxHashMap<(usize, u64, bool), PlaceId>,
    all: Vec<Place>,
    /// Empty until it is needed.
    recent: Vec<Recent>,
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

    /// Calls `find` unless the answer is recent. Versions are small, so none is an address.
    #[inline]
    fn recall(
        &mut self,
        (owner, position, guessed): (u64, u64, bool),
        find: impl FnOnce(&mut Self) -> PlaceId,
    ) -> PlaceId {
        let owner = (owner << 1) | u64::from(guessed);
        let hash = (owner.rotate_left(32) ^ position).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let index = (hash >> (u64::BITS - NR_RECENT.ilog2())) as usize;

        match self.recent.get(index) {
            Some(it) if it.owner == owner && it.position == position => return it.id,
            Some(_) => {}
            None => self.recent.resize(NR_RECENT, Recent::default()),
        }
        let id = find(self);
        // The mapping may yet be found.
        if !matches!(self[id].code, Code::Unknown) {
            self.recent[index] = Recent {
                owner,
                position,
                id,
            };
        }
        id
    }

    /// The place of a line in a script's function.
    #[inline]
    pub fn add_line(
        &mut self,
        function: &Arc<ScriptFunction>,
        line: u32,
        guessed: bool,
    ) -> PlaceId {
        let key = (Arc::as_ptr(function).addr() as u64, line.into(), guessed);

        self.recall(key, |it| {
            it.add(&Code::Script(function.clone()), line.into(), guessed)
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
        let version = space.version();
        // Neighbouring frames are mostly in one mapping.
        let (mut code, mut range) = (Code::Unknown, Range::default());
        let place = |frame: &Frame| {
            let (address, guessed) = (frame.instruction(), frame.is_guessed());

            self.recall((version, address, guessed), |places| {
                if !(range.start..range.end).contains(&address) {
                    (code, range) = code_around(space, address, pid, files);
                }
                let offset = range.offset.wrapping_add(address - range.start);
                places.add(&code, offset, guessed)
            })
        };

        frames.iter().map(place).collect()
    }
}
