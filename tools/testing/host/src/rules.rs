// SPDX-License-Identifier: GPL-2.0

//! A table of rules with the module's layout, hash and load, for one thread.

use crate::walk::rule::{Action, Rule};
use crate::walk::trace::Method;

const EMPTY: u64 = 0;

#[derive(Clone, Copy)]
#[repr(align(32))]
struct Entry {
    key: u64,
    rule: Rule,
}

pub(crate) struct Rules {
    entries: Vec<Entry>,
    shift: u32,
    used: usize,
}

impl Rules {
    /// `len` is a power of two.
    pub(crate) fn new(len: usize) -> Self {
        let empty = Entry {
            key: EMPTY,
            rule: Rule::without_row(Method::Guess, Action::Outermost),
        };

        Self {
            entries: vec![empty; len],
            shift: len.leading_zeros() + 1,
            used: 0,
        }
    }

    #[inline(always)]
    fn home(&self, key: u64) -> usize {
        (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift) as usize
    }

    /// Where `key` is or belongs.
    #[cold]
    fn search(&self, key: u64) -> usize {
        let mut place = self.home(key);

        while self.entries[place].key != key && self.entries[place].key != EMPTY {
            place = (place + 1) & (self.entries.len() - 1);
        }
        place
    }

    #[inline(always)]
    pub(crate) fn get(&self, key: u64) -> Option<&Rule> {
        let at = |place: usize| self.entries.get(place).filter(|entry| entry.key == key);

        Some(&at(self.home(key)).or_else(|| at(self.search(key)))?.rule)
    }

    pub(crate) fn insert(&mut self, key: u64, rule: Rule) {
        if self.used >= self.entries.len() / 4 {
            let old = std::mem::replace(self, Self::new(2 * self.entries.len()));
            for entry in old.entries.iter().filter(|entry| entry.key != EMPTY) {
                self.insert(entry.key, entry.rule);
            }
        }
        let place = self.search(key);

        self.entries[place] = Entry { key, rule };
        self.used += 1;
    }
}
