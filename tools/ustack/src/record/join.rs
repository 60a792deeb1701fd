// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Joining each sample to its user stack, and adding up the equal ones.

use std::collections::hash_map::Entry;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::cgroups::Cgroups;
use super::processes::Processes;
use ustack_events::heap::Heap;
use ustack_probes::wire::{Header, Record, Sample};
use ustack_probes::End;
use ustack_profile::text;
use ustack_profile::{Detail, Ending, Moment, Origin, Tally};
use ustack_runtimes::Stack;
use ustack_symbols::Place;

/// A stack can be one kernel entry late. One that is later than this was lost.
const MAX_WAITING_ENTRIES: usize = 4;
/// A stack can come before its sample, and an interrupt's stack and sample between the two.
const MAX_DELIVERED: usize = 3;

/// What a sample knows without its user stack.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct KernelSide {
    pub comm: [u8; 16],
    pub addresses: Vec<u64>,
    pub for_lock: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct UserSide {
    pub places: Vec<Place>,
    pub ending: Ending,
    pub origin: Option<Rc<Origin>>,
}

/// The samples of one stack.
#[derive(Default)]
pub struct Seen {
    pub tally: Tally,
    pub moments: Vec<Moment>,
}

/// A thread that owes a user stack.
pub struct Debt {
    pub task: Header,
    /// That of its latest samples, if any are waiting.
    cookie: Option<u64>,
    pub walked: Option<Stack>,
}

/// The samples of one kernel entry.
struct Waiting {
    cookie: u64,
    /// The task as it was at the first sample.
    task: Header,
    cgroup: u64,
    /// Of an allocation, which has its entry to itself.
    block: u64,
    allocator: u64,
    samples: FxHashMap<KernelSide, Seen>,
}

/// A stack that has come, which later samples of the same entry share.
struct Delivered {
    cookie: u64,
    stack: Stack,
    /// The task as it was at the entry's first sample, once there has been one.
    asker: Option<Header>,
}

#[derive(Default)]
struct Thread {
    waiting: Vec<Waiting>,
    /// The latest stack, after those that no sample has had yet.
    delivered: Vec<Delivered>,
    /// A stack that stands if the task has moved on by the time of the better one.
    first: Option<(u64, Stack)>,
    /// When the wait began that ended last.
    ended_wait: u64,
    /// A wait that outlasts the period, and its kernel stack.
    open_wait: Option<(Header, Sample, Vec<u64>)>,
    /// When a wait began, and how much of it earlier periods have counted.
    counted: (u64, u64),
}

#[derive(Default)]
pub struct Joiner {
    threads: FxHashMap<u64, Thread>,
    pub processes: Processes,
    cgroups: Cgroups,
    heap: Heap<(UserSide, KernelSide)>,
    detail: Detail,
    /// Many kernel stacks share one user stack.
    pub stacks: FxHashMap<UserSide, FxHashMap<KernelSide, Seen>>,
    pub samples: u64,
}

impl Thread {
    /// Takes from a wait what earlier periods have counted.
    fn discount(&self, sample: &mut Sample) {
        let (since, counted) = self.counted;

        if sample.since == since {
            sample.weight = sample.weight.saturating_sub(counted);
            if sample.time != 0 {
                sample.time += counted;
            }
        }
    }
}

impl Waiting {
    fn new(task: Header, sample: &Sample, addresses: Vec<u64>) -> Self {
        let mut waiting = Self {
            cookie: sample.cookie,
            task,
            cgroup: sample.cgroup,
            block: sample.block,
            allocator: sample.allocator,
            samples: FxHashMap::default(),
        };
        waiting.add(sample, addresses);
        waiting
    }

    fn add(&mut self, sample: &Sample, addresses: Vec<u64>) {
        let side = KernelSide {
            comm: sample.comm,
            addresses,
            for_lock: sample.for_lock != 0,
        };
        let Sample { time, weight, .. } = *sample;
        let seen = self.samples.entry(side).or_default();

        seen.tally += Tally { samples: 1, weight };
        if time != 0 {
            seen.moments.push(Moment { time, weight });
        }
    }
}

impl Joiner {
    pub fn new(processes: Processes, detail: Detail) -> Self {
        Self {
            processes,
            detail,
            ..Self::default()
        }
    }

    fn origin(&self, waiting: &Waiting) -> Rc<Origin> {
        let program = self.processes.program(&waiting.task);

        Rc::new(Origin {
            pid: waiting.task.pid,
            tid: waiting.task.tid,
            program: program.map(|path| text::path(path).into()),
            cgroup: self.cgroups.get(waiting.cgroup),
        })
    }

    fn settle(&mut self, waiting: Waiting, stack: Result<&Stack, Ending>) {
        let samples = waiting.samples.values().map(|it| it.tally.samples).sum();
        let entered = stack.ok().and_then(|it| it.entered_at(waiting.allocator));
        let stack = entered.as_ref().map_or(stack, Ok);
        let placed = stack.map(|stack| self.processes.places(&waiting.task, stack, samples));
        let user = UserSide {
            ending: match placed {
                _ if waiting.task.in_kernel_only != 0 => Ending::KernelOnly,
                Ok((_, end)) => Ending::Walked(end),
                Err(ending) => ending,
            },
            places: placed.map_or(Vec::new(), |(places, _)| places),
            origin: (self.detail >= Detail::Origins).then(|| self.origin(&waiting)),
        };

        if waiting.block != 0 {
            for (kernel, Seen { tally, moments }) in waiting.samples {
                let (time, weight) = (moments.first().map_or(0, |it| it.time), tally.weight);
                let (stack, moment) = ((user.clone(), kernel), Moment { time, weight });
                self.heap
                    .allocate(&waiting.task, waiting.block, stack, moment);
            }
            return;
        }
        match self.stacks.entry(user) {
            Entry::Vacant(entry) => drop(entry.insert(waiting.samples)),
            Entry::Occupied(mut entry) => {
                for (kernel, mut seen) in waiting.samples {
                    let sum = entry.get_mut().entry(kernel).or_default();
                    sum.tally += seen.tally;
                    sum.moments.append(&mut seen.moments);
                }
            }
        }
    }

    fn sample(&mut self, thread: &mut Thread, task: Header, sample: &Sample, kernel: Vec<u64>) {
        self.samples += 1;
        if sample.since != 0 {
            thread.ended_wait = sample.since;
        }

        if sample.cookie == 0 {
            return self.settle(Waiting::new(task, sample, kernel), Err(Ending::Refused));
        }
        if let Some(it) = (thread.delivered.iter_mut()).find(|it| it.cookie == sample.cookie) {
            let asker = *it.asker.get_or_insert(task);

            return self.settle(Waiting::new(asker, sample, kernel), Ok(&it.stack));
        }
        match thread
            .waiting
            .iter_mut()
            .find(|w| w.cookie == sample.cookie)
        {
            Some(waiting) => waiting.add(sample, kernel),
            None => thread.waiting.push(Waiting::new(task, sample, kernel)),
        }
        if thread.waiting.len() > MAX_WAITING_ENTRIES {
            self.settle(thread.waiting.remove(0), Err(Ending::Lost));
        }
    }

    fn stack(&mut self, thread: &mut Thread, cookie: u64, stack: Stack) {
        let first = thread.first.take_if(|first| first.0 == cookie);
        let stack = match first {
            Some((_, first)) if stack.end == End::STACK_GONE && !first.frames.is_empty() => first,
            _ => stack,
        };
        let index = thread.waiting.iter().position(|w| w.cookie == cookie);
        let waiting = index.map(|index| thread.waiting.remove(index));
        let asker = waiting.as_ref().map(|waiting| waiting.task);

        if let Some(waiting) = waiting {
            self.settle(waiting, Ok(&stack));
        }
        let delivered = &mut thread.delivered;
        delivered.retain(|it| it.asker.is_none() && it.cookie != cookie);
        delivered.drain(..delivered.len().saturating_sub(MAX_DELIVERED - 1));
        delivered.push(Delivered {
            cookie,
            stack,
            asker,
        });
    }

    /// Counts the wait that a thread is in, up to the end of the period, unless it has ended since.
    fn count_open_wait(&mut self, thread: &mut Thread, stack: Option<&Stack>) {
        let open = thread.open_wait.take();

        if let Some((task, mut sample, kernel)) = open.filter(|it| it.1.since > thread.ended_wait) {
            let whole = (sample.since, sample.weight);
            thread.discount(&mut sample);
            thread.counted = whole;
            self.samples += 1;
            let waiting = Waiting::new(task, &sample, kernel);
            self.settle(waiting, stack.ok_or(Ending::Lost));
        }
    }

    /// Settles all that a thread has left. `stack` is that of the kernel entry that it is in.
    fn close(&mut self, mut thread: Thread, stack: Option<&Stack>, may_be_stale: bool) {
        self.count_open_wait(&mut thread, stack);
        if let Some(latest) = thread.waiting.pop() {
            self.settle(latest, stack.filter(|_| !may_be_stale).ok_or(Ending::Lost));
        }
        for waiting in thread.waiting {
            self.settle(waiting, Err(Ending::Lost));
        }
    }

    fn with_thread(&mut self, key: u64, change: impl FnOnce(&mut Self, &mut Thread)) {
        let mut thread = self.threads.remove(&key).unwrap_or_default();

        change(self, &mut thread);
        self.threads.insert(key, thread);
    }

    pub fn take(&mut self, task: Header, mut record: Record) {
        // A time of 0 is not kept.
        if let Record::Sample(sample, _) | Record::StillAsleep(sample, _) = &mut record {
            sample.time *= u64::from(self.detail == Detail::Moments);
        }

        match record {
            Record::Sample(mut sample, kernel) => {
                self.with_thread(task.thread, |joiner, thread| {
                    thread.discount(&mut sample);
                    joiner.sample(thread, task, &sample, kernel);
                })
            }
            Record::Stack(cookie, stack) => self.with_thread(task.thread, |joiner, thread| {
                joiner.stack(thread, cookie, stack.into());
            }),
            Record::FirstStack(cookie, stack) => {
                self.threads.entry(task.thread).or_default().first = Some((cookie, stack.into()));
            }
            Record::StillAsleep(sample, kernel) => {
                let wait = (task, sample, kernel);
                self.threads.entry(task.thread).or_default().open_wait = Some(wait);
            }
            Record::Mapping(mapping, path) => self.processes.map(&task, &mapping, &path),
            Record::Runtime(bytes) => {
                if let Some((cookie, stack)) = self.processes.runtimes.take(&bytes) {
                    self.with_thread(task.thread, |joiner, thread| {
                        joiner.stack(thread, cookie, stack)
                    });
                }
            }
            Record::Cgroup { id, path, is_whole } => self.cgroups.add(id, &path, is_whole),
            Record::Release(block, how) => self.heap.release(&task, block, how),
            Record::Process => self.processes.adopt(&task),
            Record::Fork(parent, epoch) => {
                // The record of an earlier process's end, which had the same key, may be lost.
                self.heap.forget_process(task.process);
                self.processes.fork(parent, epoch, &task);
            }
            Record::Unprobed => self.processes.follow_arrivals(),
            Record::ThreadGone | Record::ProcessGone => {
                if let Some(thread) = self.threads.remove(&task.thread) {
                    self.close(thread, None, true);
                }
                self.heap.forget_thread(task.thread);
                if matches!(record, Record::ProcessGone) {
                    self.forget_process(task.process);
                }
            }
        }
    }

    pub fn forget_process(&mut self, process: u64) {
        self.heap.forget_process(process);
        self.processes.forget(process);
    }

    /// The threads that owe a user stack. Kernel threads are among them, but have none to give.
    pub fn debts(&self) -> Vec<Debt> {
        let debt = |thread: &Thread| {
            let latest = thread.waiting.last();
            let asleep = thread.open_wait.as_ref().map(|wait| wait.0);

            Some(Debt {
                task: asleep.or(latest.map(|waiting| waiting.task))?,
                cookie: latest.map(|waiting| waiting.cookie),
                walked: None,
            })
        };

        self.threads.values().filter_map(debt).collect()
    }

    /// Settles what is left of `debts` as a period ends. Later samples wait for the next.
    ///
    /// A thread that has given no stack is still in the entry of its last sample, unless
    /// `stacks_were_lost`.
    pub fn catch_up(&mut self, debts: &[Debt], stacks_were_lost: bool) {
        for debt in debts {
            let Some(mut thread) = self.threads.remove(&debt.task.thread) else {
                continue;
            };
            let stack = debt.walked.as_ref();
            self.count_open_wait(&mut thread, stack);

            let mut cookies = thread.waiting.iter().map(|waiting| waiting.cookie);
            if let Some(index) = cookies.position(|cookie| Some(cookie) == debt.cookie) {
                if stacks_were_lost {
                    for waiting in thread.waiting.drain(..=index) {
                        self.settle(waiting, Err(Ending::Lost));
                    }
                // Otherwise the thread will give a better stack itself.
                } else if let Some(stack) = stack.filter(|it| it.end != End::WOULD_WAIT) {
                    self.settle(thread.waiting.remove(index), Ok(stack));
                }
            }
            self.threads.insert(debt.task.thread, thread);
        }
    }

    /// Like [`Self::catch_up`], but settles everything, since no more records will come.
    pub fn finish(&mut self, debts: &[Debt], stacks_were_lost: bool) {
        for debt in debts {
            if let Some(thread) = self.threads.remove(&debt.task.thread) {
                self.close(thread, debt.walked.as_ref(), stacks_were_lost);
            }
        }
        for thread in std::mem::take(&mut self.threads).into_values() {
            self.close(thread, None, true);
        }
    }

    /// Adds the blocks that are not freed to the stacks of the period, and counts those that may
    /// have been freed unseen, because `frees_were_lost` in this period or an earlier one.
    pub fn count_leaks(&mut self, frees_were_lost: bool) -> u64 {
        let in_doubt = self.heap.count_in_doubt(frees_were_lost);

        self.heap.end_period(|(user, kernel), moment| {
            let kernel_sides = self.stacks.entry(user.clone()).or_default();
            let (seen, weight) = (
                kernel_sides.entry(kernel.clone()).or_default(),
                moment.weight,
            );

            seen.tally += Tally { samples: 1, weight };
            seen.moments.extend((moment.time != 0).then_some(moment));
        });
        in_doubt
    }

    /// Forgets the stacks of a period, and with them the files that no process maps any more.
    pub fn end_period(&mut self) {
        self.stacks = FxHashMap::default();
        self.processes.end_period();
        self.cgroups.end_period();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ustack_probes::UserStack;

    const TASK: Header = Header {
        kind: 0,
        exec_id: 0,
        thread: 1,
        process: 1,
        pid: 0,
        tid: 0,
        own_pid: 0,
        in_kernel_only: 0,
        epoch: 0,
    };

    fn sample(cookie: u64, weight: u64, since: u64) -> Sample {
        Sample {
            cookie,
            weight,
            since,
            ..Sample::default()
        }
    }

    /// Stacks are told apart by their ends.
    fn stack(end: u32) -> UserStack {
        UserStack::native(Vec::new(), End(end))
    }

    fn walked(joiner: &Joiner, end: u32) -> Vec<Debt> {
        let mut debts = joiner.debts();
        debts[0].walked = Some(stack(end).into());
        debts
    }

    fn weights(joiner: &Joiner) -> Vec<(Ending, u64)> {
        let each = joiner.stacks.iter();
        let mut weights: Vec<_> = each
            .map(|(user, seen)| (user.ending, seen.values().map(|s| s.tally.weight).sum()))
            .collect();
        weights.sort();
        weights
    }

    #[test]
    fn samples_before_and_after_a_stack_share_it() {
        let mut joiner = Joiner::default();
        joiner.take(TASK, Record::Sample(sample(7, 1, 0), vec![]));
        joiner.take(TASK, Record::Sample(sample(8, 10, 0), vec![]));
        joiner.take(TASK, Record::Stack(7, stack(1)));
        joiner.take(TASK, Record::Sample(sample(7, 100, 0), vec![]));
        joiner.take(TASK, Record::Stack(8, stack(2)));

        assert_eq!(
            weights(&joiner),
            [(Ending::Walked(End(1)), 101), (Ending::Walked(End(2)), 10)]
        );
    }

    #[test]
    fn a_sample_that_was_interrupted_keeps_its_stack() {
        let mut joiner = Joiner::default();
        joiner.take(TASK, Record::Stack(7, stack(1)));
        joiner.take(TASK, Record::Stack(8, stack(2)));
        joiner.take(TASK, Record::Sample(sample(8, 10, 0), vec![]));
        joiner.take(TASK, Record::Sample(sample(7, 1, 0), vec![]));

        assert_eq!(
            weights(&joiner),
            [(Ending::Walked(End(1)), 1), (Ending::Walked(End(2)), 10)]
        );
    }

    #[test]
    fn a_first_stack_stands_only_if_the_better_one_is_gone() {
        let mut joiner = Joiner::default();
        for (cookie, end) in [(1, End::OUTERMOST), (10, End::STACK_GONE)] {
            let first = UserStack::native(vec![Default::default()], End::WOULD_WAIT);
            joiner.take(TASK, Record::FirstStack(cookie, first));
            joiner.take(TASK, Record::Sample(sample(cookie, cookie, 0), vec![]));
            joiner.take(TASK, Record::Stack(cookie, stack(end.0)));
        }

        let expected = [(End::OUTERMOST, 1), (End::WOULD_WAIT, 10)];
        assert_eq!(
            weights(&joiner),
            expected.map(|(end, it)| (Ending::Walked(end), it))
        );
    }

    #[test]
    fn samples_whose_stacks_never_come_are_kept_as_lost() {
        let mut joiner = Joiner::default();
        for cookie in 1..=1000 {
            joiner.take(TASK, Record::Sample(sample(cookie, 1, 0), vec![]));
        }
        assert_eq!(joiner.threads[&1].waiting.len(), MAX_WAITING_ENTRIES);
        joiner.take(TASK, Record::ProcessGone);

        assert_eq!(weights(&joiner), [(Ending::Lost, 1000)]);
        assert!(joiner.threads.is_empty());
    }

    #[test]
    fn a_sleep_that_ends_during_the_last_walks_counts_once() {
        let mut joiner = Joiner::default();
        joiner.take(TASK, Record::StillAsleep(sample(0, 50, 3), vec![]));
        let debts = walked(&joiner, 2);
        joiner.take(TASK, Record::Sample(sample(7, 50, 3), vec![]));
        joiner.take(TASK, Record::Stack(7, stack(1)));
        joiner.finish(&debts, false);

        assert_eq!(weights(&joiner), [(Ending::Walked(End(1)), 50)]);
    }

    #[test]
    fn each_period_has_its_share_of_a_long_sleep() {
        let mut joiner = Joiner::default();
        for (so_far, share) in [(50, 50), (150, 100)] {
            joiner.take(TASK, Record::StillAsleep(sample(0, so_far, 3), vec![]));
            joiner.catch_up(&walked(&joiner, 2), false);
            assert_eq!(weights(&joiner), [(Ending::Walked(End(2)), share)]);
            joiner.end_period();
        }
        joiner.take(TASK, Record::Sample(sample(7, 157, 3), vec![]));
        joiner.take(TASK, Record::Stack(7, stack(1)));

        assert_eq!(weights(&joiner), [(Ending::Walked(End(1)), 7)]);
    }

    #[test]
    fn a_thread_that_moves_on_during_the_walks_does_not_get_their_stack() {
        let mut joiner = Joiner::default();
        joiner.take(TASK, Record::StillAsleep(sample(0, 50, 3), vec![]));
        joiner.take(TASK, Record::Sample(sample(6, 1, 0), vec![]));
        let debts = walked(&joiner, 2);
        joiner.take(TASK, Record::Sample(sample(6, 51, 3), vec![]));
        joiner.take(TASK, Record::Stack(6, stack(1)));
        joiner.take(TASK, Record::Sample(sample(7, 1000, 60), vec![]));
        joiner.catch_up(&debts, false);
        assert_eq!(weights(&joiner), [(Ending::Walked(End(1)), 52)]);

        joiner.end_period();
        joiner.take(TASK, Record::Stack(7, stack(3)));
        assert_eq!(weights(&joiner), [(Ending::Walked(End(3)), 1000)]);
    }

    #[test]
    fn a_sample_whose_stack_may_have_been_lost_gets_no_later_one() {
        let mut joiner = Joiner::default();
        joiner.take(TASK, Record::Sample(sample(7, 1, 0), vec![]));
        joiner.catch_up(&walked(&joiner, 2), true);

        assert_eq!(weights(&joiner), [(Ending::Lost, 1)]);
    }
}
