// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Python frames of another process's thread.
//!
//! The runtime lists its interpreters, and each of those its thread states. A state leads to the
//! thread's innermost frame, with the GIL or without, and each frame to its caller.
//!
//! From 3.12 each run of the evaluator puts an entry frame in that chain, which lies on the C stack
//! and so is its marker. In 3.11 the marker is the run's `_PyCFrame`. Those form a chain of their
//! own, and each has the frame that its run is in.

use std::collections::hash_map::Entry;

use rustc_hash::{FxHashMap, FxHashSet};

use super::wire::{FRAME_BYTES, MAX_FRAMES, MAX_STATES, OWNED_BY_EVALUATOR};
use super::{code, Layout};
use crate::memory::{u64_at, Memory};
use crate::wire::MAX_STEPS;
use crate::{Runtime, Step};
use ustack_probes::bpf::Plain;

pub struct Frames {
    layout: Layout,
    bias: u64,
    /// The thread states, by the ID that each had when they were last listed.
    states: FxHashMap<u64, Vec<u64>>,
}

enum Link {
    /// A copy of a frame.
    Frame(Vec<u8>),
    Marker(Step),
}

/// One reading of one thread. That may be running, so all else is read after the chain of frames.
struct Walk<'a> {
    layout: &'a Layout,
    memory: &'a Memory,
    links: Vec<Link>,
    is_cut: bool,
}

impl Walk<'_> {
    fn steps(self) -> Option<Vec<Step>> {
        let mut codes = FxHashMap::default();
        let mut steps = Vec::new();

        for link in self.links {
            let frame = match link {
                Link::Frame(frame) => frame,
                Link::Marker(marker) => {
                    steps.push(marker);
                    continue;
                }
            };
            // From 3.14 the lowest bits say whether the reference is counted.
            let address = u64_at(&frame, self.layout.frame_code)? & !3;
            let (routine, size) = match codes.entry(address) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(code::read(self.memory, self.layout, address)?),
            };
            let instruction = u64_at(&frame, self.layout.frame_instruction)?;
            let start = address.checked_add(self.layout.code_bytecode)?;
            // Before 3.13, a frame that has not begun is at the instruction before its first.
            let position = (instruction.checked_add(2)?.checked_sub(start)? / 2).saturating_sub(1);
            let position = (position <= *size).then_some(position)?;

            steps.extend(routine.call(position.try_into().ok()?));
        }
        Some(steps)
    }

    /// In 3.11, the `_PyCFrame` of the run outside that of `cframe`, if `caller` belongs to it.
    fn leaves_run(&self, cframe: u64, caller: u64) -> Option<u64> {
        let outer = self.memory.word(cframe, self.layout.cframe_previous)?;

        (self.memory.word(outer, self.layout.cframe_current)? == caller).then_some(outer)
    }

    fn add_state(&mut self, state: u64) -> Option<()> {
        let layout = self.layout;
        let mut cframe = self.memory.word(state, layout.current)?;
        let mut address = match layout.minor {
            13.. => cframe,
            _ => self.memory.word(cframe, layout.cframe_current)?,
        };
        if address == 0 {
            return Some(());
        }

        let mut seen = FxHashSet::default();
        let mut last_marker = 0;
        while seen.insert(address) && seen.len() <= MAX_FRAMES as usize {
            let frame = self.memory.bytes(address, FRAME_BYTES as usize)?;
            let caller = u64_at(&frame, layout.frame_previous)?;
            let marker = if *frame.get(layout.frame_owner as usize)? >= OWNED_BY_EVALUATOR as u8 {
                Some(address)
            } else {
                let outer = (layout.minor == 11).then(|| self.leaves_run(cframe, caller));
                // The byte before is `is_entry`.
                if outer.flatten().is_some() && frame[layout.frame_owner as usize - 1] == 0 {
                    return None;
                }
                self.is_cut |= self.links.len() >= MAX_STEPS as usize - 2;
                if !self.is_cut {
                    self.links.push(Link::Frame(frame));
                }
                outer.flatten().map(|it| std::mem::replace(&mut cframe, it))
            };

            if let Some(address) = marker {
                let is_cut = self.is_cut;
                last_marker = (address > last_marker).then_some(address)?;
                self.links
                    .push(Link::Marker(Step::Marker { address, is_cut }));
                if caller == 0 || is_cut {
                    return Some(());
                }
            }
            address = caller;
        }
        None
    }
}

impl Frames {
    pub fn new(layout: Layout, bias: u64) -> Self {
        Self {
            layout,
            bias,
            states: FxHashMap::default(),
        }
    }

    fn list_states(&mut self, memory: &Memory) -> Option<()> {
        let layout = &self.layout;
        let mut interpreter = memory.word(layout.first_interpreter.wrapping_add(self.bias), 0)?;
        let mut state = 0;

        self.states.clear();
        for _ in 0..MAX_STATES {
            if state != 0 {
                let id = memory.word(state, layout.native_thread_id)?;
                self.states.entry(id).or_default().push(state);
                state = memory.word(state, layout.next_thread)?;
            } else if interpreter != 0 {
                state = memory.word(interpreter, layout.first_thread)?;
                interpreter = memory.word(interpreter, layout.next_interpreter)?;
            } else {
                return Some(());
            }
        }
        None
    }
}

impl Runtime for Frames {
    fn for_process(&self, bias: u64) -> Box<dyn Runtime> {
        Box::new(Self::new(self.layout, bias))
    }

    fn layout(&self, _: Option<&Memory>) -> Option<Vec<u8>> {
        Some(self.layout.as_bytes().into())
    }

    fn steps(&mut self, memory: &Memory, tid: u32) -> Option<Vec<Step>> {
        let tid = u64::from(tid);
        let is_its = |&state: &u64| memory.word(state, self.layout.native_thread_id) == Some(tid);
        if !self
            .states
            .get(&tid)
            .is_some_and(|it| it.iter().all(is_its))
        {
            self.list_states(memory).or_else(|| {
                self.states.clear();
                None
            })?;
        }

        let mut walk = Walk {
            layout: &self.layout,
            memory,
            links: Vec::new(),
            is_cut: false,
        };
        for &state in self.states.get(&tid).into_iter().flatten() {
            if !walk.is_cut {
                walk.add_state(state)?;
            }
        }
        walk.steps()
    }
}
