// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What can be recorded.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::{bail, Context, Result};

use super::function::Function;
use super::uprobes::tracefs::MOUNTS as TRACEFS;
use ustack_probes::wire::Scope;
use ustack_symbols::lookup;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Cpu,
    OffCpu,
    Lock,
    Alloc,
    Leak,
    PageFaults,
    Kprobe { function: String },
    Tracepoint { category: String, name: String },
    Uprobe { file: String, function: String },
}

impl Event {
    /// What a shell can complete.
    pub const NAMES: [&str; 8] = [
        "cpu",
        "off-cpu",
        "lock",
        "alloc",
        "leak",
        "page-faults",
        "kprobe:",
        "uprobe:",
    ];

    pub fn is_wait(&self) -> bool {
        matches!(self, Self::OffCpu | Self::Lock)
    }
}

impl FromStr for Event {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        fn pair(text: &str) -> Option<(String, String)> {
            let (first, second) = text.split_once(':')?;
            (!first.is_empty() && !second.is_empty()).then(|| (first.into(), second.into()))
        }

        match (
            text.to_ascii_lowercase().as_str(),
            text.strip_prefix("uprobe:"),
        ) {
            ("cpu", _) => Ok(Self::Cpu),
            ("off-cpu", _) => Ok(Self::OffCpu),
            ("lock", _) => Ok(Self::Lock),
            ("alloc", _) => Ok(Self::Alloc),
            ("leak", _) => Ok(Self::Leak),
            ("page-faults" | "faults", _) => Ok(Self::PageFaults),
            _ if text.starts_with("kprobe:") => pair(text)
                .map(|(_, function)| Self::Kprobe { function })
                .ok_or("a kprobe is written kprobe:FUNCTION"),
            (_, Some(probe)) => pair(probe)
                .map(|(file, function)| Self::Uprobe { file, function })
                .ok_or("a uprobe is written uprobe:FILE:FUNCTION"),
            _ => pair(text)
                .filter(|_| !text.contains('/'))
                .map(|(category, name)| Self::Tracepoint { category, name })
                .ok_or(
                    "unknown event; use cpu, off-cpu, lock, alloc, leak, page-faults, \
                     CATEGORY:TRACEPOINT, kprobe:FUNCTION or uprobe:FILE:FUNCTION",
                ),
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => write!(f, "cpu"),
            Self::OffCpu => write!(f, "off-cpu"),
            Self::Lock => write!(f, "lock"),
            Self::Alloc => write!(f, "alloc"),
            Self::Leak => write!(f, "leak"),
            Self::PageFaults => write!(f, "page-faults"),
            Self::Kprobe { function } => write!(f, "kprobe:{function}"),
            Self::Tracepoint { category, name } => write!(f, "{category}:{name}"),
            Self::Uprobe { file, function } => write!(f, "uprobe:{file}:{function}"),
        }
    }
}

/// An [`Event`] that has been found on this machine.
pub enum Source {
    Timer { frequency: u32 },
    Sleeps,
    Locks,
    Allocators { leaks: bool },
    PageFaults,
    Kprobe { function: String },
    Tracepoint { category: String, name: String },
    Function(Box<Function>),
}

/// The programs that every event needs attached, in that order. Only walked.h has the first,
/// and only deferred.h the last.
const TRACKING: [&str; 5] = [
    "forget_walks",
    "on_free",
    "on_mapping",
    "on_fork",
    "on_stack",
];
const RING_BYTES_PER_CPU: usize = 4 << 20;

impl Source {
    pub fn is_slow(&self) -> bool {
        matches!(self, Self::Timer { frequency: ..100 })
    }

    /// The ring counts twice towards the tool's memory, so a slow timer gets a small one.
    pub fn ring_bytes(&self, cpus: usize) -> usize {
        let per_cpu = RING_BYTES_PER_CPU / if self.is_slow() { 8 } else { 1 };

        (cpus.clamp(1, 32).next_power_of_two() * per_cpu).max(2 * RING_BYTES_PER_CPU)
    }

    /// What ends a wait is attached before what begins one.
    pub fn programs(&self) -> &'static [&'static str] {
        match self {
            Self::Timer { .. } | Self::PageFaults => &["on_timer", "on_hotplug"],
            Self::Sleeps => &["on_wake", "on_sleep"],
            Self::Locks => &["on_wake", "on_acquired", "on_sleep", "on_contention"],
            Self::Allocators { .. } => &["on_allocator", "hold_mapper"],
            Self::Kprobe { .. } => &["on_kprobe"],
            Self::Tracepoint { .. } => &["on_tracepoint"],
            Self::Function(_) => &["on_uprobe"],
        }
    }

    pub fn has_uprobes(&self) -> bool {
        matches!(self, Self::Allocators { .. } | Self::Function(_))
    }

    /// The programs that follow tasks and their mappings, in the order of attaching.
    pub fn tracking(&self, scope: Scope) -> Vec<&'static str> {
        let mut programs = TRACKING.to_vec();

        match scope {
            Scope::Command => programs.push("on_exec"),
            Scope::Cgroup => programs.push("on_move"),
            Scope::Process | Scope::All => {}
        }
        if self.has_uprobes() && scope != Scope::All {
            programs.extend(["check_child", "check_program"]);
            programs.extend((scope == Scope::Cgroup).then_some("check_moved"));
        }
        programs
    }
}

fn find_tracepoint(category: &str, name: &str) -> Result<()> {
    let mut folders = TRACEFS.iter().map(|mount| Path::new(mount).join("events"));
    let events = folders
        .find(|events| events.is_dir())
        .with_context(|| format!("tracepoints need tracefs, mounted at {}", TRACEFS[0]))?;

    if !events.join(category).join(name).join("id").exists() {
        let events = events.display();
        bail!("unknown event {category}:{name}; {events} has this kernel's tracepoints");
    }
    Ok(())
}

impl Event {
    pub fn find(&self, frequency: u32) -> Result<Source> {
        Ok(match self.clone() {
            Self::Cpu => Source::Timer { frequency },
            Self::OffCpu => Source::Sleeps,
            Self::Lock => Source::Locks,
            Self::Alloc => Source::Allocators { leaks: false },
            Self::Leak => Source::Allocators { leaks: true },
            Self::PageFaults => Source::PageFaults,
            Self::Kprobe { function } => Source::Kprobe { function },
            Self::Tracepoint { category, name } => {
                find_tracepoint(&category, &name)?;
                Source::Tracepoint { category, name }
            }
            Self::Uprobe { file, function } => {
                let path = lookup::by_name(file.as_ref())
                    .with_context(|| format!("cannot probe {file}: there is no such file"))?;
                Source::Function(Box::new(Function::find(path, function)?))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_may_have_colons() {
        let (file, function) = ("./shop".into(), "shop::Cart::total".into());

        assert_eq!(
            "uprobe:./shop:shop::Cart::total".parse(),
            Ok(Event::Uprobe { file, function })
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
            assert!(text.parse::<Event>().is_err(), "{text}");
        }
    }
}
