// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Joining events to their user stacks, by their cookies.

use std::hash::Hash;
use std::ops::AddAssign;

use rustc_hash::FxHashMap;

/// A stack can be one kernel entry late. One that is later than this was lost.
const MAX_PENDING_ENTRIES: usize = 4;
/// A stack can come before its event, and an interrupt's stack and event between the two.
const MAX_DELIVERED: usize = 3;

/// The events of one kernel entry, whose stack has not come.
struct Pending<K, V> {
    cookie: u64,
    events: FxHashMap<K, V>,
}

/// A stack that has come, which later events of the same entry share.
struct Delivered<S> {
    cookie: u64,
    stack: S,
    has_had_event: bool,
}

struct Thread<K, V, S> {
    /// Oldest first.
    pending: Vec<Pending<K, V>>,
    /// The latest stack, after those that no event has had yet.
    delivered: Vec<Delivered<S>>,
}

/// Takes events and stacks in the order of a ring buffer, and passes on each event with its stack.
///
/// An event is a key `K` and a value `V`, such as a count. The values of equal keys are added up
/// while they wait, so a thread that stays in the kernel needs no more memory. `S` is a stack, and
/// a thread is any number that tells it from the others.
///
/// Each method's `joined` gets the events that are ready. It gets no stack if that was lost.
pub struct Joiner<K, V, S> {
    threads: FxHashMap<u64, Thread<K, V, S>>,
}

impl<K, V, S> Default for Joiner<K, V, S> {
    fn default() -> Self {
        Self {
            threads: FxHashMap::default(),
        }
    }
}

impl<K, V> Pending<K, V> {
    fn pass_on<S>(self, stack: Option<&S>, joined: &mut impl FnMut(K, V, Option<&S>)) {
        for (key, value) in self.events {
            joined(key, value, stack);
        }
    }
}

impl<K: Hash + Eq, V: AddAssign + Default, S> Joiner<K, V, S> {
    fn thread(&mut self, thread: u64) -> &mut Thread<K, V, S> {
        self.threads.entry(thread).or_insert_with(|| Thread {
            pending: Vec::new(),
            delivered: Vec::new(),
        })
    }

    /// Takes an event. Its stack may have come already.
    pub fn event(
        &mut self,
        thread: u64,
        cookie: u64,
        key: K,
        value: V,
        mut joined: impl FnMut(K, V, Option<&S>),
    ) {
        let Thread { pending, delivered } = self.thread(thread);

        if let Some(it) = delivered.iter_mut().find(|it| it.cookie == cookie) {
            it.has_had_event = true;
            return joined(key, value, Some(&it.stack));
        }
        let index = pending.iter().position(|it| it.cookie == cookie);
        let index = index.unwrap_or_else(|| {
            let events = FxHashMap::default();
            pending.push(Pending { cookie, events });
            pending.len() - 1
        });
        *pending[index].events.entry(key).or_default() += value;
        if pending.len() > MAX_PENDING_ENTRIES {
            pending.remove(0).pass_on(None, &mut joined);
        }
    }

    /// Takes a stack.
    pub fn stack(
        &mut self,
        thread: u64,
        cookie: u64,
        stack: S,
        mut joined: impl FnMut(K, V, Option<&S>),
    ) {
        let Thread { pending, delivered } = self.thread(thread);
        let index = pending.iter().position(|it| it.cookie == cookie);

        if let Some(index) = index {
            pending.remove(index).pass_on(Some(&stack), &mut joined);
        }
        delivered.retain(|it| !it.has_had_event && it.cookie != cookie);
        if delivered.len() == MAX_DELIVERED {
            delivered.remove(0);
        }
        delivered.push(Delivered {
            cookie,
            stack,
            has_had_event: index.is_some(),
        });
    }

    /// The cookies that a thread's events wait under, oldest first, each with one of its events.
    pub fn pending(&self, thread: u64) -> impl DoubleEndedIterator<Item = (u64, &K)> {
        let entries = self
            .threads
            .get(&thread)
            .into_iter()
            .flat_map(|it| &it.pending);

        entries.filter_map(|it| Some((it.cookie, it.events.keys().next()?)))
    }

    /// Takes out the events that wait under `cookie`, for a caller that has no more time.
    pub fn take_pending(&mut self, thread: u64, cookie: u64) -> impl Iterator<Item = (K, V)> {
        let pending = &mut self.thread(thread).pending;
        let index = pending.iter().position(|it| it.cookie == cookie);

        (index.map(|index| pending.remove(index)).into_iter()).flat_map(|it| it.events)
    }

    pub fn threads(&self) -> Vec<u64> {
        self.threads.keys().copied().collect()
    }

    /// Forgets a thread that has gone. Its pending events get no stack.
    pub fn close(&mut self, thread: u64, mut joined: impl FnMut(K, V, Option<&S>)) {
        for pending in self
            .threads
            .remove(&thread)
            .into_iter()
            .flat_map(|it| it.pending)
        {
            pending.pass_on(None, &mut joined);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pair is a cookie and the weight of its event, or with 0 its stack. Gives each weight
    /// with the cookie of the stack that it got.
    fn join(records: &[(u64, u64)]) -> Vec<(u64, Option<u64>)> {
        let (mut joiner, mut all) = (Joiner::default(), Vec::new());
        let mut joined = |(), weight, stack: Option<&u64>| all.push((weight, stack.copied()));

        for &(cookie, weight) in records {
            match weight {
                0 => joiner.stack(1, cookie, cookie, &mut joined),
                _ => joiner.event(1, cookie, (), weight, &mut joined),
            }
            assert!(joiner.pending(1).count() <= MAX_PENDING_ENTRIES);
        }
        joiner.close(1, &mut joined);
        assert!(joiner.threads().is_empty());
        all
    }

    #[test]
    fn events_before_and_after_a_stack_share_it() {
        let joined = join(&[(7, 1), (7, 2), (8, 10), (7, 0), (7, 100), (8, 0)]);

        assert_eq!(joined, [(3, Some(7)), (100, Some(7)), (10, Some(8))]);
    }

    #[test]
    fn an_event_that_was_interrupted_keeps_its_stack() {
        let joined = join(&[(7, 0), (8, 0), (8, 10), (7, 1)]);

        assert_eq!(joined, [(10, Some(8)), (1, Some(7))]);
    }

    #[test]
    fn events_whose_stacks_never_come_are_kept_as_lost() {
        let records = Vec::from_iter((1..=1000).map(|cookie| (cookie, 1)));

        assert_eq!(join(&records), [(1, None); 1000]);
    }
}
