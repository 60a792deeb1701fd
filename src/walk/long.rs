// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A rule that does not fit a [`PackedRule`], as bytes that a table can keep.
//!
//! The bytes are a [`Rule`]. If its action is [`Action::Evaluate`], the DWARF row follows with its
//! expressions, so that running it needs no file.

use crate::walk::arch::Register;
use crate::walk::machine::WordSize;
use crate::walk::packed::PackedRule;
use crate::walk::rule::{Action, Cfa, Row, Rule, Saved};
use crate::walk::trace::{End, Method};

/// The most bytes of one rule.
pub const MAX_LONG_RULE: usize = 1024;

/// The bytes of one rule. Their number is a multiple of four.
pub struct LongRule {
    len: usize,
    bytes: [u8; MAX_LONG_RULE],
}

impl LongRule {
    /// Makes room for one rule.
    pub const fn new() -> Self {
        Self {
            len: 0,
            bytes: [0; MAX_LONG_RULE],
        }
    }

    /// Forgets the rule.
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// The rule's bytes.
    pub fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
    }

    /// The rule's bytes, four at a time.
    pub fn words(&self) -> impl ExactSizeIterator<Item = u32> + Clone + '_ {
        let word = |four: &[u8]| four.first_chunk().map_or(0, |it| u32::from_le_bytes(*it));

        self.bytes().chunks_exact(4).map(word)
    }

    /// Appends four bytes. A rule that outgrows the room is [`End::BadTable`].
    pub fn push(&mut self, word: u32) -> Result<(), End> {
        let place = (self.bytes.get_mut(self.len..)).and_then(<[u8]>::first_chunk_mut);

        *place.ok_or(End::BadTable)? = word.to_le_bytes();
        self.len = self.len.wrapping_add(4);
        Ok(())
    }

    /// Overwrites the word with this `index`.
    #[cfg(CONFIG_USTACK_EH_FRAME)]
    pub(super) fn replace(&mut self, index: usize, word: u32) {
        if let Some(place) = self.bytes.chunks_exact_mut(4).nth(index) {
            place.copy_from_slice(&word.to_le_bytes());
        }
    }

    /// Makes this a copy of `other`.
    pub fn copy_from(&mut self, other: &Self) {
        self.len = other.len;
        for (to, from) in self.bytes.iter_mut().zip(other.bytes()) {
            *to = *from;
        }
    }

    /// Packs `rule`. If it does not fit, it is kept here.
    pub fn pack(&mut self, rule: &Rule, word: WordSize) -> Result<PackedRule, End> {
        match PackedRule::new(rule, word) {
            Some(packed) => Ok(packed),
            None => self
                .set(rule)
                .map(|()| PackedRule::LONG.with_method(rule.method)),
        }
    }

    /// Starts again, with `rule`.
    #[inline(never)]
    pub(super) fn set(&mut self, rule: &Rule) -> Result<(), End> {
        let Row { cfa, .. } = rule.row;
        let (index, scale) = cfa.index.unwrap_or((Register(0), 0));
        let flags = u8::from(cfa.index.is_some()) | (u8::from(cfa.then_load.is_some()) << 1);

        self.clear();
        self.push(u32::from_le_bytes([
            rule.action as u8,
            rule.method as u8,
            0,
            0,
        ]))?;
        if rule.action == Action::Evaluate {
            return Ok(());
        }
        self.push(u32::from_le_bytes([cfa.base.0, index.0, scale, flags]))?;
        self.push(cfa.offset as u32)?;
        self.push(cfa.then_load.unwrap_or(0) as u32)?;

        for saved in [rule.row.return_address, rule.row.fp]
            .iter()
            .chain(&rule.row.callee_saved)
        {
            let (kind, Register(register), offset) = match *saved {
                Saved::Same => (0, Register(0), 0),
                Saved::AtCfa(offset) => (1, Register(0), offset),
                Saved::AtRegister(base, offset) => (2, base, offset),
                Saved::InRegister(other) => (3, other, 0),
                Saved::Unknown => (4, Register(0), 0),
            };
            self.push(u32::from_le_bytes([kind, register, 0, 0]))?;
            self.push(offset as u32)?;
        }
        Ok(())
    }

    /// The rule that [`LongRule::set`] was given.
    #[inline(never)]
    pub(super) fn get(&self) -> Rule {
        let mut words = self.words();
        let mut next = || words.next().unwrap_or(0);
        let [action, method, ..] = next().to_le_bytes();
        let method = Method::from_number(method);
        let actions = [
            Action::FromSp,
            Action::FromFp,
            Action::General,
            Action::Interrupted,
            Action::Outermost,
            Action::Signal,
            Action::AfterClone,
        ];
        let Some(action) = actions.into_iter().find(|&it| it as u8 == action) else {
            return Rule::without_row(method, Action::Evaluate);
        };

        let register = |number: u8| Register::clamped(number.into());
        let [base, index, scale, flags] = next().to_le_bytes();
        let cfa = Cfa {
            base: register(base),
            index: Some((register(index), scale)).filter(|_| flags & 1 != 0),
            offset: next() as i32,
            then_load: Some(next() as i32).filter(|_| flags & 2 != 0),
        };
        let mut saved = || match (next().to_le_bytes(), next() as i32) {
            ([0, ..], _) => Saved::Same,
            ([1, ..], offset) => Saved::AtCfa(offset),
            ([2, base, ..], offset) => Saved::AtRegister(register(base), offset),
            ([3, other, ..], _) => Saved::InRegister(register(other)),
            _ => Saved::Unknown,
        };
        let row = Row {
            cfa,
            return_address: saved(),
            fp: saved(),
            callee_saved: core::array::from_fn(|_| saved()),
        };

        Rule {
            action,
            method,
            row,
        }
    }
}

impl Default for LongRule {
    fn default() -> Self {
        Self::new()
    }
}
