// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runtimes that generate code. The module can only guess at its frames, so the runtime's folder
//! makes a new list of all frames. Names are then read from the process, once for each routine.

use std::io;
use std::time::{Duration, Instant};

use crate::memory::{Lent, Memory};
use crate::{wire, Language, Process, Runtime, Script, Stack, Step, Unread};
use ustack_probes::device::Device;
pub use ustack_probes::device::Registers;
use ustack_probes::{End, Frame, UserStack};

pub const MAX_UNWOUND: usize = wire::MAX_UNWOUND as usize;
/// How many processes' names are kept.
const MAX_PROCESSES: usize = 32;
/// How often a thread that runs is walked, in the hope of finding it in one place twice.
const TRIES: usize = 16;
const TIME_FOR_TRIES: Duration = Duration::from_millis(500);

/// What a frame of generated code is executing. Only its runtime knows what the fields mean.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Generated {
    pub kind: u32,
    pub object: u64,
    /// Tells the object from others that have had its address.
    pub identity: u32,
    pub position: u32,
}

pub struct Unwound {
    pub frame: Frame,
    pub code: Option<Generated>,
}

/// Has the module walk on from a frame.
pub type Resume<'a> = dyn FnMut(Registers) -> Option<UserStack> + 'a;

/// The processes whose names were needed last, oldest first.
#[derive(Default)]
pub struct Processes(Vec<(u64, Process)>);

impl Processes {
    pub fn get(&mut self, key: u64, new: impl FnOnce() -> Box<dyn Runtime>) -> &mut Process {
        let known = self.0.iter().position(|(known, _)| *known == key);
        let entry = known.map_or_else(|| (key, Lent::Here(new())), |index| self.0.remove(index));

        if self.0.len() == MAX_PROCESSES {
            self.0.remove(0);
        }
        self.0.push(entry);
        &mut self.0.last_mut().expect("it was just added").1
    }
}

fn steps(
    runtime: &mut dyn Runtime,
    memory: Option<&Memory>,
    frames: &[Unwound],
) -> Option<Vec<Step>> {
    let mut steps = Vec::new();

    for (index, frame) in frames.iter().enumerate() {
        if let Some(code) = &frame.code {
            steps.extend(runtime.calls(memory, code)?);
            steps.push(Step::Frame(index));
        }
    }
    Some(steps)
}

/// The stack of `frames`, with the names that process `pid` has for them.
pub fn name(
    process: &mut Process,
    language: &'static Language,
    pid: u32,
    (frames, end): (Vec<Unwound>, End),
) -> Stack<'static> {
    let mut stack = Stack::native(Vec::from_iter(frames.iter().map(|it| it.frame)), end);
    let known = process.get().and_then(|it| steps(&mut **it, None, &frames));
    let read = || {
        let memory = Memory::of(pid).or(Err(Unread::Gone))?;
        let steps = process.call(move |it| (steps(&mut **it, Some(&memory), &frames), memory))?;

        match steps {
            (Some(steps), _) => Ok(steps),
            (None, memory) if memory.is_gone() => Err(Unread::Gone),
            (None, _) => Err(Unread::Torn),
        }
    };

    stack.script = Some(Script {
        language,
        pointers: Vec::new(),
        steps: known.map_or_else(read, Ok),
    });
    stack
}

/// How many of the outermost frames of two walks are the same. The innermost may have moved on.
fn shared(a: &[Unwound], b: &[Unwound]) -> usize {
    let object = |it: &Unwound| it.code.map_or(it.frame.address, |code| code.object);
    let mut pairs = a.iter().rev().zip(b.iter().rev()).enumerate();

    match pairs.find(|(_, (a, b))| a.frame.address != b.frame.address || a.code != b.code) {
        Some((count, (a, b))) => count + usize::from(object(a) == object(b)),
        None => a.len().min(b.len()),
    }
}

/// Walks a thread from outside. If it runs meanwhile, the frames that keep changing are guesses.
pub fn walk(
    process: &mut Process,
    language: &'static Language,
    device: &mut Device,
    pid: u32,
    tid: u32,
) -> io::Result<Stack<'static>> {
    let (memory, outside) = (Memory::of(tid)?, device.try_clone()?);
    let (native, pointers) = device.walk_with_pointers(pid, tid)?;
    let first = native.clone();

    let unwound = process.call(move |runtime| {
        let (mut device, mut first) = (outside, Some((first, pointers)));
        let mut attempt = || {
            let walk = || device.walk_with_pointers(pid, tid).ok();
            let (native, pointers) = first.take().or_else(walk)?;
            let mut resume = |from| device.walk_from(pid, tid, from).ok();
            runtime.unwind(&memory, &native, &pointers, &mut resume)
        };
        let start = Instant::now();
        let tries = (0..TRIES).take_while(|&it| it < 2 || start.elapsed() < TIME_FOR_TRIES);
        let mut attempts = tries.filter_map(|_| attempt());
        let (mut last, mut stable) = (attempts.next()?, 0);

        if last.0.iter().all(|it| it.code.is_none()) {
            return Some(last);
        }
        for next in attempts {
            stable = shared(&last.0, &next.0);
            let is_settled = stable == last.0.len() && stable == next.0.len();
            last = next;
            if is_settled {
                break;
            }
        }
        for unwound in last.0.iter_mut().rev().skip(stable) {
            unwound.frame.flags &= !Frame::TRUSTED;
        }
        Some(last)
    });

    Ok(match unwound.and_then(|it| it.ok_or(Unread::Torn)) {
        Ok(unwound) => name(process, language, tid, unwound),
        Err(why) => Stack {
            script: Some(Script {
                language,
                pointers: Vec::new(),
                steps: Err(why),
            }),
            ..native.into()
        },
    })
}
