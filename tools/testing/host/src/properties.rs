// SPDX-License-Identifier: GPL-2.0

//! What must hold for any bytes at all. Property tests and fuzzers both check it.

use crate::binary::part::{Part, PAGE};
use crate::model::{registers_at, Noise, LOAD};
use crate::walk::arch::{ELF_MACHINE, ELF_MACHINE_32};
use crate::walk::code;
use crate::walk::long::LongRule;
use crate::walk::machine::{Position, WordSize};
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::rule::{Action, Rule};
use crate::walk::source::{Bytes, FileOffset, Source};
use crate::walk::tables::{Compiler, Evaluator, Guessing, IndexEntry, Scratch, Tables};
use crate::walk::trace::End;

/// A file that is never read past its end, nor more often than its size accounts for.
struct Strict<'a> {
    bytes: &'a [u8],
    reads_left: usize,
}

impl<'a> Strict<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            reads_left: 60_000 + 2 * bytes.len(),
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

/// Parses and indexes a file, compiles the functions that it lists, and looks up places in them.
pub fn check_file(bytes: &[u8]) {
    check(bytes, false);
}

fn check(bytes: &[u8], guesses_rows: bool) {
    let tables = Tables::parse(&mut Strict::new(bytes)).expect("any file parses");
    let len = tables
        .index_len(&mut Strict::new(bytes), &mut Default::default())
        .expect("few functions");
    let mut index = vec![IndexEntry::default(); len];
    let used = tables.build_index(&mut Strict::new(bytes), &mut Default::default(), &mut index);

    index.truncate(used.expect("room for the index"));
    assert!(tables.build_id.bytes().len() <= 20);
    assert!(tables.needs_index() || index.is_empty());

    let mut ranges: Vec<_> = tables.code().collect();
    let listed = tables.for_each_function(&mut Strict::new(bytes), |_, code| ranges.push(code));
    assert_eq!(listed, Ok(()));

    let mut file = Checked {
        bytes,
        tables,
        index: &index,
        guesses_rows,
        scratch: Box::new(Scratch::new()),
        evaluator: Evaluator::new(),
    };
    for code in ranges.iter().step_by(ranges.len() / FUNCTIONS + 1) {
        assert!(code.start <= code.end && code.end.0 <= bytes.len() as u64);

        file.frame((code.start.0 + code.end.0) / 2, Position::Exact);
        file.frame(code.end.0 + 2, Position::AfterSyscall);
        file.frame(code.end.0, Position::AfterCall);
    }
}

/// Guesses at bytes as the code of a file and as generated code. The first chooses the word size.
pub fn check_code(input: &[u8]) {
    let Some((&settings, bytes)) = input.split_first() else {
        return;
    };
    let word = match ELF_MACHINE_32 {
        Some(_) if settings % 2 == 1 => WordSize::Four,
        _ => WordSize::Eight,
    };
    let (scratch, len) = (&mut code::Scratch::new(), bytes.len() as u64);

    check(&wrap_code(word, bytes), true);
    code::keeps_frame_pointers(&mut Strict::new(bytes), &(0..len), word).expect("any code is read");
    for (offset, position) in [
        (0, Position::Exact),
        (len * u64::from(settings) / 256, Position::AfterCall),
        (len / 2, Position::Exact),
        (len, Position::AfterSyscall),
    ] {
        let source = &mut Strict::new(bytes);

        for effort in [
            code::Effort::Generated,
            code::Effort::Framed,
            code::Effort::File,
        ] {
            code::guess(
                source,
                scratch,
                (FileOffset(offset), position),
                word,
                effort,
            )
            .expect("any code is read");
        }
        for (code_keeps_fp, fp_has_record) in [(false, false), (true, false), (false, true)] {
            let glance = &mut code::Glance {
                code_keeps_fp,
                fp_has_record,
                ..code::Glance::PLAIN
            };

            code::glance(
                glance,
                (source, &mut { code::EMPTY }),
                (FileOffset(offset), position),
                word,
            )
            .expect("any code is read");
        }
    }
}

/// Makes an ELF file that is all code, and that starts at the first of `bytes`.
fn wrap_code(word: WordSize, bytes: &[u8]) -> Vec<u8> {
    const START: u32 = 128;

    let len = START + bytes.len() as u32;
    let headers: &[u32] = match word {
        WordSize::Four => &[0x1_0101, 0, 0, 0x3_0002, 1, START, 52, 0, 0, 32 << 16, 1, 0],
        WordSize::Eight => &[
            0x1_0102,
            0,
            0,
            2 | (u32::from(ELF_MACHINE) << 16),
            1,
            START,
            0,
            64,
            0,
            0,
            0,
            0,
            56 << 16,
            1,
            0,
        ],
    };
    let segment: &[u32] = match word {
        WordSize::Four => &[1, 0, 0, 0, len, len, 5, 4096],
        WordSize::Eight => &[1, 5, 0, 0, 0, 0, 0, 0, len, 0, len, 0, 4096, 0],
    };
    let mut file = b"\x7fELF".to_vec();

    file.extend(
        headers
            .iter()
            .chain(segment)
            .flat_map(|it| it.to_le_bytes()),
    );
    file.resize(START as usize, 0xcc);
    file.extend(bytes);
    assert_eq!(
        Tables::parse(&mut Bytes(&file)).map(|it| (it.word(), it.code().count())),
        Ok((word, 1))
    );
    file
}

struct Checked<'a> {
    bytes: &'a [u8],
    tables: Tables,
    index: &'a [IndexEntry],
    guesses_rows: bool,
    scratch: Box<Scratch>,
    evaluator: Evaluator,
}

impl Checked<'_> {
    /// What a packed rule stands for. Running it must end, whatever comes of it.
    fn unpack(evaluator: &mut Evaluator, rule: PackedRule, offset: u64) -> Result<Rule, End> {
        evaluator.offset = FileOffset(offset);
        let rule = evaluator.rule(rule);

        if rule.is_ok_and(|rule| rule.action == Action::Evaluate) {
            let caller = evaluator.evaluate(LOAD + offset, &mut registers_at(offset), &mut Noise);
            assert!(matches!(caller, Ok(_) | Err(End::BadTable | End::NoRule)));
        }
        rule
    }

    /// Compiles a frame. A table must give back its rule, and that of every row that came with it.
    fn frame(&mut self, offset: u64, position: Position) {
        let word = self.tables.word();
        let compiler = Compiler {
            tables: &self.tables,
            index: self.index,
            source: &mut Strict::new(self.bytes),
        };
        let compiled = compiler.frame(
            &mut self.scratch,
            FileOffset(offset),
            position,
            word,
            || {
                if self.guesses_rows {
                    Guessing::Rows
                } else {
                    Guessing::Point
                }
            },
        );
        let compiled = compiled.expect("damage is a row, and no error");
        let at = offset.wrapping_sub(position.lookback());
        let near = at.saturating_sub(PAGE)..at.saturating_add(PAGE);
        let table = Part::new(near.start, word, 1 << 15, true).unwrap();
        let look_up = |offset, position, long: &mut LongRule| {
            table.look_up(FileOffset(offset), position, word, Some(long))
        };

        assert_ne!(compiled.rule.kind(), Kind::None);
        if let Some(rows) = compiled.rows {
            let [start, end] =
                [rows.code().start, rows.code().end].map(|it| it.wrapping_add(rows.to_offset));
            let code = start.max(near.start)..end.min(near.end);

            assert!(code.contains(&at) && end <= self.bytes.len() as u64);
            assert!(rows.from(0).is_sorted_by(|a, b| a.start < b.start));
            assert_eq!(table.add_rows(rows, &code), Ok(()));

            let starts = rows
                .from(0)
                .iter()
                .map(|row| row.start.wrapping_add(rows.to_offset));
            let edges = starts
                .chain([code.start, code.end])
                .flat_map(|it| [it.wrapping_sub(1), it]);
            for byte in edges.filter(|byte| near.contains(byte)) {
                let found = look_up(byte + 1, Position::AfterCall, &mut self.evaluator.long);
                let row = rows.from(byte.wrapping_sub(rows.to_offset))[0];

                match row.rule.kind() {
                    _ if !code.contains(&byte) => assert_eq!(found, PackedRule::NONE),
                    Kind::Long => assert_eq!(self.evaluator.long.bytes(), rows.long.bytes()),
                    _ => assert_eq!(found, row.rule),
                }
            }
        }
        if !compiled.is_point {
            // The rows have the rule.
        } else if near.contains(&at) {
            let rule = (compiled.rule, compiled.long);
            assert_eq!(
                table.add_point(FileOffset(offset), position, word, rule),
                Ok(())
            );
        } else {
            return;
        }

        self.evaluator.long.copy_from(compiled.long);
        let rule = Self::unpack(&mut self.evaluator, compiled.rule, offset);
        self.evaluator.long.clear();
        let found = look_up(offset, position, &mut self.evaluator.long);
        assert_eq!(Self::unpack(&mut self.evaluator, found, offset), rule);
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

/// Makes an ELF file of a table. Its addresses are its offsets.
pub fn wrap(kind: Table, table: &[u8]) -> Vec<u8> {
    let (start, len) = (WRAPPED_CODE as u64, table.len() as u64);
    let header = [
        0x0001_0102_464c_457f,
        0,
        0x1_0000_0003 | (u64::from(ELF_MACHINE) << 16),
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
