// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `uprobe:FILE:FUNCTION`: calls of a function in a program or a library.

mod versions;

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result};
use ustack_probes::wire::Scope;
use ustack_probes::Recorder;
use ustack_process::MappedFile;
use ustack_profile::Unit;
use ustack_symbols::lookup;

use crate::uprobes::Uprobes;
use crate::{objects, pair, Event, Found, Loss, Source, Syntax};
use versions::Function;

pub const UPROBE: Syntax = Syntax {
    form: "uprobe:FILE:FUNCTION",
    help: "calls of a function in a program or library",
    parse: |text| match pair(text.strip_prefix("uprobe:")?) {
        Some((file, function)) => Some(Ok(Arc::new(Calls { file, function }))),
        None => Some(Err("a uprobe is written uprobe:FILE:FUNCTION")),
    },
};

struct Calls {
    file: String,
    function: String,
}

impl fmt::Display for Calls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "uprobe:{}:{}", self.file, self.function)
    }
}

impl Event for Calls {
    fn unit(&self, _: u32) -> Unit {
        Unit::Hits
    }

    fn find(&self, _: u32, scope: Scope) -> Result<Found> {
        let path = lookup::by_name(self.file.as_ref())
            .with_context(|| format!("cannot probe {}: there is no such file", self.file))?;
        let function = Function::find(path, self.function.clone())?;

        Ok(Found {
            plan: Uprobes::plan(objects!("function"), "on_uprobe", scope),
            prepare: Box::new(|recorder, reader| {
                let uprobes = Uprobes::new(recorder, "on_uprobe", reader)?;
                Ok(Box::new(Probing { uprobes, function }))
            }),
        })
    }
}

struct Probing {
    uprobes: Uprobes,
    function: Function,
}

impl Source for Probing {
    fn start(&mut self, _: &mut Recorder) -> Result<()> {
        self.function.probe(&mut self.uprobes)
    }

    fn attend(&mut self, _: &Recorder) {
        self.uprobes.follow_arrivals();
    }

    fn tidy(&mut self, processes: usize, _: &mut dyn Iterator<Item = &MappedFile>) {
        self.uprobes.tidy(processes);
        self.function.tidy(&mut self.uprobes);
    }

    fn stop(&mut self, processes: usize) {
        self.uprobes.stop(processes);
    }

    fn take_losses(&mut self) -> Vec<Loss> {
        let is_unprobed = self.function.look(&mut self.uprobes);

        self.uprobes.take_losses(is_unprobed.into())
    }
}
