// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The rules of the return addresses that one CPU met lately.
//!
//! Finding a rule takes the address's mapping, and then a table that all CPUs share. This small
//! table answers from the address alone. Many address spaces use it at once: each adds a random
//! salt to its addresses, and takes a new salt when its mappings change, so nothing is ever
//! cleared. To reach another's entry, an address would have to guess 64 secret bits.

use crate::walk::machine::Address;
use crate::walk::rule::FastRule;

/// One entry.
#[derive(Clone, Copy)]
pub struct Entry {
    key: u64,
    rule: FastRule,
}

/// The two entries that one address can be in, the newer first.
pub type Pair = [Entry; 2];

/// A pair that leaves every frame to the general code.
pub const EMPTY: Pair = [Entry {
    key: 0,
    rule: FastRule::NONE,
}; 2];

/// A compiler goes through some thousands of return addresses.
const BITS: u32 = 12;

/// The number of pairs.
pub const PAIRS: usize = 1 << BITS;

/// One state of one address space's part in the table.
pub struct Recent<'a> {
    /// The table.
    pub pairs: &'a mut [Pair; PAIRS],
    /// Random, and secret.
    pub salt: u64,
}

impl Recent<'_> {
    /// An address's key, and its pair's index.
    #[inline(always)]
    fn place(&self, ip: Address) -> (u64, usize) {
        let key = ip.0.wrapping_add(self.salt);
        let index = (key as u32).wrapping_mul(0x9e37_79b9) >> (u32::BITS - BITS);

        (key, index as usize)
    }

    /// The rule for the return address `ip`.
    #[inline(always)]
    pub(super) fn get(&self, ip: Address) -> Option<&FastRule> {
        let (key, index) = self.place(ip);
        let entry = self
            .pairs
            .get(index)?
            .iter()
            .find(|entry| entry.key == key)?;

        Some(&entry.rule)
    }

    /// Remembers the rule for the return address `ip`, which is not here.
    #[inline(always)]
    pub(super) fn insert(&mut self, ip: Address, rule: FastRule) {
        let (key, index) = self.place(ip);

        if let Some([newer, older]) = self.pairs.get_mut(index) {
            *older = core::mem::replace(newer, Entry { key, rule });
        }
    }
}
