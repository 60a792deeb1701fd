// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Takes an instruction apart far enough to know its length and its operands.

use crate::walk::machine::WordSize;

/// No instruction is longer.
pub const MAX_INSTRUCTION_LEN: usize = 15;

/// Which table an opcode is from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Map {
    OneByte,
    /// After `0x0f`.
    TwoByte,
    /// Those of three bytes, and all with a VEX, EVEX or XOP prefix.
    Other,
}

/// The operand that a ModR/M byte selects. Registers have the processor's numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operand {
    None,
    Register(u8),
    /// Memory at a register plus a displacement.
    Based(u8, i32),
    /// Memory at a displacement: from the next instruction, or in 32-bit code from zero.
    Fixed(i32),
    /// Any other memory.
    Indexed,
}

#[derive(Clone, Copy)]
pub(super) struct Instruction {
    pub(super) len: u8,
    pub(super) map: Map,
    pub(super) opcode: u8,
    /// The REX prefix, or zero.
    pub(super) rex: u8,
    /// The ModR/M byte's middle field: a register, or more of the opcode.
    pub(super) reg: u8,
    pub(super) operand: Operand,
    /// The immediate or the jump's distance, if it has 1 or 4 bytes.
    pub(super) immediate: i32,
}

/// The length of the instruction that `bytes` start with, if they hold all of one.
pub fn instruction_len(bytes: &[u8], word: WordSize) -> Option<usize> {
    decode(bytes, word).map(|instruction| instruction.len.into())
}

struct Bytes<'a>(&'a [u8]);

impl Bytes<'_> {
    fn next(&mut self) -> Option<u8> {
        let (first, rest) = self.0.split_first()?;

        self.0 = rest;
        Some(*first)
    }

    /// Takes `len` bytes. They are a number if there are 1 or 4.
    fn take(&mut self, len: usize) -> Option<i32> {
        let (taken, rest) = self.0.split_at_checked(len)?;

        self.0 = rest;
        Some(match *taken {
            [byte] => (byte as i8).into(),
            [a, b, c, d] => i32::from_le_bytes([a, b, c, d]),
            _ => 0,
        })
    }
}

#[derive(Default)]
struct Prefixes {
    operand_size: bool,
    address_size: bool,
    rex: u8,
}

/// Whether a ModR/M byte follows an opcode, and how many bytes of immediate.
type Shape = (bool, usize);

pub(super) fn decode(all: &[u8], word: WordSize) -> Option<Instruction> {
    let all = all.get(..MAX_INSTRUCTION_LEN).unwrap_or(all);
    let long = word == WordSize::Eight;
    let mut bytes = Bytes(all);
    let mut prefixes = Prefixes::default();

    let first = loop {
        match bytes.next()? {
            rex @ 0x40..=0x4f if long => {
                prefixes.rex = rex;
                continue;
            }
            0x66 => prefixes.operand_size = true,
            0x67 => prefixes.address_size = true,
            0x26 | 0x2e | 0x36 | 0x3e | 0x64 | 0x65 | 0xf0 | 0xf2 | 0xf3 => {}
            opcode => break opcode,
        }
        prefixes.rex = 0;
    };
    let second = bytes.0.first().copied().unwrap_or(0);
    let short = prefixes.operand_size && prefixes.rex & 8 == 0;
    let branch = if short && !long { 2 } else { 4 };

    let (map, opcode, (has_operand, immediate)) = match first {
        0x0f => match bytes.next()? {
            0x38 => (Map::Other, bytes.next()?, (true, 0)),
            0x3a => (Map::Other, bytes.next()?, (true, 1)),
            opcode @ 0x80..=0x8f => (Map::TwoByte, opcode, (false, branch)),
            opcode => (Map::TwoByte, opcode, two_byte(opcode)),
        },
        // In 32-bit code these are other instructions, unless they seem to name a register.
        0x62 | 0xc4 | 0xc5 if long || second >= 0xc0 => (Map::Other, 0, vector(first, &mut bytes)?),
        0x8f if second & 0x18 != 0 => (Map::Other, 0, vector(first, &mut bytes)?),
        0xe8 | 0xe9 => (Map::OneByte, first, (false, branch)),
        _ => (
            Map::OneByte,
            first,
            one_byte(first, second, &prefixes, long)?,
        ),
    };
    let operand = match has_operand {
        true => modrm(&mut bytes, &prefixes, long)?,
        false => (0, Operand::None),
    };

    Some(Instruction {
        map,
        opcode,
        rex: prefixes.rex,
        reg: operand.0,
        operand: operand.1,
        immediate: bytes.take(immediate)?,
        len: all.len().wrapping_sub(bytes.0.len()) as u8,
    })
}

fn one_byte(opcode: u8, next: u8, prefixes: &Prefixes, long: bool) -> Option<Shape> {
    let wide = prefixes.rex & 8 != 0;
    let full = if prefixes.operand_size && !wide { 2 } else { 4 };
    let is_test = next & 0x30 == 0;

    Some(match opcode {
        0x00..=0x3f => match opcode & 7 {
            0..=3 => (true, 0),
            4 => (false, 1),
            5 => (false, full),
            _ if long => return None,
            _ => (false, 0),
        },
        0x60 | 0x61 | 0x82 | 0x9a | 0xce | 0xd4..=0xd6 | 0xea if long => return None,
        0x6b | 0x80 | 0x82 | 0x83 | 0xc0 | 0xc1 | 0xc6 => (true, 1),
        0x69 | 0x81 | 0xc7 => (true, full),
        0xf6 if is_test => (true, 1),
        0xf7 if is_test => (true, full),
        0x62 | 0x63 | 0x84..=0x8f | 0xc4 | 0xc5 | 0xd0..=0xd3 | 0xd8..=0xdf => (true, 0),
        0xf6 | 0xf7 | 0xfe | 0xff => (true, 0),
        0x6a | 0x70..=0x7f | 0xa8 | 0xb0..=0xb7 | 0xcd | 0xd4 | 0xd5 | 0xe0..=0xe7 | 0xeb => {
            (false, 1)
        }
        0xb8..=0xbf if wide => (false, 8),
        0x68 | 0xa9 | 0xb8..=0xbf => (false, full),
        0xc2 | 0xca => (false, 2),
        0xc8 => (false, 3),
        0x9a | 0xea => (false, full.wrapping_add(2)),
        0xa0..=0xa3 => match (long, prefixes.address_size) {
            (true, false) => (false, 8),
            (false, true) => (false, 2),
            _ => (false, 4),
        },
        _ => (false, 0),
    })
}

fn two_byte(opcode: u8) -> Shape {
    match opcode {
        0x05..=0x09 | 0x0b | 0x0e | 0x30..=0x37 | 0x77 => (false, 0),
        0xa0..=0xa2 | 0xa8..=0xaa | 0xc8..=0xcf => (false, 0),
        0x0f | 0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6 => (true, 1),
        _ => (true, 0),
    }
}

/// Takes the rest of a VEX, EVEX or XOP prefix, and the opcode.
fn vector(prefix: u8, bytes: &mut Bytes<'_>) -> Option<Shape> {
    let first = bytes.next()?;
    let (map, more) = match prefix {
        0xc5 => (1, 0),
        0x62 => (first & 7, 2),
        _ => (first & 0x1f, 1),
    };

    bytes.take(more)?;
    match (map, bytes.next()?) {
        (1, opcode) => Some(two_byte(opcode)),
        (2 | 5 | 6 | 9, _) => Some((true, 0)),
        (3 | 8, _) => Some((true, 1)),
        (10, _) => Some((true, 4)),
        _ => None,
    }
}

/// Takes a ModR/M byte and what belongs to it.
fn modrm(bytes: &mut Bytes<'_>, prefixes: &Prefixes, long: bool) -> Option<(u8, Operand)> {
    let byte = bytes.next()?;
    let (mode, rm) = (byte >> 6, byte & 7);
    let extend = |field: u8, bit: u8| field | (u8::from(prefixes.rex & bit != 0) << 3);
    let reg = extend((byte >> 3) & 7, 4);

    if mode == 3 {
        return Some((reg, Operand::Register(extend(rm, 1))));
    }
    if prefixes.address_size && !long {
        bytes.take(if (mode, rm) == (0, 6) { 2 } else { mode.into() })?;
        return Some((reg, Operand::Indexed));
    }
    if (mode, rm) == (0, 5) {
        return Some((reg, Operand::Fixed(bytes.take(4)?)));
    }

    let (base, indexed) = match rm {
        4 => {
            let sib = bytes.next()?;
            (sib & 7, extend((sib >> 3) & 7, 2) != 4)
        }
        _ => (rm, false),
    };
    let no_base = (mode, base) == (0, 5);
    let displacement = bytes.take(if mode == 2 || no_base { 4 } else { mode.into() })?;

    Some(match indexed || no_base {
        true => (reg, Operand::Indexed),
        false => (reg, Operand::Based(extend(base, 1), displacement)),
    })
}
