// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A finished recording, with names: what every format is written from.

mod end;
mod script;
pub mod text;

use std::borrow::Cow;
use std::ops::AddAssign;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

pub use end::End;
use script::short_path;
pub use script::{Language, ScriptFunction};

/// A program or a library.
#[derive(Debug, Default)]
pub struct Binary {
    pub path: String,
    pub build_id: String,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    /// The file and the line.
    pub source: Option<(String, u32)>,
}

impl Function {
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            source: None,
        }
    }
}

/// An index into [`Profile::locations`].
pub type LocationId = u32;

/// One frame.
#[derive(Clone, Debug, Default)]
pub struct Location {
    /// The function that the code is from, and then those that it was inlined into. Frames
    /// share the list only if they differ in nothing but `offset` and `guessed`.
    pub functions: Arc<[Function]>,
    pub binary: Option<Arc<Binary>>,
    /// Where in the binary's file.
    pub offset: u64,
    pub in_kernel: bool,
    pub guessed: bool,
    /// Of a script's frame.
    pub language: Option<&'static Language>,
    /// Its function has only a label, such as the file and an address.
    pub unnamed: bool,
}

impl Location {
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            functions: [Function::named(name)].into(),
            ..Self::default()
        }
    }

    /// How one of its functions is shown.
    pub fn label<'a>(&self, function: &'a Function) -> Cow<'a, str> {
        if self.guessed {
            format!("? {}", function.name).into()
        } else {
            function.name.as_str().into()
        }
    }

    /// The same in a format that has only names. That of a script's function seldom tells enough.
    pub fn caption<'a>(&self, function: &'a Function) -> Cow<'a, str> {
        let label = self.label(function);

        match (self.language, &function.source) {
            (Some(_), Some((path, 0))) => format!("{label} ({})", short_path(path)).into(),
            (Some(_), Some((path, line))) => {
                format!("{label} ({}:{line})", short_path(path)).into()
            }
            _ => label,
        }
    }
}

/// What lies beyond a stack's last frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Ending {
    Walked(End),
    /// A thread that never runs in user space.
    KernelOnly,
    /// The module gave no cookie, as for a task that is exiting.
    Refused,
    /// The user stack did not reach the tool.
    Lost,
}

impl Ending {
    /// The frame that stands for what is missing.
    pub fn label(self) -> Option<String> {
        match self {
            Self::Walked(end) => end.reason().map(|reason| format!("[cut: {reason}]")),
            Self::KernelOnly => None,
            Self::Refused => Some("[no user stack]".into()),
            Self::Lost => Some("[user stack lost]".into()),
        }
    }
}

/// How often a stack was seen, and the nanoseconds or hits that this stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub samples: u64,
    pub weight: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.weight = self.weight.saturating_add(other.weight);
    }
}

/// One sample, or the beginning of one wait.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// Nanoseconds on the monotonic clock.
    pub time: u64,
    pub weight: u64,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Cgroup {
    /// From the machine's root cgroup.
    pub path: String,
    pub container: Option<String>,
}

/// Whose stack it is.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    /// Both are 0 for a process outside our PID namespace.
    pub pid: u32,
    pub tid: u32,
    pub program: Option<Arc<str>>,
    pub cgroup: Option<Arc<Cgroup>>,
}

/// What a recording keeps beyond the sum for each stack. Each takes memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    #[default]
    Sums,
    Origins,
    /// And origins.
    Moments,
}

#[derive(Clone, Debug)]
pub struct Stack {
    pub thread: Arc<str>,
    /// Innermost first: the kernel's, the program's, and the label of `ending`.
    pub locations: Vec<LocationId>,
    pub ending: Ending,
    pub tally: Tally,
    /// These two are empty unless the [`Detail`] asks for them.
    pub origin: Option<Arc<Origin>>,
    pub moments: Vec<Moment>,
}

/// What a weight measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Samples of a timer with this period.
    Ticks(Duration),
    Nanoseconds,
    Hits,
    Bytes,
}

impl Unit {
    /// The unit's name in pprof and OTLP, and how many of it a weight of 1 stands for.
    pub fn scale(self) -> (&'static str, u64) {
        match self {
            Self::Ticks(period) => ("nanoseconds", period.as_nanos() as u64),
            Self::Nanoseconds => ("nanoseconds", 1),
            Self::Hits => ("count", 1),
            Self::Bytes => ("bytes", 1),
        }
    }
}

#[derive(Debug)]
pub struct Profile {
    pub event: String,
    pub target: String,
    /// That of the recorded process, or else the one with the most samples.
    pub program: Option<Binary>,
    pub unit: Unit,
    pub start: SystemTime,
    /// The start on the monotonic clock.
    pub clock: Duration,
    pub duration: Duration,
    /// The frames that the stacks share.
    pub locations: Vec<Location>,
    pub stacks: Vec<Stack>,
}

impl Profile {
    pub fn location(&self, id: LocationId) -> &Location {
        &self.locations[id as usize]
    }

    /// The frames of one of its stacks, innermost first.
    pub fn frames<'a>(&'a self, stack: &'a Stack) -> impl DoubleEndedIterator<Item = &'a Location> {
        stack.locations.iter().map(|&id| self.location(id))
    }

    /// Of all its stacks.
    pub fn weight(&self) -> u64 {
        let weights = self.stacks.iter().map(|stack| stack.tally.weight);

        weights.fold(0, u64::saturating_add)
    }
}
