// SPDX-License-Identifier: GPL-2.0

//! The source of a walk's rules. There is one that may sleep, and one that may not.
//!
//! Both answer from the mappings and tables that are known. They differ in what they do when that
//! is not enough.

use crate::binary::cache::Cache;
use crate::sys::mm::{self, Placement};
use crate::target::budget::{Budget, Cost};
use crate::target::mapping::Mapping;
use crate::target::memory::UserMemory;
use crate::target::space::Space;
use crate::walk::code::Around;
use crate::walk::fast_path::Ready;
use crate::walk::long::LongRule;
use crate::walk::machine::{Address, Position, WordSize};
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::recent::Recent;
use crate::walk::source::FileOffset;
use crate::walk::tables::Evaluator;
use crate::walk::trace::{End, Method};

/// What a walk knows of its process, and what it may spend on finding out more.
pub(crate) struct Known<'a, const ATOMIC: bool> {
    pub(crate) memory: UserMemory<'a, ATOMIC>,
    pub(crate) cache: &'a Cache,
    pub(crate) space: &'a mut Space,
    /// It holds the rest of the last rule that was found, if that is long.
    pub(crate) evaluator: &'a mut Evaluator,
    pub(crate) budget: Budget<'a>,
    pub(crate) word: WordSize,
    /// See [`Process::reach`](crate::walk::process::Process::reach).
    pub(crate) reach: i32,
    /// How many rules were not in the cache.
    pub(crate) misses: u16,
    pub(crate) is_probed: bool,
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
    fn reader(&self) -> impl Fn(Address) -> Option<u64> {
        self.memory.nearby()
    }

    #[inline(always)]
    fn row(
        &mut self,
        recent: &mut Recent<'_>,
        ip: Address,
        position: Position,
        found_by: Method,
    ) -> PackedRule {
        let address = ip.instruction(position);
        // It goes round twice at most.
        let mapping = loop {
            if let Some(mapping) = self.space.hinted(address) {
                break mapping;
            }
            if !self.turn_to(address, found_by) {
                return PackedRule::NONE;
            }
        };
        // A new process makes the same calls in the same files as the one before it.
        let key = (position == Position::AfterCall)
            .then(|| mapping.key(ip))
            .flatten();

        if let Some(row) = key.and_then(|key| recent.get_keyed(key)) {
            return row;
        }
        let row = search::<ATOMIC>(
            mapping,
            self.cache,
            &mut self.budget,
            (ip, position, WordSize::Eight),
            None,
        );

        match (row.kind(), key) {
            (Kind::None, _) if mapping.binary.is_some() => return PackedRule::ABSENT,
            (Kind::None | Kind::Long, _) => return PackedRule::NONE,
            (_, Some(key)) => recent.insert_keyed(key, row, true),
            _ => {}
        }
        row
    }
}

impl<const ATOMIC: bool> Known<'_, ATOMIC> {
    /// Makes the mapping that holds `address` the hinted one, if that is cheap.
    ///
    /// It adds none for a guess, which may be wild, nor in an atomic walk, which lacks the stack here.
    #[inline(never)]
    fn turn_to(&mut self, address: Address, found_by: Method) -> bool {
        if ATOMIC {
            // With its budget used up, a walk still goes on through the mappings that it knows.
            let _ = self.budget.spend(Cost::OTHER_MAPPING);
        }
        self.space.turn_to(address)
            || (!ATOMIC
                && !found_by.is_guess()
                && self.add_mapping(address).is_ok()
                && self.space.hinted(address).is_some())
    }

    /// Adds the executable mapping that holds `address`, if there is one, without opening its file.
    ///
    /// A walk that may sleep fails where it could do better by opening it.
    #[inline(never)]
    pub(super) fn add_mapping(&mut self, address: Address) -> Result<(), End> {
        self.budget.spend(Cost::NEW_MAPPING)?;
        let add = |placement: &Placement, identity| {
            let mapping = Mapping::look_up(self.cache, placement, identity);

            match ATOMIC || placement.kind != mm::Kind::File || mapping.binary.is_some() {
                true => self.space.insert(&mapping, || None),
                false => Err(End::WouldWait),
            }
        };

        match ATOMIC {
            true => (Placement::peek_lockless(self.memory.mm, address.0, add))
                .map_or(Err(End::WouldWait), |added| added.unwrap_or(Ok(()))),
            false => Placement::peek(self.memory.mm, address.0, add).ok_or(End::WouldWait)?,
        }
    }

    /// The rule that the table of a known mapping's file has for a frame, if any.
    #[inline(never)]
    pub(super) fn search_table(&mut self, ip: Address, position: Position) -> Option<PackedRule> {
        let (mapping, frame) = (
            self.space.find(ip.instruction(position))?,
            (ip, position, self.word),
        );
        let long = Some(&mut self.evaluator.long);

        Some(search::<ATOMIC>(
            mapping,
            self.cache,
            &mut self.budget,
            frame,
            long,
        ))
        .filter(|&rule| rule != PackedRule::NONE)
    }
}

/// Searches the table of a mapping's file, if the walk can pay for it. Only an atomic walk has to.
#[inline(always)]
fn search<const ATOMIC: bool>(
    mapping: &Mapping,
    cache: &Cache,
    budget: &mut Budget<'_>,
    (ip, position, word): (Address, Position, WordSize),
    long: Option<&mut LongRule>,
) -> PackedRule {
    let Some(handle) = (mapping.binary).filter(|_| !ATOMIC || budget.spend(Cost::TABLE).is_ok())
    else {
        return PackedRule::NONE;
    };
    let offset = FileOffset(mapping.placement.offset_of(ip.0));
    let rule = cache.look_up(handle, offset, position, word, long);

    // Points are searched after the rows, and are guesses. The rule holds, paid for or not.
    if ATOMIC && rule.method().is_guess() && rule != PackedRule::FRAMED {
        let _ = budget.spend(Cost::POINTS);
    }
    rule
}
