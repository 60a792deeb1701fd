// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A recording's uprobes, together with what decides where they go.

use std::mem;

use super::allocators::Allocators;
use super::function::Function;
use super::uprobes::Uprobes;
use ustack_process::MappedFile;

pub enum Subject {
    Allocators(Box<Allocators>),
    Function(Box<Function>),
}

pub struct Probing {
    pub uprobes: Uprobes,
    pub subject: Subject,
}

impl Probing {
    /// Starts to probe what does not depend on the processes' mappings.
    pub fn start(&mut self) -> anyhow::Result<()> {
        match &mut self.subject {
            Subject::Allocators(_) => Ok(()),
            Subject::Function(function) => function.probe(&mut self.uprobes),
        }
    }

    /// Takes in a file that a followed process maps.
    pub fn follow(&mut self, file: &MappedFile) {
        if let Subject::Allocators(allocators) = &mut self.subject {
            allocators.follow(&mut self.uprobes, file);
        }
    }

    /// Does what is not urgent, given how many `processes` there are and what they have `mapped`.
    pub fn tidy<'a>(
        &mut self,
        processes: usize,
        mapped: impl Iterator<Item = &'a MappedFile>,
        is_read: bool,
    ) {
        self.uprobes.tidy(processes);
        match &mut self.subject {
            Subject::Allocators(allocators) => allocators.tidy(&mut self.uprobes, mapped, is_read),
            Subject::Function(function) => function.tidy(&mut self.uprobes),
        }
    }

    /// The files and the threads that were missed in the period.
    pub fn end_period(&mut self) -> (u64, u64) {
        let unprobed = match &mut self.subject {
            Subject::Allocators(allocators) => allocators.unprobed(),
            Subject::Function(function) => function.look(&mut self.uprobes).into(),
        };

        (
            mem::replace(&mut self.uprobes.files_missed, unprobed),
            mem::take(&mut self.uprobes.threads_missed),
        )
    }
}
