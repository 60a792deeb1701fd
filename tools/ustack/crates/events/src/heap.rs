// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The blocks that have been allocated and not freed.

use std::hash::Hash;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use ustack_probes::wire::{Header, Release};
use ustack_profile::Moment;

struct Block<S> {
    stack: Rc<S>,
    /// Its time and size.
    moment: Moment,
    /// Records of frees were lost while it was there.
    is_in_doubt: bool,
}

/// `S` is a stack, which all of its blocks share.
pub struct Heap<S> {
    stacks: FxHashSet<Rc<S>>,
    /// By process, and then by `exec_id` and address.
    live: FxHashMap<u64, FxHashMap<(u32, u64), Block<S>>>,
    /// What each thread last gave to `realloc`.
    resized: FxHashMap<u64, (u64, Block<S>)>,
    /// What processes had when they exited.
    left: Vec<Block<S>>,
}

impl<S> Default for Heap<S> {
    fn default() -> Self {
        Self {
            stacks: FxHashSet::default(),
            live: FxHashMap::default(),
            resized: FxHashMap::default(),
            left: Vec::new(),
        }
    }
}

impl<S: Eq + Hash> Heap<S> {
    pub fn allocate(&mut self, task: &Header, address: u64, stack: S, moment: Moment) {
        let known = self.stacks.get(&stack).cloned();
        let stack = known.unwrap_or_else(|| {
            let stack = Rc::new(stack);
            self.stacks.insert(stack.clone());
            stack
        });

        self.resized.remove(&task.thread);
        let blocks = self.live.entry(task.process).or_default();
        let block = Block {
            stack,
            moment,
            is_in_doubt: false,
        };
        blocks.insert((task.exec_id, address), block);
    }

    pub fn release(&mut self, task: &Header, address: u64, how: Release) {
        let Some(blocks) = self.live.get_mut(&task.process) else {
            return;
        };
        let key = (task.exec_id, address);

        match how {
            Release::Freed => drop(blocks.remove(&key)),
            Release::Resizing => match blocks.remove(&key) {
                Some(block) => drop(self.resized.insert(task.thread, (address, block))),
                None => drop(self.resized.remove(&task.thread)),
            },
            Release::Undone => {
                let kept = self.resized.remove(&task.thread);
                blocks.extend(kept.filter(|it| it.0 == address).map(|it| (key, it.1)));
            }
        }
    }

    pub fn forget_thread(&mut self, thread: u64) {
        self.resized.remove(&thread);
    }

    pub fn forget_process(&mut self, process: u64) {
        let blocks = self.live.remove(&process).unwrap_or_default();

        self.left.extend(blocks.into_values());
    }

    /// Counts the blocks whose frees may have been lost: all of them, if `frees_were_lost` now.
    pub fn count_in_doubt(&mut self, frees_were_lost: bool) -> u64 {
        let live = self.live.values_mut().flat_map(FxHashMap::values_mut);
        let mut count = 0;

        for block in live.chain(&mut self.left) {
            block.is_in_doubt |= frees_were_lost;
            count += u64::from(block.is_in_doubt);
        }
        count
    }

    /// Visits the blocks that are there now, and those of processes that exited in this period.
    pub fn end_period(&mut self, mut visit: impl FnMut(&S, Moment)) {
        let live = self.live.values().flat_map(FxHashMap::values);

        (live.chain(&self.left)).for_each(|block| visit(&block.stack, block.moment));
        self.left = Vec::new();
        self.stacks.retain(|stack| Rc::strong_count(stack) > 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn thread(thread: u64) -> Header {
        Header {
            thread,
            ..Header::default()
        }
    }

    fn leaks(heap: &mut Heap<char>) -> String {
        let mut all = Vec::new();
        heap.end_period(|&stack, _| all.push(stack));
        all.sort_unstable();
        all.into_iter().collect()
    }

    const NOW: Moment = Moment { time: 0, weight: 1 };

    #[test]
    fn another_thread_may_get_a_block_before_its_realloc_returns() {
        let mut heap = Heap::default();
        heap.allocate(&thread(1), 16, 'a', NOW);
        heap.release(&thread(1), 16, Release::Resizing);
        heap.allocate(&thread(2), 16, 'b', NOW);
        heap.allocate(&thread(1), 32, 'c', NOW);

        assert_eq!(leaks(&mut heap), "bc");
    }

    #[test]
    fn a_block_stays_in_doubt_after_a_loss_until_it_is_freed() {
        let mut heap = Heap::default();
        heap.allocate(&thread(1), 16, 'a', NOW);
        assert_eq!([false, true].map(|lost| heap.count_in_doubt(lost)), [0, 1]);

        heap.allocate(&thread(1), 32, 'b', NOW);
        assert_eq!(heap.count_in_doubt(false), 1);
        heap.release(&thread(1), 16, Release::Freed);
        assert_eq!(heap.count_in_doubt(false), 0);
    }

    #[test]
    fn a_block_is_in_each_period_until_its_process_has_gone() {
        let mut heap = Heap::default();
        heap.allocate(&thread(1), 16, 'a', NOW);
        assert_eq!(leaks(&mut heap), "a");

        // The next process has the same key.
        heap.forget_process(0);
        heap.allocate(&thread(1), 16, 'b', NOW);
        heap.release(&thread(1), 16, Release::Freed);
        assert_eq!(leaks(&mut heap), "a");
        assert_eq!((leaks(&mut heap).len(), heap.stacks.len()), (0, 0));
    }
}
