// SPDX-License-Identifier: GPL-2.0

//! The rules of a walk that may run in any context.
//!
//! It takes no lock and opens no file. Where a table is not ready, it notes the frame for the
//! background worker, and goes on by frame pointer unless the file is known to keep none.

use crate::sys::sync::rcu_read_lock;
use crate::target::budget::{Budget, Cost, WaitPolicy};
use crate::target::mapping::Mapping;
use crate::target::rules::{Known, Rules};
use crate::walk::code::Around;
use crate::walk::machine::{Address, Position, WordSize};
use crate::walk::packed::PackedRule;
use crate::walk::trace::End;

/// A frame whose rule was not compiled.
#[derive(Clone, Copy)]
pub(crate) struct Miss {
    pub(crate) ip: Address,
    pub(crate) position: Position,
    pub(crate) word: WordSize,
}

pub(crate) struct AtomicRules {
    /// The part of the budget that is kept for the steps that no walk can do without.
    reserve: usize,
    /// Whether a table was not ready.
    pub(crate) has_missed: bool,
    /// The first rule that is worth compiling.
    pub(crate) first_miss: Option<Miss>,
}

impl AtomicRules {
    /// The rules for a walk that has the budget of this `depth`.
    pub(crate) fn new(depth: usize) -> Self {
        Self {
            reserve: Budget::new(WaitPolicy::Atomic, depth).left() / 2,
            has_missed: false,
            first_miss: None,
        }
    }
}

impl Rules<true> for AtomicRules {
    fn add_mapping(&mut self, known: &mut Known<'_, true>, address: Address) -> Result<(), End> {
        known.add_mapping(address)
    }

    #[inline(never)]
    fn compile(
        &mut self,
        known: &mut Known<'_, true>,
        ip: Address,
        position: Position,
    ) -> Result<PackedRule, End> {
        let (address, word) = (ip.instruction(position), known.word);
        let handle = known.space.find(address).and_then(|it| it.binary);

        // The worker may have compiled the file again since its binary was evicted.
        if handle.is_some_and(|it| known.cache.get(it, &rcu_read_lock()).is_none())
            && self.add_mapping(known, address).is_ok()
        {
            if let Some(rule) = known.search_table(ip, position) {
                return Ok(rule);
            }
        }
        let mapping = known.space.find(address);

        known.misses = known.misses.saturating_add(1);
        if known.budget.spend(Cost::MISS).is_ok() {
            let miss =
                mapping
                    .is_some_and(Mapping::can_be_cached)
                    .then_some(Miss { ip, position, word });

            (self.has_missed, self.first_miss) = (true, self.first_miss.or(miss));
        }
        // Frame pointers cost next to nothing, and the kernel would follow them.
        match mapping.is_none_or(Mapping::may_keep_frame_pointers) {
            true => Ok(PackedRule::frame_pointer(word)),
            false => Err(End::WouldWait),
        }
    }

    fn analyse(
        &mut self,
        _: &mut Known<'_, true>,
        _: Address,
        _: Position,
    ) -> Result<PackedRule, End> {
        Err(End::WouldWait)
    }

    fn file_around(&mut self, _: &mut Known<'_, true>, _: Address, _: Position) -> Option<Around> {
        None
    }

    fn spare(&self, budget: &Budget<'_>) -> usize {
        match self.has_missed {
            true => 0,
            false => budget.left().saturating_sub(self.reserve),
        }
    }
}
