// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The profiles that wait to be sent, and what became of the others.

use std::collections::VecDeque;

const MAX_PROFILES: usize = 64;
const MAX_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub taken: u64,
    pub partly_taken: u64,
    pub refused: u64,
    pub overflowed: u64,
}

#[derive(Default)]
pub struct Queue {
    /// Oldest first. The one that is being sent is not among them.
    waiting: VecDeque<Vec<u8>>,
    pub is_sending: bool,
    pub counts: Counts,
}

impl Queue {
    /// Drops the oldest until the rest fit. The newest stays, whatever its size.
    fn trim(&mut self) {
        let mut bytes: usize = self.waiting.iter().map(|body| body.len()).sum();

        while self.waiting.len() > if bytes > MAX_BYTES { 1 } else { MAX_PROFILES } {
            bytes -= self.waiting.pop_front().map_or(0, |body| body.len());
            self.counts.overflowed += 1;
        }
    }

    pub fn add(&mut self, body: Vec<u8>) {
        self.waiting.push_back(body);
        self.trim();
    }

    /// The oldest, which is then being sent.
    pub fn take(&mut self) -> Option<Vec<u8>> {
        let body = self.waiting.pop_front();

        self.is_sending = body.is_some();
        body
    }

    /// Gives back what [`Self::take`] gave, to be tried again.
    pub fn put_back(&mut self, body: Vec<u8>) {
        self.waiting.push_front(body);
        self.trim();
    }

    pub fn unsent(&self) -> u64 {
        self.waiting.len() as u64 + u64::from(self.is_sending)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_go_when_there_are_too_many() {
        let mut queue = Queue::default();
        queue.add(vec![0]);
        let first = queue.take().unwrap();
        (1..=100).for_each(|number| queue.add(vec![number]));
        queue.put_back(first);

        let left = Vec::from_iter(std::iter::from_fn(|| Some(queue.take()?[0])));
        assert_eq!(left, Vec::from_iter(37..=100));
        assert_eq!(queue.counts.overflowed, 37);
    }

    #[test]
    fn the_oldest_go_when_they_are_too_large() {
        let mut queue = Queue::default();
        let unsent = [6, 6, 6, 20, 1].map(|mib| {
            queue.add(vec![0; mib << 20]);
            queue.unsent()
        });

        assert_eq!(unsent, [1, 2, 2, 1, 1]);
        assert_eq!(queue.counts.overflowed, 4);
    }
}
