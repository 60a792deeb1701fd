// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The parts of stacks that a walk has passed, so that it can change stacks and never goes round.
//!
//! C that calls back into Go makes a walk go from a goroutine's stack to the thread's and back, as
//! often as such calls are nested.

use crate::walk::machine::Address;

/// How many stacks a walk can come to by moving down.
const MAX_STACKS: usize = 4;
/// A caller that lies this far above all frames so far is taken to be on another stack.
const FAR: u64 = 1 << 20;

pub(super) struct Stacks {
    /// The lowest and the highest stack pointer on each.
    passed: [Option<(Address, Address)>; MAX_STACKS],
    current: usize,
    /// Whether the walk has moved down.
    has_descended: bool,
}

impl Stacks {
    pub(super) const NONE: Self = Self {
        passed: [None; MAX_STACKS],
        current: 0,
        has_descended: false,
    };

    /// Whether moving up from `from` to `to` enters or crosses a stack that the walk has left.
    pub(super) fn has_passed_any(&self, from: Address, to: Address) -> bool {
        self.has_descended
            && (self.passed.iter().flatten()).any(|&(low, _)| from < low && low <= to)
    }

    /// Notes a frame on the current stack.
    pub(super) fn pass(&mut self, sp: Address) {
        if let Some(passed) = self.passed.get_mut(self.current) {
            *passed = Some((passed.map_or(sp, |(low, _)| low), sp));
        }
    }

    /// Moves from the last frame, at `from`, to its caller. False if the walk has been there.
    pub(super) fn move_to(&mut self, from: Address, to: Address) -> bool {
        if !self.has_descended && to.0.wrapping_sub(from.0) < FAR {
            return true;
        }
        let passed = || {
            (0..)
                .zip(&self.passed)
                .filter_map(|(n, it)| Some((n, (*it)?)))
        };
        if passed().any(|(_, (low, high))| (low..=high).contains(&to)) {
            return false;
        }
        let below = passed().filter(|(_, (_, high))| to.0.wrapping_sub(high.0) < FAR);
        let nearest = below.max_by_key(|&(_, (_, high))| high).map(|(n, _)| n);

        self.has_descended |= to < from;
        match nearest.or(self.passed.iter().position(Option::is_none)) {
            Some(stack) => self.current = stack,
            None => return to > from,
        }
        true
    }
}
