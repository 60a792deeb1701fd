// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An interpreter's frames of a thread that is walked from outside, and is not stopped meanwhile.

use std::io;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::memory::Lent;
use crate::{Memory, Process, Runtime, RuntimeFile, Script, Stack, Step, Unread};
use ustack_probes::device::Device;
use ustack_probes::Frame;
use ustack_process::status_field;

/// How often a thread that runs is read, in the hope of finding it in one place twice.
const TRIES: usize = 8;

#[derive(Default)]
pub struct Outside {
    /// By process.
    readers: FxHashMap<u32, Process>,
}

fn read(reader: &mut Process, memory: &Arc<Memory>, tid: u32) -> Result<Vec<Step>, Unread> {
    let memory = memory.clone();
    let steps = reader.call(move |it| (0..TRIES).find_map(|_| it.steps(&memory, tid)))?;

    steps.ok_or(Unread::Torn)
}

/// What `after` shares with `before`, and as guesses the calls next to that. Also counts the rest.
fn stable_part(before: &[Step], after: &[Step]) -> (Vec<Step>, usize) {
    let pairs = before.iter().rev().zip(after.iter().rev());
    let shared = pairs.take_while(|(a, b)| a.is_same_frame(b)).count();
    let (changed, stable) = after.split_at(after.len() - shared);
    let guess = |step: &Step| match step.clone() {
        Step::Call { function, line, .. } => Some(Step::Call {
            function,
            line,
            guessed: true,
        }),
        _ => None,
    };

    let mut steps: Vec<_> = changed.iter().rev().map_while(guess).collect();
    steps.reverse();
    steps.extend_from_slice(stable);
    (steps, before.len() + after.len() - 2 * shared)
}

impl Outside {
    /// `start` is where the process has the first page of code of `file`.
    pub fn walk(
        &mut self,
        device: &mut Device,
        file: &RuntimeFile,
        runtime: &dyn Runtime,
        start: u64,
        pid: u32,
        tid: u32,
    ) -> io::Result<Stack<'static>> {
        let new = || Lent::Here(runtime.for_process(file.bias(start)));
        let reader = self.readers.entry(pid).or_insert_with(new);
        let memory = Arc::new(Memory::of(tid)?);
        let ids = status_field(tid, "NSpid").unwrap_or_default();
        let own_tid = ids.rsplit('\t').next().and_then(|id| id.parse().ok());
        let mut read = || read(reader, &memory, own_tid.unwrap_or(tid));

        // The native frames belong to the script's if those are the same before and after.
        let mut before = read();
        let mut last_pointers = Vec::new();
        let mut attempt = || {
            let (native, pointers) = device.walk_with_pointers(pid, tid)?;
            let mut stack = Stack::from(native);
            let after = read();
            let (steps, changes) = match (std::mem::replace(&mut before, after), &before) {
                (Ok(before), Ok(after)) => {
                    let (steps, changes) = stable_part(&before, after);
                    (Ok(steps), changes)
                }
                (_, &Err(why)) | (Err(why), _) => (Err(why), usize::MAX),
            };

            // Between two calls of a function, another native frame has its marker's address. The
            // evaluator's symbol tells, but for the parts that a compiler has moved out of it.
            let is_still = std::mem::replace(&mut last_pointers, pointers.clone()) == pointers;
            let evaluates = |frame: usize| {
                let offset = |frame: &Frame| frame.instruction().wrapping_sub(start);
                stack
                    .frames
                    .get(frame)
                    .is_some_and(|it| file.evaluates_at(offset(it)))
            };
            let mut script = Script {
                language: file.language,
                pointers,
                steps,
            };
            if let Err(why) = script.check(stack.end, |frame| is_still || evaluates(frame)) {
                script.steps = Err(why);
            }
            let changes = script.steps.as_ref().map_or(usize::MAX, |_| changes);
            stack.script = Some(script);
            io::Result::Ok((changes, stack))
        };

        let mut best = attempt()?;
        for _ in 1..TRIES {
            if best.0 == 0 {
                break;
            }
            match attempt() {
                Ok(next) if next.0 < best.0 => best = next,
                Ok(_) => {}
                Err(_) => break,
            }
        }
        Ok(best.1)
    }
}
