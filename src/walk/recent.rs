// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rules that one CPU has used lately.
//!
//! Finding a rule takes the address's mapping, and then a search of its file's table. This cache
//! answers from the address alone. Many address spaces use it at once: each adds a random salt to
//! its addresses, and takes a new salt when its mappings change, so nothing is ever cleared. To
//! reach another's entry, a process would have to guess 64 secret bits.
//!
//! Rules that the address alone cannot name have a second table, under a key of the caller's: a
//! hash of generated code, or a place in a file, which a new process shares with earlier ones.

use crate::walk::cursor::FastRule;
use crate::walk::machine::{Address, Position};
use crate::walk::packed::PackedRule;

/// A compiler goes through some thousands of return addresses.
const BITS: u32 = 12;
const LEN: usize = 1 << BITS;

#[derive(Clone, Copy)]
struct Entry<R> {
    key: u64,
    rule: R,
}

/// The memory of the cache. It is empty when all its bytes are zero.
#[repr(C)]
pub struct RecentRules {
    /// An address can be in either entry of one pair. The first stays longer.
    pairs: [[Entry<FastRule>; 2]; LEN],
    keyed: [Entry<PackedRule>; LEN],
}

/// The cache, as one state of one address space sees it.
pub struct Recent<'a> {
    /// The cache.
    pub rules: &'a mut RecentRules,
    /// Random, and secret.
    pub salt: u64,
}

/// The index of a key in a table.
#[inline(always)]
fn index(key: u64) -> usize {
    // A pair has 32 bytes, so these bits of the product need no shift.
    ((key as u32).wrapping_mul(0x61c8_8647) as usize >> 5) % LEN
}

impl Recent<'_> {
    /// The key of a frame.
    #[inline(always)]
    pub(super) fn key(&self, ip: Address, position: Position) -> u64 {
        // Each position has a salt of its own, so that no address can pass for one at another.
        ip.0.wrapping_add(self.salt.rotate_left((position as u32) << 4))
    }

    /// The rule for a frame, if it is here.
    #[inline(always)]
    pub(super) fn get(&self, ip: Address, position: Position) -> Option<&FastRule> {
        let key = self.key(ip, position);
        let pair = self.rules.pairs.get(index(key))?;

        Some(&pair.iter().find(|entry| entry.key == key)?.rule)
    }

    /// Keeps the rule for a frame. Also tells whether the frame had a different one.
    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        ip: Address,
        at: Position,
        rule: PackedRule,
    ) -> (&FastRule, bool) {
        let (key, rule) = (self.key(ip, at), FastRule::new(rule));
        #[expect(clippy::indexing_slicing, reason = "the index has only so many bits")]
        let [first, second] = &mut self.rules.pairs[index(key)];
        let entry = match at {
            _ if first.key == key => first,
            // A timer seldom stops twice at one instruction, so such an entry is the next to go.
            _ if second.key == key || at == Position::Exact => second,
            _ => {
                *second = *first;
                first
            }
        };
        let old = core::mem::replace(entry, Entry { key, rule });

        (&entry.rule, old.key == key && old.rule != rule)
    }

    /// The rule that is kept under `key`, if any.
    #[inline(always)]
    pub fn get_keyed(&self, key: u64) -> Option<PackedRule> {
        let entry = self.rules.keyed.get(index(key ^ (key >> 32)))?;

        (entry.key == key).then_some(entry.rule)
    }

    /// Keeps a rule under `key`, which is not zero. No process may be able to choose another's key.
    #[inline(always)]
    pub fn insert_keyed(&mut self, key: u64, rule: PackedRule) {
        if let Some(entry) = self.rules.keyed.get_mut(index(key ^ (key >> 32))) {
            *entry = Entry { key, rule };
        }
    }
}
