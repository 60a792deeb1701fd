// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The functions of programs that a runtime executes, among the native frames.
//!
//! A runtime is a folder here that implements `Runtime`, and an entry in `SUPPORTED`. The folder
//! reads a thread's frames in two ways: its BPF program at each sample, and its Rust for a thread
//! that is walked from outside. `bpf/` and the other files here are shared.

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

use std::collections::BTreeMap;
use std::io;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use file::Exports;
pub use file::RuntimeFile;
use generated::{Generated, Processes, Resume, Unwound};
use memory::{Lent, Memory};
use outside::Outside;
pub use perf_maps::hints;
pub use recording::Recording;
use script::{Routine, Script, Step, Unread};
pub use script::{Stack, Woven};
use ustack_probes::bpf::Compiled;
use ustack_probes::device::Device;
use ustack_probes::{generated_types, End, SentStack, UserStack};
use ustack_process::{MappedFile, PerFile, Space};
use ustack_profile::{text, Language, ScriptFunction};
use ustack_symbols::{Code, PlaceId, Places};

generated_types!(mod wire = "bpf");

/// The index of each is the slot of its BPF program.
const SUPPORTED: &[Support] = &[python::SUPPORT, java::SUPPORT];
const _: () = assert!(SUPPORTED.len() <= ustack_probes::wire::NR_RUNTIME_SLOTS as usize);

/// A runtime that ustack can read.
struct Support {
    language: &'static Language,
    /// What users type to run it, without a version.
    command: &'static str,
    program: &'static Compiled,
    /// Looks for the runtime in a file.
    recognise: fn(&Exports) -> Option<Recognised>,
    /// Reads a record of its program that describes a routine.
    decode: fn(&[u8]) -> Option<Routine>,
}

struct Recognised {
    /// The addresses of the function that interprets scripts, if its frames have markers.
    evaluator: Option<std::ops::Range<u64>>,
    /// Or else the name of a version that is not supported.
    runtime: Result<Box<dyn Runtime>, String>,
}

/// One build of a runtime, or one process that runs it.
///
/// A runtime that keeps a list of its frames has [`Self::steps`]. One that generates code, whose
/// frames the module can only guess at, has [`Self::unwind`] and [`Self::calls`]. Each gives `None`
/// if what it needs is torn or unreadable.
trait Runtime: Send {
    /// For a process that has loaded it `bias` bytes above the addresses that it was linked at.
    fn for_process(&self, bias: u64) -> Box<dyn Runtime>;

    /// What its BPF program needs to know. Some builds tell that only in a process's `memory`.
    fn layout(&self, memory: Option<&Memory>) -> Option<Vec<u8>>;

    /// The calls and markers of a thread. `tid` is the ID that the thread knows itself by.
    fn steps(&mut self, _memory: &Memory, _tid: u32) -> Option<Vec<Step>> {
        None
    }

    /// The whole stack of which the module has given `native` and its stack `pointers`.
    fn unwind(
        &self,
        _memory: &Memory,
        _native: &UserStack,
        _pointers: &[u64],
        _resume: &mut Resume,
    ) -> Option<(Vec<Unwound>, End)> {
        None
    }

    /// The calls of one frame of generated code, innermost first. Without `memory` it knows only
    /// what it has read before.
    fn calls(&mut self, _memory: Option<&Memory>, _code: &Generated) -> Option<Vec<Step>> {
        None
    }
}

/// A process's runtime, which reads its memory on a thread that may hang.
type Process = Lent<Box<dyn Runtime>>;

/// What `record` and `dump` know of runtimes. The default leaves all stacks native.
#[derive(Default)]
pub struct Runtimes {
    is_enabled: bool,
    recording: Option<Recording>,
    /// The runtime in each file that has been looked at.
    files: PerFile<Option<Rc<RuntimeFile>>>,
    /// Some file has a runtime, or could not be looked at.
    may_have_any: bool,
    outside: Outside,
    compilers: Processes,
    /// The files that wait for a process to tell their layout.
    waiting: Vec<Weak<RuntimeFile>>,
    /// The samples that lack their script's frames, by language and reason.
    unread: BTreeMap<&'static str, BTreeMap<String, u64>>,
    /// The samples with a function that was freed before its name was read.
    unloaded: u64,
}

impl Runtimes {
    /// Without a `recording`, it can only [walk](Self::walk) threads.
    pub fn new(recording: Option<Recording>) -> Self {
        Self {
            is_enabled: true,
            recording,
            ..Self::default()
        }
    }

    /// Loads the program of each runtime that a `command` line names, so that it is ready in time.
    pub fn expect(&mut self, command: &str) {
        for word in command.split_whitespace() {
            let name = word.rsplit('/').next().unwrap_or(word);
            let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
            let slot = SUPPORTED.iter().position(|it| it.command == name);

            if let Some((recording, slot)) = self.recording.as_mut().zip(slot) {
                recording.load(slot);
            }
        }
    }

    /// The runtime in a file. The first look at one tells the BPF programs of it.
    pub fn look_at(&mut self, mapped: &Arc<MappedFile>) -> Option<Rc<RuntimeFile>> {
        self.is_enabled.then_some(())?;
        match self.files.get(mapped) {
            Some(known) => known.clone(),
            None => self.recognise(mapped),
        }
    }

    fn recognise(&mut self, mapped: &Arc<MappedFile>) -> Option<Rc<RuntimeFile>> {
        let had_any = std::mem::replace(&mut self.may_have_any, true);
        let file = mapped.open().ok()?;
        let mut found = RuntimeFile::recognise(&file, mapped.path()).map(Rc::new);

        self.may_have_any = had_any || found.is_some();
        if let (Some(recording), Some(found)) = (&mut self.recording, &mut found) {
            self.files.sweep();
            match (recording.known(&file), &found.runtime) {
                (Some(known), _) => *found = known,
                (_, Ok(runtime)) => match (recording.load(found.slot), runtime.layout(None)) {
                    (true, Some(layout)) => recording.describe(&file, found, &layout),
                    (true, None) => self.waiting.push(Rc::downgrade(found)),
                    (false, _) => {}
                },
                (_, Err(_)) => {}
            }
        }
        self.files.insert(mapped, found.clone());
        found
    }

    /// The runtime of a process, its file, and the address of its first page of code.
    pub fn look_in<'a>(
        &mut self,
        space: &'a Space,
    ) -> Option<(Rc<RuntimeFile>, &'a Arc<MappedFile>, u64)> {
        let mut files = space.files();

        files.find_map(|(range, file)| Some((self.look_at(file)?, file, range.start)))
    }

    /// Tells the BPF programs of a runtime, if process `pid` is the first to show its layout.
    pub fn ask(&mut self, space: &Space, pid: u32) -> Option<()> {
        (self.waiting).retain(|file| file.upgrade().is_some_and(|it| !it.is_described.get()));
        let (found, mapped, start) = (!self.waiting.is_empty()).then(|| self.look_in(space))??;
        let (Ok(runtime), false) = (&found.runtime, found.is_described.get()) else {
            return None;
        };
        let memory = Memory::of(pid).ok()?;
        let mut process = Lent::Here(runtime.for_process(found.bias(start)));
        let layout = process.call(move |it| it.layout(Some(&memory)));
        // Each further try would hold the recording up as long.
        found.is_described.set(layout.is_err());

        let (layout, file) = (layout.ok()??, mapped.open().ok()?);
        self.recording.as_mut()?.describe(&file, &found, &layout);
        Some(())
    }

    /// Takes in a routine that a runtime's program has `described`.
    pub fn add_routine(&mut self, head: &ustack_probes::wire::Routine, described: &[u8]) {
        if let Some(recording) = &mut self.recording {
            recording.add_routine(head, described);
        }
    }

    /// The stack that process `pid` has `sent`, with its script's frames if it has any.
    pub fn decode<'a>(&mut self, sent: &'a SentStack, pid: u32) -> Stack<'a> {
        let decoded = self.recording.as_mut().and_then(|it| it.decode(sent, pid));

        decoded.unwrap_or_else(|| Stack::native(sent.frames(), sent.end))
    }

    /// The stack of thread `tid` of process `pid`, now, with its script's frames if it has any.
    pub fn walk(
        &mut self,
        device: &mut Device,
        space: &Space,
        pid: u32,
        tid: u32,
    ) -> io::Result<Stack<'static>> {
        let Some((file, _, start)) = self.look_in(space) else {
            return device.walk(pid, tid).map(Stack::from);
        };
        match &file.runtime {
            Ok(it) if !file.generates_code() => {
                self.outside.walk(device, &file, &**it, start, pid, tid)
            }
            Ok(it) => {
                let process = self
                    .compilers
                    .get(pid.into(), || it.for_process(file.bias(start)));
                generated::walk(process, file.language, device, pid, tid)
            }
            Err(_) => device.walk(pid, tid).map(Stack::from),
        }
    }

    /// The runtime whose evaluator is among the `ids`.
    fn evaluating(&mut self, places: &Places, ids: &[PlaceId]) -> Option<Rc<RuntimeFile>> {
        let mut last = (None, None);

        ids.iter().find_map(|&id| {
            let place = &places[id];
            let Code::File(file) = &place.code else {
                return None;
            };
            if last.0 != Some(Arc::as_ptr(file)) {
                last = (Some(Arc::as_ptr(file)), self.look_at(file));
            }
            last.1
                .as_ref()
                .filter(|it| it.evaluates(place.offset))
                .cloned()
        })
    }

    /// Puts the script's frames of `stack` among `ids`, which are the places of its native frames.
    ///
    /// If it cannot, it notes that so many `samples` lack them. The files of `space` must have been
    /// [looked at](Self::look_in).
    pub fn weave(
        &mut self,
        space: &Space,
        stack: &Stack,
        places: &mut Places,
        ids: Vec<PlaceId>,
        samples: u64,
    ) -> Woven {
        if !self.may_have_any && stack.script.is_none() {
            return Woven::native(ids, stack.end);
        }
        // The innermost frame may be about to start its script's frame, or done with it.
        let evaluating = self.evaluating(places, ids.get(1..).unwrap_or_default());

        let Some(script) = &stack.script else {
            let is_generated = |&id: &PlaceId| matches!(places[id].code, Code::Generated(_));
            let compiler = ids
                .iter()
                .any(is_generated)
                .then(|| self.look_in(space))
                .flatten();
            let compiler = compiler.map(|it| it.0).filter(|it| it.generates_code());

            if let Some(file) = evaluating.or(compiler) {
                let why = file.refusal().unwrap_or(Unread::TooEarly.reason());
                self.count(file.language, why, samples);
            }
            return Woven::native(ids, stack.end);
        };
        let holds_runtime = |file: &_| self.files.get(file).is_some_and(Option::is_some);

        match script.weave(places, &ids, stack.end, evaluating.is_some(), holds_runtime) {
            Ok(woven) => {
                self.unloaded += samples * u64::from(script.has_unloaded());
                woven
            }
            Err(why) => {
                self.count(script.language, why.reason(), samples);
                Woven::native(ids, stack.end)
            }
        }
    }

    fn count(&mut self, language: &Language, why: &str, samples: u64) {
        let reasons = self.unread.entry(language.name).or_default();

        *reasons.entry(why.into()).or_default() += samples;
    }

    /// Lines that tell which frames the stacks since the last call lack.
    pub fn take_notes(&mut self) -> Vec<String> {
        let line = |(language, reasons): (_, BTreeMap<_, _>)| {
            let parts = reasons
                .iter()
                .map(|(why, count)| format!("{count} ({why})"));

            format!("no {language} frames: {}", Vec::from_iter(parts).join(", "))
        };

        // By the next period a process ID may be another program's.
        (self.outside, self.compilers) = Default::default();
        let unread = std::mem::take(&mut self.unread);
        let unloaded = match std::mem::take(&mut self.unloaded) {
            0 => None,
            samples => Some(format!(
                "methods were unloaded before their names were read, in {}",
                text::count(samples, "sample")
            )),
        };
        unread.into_iter().map(line).chain(unloaded).collect()
    }
}
