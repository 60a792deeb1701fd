// SPDX-License-Identifier: GPL-2.0

//! Files in memory.

use crate::walk::machine::{Memory, Position, Registers};
use crate::walk::rule::Rule;
use crate::walk::source::{FileOffset, Source};
use crate::walk::tables::{Caller, IndexEntry, Scratch, Tables};
use crate::walk::trace::End;

/// A file's bytes.
pub struct Bytes<'a>(pub &'a [u8]);

impl Source for Bytes<'_> {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn read(&mut self, offset: FileOffset, buffer: &mut [u8]) -> Result<(), End> {
        let rest = self.0.get(offset.0 as usize..).ok_or(End::Unreadable)?;

        buffer.copy_from_slice(rest.get(..buffer.len()).ok_or(End::Unreadable)?);
        Ok(())
    }
}

/// A file with its tables found, and indexed if they need it.
pub struct Image {
    /// The file.
    pub bytes: Vec<u8>,
    /// What its headers say.
    pub tables: Tables,
    /// Its index.
    pub index: Vec<IndexEntry>,
}

impl Image {
    /// Does what the module does when it first meets a file.
    pub fn new(bytes: Vec<u8>) -> Result<Self, End> {
        let source = &mut Bytes(&bytes);
        let tables = Tables::parse(source)?;
        let mut index = Vec::new();

        if tables.needs_index() {
            index.resize(tables.index_len(source)?, IndexEntry::default());
            let used = tables.build_index(source, &mut index)?;
            index.truncate(used);
        }
        Ok(Self {
            bytes,
            tables,
            index,
        })
    }

    /// See [`Tables::rule`].
    pub fn rule(&self, offset: u64, position: Position) -> Result<Option<Rule>, End> {
        self.tables.rule(
            &mut Bytes(&self.bytes),
            &self.index,
            &mut Scratch::new(),
            FileOffset(offset),
            position,
        )
    }

    /// See [`Tables::evaluate`].
    pub fn evaluate(
        &self,
        offset: u64,
        position: Position,
        bias: u64,
        registers: &Registers,
        memory: &mut impl Memory,
    ) -> Result<Option<Caller>, End> {
        self.tables.evaluate(
            &mut Bytes(&self.bytes),
            &self.index,
            &mut Scratch::new(),
            FileOffset(offset),
            position,
            bias,
            registers,
            memory,
        )
    }
}
