// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds an instruction's length, and its operands if it can affect the stack or control flow.

use crate::walk::code::window::VIEW;
use crate::walk::code::x86::opcodes::{self, flag, Immediate, Matters, Shape};
use crate::walk::machine::WordSize;

/// No instruction is longer.
pub const MAX_INSTRUCTION_LEN: usize = 15;

/// The operand that a ModR/M byte selects. Registers have the processor's numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operand {
    Register(u8),
    /// Memory at a register plus a displacement.
    Based(u8, i32),
    /// Memory at a displacement: from the next instruction, or in 32-bit code from zero.
    Fixed,
    /// Any other memory.
    Indexed,
}

/// Where the parts of an instruction are in its bytes. Its operands are decoded on demand.
#[derive(Clone, Copy)]
pub(super) struct Instruction {
    /// The length of the prefixes and the opcode.
    head: usize,
    pub(super) len: usize,
    pub(super) matters: Matters,
    /// The REX prefix, or zero.
    pub(super) rex: u8,
}

/// The length of the instruction that `bytes` start with, if they hold all of one.
pub fn instruction_len(bytes: &[u8], word: WordSize) -> Option<usize> {
    let padded = core::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));

    (decode(&padded, word).map(|it| it.len)).filter(|&len| len <= bytes.len())
}

/// The byte at `index`. The mask only keeps speculation within the bytes.
fn byte(bytes: &[u8; VIEW], index: usize) -> u8 {
    bytes.get(index % VIEW).copied().unwrap_or(0)
}

/// Decodes the instruction that `bytes` start with, unless it is invalid.
#[inline(always)]
pub(super) fn decode(bytes: &[u8; VIEW], word: WordSize) -> Option<Instruction> {
    let regular = (word == WordSize::Eight).then(|| decode_regular(bytes));

    regular.flatten().or_else(|| decode_any(bytes, word))
}

/// Decodes nine in ten instructions of 64-bit code, with a few lookups in tables.
#[inline(always)]
fn decode_regular(bytes: &[u8; VIEW]) -> Option<Instruction> {
    let (rex, mut head) = match *bytes {
        [rex @ 0x40..=0x4f, ..] => (rex, 2usize),
        _ => (0, 1),
    };
    let mut shape = match byte(bytes, head.wrapping_sub(1)) {
        0x0f => {
            head = head.wrapping_add(1);
            opcodes::two_byte(byte(bytes, head.wrapping_sub(1)))
        }
        opcode => opcodes::one_byte(opcode),
    };
    let mut len = head.wrapping_add(shape.usual_immediate.into());

    if shape.flags & flag::UNUSUAL != 0 {
        (shape.immediate == Immediate::Wide).then_some(())?;
        len = len.wrapping_add(usize::from(rex & 8) / 2);
    }
    if shape.flags & flag::MODRM != 0 {
        let operand = opcodes::modrm(byte(bytes, head));

        len = len.wrapping_add(usize::from(operand & flag::LEN));
        if operand & flag::UNUSUAL != 0 && byte(bytes, head.wrapping_add(1)) & 7 == 5 {
            len = len.wrapping_add(4);
        }
        if operand & shape.flags & flag::NAMES_SP_OR_FP != 0 {
            shape.matters = Matters::ByOperands;
        }
    }
    Some(Instruction {
        head,
        len,
        matters: shape.matters,
        rex,
    })
}

#[inline(never)]
fn decode_any(bytes: &[u8; VIEW], word: WordSize) -> Option<Instruction> {
    let is_long = word == WordSize::Eight;
    let (mut rex, mut has_operand_size, mut has_address_size) = (0, false, false);
    let at = (bytes.iter().take(MAX_INSTRUCTION_LEN)).position(|&prefix| {
        match prefix {
            0x40..=0x4f if is_long => {}
            0x66 => has_operand_size = true,
            0x67 => has_address_size = true,
            0x26 | 0x2e | 0x36 | 0x3e | 0x64 | 0x65 | 0xf0 | 0xf2 | 0xf3 => {}
            _ => return true,
        }
        rex = if prefix & 0xf0 == 0x40 { prefix } else { 0 };
        false
    })?;
    let (len, shape) = opcode(|distance| byte(bytes, at.wrapping_add(distance)), is_long)?;
    let head = at.wrapping_add(len);
    let (modrm, is_wide) = (byte(bytes, head), rex & 8 != 0);

    let operand = match (modrm >> 6, modrm & 7) {
        _ if shape.flags & flag::MODRM == 0 => 0,
        (0, 6) | (2, _) if has_address_size && !is_long => 3,
        (mode @ (0 | 1), _) if has_address_size && !is_long => usize::from(mode).wrapping_add(1),
        _ => operand_len(modrm, byte(bytes, head.wrapping_add(1))),
    };
    let full = if has_operand_size && !is_wide { 2 } else { 4 };
    let immediate = match shape.immediate {
        Immediate::Fixed => shape.usual_immediate.into(),
        Immediate::Branch if is_long => 4,
        Immediate::Wide if is_wide => 8,
        Immediate::TestOne | Immediate::TestFull if modrm & 0x30 != 0 => 0,
        Immediate::TestOne => 1,
        Immediate::Far => usize::wrapping_add(full, 2),
        Immediate::Address if is_long == has_address_size => 4,
        Immediate::Address if is_long => 8,
        Immediate::Address => 2,
        _ => full,
    };
    let len = head.wrapping_add(operand).wrapping_add(immediate);
    let matters = match shape.flags & flag::NAMES_SP_OR_FP {
        0 => shape.matters,
        _ if has_address_size => Matters::Never,
        _ => Matters::ByOperands,
    };

    (len <= MAX_INSTRUCTION_LEN).then_some(Instruction {
        head,
        len,
        matters,
        rex,
    })
}

/// The length and the shape of the opcode whose bytes `next` gives, with any vector prefix.
fn opcode(next: impl Fn(usize) -> u8, is_long: bool) -> Option<(usize, Shape)> {
    // VEX, EVEX and XOP prefixes name a map of opcodes.
    let vector = |len: usize, map: u8| match map {
        1 => Some((len, opcodes::two_byte(next(len.wrapping_sub(1))).harmless())),
        2 | 5 | 6 | 9 => Some((len, Shape::modrm(0))),
        3 | 8 => Some((len, Shape::modrm(1))),
        10 => Some((len, Shape::modrm(4))),
        _ => None,
    };

    match (next(0), next(1)) {
        (0x0f, 0x38) => Some((3, Shape::modrm(0))),
        (0x0f, 0x3a) => Some((3, Shape::modrm(1))),
        (0x0f, opcode) => Some((2, opcodes::two_byte(opcode))),
        // In 32-bit code these are other instructions, unless they seem to name a register.
        (0x62 | 0xc4 | 0xc5, ..0xc0) if !is_long => Some((1, Shape::modrm(0))),
        (0xc5, _) => vector(3, 1),
        (0x62, map) => vector(5, map & 7),
        (0x8f, modrm) if modrm & 0x18 == 0 => Some((1, Shape::POP)),
        (0xc4 | 0x8f, map) => vector(4, map & 0x1f),
        (opcode, _) => match opcodes::one_byte(opcode) {
            shape if shape.immediate != Immediate::Irregular => Some((1, shape)),
            _ => (!is_long).then(|| (1, Shape::of_32_bit_opcode(opcode))),
        },
    }
}

/// The length of a ModR/M byte, and of the SIB byte and the displacement that belong to it.
pub(super) fn operand_len(modrm: u8, sib: u8) -> usize {
    match opcodes::modrm(modrm) {
        operand if operand & flag::UNUSUAL != 0 && sib & 7 == 5 => 6,
        operand => usize::from(operand & flag::LEN),
    }
}

/// The signed number of `len` bytes at `at`, if that is one or four, and else zero.
fn number(bytes: &[u8; VIEW], at: usize, len: usize) -> i32 {
    match (len, bytes.get(at % (VIEW / 2)..)) {
        (1, Some(&[byte, ..])) => (byte as i8).into(),
        (4, Some(&[a, b, c, d, ..])) => i32::from_le_bytes([a, b, c, d]),
        _ => 0,
    }
}

/// Each of these takes the `bytes` that the instruction was decoded from.
impl Instruction {
    /// The last byte of the opcode.
    pub(super) fn opcode(&self, bytes: &[u8; VIEW]) -> u8 {
        byte(bytes, self.head.wrapping_sub(1))
    }

    /// Whether the instruction moves or pushes a word that lies below the frame pointer.
    pub(super) fn reaches_below_fp(&self, bytes: &[u8; VIEW]) -> bool {
        let sign = match byte(bytes, self.head) & 0xc7 {
            0x45 => self.head.wrapping_add(1),
            0x85 => self.head.wrapping_add(4),
            _ => return false,
        };
        let is_move = matches!(self.opcode(bytes), 0x89 | 0x8b | 0xff);

        is_move && self.head <= 2 && self.rex & 1 == 0 && byte(bytes, sign) >= 0x80
    }

    /// The immediate that comes so many bytes after the opcode, such as the distance of a jump.
    pub(super) fn immediate(&self, bytes: &[u8; VIEW], skip: usize) -> i32 {
        let at = self.head.wrapping_add(skip);

        number(bytes, at, self.len.wrapping_sub(at))
    }

    /// The ModR/M byte's middle field, which is a register or more of the opcode, and its operand.
    #[inline(always)]
    pub(super) fn operands(&self, bytes: &[u8; VIEW]) -> (u8, Operand) {
        let (modrm, sib) = (
            byte(bytes, self.head),
            byte(bytes, self.head.wrapping_add(1)),
        );
        let extend = |field: u8, bit: u8| field & 7 | (u8::from(self.rex & bit != 0) << 3);
        let based = |base: u8, skip: usize| {
            let len = if modrm >> 6 == 2 { 4 } else { modrm >> 6 };

            Operand::Based(
                extend(base, 1),
                number(bytes, self.head.wrapping_add(skip), len.into()),
            )
        };

        let operand = match (modrm >> 6, modrm & 7) {
            (3, register) => Operand::Register(extend(register, 1)),
            (0, 5) => Operand::Fixed,
            (mode, 4) if extend(sib >> 3, 2) != 4 || (mode, sib & 7) == (0, 5) => Operand::Indexed,
            (_, 4) => based(sib, 2),
            (_, base) => based(base, 1),
        };
        (extend(modrm >> 3, 4), operand)
    }
}
