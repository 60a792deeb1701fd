// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The blocks that have been allocated and not freed.

use rustc_hash::FxHashMap;

use ustack_probes::wire::{Header, Release, RELEASE_RESIZING, RELEASE_UNDONE};
use ustack_profile::Moment;

struct Block<S> {
    stack: S,
    /// Its time and size.
    moment: Moment,
    /// Records of frees were lost while it was there.
    is_in_doubt: bool,
}

/// `S` is the number of a block's stack.
pub struct Heap<S> {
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
            live: FxHashMap::default(),
            resized: FxHashMap::default(),
            left: Vec::new(),
        }
    }
}

impl<S> Heap<S> {
    pub fn allocate(&mut self, task: &Header, address: u64, stack: S, moment: Moment) {
        self.resized.remove(&task.thread);
        let blocks = self.live.entry(task.process).or_default();
        let block = Block {
            stack,
            moment,
            is_in_doubt: false,
        };
        blocks.insert((task.exec_id, address), block);
    }

    pub fn release(&mut self, release: &Release) {
        let (task, address) = (&release.header, release.block);
        let Some(blocks) = self.live.get_mut(&task.process) else {
            return;
        };
        let key = (task.exec_id, address);

        match release.how {
            RELEASE_RESIZING => match blocks.remove(&key) {
                Some(block) => drop(self.resized.insert(task.thread, (address, block))),
                None => drop(self.resized.remove(&task.thread)),
            },
            RELEASE_UNDONE => {
                let kept = self.resized.remove(&task.thread);
                blocks.extend(kept.filter(|it| it.0 == address).map(|it| (key, it.1)));
            }
            _ => drop(blocks.remove(&key)),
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
    }

    /// The stacks of all blocks, for a caller that numbers them anew.
    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut S> {
        let live = self.live.values_mut().flat_map(FxHashMap::values_mut);
        let resized = self.resized.values_mut().map(|(_, block)| block);

        (live.chain(resized).chain(&mut self.left)).map(|block| &mut block.stack)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ustack_probes::wire::{ReleaseKind, RELEASE_FREED};

    fn thread(thread: u64) -> Header {
        Header {
            thread,
            ..Header::default()
        }
    }

    fn release(how: ReleaseKind) -> Release {
        Release {
            header: thread(1),
            block: 16,
            how,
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
        heap.release(&release(RELEASE_RESIZING));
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
        heap.release(&release(RELEASE_FREED));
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
        heap.release(&release(RELEASE_FREED));
        assert_eq!(leaks(&mut heap), "a");
        assert_eq!((leaks(&mut heap).len(), heap.stacks_mut().count()), (0, 0));
    }
}
