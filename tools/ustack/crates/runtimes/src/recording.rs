// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The tool's side of the runtimes' BPF programs: loading them, and decoding what they send.

use std::collections::BTreeMap;
use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;

use bytemuck::Zeroable;
use libbpf_rs::{MapCore, MapFlags};
use rustc_hash::{FxHashMap, FxHashSet};
use ustack_probes::bpf::Plain;
use ustack_probes::wire::{Identity, RuntimeCounts};
use ustack_probes::{Filled, Frame, Identify, SentStack, Slots};
use ustack_profile::text;

use crate::described::Described;
use crate::generated::{self, Generated, Processes, Unwound};
use crate::wire::{self, ScriptHead, ScriptStep, UnwoundFrame};
use crate::{Routine, RuntimeFile, Script, ScriptFunction, Stack, Step, Unread, SUPPORTED};

/// How much memory the routines of one epoch may take. Those of two are kept.
const EPOCH_BYTES: usize = 6 << 20;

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

    fn steps(&self, sent: &[ScriptStep]) -> Option<Vec<Step>> {
        let mut steps = Vec::with_capacity(sent.len());

        for step in sent {
            if step.kind == wire::STEP_CALL {
                let routine = self.current.get(&step.value);
                let routine = routine.or_else(|| self.previous.get(&step.value))?;
                steps.extend(routine.call(step.position));
            } else {
                steps.push(Step::Marker {
                    address: step.value,
                    is_cut: step.kind == wire::STEP_LAST_MARKER,
                });
            }
        }
        Some(steps)
    }
}

impl From<&UnwoundFrame> for Unwound {
    fn from(sent: &UnwoundFrame) -> Self {
        let UnwoundFrame {
            address,
            flags,
            kind,
            object,
            identity,
            position,
        } = *sent;

        Self {
            frame: Frame {
                address,
                method: 0,
                flags,
            },
            code: (kind != 0).then_some(Generated {
                kind,
                object,
                identity,
                position,
            }),
        }
    }
}

/// The runtimes of a recording.
pub struct Recording {
    identify: Identify,
    slots: Slots,
    /// By slot. `None` is a program that the kernel has refused.
    loaded: BTreeMap<usize, Option<Filled>>,
    described: Described<RuntimeFile>,
    processes: Processes,
    epoch: u32,
    routines: Routines,
}

impl Recording {
    pub fn new(identify: Identify, slots: Slots) -> Self {
        Self {
            identify,
            slots,
            loaded: BTreeMap::new(),
            described: Described::default(),
            processes: Processes::default(),
            epoch: 0,
            routines: Routines::default(),
        }
    }

    /// Loads a runtime's program at the first call, and tells whether it is there.
    pub(super) fn load(&mut self, slot: usize) -> bool {
        let support = &SUPPORTED[slot];
        let fill = || {
            let filled = self.slots.fill(slot, support.program);
            let complain = |error: &_| {
                log::warn!(
                    "no {} frames: {}",
                    support.language.name,
                    text::one_line(error)
                )
            };
            filled.inspect_err(complain).ok()
        };

        self.loaded.entry(slot).or_insert_with(fill).is_some()
    }

    fn publish(&mut self) {
        self.slots.counts.set(RuntimeCounts {
            files: self.described.count,
            epoch: self.epoch,
        });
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
    pub(super) fn describe(&mut self, file: &File, found: &Rc<RuntimeFile>, layout: &[u8]) {
        found.is_described.set(true);
        let (Some(key), Some(Some(program))) = (self.key(file), self.loaded.get(&found.slot))
        else {
            return;
        };
        for old in self.described.evict() {
            for program in self.loaded.values().flatten() {
                // Only one of them has the key.
                let _ = program.files.delete(old.as_bytes());
            }
        }

        let mut value = wire::RuntimeFile {
            number: self.described.count.into(),
            code_start: found.code.start,
            code_size: found.code.end.saturating_sub(found.code.start),
            ..Zeroable::zeroed()
        };
        bytemuck::bytes_of_mut(&mut value.layout)[..layout.len()].copy_from_slice(layout);
        if (program
            .files
            .update(key.as_bytes(), value.as_bytes(), MapFlags::NO_EXIST))
        .is_ok()
        {
            self.described.add(key, found.clone());
            self.publish();
        }
    }

    pub(super) fn add_routine(&mut self, head: &ustack_probes::wire::Routine, described: &[u8]) {
        let support = SUPPORTED.get(head.runtime as usize);
        let routine = support.and_then(|it| (it.decode)(described));

        if routine.is_some_and(|it| self.routines.insert(head.id, it)) {
            self.epoch = self.epoch.wrapping_add(1);
            self.publish();
        }
    }

    /// The stack that process `pid` has `sent`, if a runtime has added to it.
    pub(super) fn decode<'a>(&mut self, sent: &'a SentStack, pid: u32) -> Option<Stack<'a>> {
        let (slot, pointers, bytes) = sent.script()?;
        let language = SUPPORTED.get(slot)?.language;
        let (head, rest) = ScriptHead::split(bytes)?;
        let (steps, unwound) =
            rest.split_at_checked(head.nr_steps as usize * size_of::<ScriptStep>())?;

        let steps = match bytemuck::try_cast_slice::<_, UnwoundFrame>(unwound).ok()? {
            _ if head.is_torn != 0 => Err(Unread::Torn),
            [] => {
                (self.routines.steps(bytemuck::try_cast_slice(steps).ok()?)).ok_or(Unread::NameLost)
            }
            frames => {
                let runtime = self
                    .described
                    .by_number(head.number)?
                    .runtime
                    .as_ref()
                    .ok()?;
                let process = self
                    .processes
                    .get(head.salt, || runtime.for_process(head.bias));
                let frames = frames.iter().map(Unwound::from).collect();
                return Some(generated::name(process, language, pid, (frames, sent.end)));
            }
        };
        Some(Stack {
            script: Some(Script {
                language,
                pointers: pointers.into(),
                steps,
            }),
            ..Stack::native(sent.frames(), sent.end)
        })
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
        let is_known = |routines: &Routines, value| {
            let call = ScriptStep {
                value,
                ..ScriptStep::default()
            };
            routines.steps(&[call]).is_some()
        };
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
