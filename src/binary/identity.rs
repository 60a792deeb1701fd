// SPDX-License-Identifier: GPL-2.0

//! What the cache knows a file by, since it holds no reference to one.

use crate::sys::mm::IDENTITY_WORDS;

/// Tells one state of one file from all others. `sys/identity.rs` makes the words.
#[derive(Clone, Copy)]
pub struct Identity {
    /// The file's stamp, its size, and then what names it.
    pub words: [u64; IDENTITY_WORDS],
    /// A digest of all but the stamp.
    pub digest: u64,
}

impl Identity {
    /// The time of the last change. Zero if the next might not move it, or the name is not certain.
    pub fn stamp(&self) -> u64 {
        let [stamp, ..] = self.words;
        stamp
    }

    /// The file's length.
    pub fn size(&self) -> u64 {
        let [_, size, ..] = self.words;
        size
    }

    /// Whether no other file, and no later state of this one, can have the same.
    pub fn is_settled(&self) -> bool {
        self.stamp() != 0
    }

    /// Whether both are the same. Unlike `==` on arrays, this makes no call.
    pub fn is(&self, other: &Self) -> bool {
        let pairs = self.words.iter().zip(&other.words);

        pairs.fold(0, |differences, (a, b)| differences | (a ^ b)) == 0
    }
}
