// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the tool and the BPF programs say about runtimes. It mirrors `bpf/runtimes/wire.h`.

use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use libbpf_rs::{MapCore, MapFlags, MapHandle};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::described::Described;
use crate::generated::{self, Generated, Processes, Unwound};
use crate::memory::{u32_at, u64_at};
use crate::{
    Language, Routine, Runtime, RuntimeFile, Script, ScriptFunction, Stack, Step, Unread, SUPPORTED,
};
use ustack_probes::{End, Frame};
use ustack_process::{Identify, Identity};

const LAYOUT_WORDS: usize = 44;
/// The size of a `struct script_stack` after its header.
const STACK_HEAD: usize = 56;
/// How much memory the routines of one epoch may take. Those of two are kept.
const EPOCH_BYTES: usize = 6 << 20;

fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

/// The routines that the programs have sent, by ID.
#[derive(Default)]
struct Routines {
    current: FxHashMap<u64, Routine>,
    /// For the stacks that were in the ring when the epoch changed.
    previous: FxHashMap<u64, Routine>,
    bytes: usize,
    /// Processes that run the same function share it, so that their stacks add up.
    functions: FxHashSet<Arc<ScriptFunction>>,
}

impl Routines {
    /// Tells whether a new epoch has begun.
    fn insert(&mut self, id: u64, mut routine: Routine) -> bool {
        let is_full = self.bytes > EPOCH_BYTES;
        if is_full {
            self.previous = std::mem::take(&mut self.current);
            self.functions.retain(|it| Arc::strong_count(it) > 1);
            self.bytes = 0;
        }

        if let Some(function) = &mut routine.function {
            match self.functions.get(function) {
                Some(known) => *function = known.clone(),
                None => drop(self.functions.insert(function.clone())),
            }
        }
        self.bytes += routine.bytes();
        self.current.insert(id, routine);
        is_full
    }

    fn steps(&self, bytes: &[u8]) -> Option<Vec<Step>> {
        let mut steps = Vec::with_capacity(bytes.len() / 16);

        for step in bytes.chunks_exact(16) {
            let (value, position, kind) = (u64_at(step, 0)?, u32_at(step, 8)?, u32_at(step, 12)?);
            if kind == 0 {
                let routine = self.current.get(&value).or(self.previous.get(&value))?;
                steps.extend(routine.call(position));
            } else {
                steps.push(Step::Marker {
                    address: value,
                    is_cut: kind == 2,
                });
            }
        }
        Some(steps)
    }

    fn stack(&self, language: &'static Language, record: &[u8]) -> Option<(u64, Stack)> {
        let field = |offset| u32_at(record, offset).map(|value| value as usize);
        let (steps, rest) = record
            .get(STACK_HEAD..)?
            .split_at_checked(field(24)? * 16)?;
        let (frames, pointers) = rest.split_at_checked(field(28)? * 16)?;
        let frame = |bytes| {
            Some(Frame {
                address: u64_at(bytes, 0)?,
                method: u32_at(bytes, 8)?,
                flags: u32_at(bytes, 12)?,
            })
        };
        let pointers = pointers.chunks_exact(8).filter_map(|it| u64_at(it, 0));

        let script = Script {
            language,
            pointers: pointers.collect(),
            steps: match field(20)? {
                0 => self.steps(steps).ok_or(Unread::NameLost),
                _ => Err(Unread::Torn),
            },
        };
        let stack = Stack {
            frames: frames.chunks_exact(16).filter_map(frame).collect(),
            end: End(u32_at(record, 16)?),
            script: Some(script),
        };
        Some((u64_at(record, 8)?, stack))
    }
}

/// The tool's side of the BPF programs.
pub struct Recording {
    identify: Identify,
    files: MapHandle,
    counts: MapHandle,
    described: Described<RuntimeFile>,
    processes: Processes,
    epoch: u32,
    routines: Routines,
}

impl Recording {
    /// `map` gives a map of the programs by its name.
    pub fn new(identify: Identify, map: impl Fn(&str) -> Result<MapHandle>) -> Result<Self> {
        Ok(Self {
            identify,
            files: map("runtime_files")?,
            counts: map(".data.runtimes")?,
            described: Described::default(),
            processes: Processes::default(),
            epoch: 0,
            routines: Routines::default(),
        })
    }

    fn publish(&self) {
        let counts = [self.described.count, self.epoch]
            .map(u32::to_ne_bytes)
            .concat();

        // Nothing is allocated, so this cannot fail.
        let _ = self.counts.update(&[0; 4], &counts, MapFlags::ANY);
    }

    fn key(&self, file: &File) -> Option<Identity> {
        let changed = [0; 2];

        (self.identify)(file).map(|it| Identity { changed, ..it })
    }

    /// What the programs have been told of `file`, under this name or another.
    pub(super) fn known(&self, file: &File) -> Option<Rc<RuntimeFile>> {
        self.described.by_key(self.key(file)?).cloned()
    }

    /// Has the programs read the scripts of all processes that map `file`.
    pub(super) fn describe(&mut self, file: &File, found: &Rc<RuntimeFile>, layout: &[u64]) {
        found.is_described.set(true);
        let Some(key) = self.key(file) else {
            return;
        };
        for old in self.described.evict() {
            // The key is there, so this cannot fail.
            let _ = self.files.delete(bytemuck::bytes_of(&old));
        }

        let size = found.code.end.saturating_sub(found.code.start);
        let numbers = u64::from(found.number) | (u64::from(self.described.count) << 32);
        let mut value = [&[numbers, found.code.start, size], layout].concat();
        value.resize(3 + LAYOUT_WORDS, 0);

        let (bytes, value) = (bytemuck::bytes_of(&key), bytes_of(&value));
        if self.files.update(bytes, &value, MapFlags::NO_EXIST).is_ok() {
            self.described.add(key, found.clone());
            self.publish();
        }
    }

    fn unwound(&mut self, record: &[u8]) -> Option<(u64, Stack)> {
        let frame = |bytes| {
            let code = Generated {
                kind: u32_at(bytes, 12)?,
                object: u64_at(bytes, 16)?,
                identity: u32_at(bytes, 24)?,
                position: u32_at(bytes, 28)?,
            };
            let frame = Frame {
                address: u64_at(bytes, 0)?,
                method: 0,
                flags: u32_at(bytes, 8)?,
            };
            let code = (code.kind != 0).then_some(code);
            Some(Unwound { frame, code })
        };
        let frames = record.get(STACK_HEAD..)?.chunks_exact(32).filter_map(frame);
        let unwound = (frames.collect(), End(u32_at(record, 16)?));

        let (pid, salt, bias) = (
            u32_at(record, 32)?,
            u64_at(record, 40)?,
            u64_at(record, 48)?,
        );
        let file = self.described.by_number(u32_at(record, 36)?)?;
        let Ok(Runtime::Compiler(runtime)) = &file.runtime else {
            return None;
        };
        let process = self.processes.get(salt, || runtime.unwinder(bias));
        let stack = generated::name(process, file.language, pid, unwound);
        Some((u64_at(record, 8)?, stack))
    }

    /// `record` is what follows the header.
    pub(super) fn take(&mut self, record: &[u8]) -> Option<(u64, Stack)> {
        let number = u32_at(record, 4)?;
        let support = SUPPORTED.iter().find(|it| it.number == number)?;
        match u32_at(record, 0)? {
            0 => return self.routines.stack(support.language, record),
            2 => return self.unwound(record),
            _ => {}
        }

        let routine = (support.decode)(record.get(16..)?)?;
        if self.routines.insert(u64_at(record, 8)?, routine) {
            self.epoch = self.epoch.wrapping_add(1);
            self.publish();
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routines_outlast_one_epoch_and_no_more() {
        let routine = |id: u64| Routine {
            function: Some(Arc::new(ScriptFunction {
                language: SUPPORTED[0].language,
                name: format!("f{id}"),
                file: "x".repeat(1000),
            })),
            lines: Box::default(),
        };
        let is_known = |routines: &Routines, id| routines.steps(&bytes_of(&[id, 0])).is_some();
        let mut routines = Routines::default();
        let mut ids = 0..;
        let mut fill = |routines: &mut Routines| ids.find(|&id| routines.insert(id, routine(id)));

        let second = fill(&mut routines).unwrap();
        assert!(is_known(&routines, 0));
        fill(&mut routines);
        assert!(!is_known(&routines, 0) && is_known(&routines, second));
        assert_eq!(routines.functions.len(), routines.previous.len() + 1);
    }
}
