// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The stacks that the BPF programs have sent with an ID, and send only the ID of after that.

use std::mem;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use ustack_probes::SentStack;

/// How much memory the stacks of one epoch may take. Those of two are kept.
const EPOCH_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct StackIds {
    current: FxHashMap<u64, Arc<SentStack>>,
    /// For the records that were in the ring when the epoch changed.
    previous: FxHashMap<u64, Arc<SentStack>>,
    bytes: usize,
    /// The position in the ring by which all of those records have been read.
    previous_until: u64,
}

impl StackIds {
    pub fn insert(&mut self, id: u64, stack: Arc<SentStack>) {
        self.bytes += stack.bytes();
        self.current.insert(id, stack);
    }

    pub fn get(&self, id: u64) -> Option<Arc<SentStack>> {
        self.current
            .get(&id)
            .or_else(|| self.previous.get(&id))
            .cloned()
    }

    /// Begins a new epoch if this one is full. The caller must then have all stacks sent again,
    /// before it reads on from this `position`.
    pub fn renew(&mut self, position: u64, ring_bytes: u64) -> bool {
        let is_due = self.bytes > EPOCH_BYTES && position >= self.previous_until;

        if is_due {
            self.previous = mem::take(&mut self.current);
            self.bytes = 0;
            // One more ringful is for a program that has read the old epoch, and is yet to send.
            self.previous_until = position + 2 * ring_bytes;
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_is_known_until_no_record_in_the_ring_can_have_its_id() {
        let large = Arc::new(SentStack::new(&Default::default(), &vec![0; EPOCH_BYTES]).unwrap());
        let mut ids = StackIds::default();

        ids.insert(1, large.clone());
        assert!(ids.renew(100, 1000));
        ids.insert(2, large);
        assert!(!ids.renew(1100, 1000) && ids.get(1).is_some());
        assert!(ids.renew(2100, 1000) && ids.get(1).is_none() && ids.get(2).is_some());
    }
}
