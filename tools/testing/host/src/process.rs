// SPDX-License-Identifier: GPL-2.0

//! A process made of files and a copy of a stack. It stands in for the module's `src/process`.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use crate::rules::Rules;
use crate::walk::code::guess;
use crate::walk::machine::{Address, Memory, Position, Registers, WordSize};
use crate::walk::recent::{self, Recent};
use crate::walk::rule::Rule;
use crate::walk::source::FileOffset;
use crate::walk::tables::Caller;
use crate::walk::trace::End;
use crate::walk::walker::Process;
use crate::{Bytes, Image};

/// An executable mapping.
pub struct Mapping {
    /// Where it is.
    pub addresses: Range<u64>,
    /// The file offset of its first byte.
    pub offset: u64,
    /// Its file, which need not be an ELF file.
    pub file: Rc<Image>,
}

impl Mapping {
    fn offset_of(&self, ip: Address) -> u64 {
        self.offset + (ip.0 - self.addresses.start)
    }
}

/// What a lookup in the table of rules needs of a mapping.
#[derive(Clone, Copy, Default)]
struct Keys {
    start: u64,
    len: u64,
    /// What turns an address into a key.
    to_key: u64,
}

impl Keys {
    #[inline(always)]
    fn contain(&self, ip: Address, position: Position) -> bool {
        let instruction = ip.0.wrapping_sub(position.lookback());

        instruction.wrapping_sub(self.start) < self.len
    }

    #[inline(always)]
    fn key(&self, ip: Address, position: Position) -> u64 {
        ip.0.wrapping_add(self.to_key) | ((position as u64) << 62)
    }
}

/// The tight loop's table, for one process.
#[derive(Clone)]
pub struct RecentRules(Box<Pages>);

/// As the kernel allocates it, so that no pair lies in two cache lines.
#[derive(Clone)]
#[repr(align(4096))]
struct Pages([recent::Pair; recent::PAIRS]);

impl Default for RecentRules {
    fn default() -> Self {
        Self(Box::new(Pages([recent::EMPTY; recent::PAIRS])))
    }
}

impl RecentRules {
    /// The table, as the walker takes it.
    #[inline(always)]
    pub fn borrow(&mut self) -> Recent<'_> {
        Recent {
            pairs: &mut self.0 .0,
            salt: 0x7d1f_35a9_c4e2_608b,
        }
    }
}

/// A process's code, and the rules that walks have found in it.
pub struct Space {
    mappings: Vec<Mapping>,
    keys: Vec<Keys>,
    /// For a hash of an address, the mapping that last held one like it.
    hints: [Cell<u8>; 256],
    rules: Rules,
    recent: RecentRules,
}

impl Space {
    /// There are some `mappings`, and they do not overlap.
    pub fn new(mut mappings: Vec<Mapping>) -> Self {
        mappings.sort_by_key(|mapping| mapping.addresses.start);
        let keys = mappings.iter().zip(1u64..).map(|(mapping, number)| Keys {
            start: mapping.addresses.start,
            len: mapping.addresses.end - mapping.addresses.start,
            to_key: (number << 32).wrapping_sub(mapping.addresses.start),
        });

        Self {
            keys: keys.collect(),
            mappings,
            hints: [const { Cell::new(0) }; 256],
            rules: Rules::new(256),
            recent: RecentRules::default(),
        }
    }

    /// The number of the mapping that holds a frame's instruction.
    #[inline(always)]
    pub fn find(&self, ip: Address, position: Position) -> Option<usize> {
        let instruction = ip.0.wrapping_sub(position.lookback());
        let hint = &self.hints[usize::from((instruction >> 12) as u8)];
        let holds = |number: &usize| self.keys[*number].contain(ip, position);

        Some(hint.get().into()).filter(holds).or_else(|| {
            let below = self.keys.partition_point(|keys| keys.start <= instruction);
            let number = below.checked_sub(1).filter(holds)?;
            hint.set(number as u8);
            Some(number)
        })
    }

    #[cold]
    fn read_rule(
        &mut self,
        number: usize,
        ip: Address,
        position: Position,
        word: WordSize,
    ) -> Result<Rule, End> {
        let mapping = &self.mappings[number];
        let offset = mapping.offset_of(ip);
        let tabled = match word {
            WordSize::Eight => mapping.file.rule(offset, position)?,
            WordSize::Four => None,
        };
        let code = &mut Bytes(&mapping.file.bytes);
        let rule = tabled.unwrap_or_else(|| guess(code, FileOffset(offset), position, word));

        self.rules.insert(self.keys[number].key(ip, position), rule);
        Ok(rule)
    }
}

/// All the memory that a walk can read.
#[derive(Clone, Copy)]
pub struct Stack<'a> {
    /// The address of the first byte.
    pub start: u64,
    /// The bytes.
    pub bytes: &'a [u8],
}

impl Stack<'_> {
    /// The `N` bytes at `address`.
    #[inline(always)]
    pub fn get<const N: usize>(self, address: u64) -> Option<[u8; N]> {
        let distance = address.wrapping_sub(self.start) as usize;

        self.bytes.get(distance..)?.first_chunk().copied()
    }
}

/// What one walk goes through.
pub struct Thread<'a> {
    /// The code.
    pub space: &'a mut Space,
    /// The stack.
    pub stack: Stack<'a>,
    /// The size of pointers, which is the same in all walks of one space.
    pub word: WordSize,
}

impl Memory for Thread<'_> {
    #[inline(always)]
    fn read(&mut self, address: Address, size: WordSize) -> Result<u64, End> {
        let word = match size {
            WordSize::Four => self
                .stack
                .get(address.0)
                .map(u32::from_le_bytes)
                .map(u64::from),
            WordSize::Eight => self.stack.get(address.0).map(u64::from_le_bytes),
        };

        word.ok_or(End::Unreadable)
    }
}

impl Process for Thread<'_> {
    #[inline(always)]
    fn warm(&mut self) -> Option<(Recent<'_>, impl Fn(Address) -> Option<u64>)> {
        let stack = self.stack;

        Some((self.space.recent.borrow(), move |at: Address| {
            stack.get(at.0).map(u64::from_le_bytes)
        }))
    }

    #[inline(always)]
    fn known_rule(&mut self, ip: Address) -> Option<Rule> {
        let keys = self.space.keys[self.space.find(ip, Position::AfterCall)?];

        (self.space.rules.get(keys.key(ip, Position::AfterCall))).copied()
    }

    #[inline(always)]
    fn rule(&mut self, ip: Address, position: Position) -> Result<Option<Rule>, End> {
        let space = &mut *self.space;
        let Some(number) = space.find(ip, position) else {
            return Ok(None);
        };

        match space.rules.get(space.keys[number].key(ip, position)) {
            Some(rule) => Ok(Some(*rule)),
            None => space.read_rule(number, ip, position, self.word).map(Some),
        }
    }

    fn evaluate(
        &mut self,
        ip: Address,
        position: Position,
        registers: &Registers,
    ) -> Result<Option<Caller>, End> {
        let Some(number) = self.space.find(ip, position) else {
            return Ok(None);
        };
        let mapping = &self.space.mappings[number];
        let (file, offset) = (mapping.file.clone(), mapping.offset_of(ip));

        file.evaluate(offset, position, ip.0.wrapping_sub(offset), registers, self)
    }
}
