// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The reader's work on each record: decoding it, joining a sample to its stack, and adding up.
//!
//! Nothing here waits, opens a file or looks at another process.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use ustack_probes::wire::{self, Header, Sample};
use ustack_probes::{End, Joiner, Note, Record, SentStack};
use ustack_profile::{Ending, Moment};

use super::batch::{Batch, KernelSide, Key, Seen, UserSide};
use super::stack_ids::StackIds;

/// A thread whose samples lack their user stack as a period ends, since it is still in the kernel.
pub struct PendingStack {
    pub task: Header,
    /// That of its latest samples, if any are waiting.
    cookie: Option<u64>,
    /// How the tracker's own walk of the thread has ended, if it could be walked.
    pub walked: Option<End>,
}

/// One thread's waits, which periods can cut into parts.
#[derive(Default)]
struct Waits {
    /// When the wait began that ended last.
    ended: u64,
    /// A wait that outlasts the period.
    open: Option<(Key, Sample)>,
    /// When a wait began, and how much of it earlier periods have counted.
    counted: (u64, u64),
}

impl Waits {
    /// The wait that has outlasted the period, unless it has ended since.
    fn still_open(&self) -> Option<&(Key, Sample)> {
        self.open
            .as_ref()
            .filter(|it| it.1.measure.since > self.ended)
    }

    /// The part of a wait that earlier periods have not counted.
    fn uncounted(&self, sample: &Sample) -> Moment {
        let (since, counted) = self.counted;
        let counted = if sample.measure.since == since {
            counted
        } else {
            0
        };

        Moment {
            time: if sample.time == 0 {
                0
            } else {
                sample.time + counted
            },
            weight: sample.measure.weight.saturating_sub(counted),
        }
    }
}

#[derive(Default)]
pub struct Join {
    joiner: Joiner<Key, Seen, Arc<SentStack>>,
    /// These two are by thread.
    waits: FxHashMap<u64, Waits>,
    /// A cookie and a stack that stands if the task has moved on by the time of the better one.
    provisional: FxHashMap<u64, (u64, Arc<SentStack>)>,
    pub ids: StackIds,
    pub batch: Batch,
    /// How many periods have ended.
    pub period: u32,
    /// How many there have been, for the status line.
    pub samples: u64,
}

fn key(sample: &Sample, kernel: &[u64], period: u32) -> Key {
    Key {
        task: sample.header,
        period,
        cgroup: sample.cgroup,
        block: sample.measure.block,
        allocator: sample.measure.allocator,
        kernel: KernelSide {
            comm: sample.comm,
            addresses: kernel.into(),
            for_lock: sample.has(wire::SAMPLE_FOR_LOCK),
        },
    }
}

const LOST: UserSide = UserSide::Missing(Ending::Lost);

/// What a [`Joiner`] passes its events to.
fn into(batch: &mut Batch) -> impl FnMut(Key, Seen, Option<&Arc<SentStack>>) + '_ {
    |key, seen, stack| batch.add_samples(key, stack.cloned().map_or(LOST, UserSide::Sent), seen)
}

impl Join {
    fn stack_of(&mut self, sample: &Sample, words: &[u64]) -> Option<Arc<SentStack>> {
        if sample.has(wire::SAMPLE_ID_ONLY) {
            return self.ids.get(sample.stack_id);
        }
        let stack = Arc::new(SentStack::new(sample, words)?);

        if sample.stack_id != 0 {
            self.ids.insert(sample.stack_id, stack.clone());
        }
        Some(stack)
    }

    fn seen(&mut self, sample: &Sample) -> Seen {
        self.samples += 1;
        if sample.measure.since == 0 {
            return Seen::once(Moment {
                time: sample.time,
                weight: sample.measure.weight,
            });
        }
        let waits = self.waits.entry(sample.header.thread).or_default();

        waits.ended = sample.measure.since;
        Seen::once(waits.uncounted(sample))
    }

    fn join_stack(&mut self, sample: &Sample, mut stack: Arc<SentStack>) {
        let (thread, cookie) = (sample.header.thread, sample.cookie);

        if sample.has(wire::SAMPLE_PROVISIONAL) {
            return drop(self.provisional.insert(thread, (cookie, stack)));
        }
        // Most kernels never send one, and even an empty map would hash the key.
        let provisional = (!self.provisional.is_empty()).then(|| self.provisional.remove(&thread));
        if let Some((its_cookie, first)) = provisional.flatten() {
            if its_cookie == cookie && stack.end == End::STACK_GONE && !first.frames().is_empty() {
                stack = first;
            }
        }
        self.joiner
            .stack(thread, cookie, stack, into(&mut self.batch));
    }

    fn sample(&mut self, sample: &Sample, kernel: &[u64], user: &[u64]) {
        let (thread, cookie) = (sample.header.thread, sample.cookie);
        let stack = sample
            .has(wire::SAMPLE_HAS_STACK)
            .then(|| self.stack_of(sample, user));

        if cookie == 0 {
            let user = match stack {
                Some(stack) => stack.map_or(LOST, UserSide::Sent),
                None => UserSide::Missing(Ending::Refused),
            };
            let seen = self.seen(sample);
            return self
                .batch
                .add_samples(key(sample, kernel, self.period), user, seen);
        }
        if let Some(stack) = stack.flatten() {
            self.join_stack(sample, stack);
        }
        if sample.has(wire::SAMPLE_HAS_EVENT) {
            let (key, seen) = (key(sample, kernel, self.period), self.seen(sample));
            self.joiner
                .event(thread, cookie, key, seen, into(&mut self.batch));
        }
    }

    /// Takes in a record of the ring, or of an iterator.
    pub fn take(&mut self, record: &[u8]) {
        match Record::parse(record) {
            Some(Record::Sample { sample, kernel, .. })
                if sample.header.kind == wire::KIND_OPEN_WAIT =>
            {
                let waits = self.waits.entry(sample.header.thread).or_default();
                waits.open = Some((key(sample, kernel, self.period), *sample));
            }
            Some(Record::Sample {
                sample,
                kernel,
                user,
            }) => self.sample(sample, kernel, user),
            Some(Record::Note(note)) => {
                if let Note::ThreadGone(task) | Note::ProcessGone(task) = note {
                    self.close(task.thread);
                }
                self.batch.add_note(note, record.len());
            }
            None => {}
        }
    }

    /// Counts the wait that a thread is in, up to the end of the period, unless it has ended since.
    fn count_open_wait(&mut self, thread: u64, user: UserSide) -> Option<()> {
        let waits = self.waits.get_mut(&thread)?;
        waits.still_open()?;
        let (key, sample) = waits.open.take()?;

        self.batch
            .add_samples(key, user, Seen::once(waits.uncounted(&sample)));
        waits.counted = (sample.measure.since, sample.measure.weight);
        self.samples += 1;
        Some(())
    }

    /// Forgets a thread. The samples that it has left get no stack.
    fn close(&mut self, thread: u64) {
        self.count_open_wait(thread, LOST);
        self.joiner.close(thread, into(&mut self.batch));
        self.waits.remove(&thread);
        self.provisional.remove(&thread);
    }

    fn threads(&self) -> Vec<u64> {
        let mut threads = self.joiner.threads();

        threads.extend(self.waits.keys());
        threads.sort_unstable();
        threads.dedup();
        threads
    }

    /// The threads that owe a user stack. Kernel threads are among them, but have none to give.
    pub fn pending_stacks(&self) -> Vec<PendingStack> {
        let pending = |thread| {
            let latest = self.joiner.pending(thread).next_back();
            let asleep = self.waits.get(&thread).and_then(Waits::still_open);

            Some(PendingStack {
                task: asleep.map(|it| &it.0).or(latest.map(|it| it.1))?.task,
                cookie: latest.map(|it| it.0),
                walked: None,
            })
        };

        self.threads().into_iter().filter_map(pending).collect()
    }

    fn settle(&mut self, thread: u64, cookie: u64, walked: Option<usize>) {
        for (key, seen) in self.joiner.take_pending(thread, cookie) {
            self.batch
                .add_samples(key, walked.map_or(LOST, UserSide::Walked), seen);
        }
    }

    /// Gives the samples of the `pending` threads the stacks that were walked for them.
    ///
    /// A thread that has sent no stack is still in the kernel entry of its last sample, unless
    /// `stacks_were_lost`. Later samples wait for the next period, unless this one `is_last`.
    pub fn end_period(&mut self, pending: &[PendingStack], stacks_were_lost: bool, is_last: bool) {
        for (index, it) in pending.iter().enumerate() {
            let (thread, walked) = (it.task.thread, it.walked.map(|_| index));
            self.count_open_wait(thread, walked.map_or(LOST, UserSide::Walked));

            let mut cookies = Vec::from_iter(self.joiner.pending(thread).map(|it| it.0));
            if !is_last {
                let known = cookies.iter().position(|&cookie| Some(cookie) == it.cookie);
                cookies.truncate(known.map_or(0, |index| index + 1));
            }
            // A thread whose walk would have had to wait will send a better stack itself.
            let is_good = it.walked.is_some_and(|end| end != End::WOULD_WAIT);
            if stacks_were_lost {
                cookies
                    .into_iter()
                    .for_each(|cookie| self.settle(thread, cookie, None));
            } else if let Some(&latest) = cookies.last().filter(|_| is_good || is_last) {
                self.settle(thread, latest, walked);
            }
        }
        if is_last {
            self.threads()
                .into_iter()
                .for_each(|thread| self.close(thread));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::mem;

    use ustack_probes::wire::*;

    use super::super::batch::Item;
    use super::*;

    /// How the tracker's walks end. Stacks are told apart by their ends.
    const WALKED: Ending = Ending::Walked(End(2));

    fn sent(end: u32) -> Ending {
        Ending::Walked(End(end))
    }

    fn event(cookie: u64, weight: u64, since: u64) -> Sample {
        Sample {
            cookie,
            measure: Measure {
                weight,
                since,
                ..Measure::default()
            },
            flags: SAMPLE_HAS_EVENT,
            ..Sample::default()
        }
    }

    fn stack(cookie: u64, end: u32) -> Sample {
        Sample {
            cookie,
            end: end as u8,
            flags: SAMPLE_HAS_STACK,
            ..Sample::default()
        }
    }

    fn open_wait(weight: u64, since: u64) -> Sample {
        let mut sample = event(0, weight, since);

        sample.header.kind = KIND_OPEN_WAIT;
        sample
    }

    fn take(join: &mut Join, samples: &[Sample]) {
        for sample in samples {
            let mut words: Vec<u64> = bytemuck::pod_collect_to_vec(&[*sample]);
            words.extend([0, 0].repeat(sample.nr_frames as usize));
            join.take(bytemuck::cast_slice(&words));
        }
    }

    fn walked(join: &Join) -> Vec<PendingStack> {
        let mut pending = join.pending_stacks();

        pending[0].walked = Some(End(2));
        pending
    }

    /// Takes the batch.
    fn weights(join: &mut Join) -> Vec<(Ending, u64)> {
        let mut weights = BTreeMap::new();

        for item in mem::take(&mut join.batch).items {
            let Item::Samples(samples) = item else {
                continue;
            };
            for ((_, user), seen) in samples {
                let ending = match user {
                    UserSide::Sent(stack) => Ending::Walked(stack.end),
                    UserSide::Walked(_) => WALKED,
                    UserSide::Missing(ending) => ending,
                };
                *weights.entry(ending).or_default() += seen.tally.weight;
            }
        }
        weights.into_iter().collect()
    }

    #[test]
    fn a_sample_that_comes_with_its_stack_shares_it_with_the_others_of_its_entry() {
        let mut join = Join::default();
        let both = Sample {
            flags: SAMPLE_HAS_EVENT | SAMPLE_HAS_STACK,
            end: 1,
            ..event(7, 10, 0)
        };
        take(&mut join, &[event(7, 1, 0), both, event(7, 100, 0)]);

        assert_eq!(weights(&mut join), [(sent(1), 111)]);
    }

    #[test]
    fn an_id_stands_for_the_stack_that_came_with_it() {
        let mut join = Join::default();
        let flags = SAMPLE_HAS_EVENT | SAMPLE_HAS_STACK;
        let first = Sample {
            flags,
            stack_id: 5,
            end: 3,
            ..event(0, 1, 0)
        };
        let again = |stack_id, weight| Sample {
            flags: flags | SAMPLE_ID_ONLY,
            stack_id,
            ..event(0, weight, 0)
        };
        take(&mut join, &[first, again(5, 10), again(6, 100)]);

        assert_eq!(weights(&mut join), [(sent(3), 11), (Ending::Lost, 100)]);
    }

    #[test]
    fn a_provisional_stack_stands_only_if_the_better_one_is_gone() {
        let mut join = Join::default();
        for (cookie, end) in [(1, End::OUTERMOST), (10, End::STACK_GONE)] {
            let first = Sample {
                flags: SAMPLE_HAS_EVENT | SAMPLE_HAS_STACK | SAMPLE_PROVISIONAL,
                nr_frames: 1,
                end: End::WOULD_WAIT.0 as u8,
                ..event(cookie, cookie, 0)
            };
            take(&mut join, &[first, stack(cookie, end.0)]);
        }

        assert_eq!(
            weights(&mut join),
            [(sent(0), 1), (sent(End::WOULD_WAIT.0), 10)]
        );
    }

    #[test]
    fn samples_whose_stacks_never_come_are_kept_as_lost() {
        let mut join = Join::default();
        take(
            &mut join,
            &Vec::from_iter((1..=1000).map(|cookie| event(cookie, 1, 0))),
        );
        join.take(bytemuck::bytes_of(&Header {
            kind: KIND_PROCESS_GONE,
            ..Header::default()
        }));

        assert_eq!(weights(&mut join), [(Ending::Lost, 1000)]);
        assert!(join.threads().is_empty());
    }

    #[test]
    fn a_sleep_that_ends_during_the_last_walks_counts_once() {
        let mut join = Join::default();
        take(&mut join, &[open_wait(50, 3)]);
        let pending = walked(&join);
        take(&mut join, &[event(7, 50, 3), stack(7, 1)]);
        join.end_period(&pending, false, true);

        assert_eq!(weights(&mut join), [(sent(1), 50)]);
    }

    #[test]
    fn each_period_has_its_share_of_a_long_sleep() {
        let mut join = Join::default();
        for (so_far, share) in [(50, 50), (150, 100)] {
            take(&mut join, &[open_wait(so_far, 3)]);
            join.end_period(&walked(&join), false, false);
            assert_eq!(weights(&mut join), [(WALKED, share)]);
        }
        take(&mut join, &[event(7, 157, 3), stack(7, 1)]);

        assert_eq!(weights(&mut join), [(sent(1), 7)]);
    }

    #[test]
    fn a_thread_that_moves_on_during_the_walks_does_not_get_their_stack() {
        let mut join = Join::default();
        take(&mut join, &[open_wait(50, 3), event(6, 1, 0)]);
        let pending = walked(&join);
        take(
            &mut join,
            &[event(6, 51, 3), stack(6, 1), event(7, 1000, 60)],
        );
        join.end_period(&pending, false, false);
        assert_eq!(weights(&mut join), [(sent(1), 52)]);

        take(&mut join, &[stack(7, 3)]);
        assert_eq!(weights(&mut join), [(sent(3), 1000)]);
    }

    #[test]
    fn a_sample_whose_stack_may_have_been_lost_gets_no_later_one() {
        let mut join = Join::default();
        take(&mut join, &[event(7, 1, 0)]);
        join.end_period(&walked(&join), true, false);

        assert_eq!(weights(&mut join), [(Ending::Lost, 1)]);
    }
}
