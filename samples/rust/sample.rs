// SPDX-License-Identifier: GPL-2.0

//! A tracer that is driven through debugfs. `Documentation/samples.rst` says how.

mod files;
mod recorder;
mod ring;
mod trigger;

use core::borrow::Borrow;

use files::{
    Directory,
    File, //
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        Arc,
        Mutex, //
    },
    uaccess::UserSliceWriter, //
};
use recorder::Recorder;
use trigger::{
    Source,
    Trigger, //
};
use ustack::{
    Options,
    Registration, //
};

module! {
    type: Sample,
    name: "ustack_sample",
    authors: ["The ustack developers"],
    description: "Sample tracer that records user stacks in debugfs",
    license: "GPL",
    params: {
        buffer_kb: u32 {
            default: 4096,
            description: "Room for unread records, in KiB (1 to 1048576)",
        },
        frequency: u32 {
            default: 99,
            description: "The timer trigger's interrupts a second (1 to 10000)",
        },
        max_stack: u32 {
            default: 0,
            description: "The most frames to record, or 0 for all",
        },
        stack_skip: u32 {
            default: 0,
            description: "How many innermost frames to leave out",
        },
    },
}

type Tracer = Arc<Registration<Recorder>>;

/// The process to trace, or 0.
struct PidFile(Tracer);

impl File for PidFile {
    const NAME: &CStr = c"pid";
    const MODE: u16 = 0o600;

    fn read(&self, to: &mut UserSliceWriter, offset: &mut i64) -> Result<usize> {
        files::show(fmt!("{}\n", self.0.process()), to, offset)
    }

    fn write(&self, word: &str) -> Result {
        let process = match word.parse() {
            Ok(0) => 0,
            Ok(pid @ 1..) => trigger::process_of(pid)?,
            _ => return Err(EINVAL),
        };
        self.0.set_process(process);
        Ok(())
    }
}

/// What makes the tracer request a stack.
struct TriggerFile(Pin<KBox<Mutex<Source>>>);

impl File for TriggerFile {
    const NAME: &CStr = c"trigger";
    const MODE: u16 = 0o600;

    fn read(&self, to: &mut UserSliceWriter, offset: &mut i64) -> Result<usize> {
        let trigger = self.0.lock().trigger();
        files::show(fmt!("{}\n", trigger.name()), to, offset)
    }

    fn write(&self, word: &str) -> Result {
        let trigger = Trigger::named(word).ok_or(EINVAL)?;
        self.0.lock().switch_to(trigger)
    }
}

/// The records. Reading takes them out of the buffer.
struct RecordsFile(Tracer);

impl File for RecordsFile {
    const NAME: &CStr = c"records";

    fn read(&self, to: &mut UserSliceWriter, _offset: &mut i64) -> Result<usize> {
        self.0.records().drain(to)
    }
}

/// How many records found no room.
struct DroppedFile(Tracer);

impl File for DroppedFile {
    const NAME: &CStr = c"dropped";

    fn read(&self, to: &mut UserSliceWriter, offset: &mut i64) -> Result<usize> {
        files::show(fmt!("{}\n", self.0.dropped()), to, offset)
    }
}

/// The files own everything else. The last of them to go drops the registration, which cancels it.
struct Sample {
    _files: Directory,
}

/// A parameter's value, whether the kernel lends it or copies it.
fn number(value: impl Borrow<u32>) -> u32 {
    *value.borrow()
}

impl kernel::Module for Sample {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let buffer_kb = number(module_parameters::buffer_kb.value());
        let frequency = number(module_parameters::frequency.value());
        if !(1..=1 << 20).contains(&buffer_kb) || !(1..=10_000).contains(&frequency) {
            pr_err!("buffer_kb must be 1 to 1048576, and frequency 1 to 10000\n");
            return Err(EINVAL);
        }

        let options = Options::new()
            .max_stack(number(module_parameters::max_stack.value()))
            .stack_skip(number(module_parameters::stack_skip.value()));
        let recorder = Recorder::new(buffer_kb as usize * 1024);
        let tracer = Arc::pin_init(Registration::try_new(recorder, options), GFP_KERNEL)?;
        // SAFETY: A module is initialized once, and nothing else makes a `Source`.
        let source = unsafe { Source::new(tracer.clone(), frequency) };
        let source = KBox::pin_init(new_mutex!(source), GFP_KERNEL)?;

        let mut files = Directory::new(c"ustack_sample")?;
        files.add(PidFile(tracer.clone()))?;
        files.add(TriggerFile(source))?;
        files.add(RecordsFile(tracer.clone()))?;
        files.add(DroppedFile(tracer))?;
        Ok(Self { _files: files })
    }
}
