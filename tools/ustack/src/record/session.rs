// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The main thread's loop: it hands the reader's batches to the tracker, and ends each period.

use std::os::fd::RawFd;
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::Result;
use indicatif::ProgressBar;
use rustc_hash::FxHashSet;
use ustack_probes::device::Device;
use ustack_probes::wire::Losses;
use ustack_probes::{Note, Record, Recorder};
use ustack_process::status_field;
use ustack_profile::text;

use super::join::PendingStack;
use super::period::{Period, Schedule};
use super::reader::Reader;
use super::signals;
use super::summary::Missing;
use super::tracker::Tracker;
use super::writer::{Ended, Writer};

/// How often [`Session::tidy`] runs, unless the reader's tick is longer.
const TIDY_EVERY: Duration = Duration::from_millis(500);
/// How often a period that is over asks whether the writer has room.
const ASK_WRITER_EVERY: Duration = Duration::from_millis(20);

/// How long the last period waits for one more runnable thread to send its stack.
const PATIENCE: Duration = Duration::from_millis(500);

fn is_runnable(it: &PendingStack) -> bool {
    it.task.in_kernel_only == 0
        && status_field(it.task.tid, "State").is_some_and(|it| it.starts_with('R'))
}

/// A recording under way.
pub struct Session {
    pub tracker: Tracker,
    pub recorder: Recorder,
    reader: Reader,
    device: Device,
    tidy_every: Duration,
    tidied_at: Instant,
    skipped_mappings: u64,
    /// The kernel's counts only grow. These are from before the last period began to end.
    lost_before: Losses,
    /// What the summaries so far have told of: lost records, and skipped programs.
    reported: (Losses, u64),
}

impl Session {
    pub fn new(
        recorder: Recorder,
        reader: Reader,
        tracker: Tracker,
        device: Device,
        tick: Duration,
    ) -> Self {
        Self {
            tracker,
            recorder,
            reader,
            device,
            tidy_every: TIDY_EVERY.max(tick),
            tidied_at: Instant::now(),
            skipped_mappings: 0,
            lost_before: Losses::default(),
            reported: Default::default(),
        }
    }

    /// Acts on the records that have been read.
    pub fn catch_up(&mut self) {
        self.tracker
            .take(self.reader.take_batch(|_| ()), &self.recorder, &[]);
    }

    /// Acts on all records that have been sent.
    fn drain(&mut self) {
        self.reader.drain();
        self.catch_up();
    }

    /// Takes in the processes that were there before the recording.
    pub fn adopt_processes(&mut self) -> Result<()> {
        let take = |record: &[u8]| self.reader.with_join(|join| join.take(record));

        self.recorder.for_each_task("list_processes", take)?;
        self.catch_up();
        Ok(())
    }

    /// Forgets the processes that have gone, after the records of that may have been lost.
    fn forget_the_gone(&mut self) -> Result<()> {
        let mut gone: FxHashSet<_> = self.tracker.processes.known().collect();

        self.recorder.for_each_task("list_processes", |record| {
            if let Some(Record::Note(Note::Process(task))) = Record::parse(record) {
                gone.remove(&(task.process, task.pid));
            }
        })?;
        // Their last samples come first. By then a new process may have the key of one.
        self.drain();
        let known = self.tracker.processes.known();
        for (key, _) in Vec::from_iter(known.filter(|it| gone.contains(it))) {
            self.tracker.forget_process(key);
        }
        Ok(())
    }

    /// Does what is not urgent.
    fn tidy(&mut self) {
        self.drain();
        let skipped = self.recorder.skipped_mappings();

        if mem::replace(&mut self.skipped_mappings, skipped) != skipped {
            self.tracker.processes.doubt_all();
        }
        self.tracker.tidy();
        self.tidied_at = Instant::now();
    }

    /// Follows the recording until the period ends, and tells whether it is the last.
    ///
    /// It is when the time is up, a signal comes or `exit` is readable.
    pub fn follow(
        &mut self,
        schedule: &Schedule,
        exit: RawFd,
        writer: &Writer,
        bar: &ProgressBar,
    ) -> bool {
        let mut is_over = false;

        while signals::caught().is_none() {
            if self.tidied_at.elapsed() >= self.tidy_every {
                self.tidy();
            }
            if !bar.is_hidden() {
                let samples = text::count(self.reader.with_join(|join| join.samples), "sample");
                bar.set_message(format!("{samples}; Ctrl-C ends the recording"));
            }
            let left = if is_over {
                ASK_WRITER_EVERY
            } else {
                schedule.left_in_period()
            };
            let timeout = left.min(schedule.left_in_all()).min(self.tidy_every);
            let has_exited = !signals::ends_period() && self.reader.wait(exit, timeout);
            self.catch_up();
            self.tracker.source.attend(&self.recorder);

            is_over |= signals::period_was_ended() || schedule.left_in_period().is_zero();
            if has_exited || schedule.left_in_all().is_zero() {
                break;
            } else if is_over && writer.has_room() {
                return writer.is_abandoned();
            }
        }
        true
    }

    /// The threads that owe a stack, and will not soon send it themselves.
    ///
    /// Walking a runnable thread waits for its turn on a CPU, which is when it sends its stack
    /// anyway. The next period can take that. The last waits, but for all threads at once.
    fn threads_to_walk(&mut self, is_last: bool) -> Vec<PendingStack> {
        let (mut fewest, mut since) = (usize::MAX, Instant::now());

        loop {
            let pending = self.reader.with_join(|join| join.pending_stacks());
            let (runnable, mut others): (Vec<_>, _) = pending.into_iter().partition(is_runnable);

            if runnable.len() < fewest {
                (fewest, since) = (runnable.len(), Instant::now());
            }
            if !is_last {
                return others;
            } else if runnable.is_empty() || since.elapsed() > PATIENCE {
                others.extend(runnable);
                return others;
            }
            thread::sleep(PATIENCE / 50);
            self.drain();
        }
    }

    /// Ends the period, and fetches the stacks of threads that are still in the kernel. The last
    /// period stops sampling.
    ///
    /// After an error, only the samples of those threads are missing from the period.
    pub fn end_period(&mut self, schedule: &mut Schedule, is_last: bool) -> (Period, Result<()>) {
        let lost_earlier = mem::replace(&mut self.lost_before, self.recorder.losses());
        let mut listed = self.recorder.end_period(is_last);
        let mut take = |record: &[u8]| self.reader.with_join(|join| join.take(record));
        listed = listed.and(
            self.tracker
                .source
                .list_open_waits(&self.recorder, &mut take),
        );
        self.reader.drain();
        // The rest can take long, so the samples that come meanwhile belong to the next period.
        let period = self.reader.with_join(|join| {
            join.period += u32::from(!is_last);
            schedule.end_period(is_last)
        });
        self.catch_up();
        if is_last {
            self.tracker
                .source
                .stop(self.tracker.processes.known().len());
        } else if self.lost_before.notes > lost_earlier.notes {
            listed = listed.and(self.forget_the_gone());
        }

        let mut pending = self.threads_to_walk(is_last);
        let mut walked = Vec::new();
        self.device.forget_stuck();
        for it in &mut pending {
            let has_stack = it.task.in_kernel_only == 0;
            let stack = has_stack
                .then(|| self.tracker.walk(&mut self.device, &it.task).ok())
                .flatten();
            it.walked = stack.as_ref().map(|stack| stack.end);
            walked.push(stack);
        }

        // A thread that moved on before its walk has sent the right stack by now.
        self.reader.drain();
        let stacks_were_lost = self.recorder.losses().stacks > lost_earlier.stacks;
        let batch = self
            .reader
            .take_batch(|join| join.end_period(&pending, stacks_were_lost, is_last));
        self.tracker.take(batch, &self.recorder, &walked);
        (period, listed)
    }

    /// Hands over all that the tracker has of the `period`, after [`Self::end_period`].
    pub fn take_period(&mut self, period: Period) -> Ended {
        let now = (self.recorder.losses(), self.recorder.skipped());
        let then = mem::replace(&mut self.reported, now);
        let records = now.0.since(then.0);

        Ended {
            period,
            missing: Missing {
                records,
                skipped: now.1 - then.1,
                of_event: self.tracker.source.take_losses(),
                blocks_in_doubt: self.tracker.blocks_in_doubt(records.frees > 0),
                ..Missing::default()
            },
            sums: self.tracker.end_period(),
            program: self.tracker.processes.end_period(),
            notes: self.tracker.runtimes.take_notes(),
        }
    }
}
