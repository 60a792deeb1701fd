// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Chooses where to look in a table that is sorted by address.
//!
//! Functions are spread over the code evenly enough that interpolating touches about half the pages
//! that halving would, and each page may have to come from the disk.

use core::ops::Range;

/// How many probes are interpolated. The rest halve, which bounds the search of a skewed table.
const MAX_ESTIMATES: u32 = 12;

/// The entries that may yet be the first to start above an address.
pub(super) struct Bracket {
    pub(super) entries: Range<u32>,
    /// How far below and above the address the entries around them start.
    below: u64,
    above: u64,
    probes: u32,
    /// Whether the latest probe was at or below the address.
    was_below: Option<bool>,
}

impl Bracket {
    /// `count` entries for functions in `code`, which contains `address`.
    #[inline(always)]
    pub(super) fn new(count: u32, code: &Range<u64>, address: u64) -> Self {
        Self {
            entries: 0..count,
            below: address.wrapping_sub(code.start),
            above: code.end.wrapping_sub(address),
            probes: 0,
            was_below: None,
        }
    }

    /// The entry to look at next. There are more than twice `margin`, and it leaves as many on each
    /// side, so that a near miss ends the search.
    #[inline(always)]
    pub(super) fn probe(&self, margin: u32) -> u32 {
        let count = self.entries.end.wrapping_sub(self.entries.start);
        let estimate = (self.below.checked_mul(count.into()))
            .and_then(|product| product.checked_div(self.below.saturating_add(self.above)))
            .filter(|_| self.probes < MAX_ESTIMATES);
        let distance = estimate.map_or(count / 2, |distance| distance as u32);
        let last = count.wrapping_sub(margin).wrapping_sub(1);

        (self.entries.start).wrapping_add(distance.max(margin).min(last))
    }

    /// Takes in that entry `number` starts at `start`.
    #[inline(always)]
    pub(super) fn narrow(&mut self, number: u32, start: u64, address: u64) {
        let is_below = start <= address;
        let again = u32::from(self.was_below == Some(is_below));

        // Where probes keep falling on one side, the other counts as ever nearer.
        if is_below {
            (self.entries.start, self.below) =
                (number.wrapping_add(1), address.wrapping_sub(start));
            self.above >>= again;
        } else {
            (self.entries.end, self.above) = (number, start.wrapping_sub(address));
            self.below >>= again;
        }
        (self.was_below, self.probes) = (Some(is_below), self.probes.wrapping_add(1));
    }
}
