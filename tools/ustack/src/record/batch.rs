// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the reader hands to the tracker: the ring's records in order, with equal samples added up.

use std::collections::hash_map::Entry;
use std::ops::AddAssign;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use ustack_probes::wire::Header;
use ustack_probes::{Note, SentStack};
use ustack_profile::{Ending, Moment, Tally};

/// What a sample knows of its stack without the user frames.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct KernelSide {
    pub comm: [u8; 16],
    pub addresses: Box<[u64]>,
    pub for_lock: bool,
}

/// What tells an event from others, but for its user stack. `struct sample` explains the fields.
#[derive(PartialEq, Eq, Hash)]
pub struct Key {
    pub task: Header,
    /// The number of the period in which it was read.
    pub period: u32,
    pub cgroup: u64,
    pub block: u64,
    pub allocator: u64,
    pub kernel: KernelSide,
}

#[derive(PartialEq, Eq, Hash)]
pub enum UserSide {
    Sent(Arc<SentStack>),
    /// The index of a stack that the tracker has walked itself, as a period ended.
    Walked(usize),
    Missing(Ending),
}

/// The samples of one stack.
#[derive(Default)]
pub struct Seen {
    pub tally: Tally,
    pub moments: Vec<Moment>,
}

impl Seen {
    /// One sample. Its time is 0 unless an output needs times.
    pub fn once(moment: Moment) -> Self {
        Self {
            tally: Tally {
                samples: 1,
                weight: moment.weight,
            },
            moments: Vec::from_iter((moment.time != 0).then_some(moment)),
        }
    }
}

impl AddAssign for Seen {
    fn add_assign(&mut self, mut other: Self) {
        self.tally += other.tally;
        self.moments.append(&mut other.moments);
    }
}

pub enum Item {
    /// The samples between two notes, whose order does not matter.
    Samples(FxHashMap<(Key, UserSide), Seen>),
    /// A block whose release may follow.
    Allocation(Key, UserSide, Seen),
    /// With the position in the ring after it.
    Note(Note, u64),
}

#[derive(Default)]
pub struct Batch {
    pub items: Vec<Item>,
    /// The position in the ring after its last record.
    pub end: u64,
    /// About how much memory it takes.
    pub bytes: usize,
}

impl Batch {
    pub fn add_note(&mut self, note: Note, record_bytes: usize) {
        self.bytes += size_of::<Item>() + record_bytes;
        self.items.push(Item::Note(note, self.end));
    }

    pub fn add_samples(&mut self, key: Key, user: UserSide, seen: Seen) {
        let bytes = size_of::<Item>()
            + size_of_val(&*key.kernel.addresses)
            + match &user {
                UserSide::Sent(stack) => stack.bytes(),
                _ => 0,
            };
        if key.block != 0 {
            self.bytes += bytes;
            return self.items.push(Item::Allocation(key, user, seen));
        }

        if !matches!(self.items.last(), Some(Item::Samples(_))) {
            self.items.push(Item::Samples(FxHashMap::default()));
        }
        if let Some(Item::Samples(samples)) = self.items.last_mut() {
            match samples.entry((key, user)) {
                Entry::Occupied(mut known) => *known.get_mut() += seen,
                Entry::Vacant(new) => {
                    self.bytes += bytes;
                    new.insert(seen);
                }
            }
        }
    }
}
