// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `alloc` and `leak`: the blocks that `malloc`, `new` and their like give.

mod examined;
mod files;
mod heap;
mod sites;

use std::fmt;

use anyhow::Result;
use ustack_probes::wire::Scope;
use ustack_probes::{generated_types, Recorder};
use ustack_process::MappedFile;
use ustack_profile::Unit;

use crate::uprobes::Uprobes;
use crate::{by_name, objects, Event, Found, Loss, Source, Syntax};
use files::Allocators;
pub use heap::Heap;

generated_types!(mod wire = "allocators");

pub const ALLOC: Syntax = Syntax {
    form: "alloc",
    help: "bytes allocated by malloc, new and their like",
    parse: |text| by_name(text, Allocations { leaks: false }),
};

pub const LEAK: Syntax = Syntax {
    form: "leak",
    help: "those of them that are not freed by the end",
    parse: |text| by_name(text, Allocations { leaks: true }),
};

struct Allocations {
    leaks: bool,
}

impl fmt::Display for Allocations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.leaks { "leak" } else { "alloc" })
    }
}

impl Event for Allocations {
    fn unit(&self, _: u32) -> Unit {
        Unit::Bytes
    }

    fn find(&self, _: u32, scope: Scope) -> Result<Found> {
        let leaks = self.leaks;
        let mut plan = Uprobes::plan(objects!("allocators"), "on_allocator", scope);
        plan.helpers.push("hold_mapper");
        plan.setting = leaks.into();

        Ok(Found {
            plan,
            prepare: Box::new(move |recorder, reader| {
                Ok(Box::new(Probing {
                    uprobes: Uprobes::new(recorder, "on_allocator", reader)?,
                    allocators: Allocators::new(recorder, leaks)?,
                }))
            }),
        })
    }
}

struct Probing {
    uprobes: Uprobes,
    allocators: Allocators,
}

impl Source for Probing {
    fn start(&mut self, recorder: &mut Recorder) -> Result<()> {
        recorder.attach("hold_mapper")
    }

    fn follow(&mut self, file: &MappedFile) {
        self.allocators.follow(&mut self.uprobes, file);
    }

    fn attend(&mut self, _: &Recorder) {
        self.uprobes.follow_arrivals();
    }

    fn tidy(&mut self, processes: usize, mapped: &mut dyn Iterator<Item = &MappedFile>) {
        self.uprobes.tidy(processes);
        self.allocators.tidy(&mut self.uprobes, mapped);
    }

    fn stop(&mut self, processes: usize) {
        self.uprobes.stop(processes);
    }

    fn take_losses(&mut self) -> Vec<Loss> {
        self.uprobes.take_losses(self.allocators.unprobed())
    }
}
