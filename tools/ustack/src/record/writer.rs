// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The thread that names each period that has ended, and writes or pushes its profile.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{mpsc, Arc};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use ustack_events::Idle;
use ustack_process::MappedFile;
use ustack_profile::{text, Profile};
use ustack_symbols::debuginfod;

use super::naming::{Named, Naming};
use super::period::Period;
use super::priority::Priority;
use super::summary::{self, Missing};
use super::sums::Sums;
use crate::output::{Finished, Outputs};

/// With this many periods unwritten, the current one goes on past its end. That bounds memory.
const MAX_UNWRITTEN: usize = 2;

/// A period that has ended.
pub struct Ended {
    pub period: Period,
    pub sums: Sums,
    pub program: Option<Arc<MappedFile>>,
    pub missing: Missing,
    /// The runtimes' lines for the summary.
    pub notes: Vec<String>,
}

/// All that the thread needs.
pub struct Writing {
    pub naming: Naming,
    pub outputs: Outputs,
    pub target: String,
    pub no_idle: bool,
    /// Whether to tell how other runtimes can be made to name their code.
    pub gives_hints: bool,
    pub status_line: ProgressBar,
    /// The one that the tool was started with.
    pub priority: Priority,
}

/// Gives back to the kernel what naming a period took, which is far more than recording needs.
fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: The call takes no pointers.
    unsafe {
        libc::malloc_trim(0);
    }
}

impl Writing {
    fn finish(&mut self, ended: Ended) -> Finished {
        let Ended {
            period,
            sums,
            program,
            mut missing,
            mut notes,
        } = ended;
        let mut idle = Idle {
            is_left_out: self.no_idle,
            ..Idle::default()
        };

        debuginfod::use_background(!period.is_last);
        self.naming.namer.is_last = period.is_last;
        let Named {
            locations,
            stacks,
            unnamed,
        } = self.naming.name(sums, &mut idle);
        let profile = Profile {
            event: text::printable(self.naming.event.to_string().as_bytes()),
            target: self.target.clone(),
            program: program.as_deref().map(ustack_symbols::binary),
            unit: self.naming.unit,
            start: period.start,
            clock: period.clock,
            duration: period.duration,
            locations,
            stacks,
        };

        missing.unnamed = unnamed;
        if self.gives_hints {
            let stacks = profile.stacks.iter().map(|stack| &stack.locations[..]);
            notes.extend(ustack_runtimes::hints(&profile.locations, stacks));
        }
        if missing.skipped > 0 {
            notes.extend(self.naming.event.advice_on_skips());
        }
        notes.extend(idle.summary(&profile));
        let summary = [summary::lines(&profile, &missing), notes].concat();
        Finished { profile, summary }
    }

    fn write(&mut self, ended: Ended) {
        let is_last = ended.period.is_last;

        // Naming can take seconds, and is in a hurry only once the user waits for it.
        match is_last {
            true => self.priority.raised().set(),
            false => self.priority.set(),
        }
        let finished = self.finish(ended);

        if is_last {
            self.status_line.finish_and_clear();
            self.outputs.write(finished);
        } else {
            self.status_line.suspend(|| self.outputs.write(finished));
            release_memory();
        }
    }
}

#[derive(Default)]
struct Progress {
    unwritten: AtomicUsize,
    is_abandoned: AtomicBool,
}

/// The main thread's end of the writer.
pub struct Writer {
    periods: mpsc::Sender<Ended>,
    progress: Arc<Progress>,
    thread: JoinHandle<bool>,
}

impl Writer {
    pub fn start(mut writing: Writing) -> Result<Self> {
        let (periods, ended) = mpsc::channel();
        let progress = Arc::<Progress>::default();
        let theirs = progress.clone();
        let write_all = move || {
            for period in ended {
                writing.write(period);
                theirs
                    .is_abandoned
                    .store(writing.outputs.is_abandoned(), Relaxed);
                theirs.unwritten.fetch_sub(1, Relaxed);
            }
            writing.outputs.close()
        };
        // Demangling and DWARF's inlined functions nest as deeply as a file says.
        let builder = thread::Builder::new()
            .name("ustack-write".into())
            .stack_size(8 << 20);
        let thread = builder.spawn(write_all).context("cannot start a thread")?;

        Ok(Self {
            periods,
            progress,
            thread,
        })
    }

    pub fn has_room(&self) -> bool {
        self.progress.unwritten.load(Relaxed) < MAX_UNWRITTEN || self.thread.is_finished()
    }

    /// Whether nothing reads the profiles any more.
    pub fn is_abandoned(&self) -> bool {
        self.progress.is_abandoned.load(Relaxed) || self.thread.is_finished()
    }

    pub fn send(&self, ended: Ended) {
        self.progress.unwritten.fetch_add(1, Relaxed);
        // If the thread has panicked, `close` tells.
        let _ = self.periods.send(ended);
    }

    /// Waits for the thread, and tells whether every profile got everywhere.
    pub fn close(self) -> bool {
        drop(self.periods);
        self.thread.join().unwrap_or(false)
    }
}
