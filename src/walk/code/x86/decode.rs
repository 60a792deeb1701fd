// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds an instruction's length, and its operands if it can affect the stack or control flow.

use crate::walk::code::window::VIEW;
use crate::walk::code::x86::opcodes::{Immediate, Matters, Shape, ONE_BYTE, TWO_BYTE};
use crate::walk::machine::WordSize;

/// No instruction is longer.
pub const MAX_INSTRUCTION_LEN: usize = 15;

/// The operand that a ModR/M byte selects. Registers have the processor's numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operand {
    None,
    Register(u8),
    /// Memory at a register plus a displacement.
    Based(u8, i32),
    /// Memory at a displacement: from the next instruction, or in 32-bit code from zero.
    Fixed,
    /// Any other memory.
    Indexed,
}

/// An instruction whose length is known. Its operands are decoded on demand.
pub(super) struct Instruction<'a> {
    bytes: &'a [u8; VIEW],
    pub(super) head: Head,
    pub(super) len: usize,
}

/// What comes before the ModR/M byte: the prefixes and the opcode.
#[derive(Clone, Copy)]
pub(super) struct Head {
    len: usize,
    shape: Shape,
    pub(super) opcode: u8,
    /// The REX prefix, or zero.
    pub(super) rex: u8,
    has_operand_size: bool,
    has_address_size: bool,
}

/// The length of the instruction that `bytes` start with, if they hold all of one.
pub fn instruction_len(bytes: &[u8], word: WordSize) -> Option<usize> {
    let padded = core::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));

    (decode(&padded, word).map(|it| it.len)).filter(|&len| len <= bytes.len())
}

/// The byte at `index`. No instruction that is too long for `bytes` is accepted.
#[inline(always)]
fn byte(bytes: &[u8; VIEW], index: usize) -> u8 {
    bytes.get(index % VIEW).copied().unwrap_or(0)
}

/// Decodes the instruction that `bytes` start with, unless it is invalid.
#[inline(always)]
pub(super) fn decode(bytes: &[u8; VIEW], word: WordSize) -> Option<Instruction<'_>> {
    let is_long = word == WordSize::Eight;
    let (rex, opcode, len) = match *bytes {
        [rex @ 0x40..=0x4f, opcode, ..] if is_long => (rex, opcode, 2),
        [opcode, ..] => (0, opcode, 1),
    };
    let mut head = Head {
        len,
        shape: *ONE_BYTE.get(usize::from(opcode))?,
        opcode,
        rex,
        has_operand_size: false,
        has_address_size: false,
    };
    if opcode == 0x0f {
        head.opcode = byte(bytes, len);
        (head.len, head.shape) = (
            len.wrapping_add(1),
            *TWO_BYTE.get(usize::from(head.opcode))?,
        );
    }
    if head.shape.immediate == Immediate::Irregular {
        head = irregular_head(bytes, is_long)?;
    }

    let (modrm, mut len) = (byte(bytes, head.len), head.len);
    if head.shape.has_modrm {
        let has_short_address = head.has_address_size && !is_long;
        let sib = byte(bytes, len.wrapping_add(1));

        len = len.wrapping_add(operand_len(modrm, sib, has_short_address));
    }
    len = len.wrapping_add(head.immediate_len(modrm, is_long));
    (len <= MAX_INSTRUCTION_LEN).then_some(Instruction { bytes, head, len })
}

/// The head of an instruction that has prefixes or a long opcode, or exists in 32-bit code only.
#[inline(never)]
fn irregular_head(bytes: &[u8; VIEW], is_long: bool) -> Option<Head> {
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
    let next = |distance: usize| byte(bytes, at.wrapping_add(distance));
    let two_byte = |opcode: u8| TWO_BYTE.get(usize::from(opcode)).copied();
    // VEX, EVEX and XOP prefixes name a map of opcodes.
    let vector = |len: usize, map: u8| match map {
        1 => Some((len, two_byte(next(len.wrapping_sub(1)))?.harmless())),
        2 | 5 | 6 | 9 => Some((len, Shape::modrm(Immediate::None))),
        3 | 8 => Some((len, Shape::modrm(Immediate::One))),
        10 => Some((len, Shape::modrm(Immediate::Four))),
        _ => None,
    };

    let (len, shape) = match (next(0), next(1)) {
        (0x0f, 0x38) => (3, Shape::modrm(Immediate::None)),
        (0x0f, 0x3a) => (3, Shape::modrm(Immediate::One)),
        (0x0f, opcode) => (2, two_byte(opcode)?),
        // In 32-bit code these are other instructions, unless they seem to name a register.
        (0x62 | 0xc4 | 0xc5, ..0xc0) if !is_long => (1, Shape::modrm(Immediate::None)),
        (0xc5, _) => vector(3, 1)?,
        (0x62, map) => vector(5, map & 7)?,
        (0x8f, modrm) if modrm & 0x18 == 0 => (1, Shape::POP),
        (0xc4 | 0x8f, map) => vector(4, map & 0x1f)?,
        (opcode, _) => match *ONE_BYTE.get(usize::from(opcode))? {
            shape if shape.immediate != Immediate::Irregular => (1, shape),
            _ if is_long => return None,
            _ => (1, Shape::of_32_bit_opcode(opcode)),
        },
    };

    Some(Head {
        len: at.wrapping_add(len),
        shape,
        opcode: next(len.wrapping_sub(1)),
        rex,
        has_operand_size,
        has_address_size,
    })
}

/// The length of a ModR/M byte, and of the SIB byte and the displacement that belong to it.
#[inline(always)]
pub(super) fn operand_len(modrm: u8, sib: u8, has_short_address: bool) -> usize {
    match (modrm >> 6, modrm & 7) {
        (3, _) => 1,
        (0, 6) | (2, _) if has_short_address => 3,
        (mode, _) if has_short_address => usize::from(mode).wrapping_add(1),
        (1, 4) => 3,
        (1, _) => 2,
        (0, 4) if sib & 7 != 5 => 2,
        (_, 4) => 6,
        (2, _) | (_, 5) => 5,
        _ => 1,
    }
}

impl Head {
    #[inline(always)]
    fn immediate_len(&self, modrm: u8, is_long: bool) -> usize {
        let is_wide = self.rex & 8 != 0;
        let full = if self.has_operand_size && !is_wide {
            2
        } else {
            4
        };

        match self.shape.immediate {
            fixed if fixed <= Immediate::Four => fixed as usize,
            Immediate::Branch if is_long => 4,
            Immediate::Wide if is_wide => 8,
            Immediate::TestOne | Immediate::TestFull if modrm & 0x30 != 0 => 0,
            Immediate::TestOne => 1,
            Immediate::Far => usize::wrapping_add(full, 2),
            Immediate::Address if is_long == self.has_address_size => 4,
            Immediate::Address if is_long => 8,
            Immediate::Address => 2,
            _ => full,
        }
    }
}

impl Instruction<'_> {
    /// In what way the instruction may affect the stack or control flow.
    #[inline(always)]
    pub(super) fn matters(&self) -> Matters {
        let modrm = byte(self.bytes, self.head.len);
        // `r12` and `r13` have the same low bits as the stack and frame pointers.
        let may_name_either = modrm & 0x30 == 0x20 || modrm & 0xc6 == 0xc4;

        match self.head.shape.matters {
            Matters::ByOperands if !may_name_either => Matters::Never,
            other => other,
        }
    }

    /// Whether the instruction has an operand in memory below where the frame pointer points.
    #[inline(always)]
    pub(super) fn reaches_below_fp(&self) -> bool {
        let Head {
            len: at,
            shape,
            opcode,
            rex,
            ..
        } = self.head;
        let sign = match byte(self.bytes, at) & 0xc7 {
            0x45 => at.wrapping_add(1),
            0x85 => at.wrapping_add(4),
            _ => return false,
        };

        // `lea` reads no memory, and is mostly arithmetic.
        shape.has_modrm && rex & 1 == 0 && opcode != 0x8d && byte(self.bytes, sign) >= 0x80
    }

    /// The signed number of `len` bytes at `at`, if that is one or four, and else zero.
    #[inline(always)]
    fn number(&self, at: usize, len: usize) -> i32 {
        match (len, self.bytes.get(at % (VIEW / 2)..)) {
            (1, Some(&[byte, ..])) => (byte as i8).into(),
            (4, Some(&[a, b, c, d, ..])) => i32::from_le_bytes([a, b, c, d]),
            _ => 0,
        }
    }

    /// The distance of a jump or a call, from the next instruction.
    #[inline(always)]
    pub(super) fn distance(&self) -> i32 {
        self.number(self.head.len, self.len.wrapping_sub(self.head.len))
    }

    /// The immediate of an instruction whose operand is a register.
    pub(super) fn immediate(&self) -> i32 {
        let at = self.head.len.wrapping_add(1);

        self.number(at, self.len.wrapping_sub(at))
    }

    /// The ModR/M byte's middle field, which is a register or more of the opcode, and its operand.
    #[inline(always)]
    pub(super) fn operands(&self) -> (u8, Operand) {
        let Head { len: at, rex, .. } = self.head;
        let [modrm, sib] = [0, 1].map(|it| byte(self.bytes, at.wrapping_add(it)));
        let extend = |field: u8, bit: u8| field & 7 | (u8::from(rex & bit != 0) << 3);
        let based = |base: u8, skip: usize| {
            let len = if modrm >> 6 == 2 { 4 } else { modrm >> 6 };

            Operand::Based(
                extend(base, 1),
                self.number(at.wrapping_add(skip), len.into()),
            )
        };

        let operand = match (modrm >> 6, modrm & 7) {
            _ if !self.head.shape.has_modrm => Operand::None,
            (3, register) => Operand::Register(extend(register, 1)),
            (0, 5) => Operand::Fixed,
            _ if self.head.has_address_size => Operand::Indexed,
            (mode, 4) if extend(sib >> 3, 2) != 4 || (mode, sib & 7) == (0, 5) => Operand::Indexed,
            (_, 4) => based(sib, 2),
            (_, base) => based(base, 1),
        };
        (extend(modrm >> 3, 4), operand)
    }
}
