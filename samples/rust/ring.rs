// SPDX-License-Identifier: GPL-2.0

//! A bounded queue of records, whose writers never wait.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Relaxed,
            Release, //
        },
        Mutex, //
    },
    uaccess::UserSliceWriter, //
};

const WORD: usize = size_of::<usize>();

/// A record is a word with its length in bytes, and then those bytes, padded to whole words.
///
/// `tail` and `head` count words for ever. The words between them belong to records, and all
/// others are zero. A writer claims words by moving `head`, fills them, and releases the length
/// last, so a length of zero is a record that is not ready. The reader zeroes a record's words
/// before it releases `tail` past them.
#[pin_data]
pub(crate) struct Ring {
    words: KVVec<Atomic<usize>>,
    head: Atomic<usize>,
    tail: Atomic<usize>,
    /// How many bytes of the oldest record have been read. There is one reader at a time.
    #[pin]
    taken: Mutex<usize>,
}

impl Ring {
    pub(crate) fn new(bytes: usize) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            words: {
                let count = bytes.div_ceil(WORD).max(1);
                let mut words = KVVec::with_capacity(count, GFP_KERNEL)?;
                for _ in 0..count {
                    words.push(Atomic::new(0), GFP_KERNEL)?;
                }
                words
            },
            head: Atomic::new(0),
            tail: Atomic::new(0),
            taken <- new_mutex!(0),
        })
    }

    fn word(&self, position: usize) -> &Atomic<usize> {
        &self.words[position % self.words.len()]
    }

    /// Adds a record that is not empty, if there is room for all of it. Works in any context.
    pub(crate) fn push(&self, record: &[u8]) -> bool {
        let count = 1 + record.len().div_ceil(WORD);
        let mut start = self.head.load(Relaxed);
        loop {
            if start + count > self.tail.load(Acquire) + self.words.len() {
                return false;
            }
            match self.head.cmpxchg(start, start + count, Relaxed) {
                Ok(_) => break,
                Err(moved) => start = moved,
            }
        }

        for (position, chunk) in (start + 1..).zip(record.chunks(WORD)) {
            let mut bytes = [0; WORD];
            bytes[..chunk.len()].copy_from_slice(chunk);
            self.word(position)
                .store(usize::from_ne_bytes(bytes), Relaxed);
        }
        self.word(start).store(record.len(), Release);
        true
    }

    /// Moves as many bytes of records to `to` as are ready and fit, and returns their number.
    pub(crate) fn drain(&self, to: &mut UserSliceWriter) -> Result<usize> {
        let mut taken = self.taken.lock();
        let mut copied = 0;
        let mut piece = [0; 256];
        while !to.is_empty() {
            let start = self.tail.load(Relaxed);
            let length = self.word(start).load(Acquire);
            if length == 0 {
                break;
            }

            let skipped = *taken % WORD;
            let count = (length - *taken).min(to.len()).min(piece.len() - skipped);
            let words = piece[..(skipped + count).next_multiple_of(WORD)].chunks_mut(WORD);
            for (position, bytes) in (start + 1 + *taken / WORD..).zip(words) {
                bytes.copy_from_slice(&self.word(position).load(Relaxed).to_ne_bytes());
            }
            match to.write_slice(&piece[skipped..][..count]) {
                Ok(()) => copied += count,
                Err(error) if copied == 0 => return Err(error),
                Err(_) => break,
            }

            *taken += count;
            if *taken == length {
                let end = start + 1 + length.div_ceil(WORD);
                (start..end).for_each(|position| self.word(position).store(0, Relaxed));
                self.tail.store(end, Release);
                *taken = 0;
            }
        }
        Ok(copied)
    }
}
