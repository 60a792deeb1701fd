// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `off-cpu` and `lock`: time asleep, and time waiting for locks.

mod idle;
mod locks;

use std::fmt;

use anyhow::Result;
use ustack_probes::wire::{Scope, SCOPE_COMMAND};
use ustack_probes::{Plan, Recorder};
use ustack_profile::Unit;

use crate::{by_name, objects, Event, Found, Halves, Source, Syntax};
pub use idle::{is_idle, Idle};

pub const OFF_CPU: Syntax = Syntax {
    form: "off-cpu",
    help: "time asleep",
    parse: |text| by_name(text, Waits::Sleeps),
};

pub const LOCK: Syntax = Syntax {
    form: "lock",
    help: "time waiting for kernel locks and futexes",
    parse: |text| by_name(text, Waits::Locks),
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Waits {
    Sleeps,
    Locks,
}

impl fmt::Display for Waits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Sleeps => "off-cpu",
            Self::Locks => "lock",
        })
    }
}

impl Waits {
    /// The programs that end waits, and those that begin them.
    fn programs(self) -> [&'static [&'static str]; 2] {
        match self {
            Self::Sleeps => [&["on_wake"], &["on_sleep"]],
            Self::Locks => [&["on_wake", "on_acquired"], &["on_sleep", "on_contention"]],
        }
    }
}

impl Event for Waits {
    fn unit(&self, _: u32) -> Unit {
        Unit::Nanoseconds
    }

    fn find(&self, _: u32, _: Scope) -> Result<Found> {
        let [ending, beginning] = self.programs();
        let plan = Plan {
            helpers: [beginning, &["adopt_sleeps", "list_open_waits"]].concat(),
            setting: (*self == Self::Locks).into(),
            ..Plan::new(objects!("waits"), ending)
        };

        Ok(Found::new(plan, *self))
    }

    fn keep(&self, stack: &mut Halves) -> bool {
        *self == Self::Sleeps || locks::trim(stack)
    }
}

impl Source for Waits {
    /// What ends a wait is attached before what begins one.
    fn start(&mut self, recorder: &mut Recorder) -> Result<()> {
        for name in self.programs().concat() {
            recorder.attach(name)?;
        }
        match recorder.scope() {
            SCOPE_COMMAND => Ok(()),
            _ => recorder.for_each_task("adopt_sleeps", |_| ()),
        }
    }

    fn list_open_waits(&self, recorder: &Recorder, take: &mut dyn FnMut(&[u8])) -> Result<()> {
        recorder.for_each_task("list_open_waits", take)
    }
}

#[cfg(test)]
mod tests {
    use ustack_profile::{Function, Location};

    use crate::Halves;

    /// Frames are set apart by spaces, and the functions of one frame by commas.
    pub fn halves<'a>(locations: &'a mut Vec<Location>, kernel: &str, user: &str) -> Halves<'a> {
        let mut add = |frame: &str| {
            locations.push(Location {
                functions: frame.split(',').map(Function::named).collect(),
                ..Location::default()
            });
            locations.len() as u32 - 1
        };
        let [kernel, user] = [kernel, user].map(|it| it.split(' ').map(&mut add).collect());

        Halves {
            locations,
            kernel,
            user,
            for_lock: false,
        }
    }
}
