// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What can be recorded.
//!
//! An event is a folder here, with its BPF programs beside its Rust, and a line in [`EVENTS`].

mod allocators;
mod function;
mod hits;
mod timers;
mod uprobes;
mod waits;

use std::fmt::Display;
use std::sync::Arc;

use anyhow::Result;
use ustack_probes::wire::Scope;
use ustack_probes::{Plan, Recorder};
use ustack_process::MappedFile;
use ustack_profile::{text, Location, LocationId, Unit};

pub use allocators::Heap;
pub use uprobes::{guard, GUARD_NAME};
pub use waits::{is_idle, Idle};

/// In the order of `--help`. A text is offered to the last one first.
pub const EVENTS: &[Syntax] = &[
    timers::CPU,
    waits::OFF_CPU,
    waits::LOCK,
    allocators::ALLOC,
    allocators::LEAK,
    timers::PAGE_FAULTS,
    hits::TRACEPOINT,
    hits::KPROBE,
    function::UPROBE,
];

/// The two builds of a folder's `NAME.bpf.c`, for [`Plan::new`].
macro_rules! objects {
    ($name:literal) => {
        [
            ustack_probes::compiled!($name),
            ustack_probes::compiled!($name, "-walked"),
        ]
    };
}
use objects;

/// `None` if a text is not this kind of event, and an error if it is half of one.
type Parsed = Option<Result<Arc<dyn Event>, &'static str>>;

/// How a user names an event.
pub struct Syntax {
    /// The parts that the user fills in are in capitals.
    pub form: &'static str,
    pub help: &'static str,
    parse: fn(&str) -> Parsed,
}

/// An event that a user has named. It shows as its name in profiles.
pub trait Event: Display + Send + Sync {
    /// `frequency` is that of `-F`.
    fn unit(&self, frequency: u32) -> Unit;

    /// Finds what the event needs on this machine.
    fn find(&self, frequency: u32, scope: Scope) -> Result<Found>;

    /// What to tell a user for whom the kernel has skipped some of it.
    fn advice_on_skips(&self) -> Option<String> {
        None
    }

    /// Trims a named stack, and tells whether it belongs in the profile.
    fn keep(&self, _stack: &mut Halves) -> bool {
        true
    }
}

/// Makes an event's [`Source`] once its programs are loaded, and before any is attached.
///
/// The number is the ID of the thread that reads the ring.
pub type Prepare = Box<dyn FnOnce(&Recorder, u32) -> Result<Box<dyn Source>>>;

/// What to load for an event, and what to do then.
pub struct Found {
    pub plan: Plan,
    pub prepare: Prepare,
}

impl Found {
    fn new(plan: Plan, source: impl Source + 'static) -> Self {
        Self {
            plan,
            prepare: Box::new(|_, _| Ok(Box::new(source))),
        }
    }
}

/// A number of things that were missed, and the summary's words for them.
pub type Loss = (u64, String);

/// An event while it is recorded. Its methods may wait, since the ring is read on another thread.
pub trait Source {
    /// Starts to take samples. The processes that are there have been taken in.
    fn start(&mut self, recorder: &mut Recorder) -> Result<()>;

    /// Takes in a file that a followed process maps.
    fn follow(&mut self, _file: &MappedFile) {}

    /// Does what is urgent. It is called often, and at once when its programs call for attention.
    fn attend(&mut self, _recorder: &Recorder) {}

    /// Does what is not urgent, given how many `processes` there are and what they have `mapped`.
    ///
    /// All records from before the call have been acted on.
    fn tidy(&mut self, _processes: usize, _mapped: &mut dyn Iterator<Item = &MappedFile>) {}

    /// Passes on a record for each wait that is still open as a period ends.
    fn list_open_waits(&self, _recorder: &Recorder, _take: &mut dyn FnMut(&[u8])) -> Result<()> {
        Ok(())
    }

    /// Sampling has stopped, in that many `processes`.
    fn stop(&mut self, _processes: usize) {}

    /// What was missed since the last call.
    fn take_losses(&mut self) -> Vec<Loss> {
        Vec::new()
    }
}

/// A named stack in its two parts, each innermost first.
pub struct Halves<'a> {
    /// What the IDs refer to. [`Event::keep`] may add to it.
    pub locations: &'a mut Vec<Location>,
    pub kernel: Vec<LocationId>,
    pub user: Vec<LocationId>,
    /// The BPF program knew that it is a wait for a lock.
    pub for_lock: bool,
}

/// For an event that has no parameters.
fn by_name(text: &str, event: impl Event + 'static) -> Parsed {
    (text.eq_ignore_ascii_case(&event.to_string())).then(|| Ok(Arc::new(event) as _))
}

/// The words on both sides of the first colon, unless one is missing.
fn pair(text: &str) -> Option<(String, String)> {
    let (first, second) = text.split_once(':')?;

    (!first.is_empty() && !second.is_empty()).then(|| (first.into(), second.into()))
}

/// The event that a user has typed.
pub fn parse(text: &str) -> Result<Arc<dyn Event>, String> {
    match EVENTS.iter().rev().find_map(|syntax| (syntax.parse)(text)) {
        Some(parsed) => parsed.map_err(String::from),
        None => {
            let forms = text::alternatives(EVENTS.iter().map(|it| it.form));
            Err(format!("unknown event; use {forms}"))
        }
    }
}

/// The beginnings of events that a shell can complete.
pub fn completions() -> impl Iterator<Item = &'static str> {
    let fixed_part = |it: &Syntax| it.form.split(char::is_uppercase).next();

    EVENTS
        .iter()
        .filter_map(fixed_part)
        .filter(|it| !it.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_may_have_colons() {
        let text = "uprobe:./shop:shop::Cart::total";

        assert_eq!(parse(text).unwrap().to_string(), text);
        assert_eq!(
            pair("./shop:shop::Cart::total").unwrap().1,
            "shop::Cart::total"
        );
    }

    #[test]
    fn half_an_event_is_refused() {
        for text in [
            "",
            "cycles",
            "sched:",
            ":x",
            "kprobe:",
            "uprobe:ls",
            "uprobe::f",
            "../a:b",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
