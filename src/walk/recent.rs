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

#[derive(Clone, Copy)]
struct Entry<R> {
    key: u64,
    rule: R,
}

/// A key can be in either entry of one pair. The first stays longer.
struct Pairs<R, const LEN: usize>([[Entry<R>; 2]; LEN]);

#[expect(
    clippy::indexing_slicing,
    clippy::arithmetic_side_effects,
    reason = "`LEN` is not zero"
)]
impl<R: Copy + PartialEq, const LEN: usize> Pairs<R, LEN> {
    fn index(key: u64) -> usize {
        // A pair has 32 bytes, so these bits of the product need no shift.
        ((key as u32).wrapping_mul(0x61c8_8647) as usize >> 5) % LEN
    }

    #[inline(always)]
    fn get(&self, key: u64) -> Option<&R> {
        Some(
            &self.0[Self::index(key)]
                .iter()
                .find(|it| it.key == key)?
                .rule,
        )
    }

    /// Keeps `rule`, and tells whether the key had another.
    #[inline(always)]
    fn insert(&mut self, key: u64, rule: R, is_lasting: bool) -> bool {
        if let Some(old) = (self.0[Self::index(key)].iter_mut()).find(|it| it.key == key) {
            return core::mem::replace(&mut old.rule, rule) != rule;
        }
        self.add(key, rule, is_lasting);
        false
    }

    /// Keeps the rule of a key that is not there. Unless it `is_lasting`, it is the next to go.
    #[inline(always)]
    fn add(&mut self, key: u64, rule: R, is_lasting: bool) -> &R {
        let [first, second] = &mut self.0[Self::index(key)];
        let entry = match is_lasting {
            true => {
                *second = *first;
                first
            }
            false => second,
        };

        *entry = Entry { key, rule };
        &entry.rule
    }
}

/// The memory of the cache. It is empty when all its bytes are zero.
#[repr(C)]
pub struct RecentRules {
    /// A compiler goes through some thousands of return addresses.
    by_address: Pairs<FastRule, 4096>,
    keyed: Pairs<PackedRule, 2048>,
}

/// The cache, as one state of one address space sees it.
pub struct Recent<'a> {
    /// The cache.
    pub rules: &'a mut RecentRules,
    /// Random, and secret.
    pub salt: u64,
}

impl Recent<'_> {
    /// The key of a frame.
    pub(super) fn key(&self, ip: Address, position: Position) -> u64 {
        // Each position has a salt of its own, so that no address can pass for one at another.
        ip.0.wrapping_add(self.salt.rotate_left((position as u32) << 4))
    }

    /// The rule for a frame, if it is here.
    #[inline(always)]
    pub(super) fn get(&self, ip: Address, position: Position) -> Option<&FastRule> {
        self.rules.by_address.get(self.key(ip, position))
    }

    /// Keeps the rule for a frame, and tells whether the frame had a different one.
    #[inline(always)]
    pub(super) fn insert(&mut self, ip: Address, at: Position, rule: PackedRule) -> bool {
        let key = self.key(ip, at);

        (self.rules.by_address).insert(key, FastRule::new(rule), at != Position::Exact)
    }

    /// Keeps the rule for a frame that has none here.
    #[inline(always)]
    pub(super) fn add(&mut self, ip: Address, at: Position, rule: PackedRule) -> &FastRule {
        let key = self.key(ip, at);

        // A timer seldom stops twice at one instruction.
        (self.rules.by_address).add(key, FastRule::new(rule), at != Position::Exact)
    }

    /// The rule that is kept under `key`, if any.
    #[inline(always)]
    pub fn get_keyed(&self, key: u64) -> Option<PackedRule> {
        self.rules.keyed.get(key).copied()
    }

    /// Keeps a rule under `key`, which is not zero. No process may be able to choose another's key.
    pub fn insert_keyed(&mut self, key: u64, rule: PackedRule, is_lasting: bool) {
        self.rules.keyed.insert(key, rule, is_lasting);
    }
}
