// SPDX-License-Identifier: GPL-2.0

//! What must hold for any bytes at all. Property tests and fuzzers both check it.

use crate::model::{apply, registers_at, Noise, LOAD};
use crate::walk::arch::{CALLEE_SAVED, IP};
use crate::walk::machine::Position;
use crate::walk::rule::{Action, Rule};
use crate::walk::source::{FileOffset, Source};
use crate::walk::tables::{IndexEntry, Scratch, Tables};
use crate::walk::trace::{End, Method};
use crate::Bytes;

/// A file that is never read past its end, nor more often than its size accounts for.
struct Strict<'a> {
    bytes: &'a [u8],
    reads_left: usize,
}

impl<'a> Strict<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            reads_left: 20_000 + 2 * bytes.len(),
        }
    }
}

impl Source for Strict<'_> {
    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn read(&mut self, offset: FileOffset, buffer: &mut [u8]) -> Result<(), End> {
        self.reads_left = self.reads_left.checked_sub(1).expect("bounded work");
        assert_eq!(Bytes(self.bytes).read(offset, buffer), Ok(()));
        Ok(())
    }
}

/// How many of a file's functions are looked up.
const FUNCTIONS: usize = 12;

/// Parses and indexes a file, and looks up places in the functions that it lists.
///
/// In a file that `is_coherent`, rules and evaluations must agree. It has one table, and its
/// addresses are its offsets.
pub fn check_file(bytes: &[u8], is_coherent: bool) {
    let tables = Tables::parse(&mut Strict::new(bytes)).expect("any file parses");
    let len = tables
        .index_len(&mut Strict::new(bytes))
        .expect("few functions");
    let mut index = vec![IndexEntry::default(); len];
    let used = tables.build_index(&mut Strict::new(bytes), &mut index);

    index.truncate(used.expect("room for the index"));
    assert!(tables.build_id().len() <= 20);
    assert!(tables.needs_index() || index.is_empty());

    let mut ranges: Vec<_> = tables.code().collect();
    let listed = tables.for_each_function(&mut Strict::new(bytes), |_, code| ranges.push(code));
    assert_eq!(listed, Ok(()));

    let mut lookups = Lookups {
        bytes,
        is_coherent,
        tables,
        index: &index,
        scratch: Scratch::new(),
    };
    for code in ranges.iter().step_by(ranges.len() / FUNCTIONS + 1) {
        assert!(code.start <= code.end && code.end.0 <= bytes.len() as u64);
        let middle = (code.start.0 + code.end.0) / 2;

        lookups.rule(middle, Position::Exact);
        lookups.rule(code.end.0 + 2, Position::AfterSyscall);
        lookups.rule_agrees_with_evaluation(code.end.0);
    }
}

struct Lookups<'a> {
    bytes: &'a [u8],
    is_coherent: bool,
    tables: Tables,
    index: &'a [IndexEntry],
    scratch: Scratch,
}

impl Lookups<'_> {
    fn rule(&mut self, offset: u64, position: Position) -> Option<Rule> {
        let (source, offset) = (&mut Strict::new(self.bytes), FileOffset(offset));

        match self
            .tables
            .rule(source, self.index, &mut self.scratch, offset, position)
        {
            Ok(rule) => rule,
            Err(End::BadTable) => None,
            Err(end) => panic!("{end:?} is not for a table to say"),
        }
    }

    fn rule_agrees_with_evaluation(&mut self, offset: u64) {
        let rule = self.rule(offset, Position::AfterCall);
        let registers = registers_at(offset);
        let caller = self.tables.evaluate(
            &mut Strict::new(self.bytes),
            self.index,
            &mut self.scratch,
            FileOffset(offset),
            Position::AfterCall,
            LOAD,
            &registers,
            &mut Noise,
        );

        self.scratch = Scratch::new();
        assert_eq!(
            self.rule(offset, Position::AfterCall),
            rule,
            "scratch carries nothing"
        );

        let has_row = |rule: &Rule| {
            matches!(
                rule.action(),
                Action::FromSp | Action::FromFp | Action::General
            )
        };
        // A rule leaves out registers whose damaged columns make an evaluation fail.
        let (true, Some(rule), Ok(Some(caller))) = (self.is_coherent, rule.filter(has_row), caller)
        else {
            return;
        };
        for (register, value) in apply(&rule.row(), &registers) {
            if rule.method() == Method::EhFrame || !CALLEE_SAVED.contains(&register) {
                assert_eq!(
                    caller.registers.get(register),
                    value,
                    "{register:?} at {offset:#x}, by {:?}",
                    rule.row()
                );
            }
        }
        assert!(caller.registers.get(IP).is_some());
    }
}

/// Which table [`wrap`] is given.
#[derive(Clone, Copy)]
pub enum Table {
    /// `.sframe`.
    SFrame = 0x6474_e554,
    /// `.eh_frame_hdr`, and `.eh_frame` after it.
    EhFrame = 0x6474_e550,
}

/// How much code [`wrap`] puts before the table.
pub const WRAPPED_CODE: usize = 4096;

/// Makes a coherent ELF file of a table.
pub fn wrap(kind: Table, table: &[u8]) -> Vec<u8> {
    let (start, len) = (WRAPPED_CODE as u64, table.len() as u64);
    let header = [
        0x0001_0102_464c_457f,
        0,
        0x1_003e_0003,
        0,
        64,
        0,
        56 << 48,
        3,
    ];
    let code = [1 | (5 << 32), 0, 0, 0, start, start, 4096];
    let data = [1 | (4 << 32), start, start, start, len, len, 4096];
    let table_segment = [kind as u64, start, start, start, len, len, 4];
    let mut file = Vec::with_capacity(WRAPPED_CODE + table.len());

    for word in [&header[..], &code, &data, &table_segment].concat() {
        file.extend(word.to_le_bytes());
    }
    file.resize(WRAPPED_CODE, 0);
    file.extend(table);
    file
}
