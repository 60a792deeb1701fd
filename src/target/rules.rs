// SPDX-License-Identifier: GPL-2.0

//! The source of a walk's rules. There is one that may sleep, and one that may not.
//!
//! Both answer from the mappings and tables that are known. They differ in what they do when that
//! is not enough.

use crate::binary::cache::Cache;
use crate::target::budget::{Budget, Cost};
use crate::target::memory::UserMemory;
use crate::target::space::Space;
use crate::walk::code::Around;
use crate::walk::fast_path::Ready;
use crate::walk::machine::{Address, Position, WordSize};
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::recent::Recent;
use crate::walk::tables::Evaluator;
use crate::walk::trace::End;

/// What a walk knows of its process, and what it may spend on finding out more.
pub(crate) struct Known<'a, const ATOMIC: bool> {
    pub(crate) memory: UserMemory<'a, ATOMIC>,
    pub(crate) cache: &'a Cache,
    pub(crate) space: &'a mut Space,
    /// It holds the rest of the last rule that was found, if that is long.
    pub(crate) evaluator: &'a mut Evaluator,
    pub(crate) budget: Budget<'a>,
    pub(crate) word: WordSize,
    /// How many rules were not in the cache.
    pub(crate) misses: usize,
}

/// Finds what a walk does not know yet. Each frame that is passed in lies in a known mapping.
pub(crate) trait Rules<const ATOMIC: bool> {
    /// Adds the executable mapping that holds `address` to the known ones, if there is one.
    fn add_mapping(&mut self, known: &mut Known<'_, ATOMIC>, address: Address) -> Result<(), End>;

    /// The rule for a frame in a file, whose table has none or a coarse one.
    ///
    /// There is none if the mapping has gone meanwhile.
    fn compile(
        &mut self,
        known: &mut Known<'_, ATOMIC>,
        ip: Address,
        position: Position,
    ) -> Result<PackedRule, End>;

    /// The rule for a frame in code that has no file.
    fn analyse(
        &mut self,
        known: &mut Known<'_, ATOMIC>,
        ip: Address,
        position: Position,
    ) -> Result<PackedRule, End>;

    /// The code around `ip` as its file has it, if that can be read.
    fn file_around(
        &mut self,
        known: &mut Known<'_, ATOMIC>,
        ip: Address,
        position: Position,
    ) -> Option<Around>;

    /// How many instructions the walk can spare for reading code, to better a guess or to check one.
    fn spare(&self, budget: &Budget<'_>) -> usize;

    /// Lets go of all that the walk holds.
    fn finish(&mut self) {}
}

impl<const ATOMIC: bool> Ready for &mut Known<'_, ATOMIC> {
    #[inline(always)]
    fn reader(&self) -> impl Fn(Address) -> Option<u64> {
        self.memory.nearby()
    }

    #[inline(always)]
    fn row(&mut self, recent: &mut Recent<'_>, ip: Address, position: Position) -> PackedRule {
        let Some(mapping) = self.space.find(ip.instruction(position)) else {
            return PackedRule::NONE;
        };
        // A new process makes the same calls in the same files as the one before it.
        let key = mapping.key(ip).filter(|_| position == Position::AfterCall);

        if let Some(row) = key.and_then(|key| recent.get_keyed(key)) {
            return row;
        }
        let search = || mapping.search(self.cache, (ip, position, WordSize::Eight), None);
        let row = paid::<ATOMIC>(&mut self.budget, search);

        if row == PackedRule::NONE || row.is_kind(Kind::Long) {
            return PackedRule::NONE;
        }
        key.into_iter()
            .for_each(|key| recent.insert_keyed(key, row));
        row
    }
}

impl<const ATOMIC: bool> Known<'_, ATOMIC> {
    /// The rule that the table of a known mapping's file has for a frame, if any.
    #[inline(never)]
    pub(super) fn search_table(&mut self, ip: Address, position: Position) -> Option<PackedRule> {
        let (mapping, long) = (
            self.space.find(ip.instruction(position))?,
            &mut self.evaluator.long,
        );
        let search = || mapping.search(self.cache, (ip, position, self.word), Some(long));

        Some(paid::<ATOMIC>(&mut self.budget, search)).filter(|&rule| rule != PackedRule::NONE)
    }
}

/// Runs a `search` of a table, if the walk can pay for it. Only an atomic walk has to.
#[inline(always)]
fn paid<const ATOMIC: bool>(
    budget: &mut Budget<'_>,
    search: impl FnOnce() -> PackedRule,
) -> PackedRule {
    if ATOMIC && budget.spend(Cost::TABLE).is_err() {
        return PackedRule::NONE;
    }
    let rule = search();

    // Points are searched after the rows, and are guesses. The rule holds, paid for or not.
    if ATOMIC && rule.method().is_guess() && rule != PackedRule::FRAMED {
        let _ = budget.spend(Cost::POINTS);
    }
    rule
}
