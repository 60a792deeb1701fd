// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The functions of programs that a runtime executes, among the native frames.
//!
//! A runtime is a folder here, with an entry in [`SUPPORTED`], and one in `bpf/runtimes/`. Both read
//! a thread's frames: the BPF programs at each sample, and this one for a thread that is walked from
//! outside. It is an [`Interpreter`], whose frames go among the module's, or a [`Compiler`], whose
//! generated code has frames of its own. The rest is shared.

mod described;
mod file;
mod generated;
mod java;
mod memory;
mod outside;
mod perf_maps;
mod python;
mod recording;
mod script;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use file::Exports;
pub use file::RuntimeFile;
use generated::{Processes, Unwinder};
use memory::{Lent, Memory};
use outside::Outside;
pub use recording::Recording;
pub use script::Stack;
use script::{Routine, Script, Step, Unread};
use ustack_probes::device::Device;
use ustack_probes::Cut;
use ustack_process::{MappedFile, PerFile, Space};
use ustack_profile::text;
use ustack_profile::{Language, Location, ScriptFunction};
use ustack_symbols::{Code, Place};

/// A runtime that ustack can read.
struct Support {
    language: &'static Language,
    /// Its number in `bpf/runtimes/wire.h`.
    number: u32,
    /// Looks for the runtime in a file.
    recognise: fn(&Exports) -> Option<Recognised>,
    /// Reads a record of the BPF programs that describes a routine.
    decode: fn(&[u8]) -> Option<Routine>,
}

static SUPPORTED: &[Support] = &[python::SUPPORT, java::SUPPORT];

struct Recognised {
    /// The addresses of an interpreter's function that executes scripts.
    evaluator: Option<std::ops::Range<u64>>,
    /// Or else the name of a version that is not supported.
    runtime: Result<Runtime, String>,
}

/// One build of a runtime.
enum Runtime {
    Interpreter(Box<dyn Interpreter>),
    Compiler(Box<dyn Compiler>),
}

trait Compiler {
    /// What its BPF functions need to know, once an [`Unwinder`] has learnt that.
    fn layout(&self) -> Option<Vec<u64>>;

    /// Like [`Interpreter::reader`].
    fn unwinder(&self, bias: u64) -> Box<dyn Unwinder>;
}

trait Interpreter {
    /// What its BPF functions need to know.
    fn layout(&self) -> Vec<u64>;

    /// For a process that has loaded it `bias` bytes above the addresses that it was linked at.
    fn reader(&self, bias: u64) -> Box<dyn Reader>;
}

/// Reads the threads of one process.
trait Reader: Send {
    /// `None` if they are torn. `tid` is the ID that the thread knows itself by.
    fn steps(&mut self, memory: &Memory, tid: u32) -> Option<Vec<Step>>;
}

/// What `record` and `dump` know of runtimes. The default leaves all stacks native.
#[derive(Default)]
pub struct Runtimes {
    /// Applies to stacks with their scripts' frames. `None` if there are to be no such frames.
    cut: Option<Cut>,
    recording: Option<Recording>,
    /// The runtime in each file that has been looked at.
    files: PerFile<Option<Rc<RuntimeFile>>>,
    outside: Outside,
    compilers: Processes,
    /// The compilers' files that wait for a process to tell their layout.
    waiting: Vec<Weak<RuntimeFile>>,
    /// The samples that lack their script's frames, by language and reason.
    unread: BTreeMap<&'static str, BTreeMap<String, u64>>,
    /// The samples with a function that was freed before its name was read.
    unloaded: u64,
}

impl Runtimes {
    /// Without a `cut`, all stacks stay native.
    pub fn new(cut: Option<Cut>, recording: Option<Recording>) -> Self {
        Self {
            cut,
            recording,
            ..Self::default()
        }
    }

    /// The runtime in a file. The first look at one tells the BPF programs of it.
    pub fn look_at(&mut self, mapped: &Arc<MappedFile>) -> Option<Rc<RuntimeFile>> {
        self.cut?;
        if self.files.get(mapped).is_none() {
            let file = mapped.open().ok()?;
            let mut found = RuntimeFile::recognise(&file, mapped.path()).map(Rc::new);

            if let (Some(recording), Some(found)) = (&mut self.recording, &mut found) {
                self.files.sweep();
                match (recording.known(&file), &found.runtime) {
                    (Some(known), _) => *found = known,
                    (_, Ok(Runtime::Interpreter(it))) => {
                        recording.describe(&file, found, &it.layout());
                    }
                    (_, Ok(Runtime::Compiler(_))) => self.waiting.push(Rc::downgrade(found)),
                    (_, Err(_)) => {}
                }
            }
            self.files.insert(mapped, found);
        }
        self.files.get(mapped)?.clone()
    }

    /// The runtime of a process, its file, and the address of its first page of code.
    pub fn look_in<'a>(
        &mut self,
        space: &'a Space,
    ) -> Option<(Rc<RuntimeFile>, &'a Arc<MappedFile>, u64)> {
        let mut files = space.files();

        files.find_map(|(range, file)| Some((self.look_at(file)?, file, range.start)))
    }

    /// Tells the BPF programs of a compiler, if process `pid` is the first to show its layout.
    pub fn ask(&mut self, space: &Space, pid: u32) -> Option<()> {
        (self.waiting).retain(|file| file.upgrade().is_some_and(|it| !it.is_described.get()));
        let (found, mapped, start) = (!self.waiting.is_empty()).then(|| self.look_in(space))??;
        let (Ok(Runtime::Compiler(runtime)), false) = (&found.runtime, found.is_described.get())
        else {
            return None;
        };
        let memory = Memory::of(pid).ok()?;
        let mut process = Lent::Here(runtime.unwinder(found.bias(start)));
        let is_stuck = process.call(move |it| it.learn_layout(&memory)).is_err();
        // Each further try would hold the recording up as long.
        found.is_described.set(is_stuck);

        let (layout, file) = (runtime.layout()?, mapped.open().ok()?);
        self.recording.as_mut()?.describe(&file, &found, &layout);
        Some(())
    }

    /// Takes in a record of the BPF programs. If it is a stack, gives that and its cookie.
    pub fn take(&mut self, record: &[u8]) -> Option<(u64, Stack)> {
        self.recording.as_mut()?.take(record)
    }

    /// The stack of thread `tid` of process `pid`, now, with its script's frames if it has any.
    pub fn walk(
        &mut self,
        device: &mut Device,
        space: &Space,
        pid: u32,
        tid: u32,
    ) -> io::Result<Stack> {
        let Some((file, _, start)) = self.look_in(space) else {
            return device.walk(pid, tid).map(Stack::from);
        };
        match &file.runtime {
            Ok(Runtime::Interpreter(it)) => {
                self.outside.walk(device, &file, &**it, start, pid, tid)
            }
            Ok(Runtime::Compiler(it)) => {
                let process = self
                    .compilers
                    .get(pid.into(), || it.unwinder(file.bias(start)));
                generated::walk(process, file.language, device, pid, tid)
            }
            Err(_) => device.walk(pid, tid).map(Stack::from),
        }
    }

    /// Puts the script's frames of `stack` among `places`, which are those of its native frames.
    ///
    /// Gives the stack that has a frame for each of the new places.
    pub fn weave<'a>(
        &mut self,
        space: &Space,
        stack: &'a Stack,
        places: &mut Vec<Place>,
        samples: u64,
    ) -> Cow<'a, Stack> {
        let Some(cut) = self.cut else {
            return Cow::Borrowed(stack);
        };
        // The innermost frame may be about to start its script's frame, or done with it.
        let evaluating = places.iter().skip(1).find_map(|place| match &place.code {
            Code::File(file) => self.look_at(file).filter(|it| it.evaluates(place.offset)),
            _ => None,
        });

        let Some(script) = &stack.script else {
            let has_generated = places
                .iter()
                .any(|it| matches!(it.code, Code::Generated(_)));
            let compiler = has_generated.then(|| self.look_in(space)).flatten();
            let compiler = compiler.map(|it| it.0).filter(|it| it.is_compiler());

            if let Some(file) = evaluating.or(compiler) {
                let why = file.refusal().unwrap_or(Unread::TooEarly.reason());
                self.count(file.language, why, samples);
            }
            return Cow::Borrowed(stack);
        };
        let holds_runtime = |file: &_| self.files.get(file).is_some_and(Option::is_some);
        let (woven, result) = script.weave(stack, places, cut, evaluating.is_some(), holds_runtime);
        if let Err(why) = result {
            self.count(script.language, why.reason(), samples);
        } else if script.has_unloaded() {
            self.unloaded += samples;
        }
        Cow::Owned(woven)
    }

    fn count(&mut self, language: &Language, why: &str, samples: u64) {
        let reasons = self.unread.entry(language.name).or_default();

        *reasons.entry(why.into()).or_default() += samples;
    }

    /// Lines that tell which frames the stacks since the last call lack, and what would help.
    pub fn take_notes<'a>(
        &mut self,
        stacks: impl Iterator<Item = &'a [Rc<Location>]>,
    ) -> Vec<String> {
        let line = |(language, reasons): (_, BTreeMap<_, _>)| {
            let parts = reasons
                .iter()
                .map(|(why, count)| format!("{count} ({why})"));

            format!("no {language} frames: {}", Vec::from_iter(parts).join(", "))
        };

        // By the next period a process ID may be another program's.
        (self.outside, self.compilers) = Default::default();
        let unread = std::mem::take(&mut self.unread);
        let hints = self.cut.map(|_| perf_maps::hints(stacks));
        let unloaded = match std::mem::take(&mut self.unloaded) {
            0 => None,
            samples => Some(format!(
                "methods were unloaded before their names were read, in {}",
                text::count(samples, "sample")
            )),
        };
        let lines = unread.into_iter().map(line).chain(unloaded);
        lines.chain(hints.into_iter().flatten()).collect()
    }
}
