// SPDX-License-Identifier: GPL-2.0

//! `.eh_frame` written byte by byte: what toolchains rarely write, against gimli, and the limits.

use fastrand::Rng;
use ustack_host::model::{registers_at, Noise};
use ustack_host::properties::{wrap, Table, WRAPPED_CODE};
use ustack_host::walk::machine::Position;
use ustack_host::walk::source::{FileOffset, Source};
use ustack_host::walk::tables::{Compiler, Scratch, Tables, MAX_INDEXED_FUNCTIONS};
use ustack_host::walk::trace::End;
use ustack_host::{Bytes, Image};

use crate::dwarf::compare;
use crate::support::Elf;

/// Where the one function is, in a fixture's code and in a wrapped table's.
const START: u64 = 0x600;
const LEN: u64 = 0x100;

const FROM_FIELD: u8 = 0x10;

fn leb128(mut value: i64, signed: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    let last = if signed { -64..64 } else { 0..128 };

    while !last.contains(&value) {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8 & 0x7f);
    bytes
}

fn number(encoding: u8, value: i64) -> Vec<u8> {
    match encoding & 7 {
        1 => leb128(value, encoding & 8 != 0),
        2 => value.to_le_bytes()[..2].to_vec(),
        3 => value.to_le_bytes()[..4].to_vec(),
        _ => value.to_le_bytes().to_vec(),
    }
}

fn entry(body: &[u8]) -> Vec<u8> {
    [&number(3, body.len() as i64), body].concat()
}

/// A section at `address`, with a CIE and the function's entry.
fn section(address: u64, version: u8, encoding: u8, instructions: &[u8]) -> Vec<u8> {
    let personality = number(encoding, 1);
    let data = [&[encoding], &personality[..], &[encoding, encoding]].concat();
    let cie = entry(
        &[
            &[0, 0, 0, 0, version][..],
            b"zPLR\0\x01\x78\x10",
            &[data.len() as u8],
            &data,
            &[0x0c, 7, 8, 0x90, 1],
        ]
        .concat(),
    );
    let field = address + cie.len() as u64 + 8;
    let origin = if encoding & FROM_FIELD != 0 { field } else { 0 };
    let fde = [
        number(3, cie.len() as i64 + 4),
        number(encoding, START as i64 - origin as i64),
        number(encoding, LEN as i64),
        vec![personality.len() as u8],
        personality,
        instructions.to_vec(),
    ];

    [cie, entry(&fde.concat())].concat()
}

/// A fixture without tables, whose `.eh_frame` will be indexed.
fn blank() -> Elf {
    let elf = Elf::fixture("2.44").without(&[".sframe", ".eh_frame"]);
    let header = elf.section_bytes(".eh_frame_hdr").start;

    elf.changed(|bytes| bytes[header + 2..header + 4].fill(0xff))
}

/// Compares the function's rows with gimli's, and counts the lookups.
fn agrees(blank: &Elf, version: u8, encoding: u8, instructions: &[u8]) -> usize {
    let address = blank.section(".eh_frame").unwrap().start;
    let table = section(address, version, encoding, instructions);
    let place = blank.section_bytes(".eh_frame");
    let elf = blank.changed(|bytes| bytes[place][..table.len()].copy_from_slice(&table));

    compare(&elf, &elf, &format!("{encoding:#x} {instructions:x?}"))["EhFrame"]
}

#[test]
fn every_pointer_encoding_agrees_with_gimli() {
    let absolute = [0, 1, 2, 3, 4, 9, 10, 11, 12];
    let relative = [0, 4, 9, 10, 11, 12].map(|format| FROM_FIELD | format);

    for encoding in absolute.into_iter().chain(relative) {
        for version in [1, 3] {
            assert_eq!(agrees(&blank(), version, encoding, &[0x41, 0x0e, 16]), 4);
        }
    }
}

#[test]
fn every_instruction_agrees_with_gimli() {
    let changes: [&[u8]; 24] = [
        &[0x0e, 0x80, 2],
        &[0x13, 0x7c],
        &[0x0d, 3],
        &[0x0c, 6, 16],
        &[0x12, 12, 0x7e],
        &[0x86, 2],
        &[0x05, 3, 3],
        &[0x11, 12, 0x7f],
        &[0x0a],
        &[0x09, 13, 1],
        &[0x14, 14, 4],
        &[0x15, 15, 0x7c],
        &[0x0b],
        &[0x08, 3],
        &[0xc6],
        &[0x06, 12],
        &[0x90, 5],
        &[0xd0],
        &[0x2e, 0x90, 1],
        &[0x10, 3, 2, 0x77, 8],
        &[0x16, 12, 2, 0x23, 8],
        &[0x05, 40, 1],
        &[0x0f, 3, 0x76, 0x78, 0x06],
        &[0x07, 16],
    ];
    let advances: [&[u8]; 4] = [&[0x41, 0], &[0x02, 2], &[0x03, 3, 0], &[0x04, 4, 0, 0, 0]];
    let set_location = [vec![0x01], number(3, START as i64 + 5)].concat();
    let rows = changes.iter().zip(advances.iter().cycle());
    let rows = rows.flat_map(|(change, advance)| [*change, *advance].concat());
    let instructions = Vec::from_iter(set_location.into_iter().chain(rows));

    assert!(agrees(&blank(), 1, 3, &instructions) > 2 * changes.len());
}

#[test]
fn random_pushes_and_remembered_rows_agree_with_gimli() {
    let (mut random, blank) = (Rng::with_seed(1), blank());

    for _ in 0..300 {
        let (mut instructions, mut remembered) = (Vec::new(), 0);

        // Longer than the reader's window.
        while instructions.len() < 160 {
            let register = random.choice([3, 6, 12, 15]).unwrap();
            let change = match random.u8(..10) {
                0 | 1 if remembered < 2 => vec![0x0a],
                2 | 3 if remembered > 0 => vec![0x0b],
                4 => vec![0x80 | register, random.u8(2..9)],
                5 => vec![0xc0 | register],
                size => [vec![0x0e], leb128(8 << random.u8(..=size + 3), false)].concat(),
            };
            remembered += i32::from(change == [0x0a]) - i32::from(change == [0x0b]);
            instructions.extend(change);
            instructions.extend(random.choice([None, Some(0x41), Some(0x42)]).unwrap());
        }
        assert!(agrees(&blank, 1, 3, &instructions) > 20);
    }
}

/// An expression that leaves one more value than it found.
fn expression(random: &mut Rng, depth: u32) -> Vec<u8> {
    let (register, small) = (random.u8(..17), random.i64(-200..200));
    let choice = random.u8(..if depth == 0 { 6 } else { 17 });
    let (wide, size) = (random.u8(0x08..=0x0f), random.choice([1, 2, 4, 8]).unwrap());
    let unary = random.choice([0x06, 0x06, 0x19, 0x1f, 0x20, 0x96]).unwrap();
    let binary = [0x1a, 0x1c, 0x1e, 0x21, 0x22, 0x22, 0x22, 0x27];
    let binary = random.choice(binary).unwrap();
    let (by_literal, comparison) = ([0x1b, 0x1d, 0x1e, 0x24, 0x25, 0x26], random.u8(0x29..=0x2e));
    let by_literal = vec![random.u8(0x31..0x50), random.choice(by_literal).unwrap()];
    let bytes = random.u64(..).to_le_bytes();
    let mut operand = || expression(random, depth.saturating_sub(1));

    match choice {
        0 => [vec![wide], bytes[..1 << ((wide - 8) / 2)].to_vec()].concat(),
        1 => [vec![0x10], leb128(small.abs(), false)].concat(),
        2 => [vec![0x11], leb128(small, true)].concat(),
        3 => [vec![0x92, register], leb128(small, true)].concat(),
        4 => vec![0x70 + register, 0],
        5 => [vec![0x70 + register], leb128(small, true)].concat(),
        6 | 7 => [operand(), vec![unary]].concat(),
        8 => [operand(), vec![0x94, size]].concat(),
        9 => [operand(), vec![0x23], leb128(small.abs(), false)].concat(),
        10 => [operand(), by_literal].concat(),
        11 => [operand(), operand(), vec![comparison]].concat(),
        // over, rot, swap, drop and minus; then pick, dup and three more
        12 => [operand(), operand(), vec![0x14, 0x17, 0x16, 0x13, 0x1c]].concat(),
        13 => [operand(), operand(), vec![0x15, 1, 0x12, 0x22, 0x1c, 0x27]].concat(),
        // Negates or inverts, on a condition.
        14 => [
            operand(),
            operand(),
            vec![0x28, 4, 0, 0x1f, 0x2f, 1, 0, 0x20],
        ]
        .concat(),
        _ => [operand(), operand(), vec![binary]].concat(),
    }
}

/// An instruction that makes `code` the frame address.
fn cfa_is(code: &[u8]) -> Vec<u8> {
    [&[0x0f], &leb128(code.len() as i64, false)[..], code].concat()
}

#[test]
fn random_expressions_agree_with_gimli() {
    let (mut random, blank) = (Rng::with_seed(1), blank());

    for round in 0..2000 {
        let code = expression(&mut random, 1 + round % 3);
        let instructions = [cfa_is(&code), vec![0x42, 0x0c, 7, 8]].concat();
        assert_eq!(agrees(&blank, 1, 3, &instructions), 5);
    }
}

/// A file whose `.eh_frame_hdr` has no table, and is followed by `entries`.
fn indexed(entries: &[u8]) -> Result<Image, End> {
    let header = [1, 0x1b, 0xff, 0xff, 4, 0, 0, 0];

    Image::new(wrap(Table::EhFrame, &[&header, entries].concat()))
}

fn one_function(instructions: &[u8]) -> Vec<u8> {
    section(WRAPPED_CODE as u64 + 8, 1, 3, instructions)
}

/// Whether the function has a row, which can be run.
fn has_row(instructions: &[u8]) -> Result<bool, End> {
    let image = indexed(&one_function(instructions))?;

    image.evaluate(
        (START, Position::Exact),
        START,
        &registers_at(START),
        &mut Noise,
    )?;
    Ok(image.rule(START, Position::Exact)?.is_some())
}

#[track_caller]
fn limit_is(most: usize, instructions: impl Fn(usize) -> Vec<u8>) {
    assert_eq!(has_row(&instructions(most)), Ok(true));
    assert_eq!(has_row(&instructions(most + 1)), Err(End::BadTable));
}

#[test]
fn expressions_are_limited() {
    let (sp, nop) = ([0x77, 8], 0x96);
    // Counts down from a number, in four operations a round.
    let looping = |rounds| vec![0x08, rounds, 0x31, 0x1c, 0x12, 0x28, 0xfa, 0xff, 0x13];

    limit_is(256, |bytes| {
        cfa_is(&[&sp[..], &vec![nop; bytes - 2]].concat())
    });
    limit_is(16, |values| cfa_is(&sp.repeat(values)));
    limit_is(256, |steps| {
        cfa_is(&[&looping(60)[..], &sp, &vec![nop; steps - 243]].concat())
    });
    assert_eq!(has_row(&cfa_is(&[0x2f, 0xfd, 0xff])), Err(End::BadTable));
}

#[test]
fn unusual_first_row_of_a_cie_holds() {
    let mut entries = one_function(&[0x41, 0x0e, 32]);
    let size = entries
        .windows(3)
        .position(|it| it == [0x0c, 7, 8])
        .unwrap()
        + 2;

    entries[size] = 24;
    let image = indexed(&entries).unwrap();
    let size = |at| {
        image
            .rule(at, Position::Exact)
            .unwrap()
            .unwrap()
            .row
            .cfa
            .offset
    };
    assert_eq!([size(START), size(START + 1)], [24, 32]);
}

#[test]
fn remembered_rows_are_limited() {
    limit_is(8, |depth| vec![0x0a; depth]);
    assert_eq!(has_row(&[0x0b]), Err(End::BadTable));
}

/// The damaged column is not one that a rule looks at.
#[test]
fn damaged_row_behind_an_empty_function_is_not_passed_over() {
    const HEADER_LEN: usize = 28;
    let mut entries = one_function(&[]);
    let plain = entries.len() - 21;
    let mut add = |len: u64, instructions: &[u8]| {
        let at = entries.len();
        let fields = [at as i64 + 4, START as i64, len as i64].map(|field| number(3, field));
        entries.extend(entry(&[&fields.concat()[..], &[0], instructions].concat()));
        at
    };
    let empty = add(0, &[]);
    add(LEN, &[0x0e, 32, 0x10, 0, 1, 0xff]);

    let start = START as i64 - WRAPPED_CODE as i64;
    let [plain, empty] = [plain, empty].map(|at| (HEADER_LEN + at) as i64);
    let fields = [HEADER_LEN as i64 - 4, 2, start, plain, start, empty];
    let fields = fields.map(|field| number(3, field)).concat();
    let table = [&[1, 0x1b, 3, 0x3b][..], &fields, &entries].concat();
    let image = Image::new(wrap(Table::EhFrame, &table)).unwrap();

    let rule = image.rule(START, Position::Exact).unwrap().unwrap();
    assert_eq!(rule.row.cfa.offset, 32);
}

#[test]
fn entries_are_limited() {
    let fields = 17;

    assert_eq!(has_row(&vec![0; (1 << 20) - fields]), Ok(true));
    assert_eq!(has_row(&vec![0; (1 << 20) - fields + 1]), Ok(false));
}

#[test]
fn index_is_limited() {
    let first = one_function(&[]);
    let with_functions = |count| {
        let (mut entries, fde) = (first.clone(), &first[first.len() - 21..]);
        for _ in 1..count {
            let back = number(3, entries.len() as i64 + 4);
            entries.extend([&fde[..4], &back, &fde[8..]].concat());
        }
        indexed(&entries).map(|image| image.binary.index().unwrap().len())
    };

    assert_eq!(
        with_functions(MAX_INDEXED_FUNCTIONS),
        Ok(MAX_INDEXED_FUNCTIONS)
    );
    assert_eq!(
        with_functions(MAX_INDEXED_FUNCTIONS + 1),
        Err(End::BadTable)
    );
}

/// A file that goes on for 4 GiB with copies of one entry.
struct Endless(Vec<u8>, Vec<u8>);

impl Source for Endless {
    fn size(&self) -> u64 {
        1 << 32
    }

    fn read(&mut self, offset: FileOffset, buffer: &mut [u8]) -> Result<(), End> {
        let Self(head, entry) = self;

        assert!(offset.0 < 1 << 30, "bounded work");
        for (byte, at) in buffer.iter_mut().zip(offset.0 as usize..) {
            *byte = *head
                .get(at)
                .unwrap_or_else(|| &entry[(at - head.len()) % entry.len()]);
        }
        Ok(())
    }
}

#[test]
fn entries_that_describe_nothing_are_limited() {
    let mut head = indexed(&[]).unwrap().bytes;
    // The size of the second segment in the file.
    head[64 + 56 + 32..][..4].fill(0xff);
    let mut file = Endless(head, entry(&[0; 124]));

    assert_eq!(
        Tables::parse(&mut file)
            .unwrap()
            .index_len(&mut file, &mut Default::default()),
        Err(End::Budget)
    );
}

/// Counts the reads of a file.
struct Counted<'a>(Bytes<'a>, usize);

impl Source for Counted<'_> {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read(&mut self, offset: FileOffset, buffer: &mut [u8]) -> Result<(), End> {
        self.1 += 1;
        self.0.read(offset, buffer)
    }
}

/// The most reads that finding the function takes, in a sorted table with others at `starts`.
fn reads_to_find(mut starts: Vec<i64>, encoding: u8) -> usize {
    starts.retain(|start| !(START..START + LEN).contains(&(*start as u64)));
    starts.push(START as i64);
    starts.sort();

    let (header, size) = (WRAPPED_CODE as i64, number(encoding, 0).len());
    let len = 12 + 2 * size * starts.len();
    let entries = section((WRAPPED_CODE + len) as u64, 1, 3, &[]);
    let mut table = vec![1, 0x1b, 3, encoding];

    table.extend(
        [len - 4, starts.len()]
            .map(|n| number(3, n as i64))
            .concat(),
    );
    for start in starts {
        // The others lead to the CIE, which is an error.
        let entry = len
            + if start == START as i64 {
                entries.len() - 21
            } else {
                0
            };
        table.extend(
            [start - header, entry as i64]
                .map(|n| number(encoding, n))
                .concat(),
        );
    }
    let image = Image::new(wrap(Table::EhFrame, &[table, entries].concat())).unwrap();
    let reads = [START, START + LEN - 1].map(|at| {
        let (file, scratch) = (&mut Counted(Bytes(&image.bytes), 0), &mut Scratch::new());
        let mut compiler = Compiler {
            tables: &image.binary.tables,
            index: &[],
            source: file,
        };
        let rows = compiler.rows(scratch, FileOffset(at)).unwrap().unwrap();

        assert!(rows.rule().unpack().is_some());
        file.1
    });
    reads[0].max(reads[1])
}

#[test]
fn search_is_right_and_bounded_however_functions_are_spread() {
    let mut random = Rng::with_seed(1);

    for encoding in [0x3b, 0x3c] {
        for count in (0..100).chain([1000, 10_000, 100_000]) {
            let (centre, bits) = (random.i64(0..4096), random.u32(1..30));
            let mut start = || centre + (random.i64(0..1 << bits) >> random.u32(..bits));
            let starts = Vec::from_iter((0..count).map(|_| start()));

            assert!(reads_to_find(starts, encoding) <= 12 + 15 + 4);
        }
    }
}
