// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tables of what follows each opcode, and of the opcodes that can affect a frame.

/// The bits of [`Shape::flags`] and of what [`modrm`] returns.
pub(super) mod flag {
    /// Of a ModR/M byte: its length, with the SIB byte and the displacement.
    pub(in super::super) const LEN: u8 = 7;
    /// A ModR/M byte follows the opcode.
    pub(in super::super) const MODRM: u8 = 8;
    /// The opcode matters if it names one of those registers, or the ModR/M byte may name one.
    pub(in super::super) const NAMES_SP_OR_FP: u8 = 16;
    /// The immediate may have another length than usual, or the SIB byte may add a displacement.
    pub(in super::super) const UNUSUAL: u8 = 32;
}

/// What the length of an instruction's immediate depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Immediate {
    Fixed,
    /// It is two with an operand-size prefix, and else four.
    Full,
    /// As `Full`, but always four in 64-bit code.
    Branch,
    /// As `Full`, but eight with REX.W.
    Wide,
    /// It is one, or as `Full`, for `test`. The other instructions of the same opcodes have none.
    TestOne,
    TestFull,
    /// It is a segment and an offset.
    Far,
    /// It is an address.
    Address,
    /// The byte is a prefix or an escape, or is an opcode in 32-bit code only.
    Irregular,
}

/// How an instruction can affect the stack or control flow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Matters {
    Never,
    /// It is a conditional jump.
    Branch,
    /// It may move or change the stack pointer or the frame pointer.
    ByOperands,
    /// Its opcode, of one byte, must be looked at.
    ByOpcode,
    Padding,
    Trap,
}

/// What an opcode tells of its instruction.
#[derive(Clone, Copy)]
#[repr(align(4))]
pub(super) struct Shape {
    pub(super) flags: u8,
    pub(super) immediate: Immediate,
    /// The length of the immediate, if no prefix changes it.
    pub(super) usual_immediate: u8,
    pub(super) matters: Matters,
}

impl Shape {
    /// Opcode `0x8f`, where it is no XOP prefix.
    pub(super) const POP: Self = Self::modrm(0).that(Matters::ByOpcode);

    const fn fixed(usual_immediate: u8) -> Self {
        Self {
            flags: 0,
            immediate: Immediate::Fixed,
            usual_immediate,
            matters: Matters::Never,
        }
    }

    const fn with(immediate: Immediate) -> Self {
        let is_usual = matches!(immediate, Immediate::Full | Immediate::Branch);

        Self {
            flags: if is_usual { 0 } else { flag::UNUSUAL },
            immediate,
            ..Self::fixed(4)
        }
    }

    /// A ModR/M byte and an immediate of `len`.
    pub(super) const fn modrm(len: u8) -> Self {
        Self::fixed(len).and(flag::MODRM)
    }

    const fn and(self, flag: u8) -> Self {
        Self {
            flags: self.flags | flag,
            ..self
        }
    }

    const fn that(self, matters: Matters) -> Self {
        Self { matters, ..self }
    }

    pub(super) const fn harmless(self) -> Self {
        self.that(Matters::Never)
    }

    /// The shape of an opcode that 64-bit code lacks.
    pub(super) fn of_32_bit_opcode(opcode: u8) -> Self {
        match opcode {
            0x60 | 0x61 => Self::fixed(0).that(Matters::ByOpcode),
            0x82 => Self::modrm(1),
            0x9a | 0xea => Self::with(Immediate::Far).that(Matters::Trap),
            0xd4 | 0xd5 => Self::fixed(1),
            _ => Self::fixed(0),
        }
    }
}

/// Defines a function of a byte, whose results are worked out while compiling.
macro_rules! tabulated {
    ($(#[$doc:meta])* fn $name:ident($byte:ident) -> $type:ty $body:block) => {
        $(#[$doc])*
        #[inline(always)]
        #[expect(clippy::indexing_slicing, reason = "the table has an entry for each byte")]
        pub(super) fn $name($byte: u8) -> $type {
            const fn entry($byte: u8) -> $type $body

            static TABLE: [$type; 256] = {
                let (mut table, mut index) = ([entry(0); 256], 0);

                while index < table.len() {
                    table[index] = entry(index as u8);
                    index += 1;
                }
                table
            };
            TABLE[usize::from($byte)]
        }
    };
}

tabulated! {
    /// The shape of an opcode of one byte.
    fn one_byte(opcode) -> Shape {
        let shape = match opcode {
            0x00..=0x3f => match opcode & 7 {
                0..=3 => Shape::modrm(0),
                4 => Shape::fixed(1),
                5 => Shape::with(Immediate::Full),
                _ => Shape::with(Immediate::Irregular),
            },
            0x40..=0x4f | 0x60..=0x62 | 0x64..=0x67 | 0x82 | 0x8f | 0x9a | 0xc4 | 0xc5 | 0xce
            | 0xd4..=0xd6 | 0xea | 0xf0 | 0xf2 | 0xf3 => Shape::with(Immediate::Irregular),
            0x6b | 0x80 | 0x83 | 0xc0 | 0xc1 | 0xc6 => Shape::modrm(1),
            0x69 | 0x81 | 0xc7 => Shape::with(Immediate::Full).and(flag::MODRM),
            0xf6 => Shape::with(Immediate::TestOne).and(flag::MODRM),
            0xf7 => Shape::with(Immediate::TestFull).and(flag::MODRM),
            0x63 | 0x84..=0x8e | 0xd0..=0xd3 | 0xd8..=0xdf | 0xfe | 0xff => Shape::modrm(0),
            0x6a | 0x70..=0x7f | 0xa8 | 0xb0..=0xb7 | 0xcd | 0xe0..=0xe7 | 0xeb => Shape::fixed(1),
            0x68 | 0xa9 => Shape::with(Immediate::Full),
            0xb8..=0xbf => Shape::with(Immediate::Wide),
            0xe8 | 0xe9 => Shape::with(Immediate::Branch),
            0xc2 | 0xca => Shape::fixed(2),
            0xc8 => Shape::fixed(3),
            0xa0..=0xa3 => Shape::with(Immediate::Address),
            _ => Shape::fixed(0),
        };

        match opcode {
            0x70..=0x7f | 0xe0..=0xe3 => shape.that(Matters::Branch),
            0x01 | 0x03 | 0x09 | 0x0b | 0x21 | 0x23 | 0x29 | 0x2b | 0x31 | 0x33 | 0x39 | 0x3b
            | 0x81 | 0x83 | 0x87 | 0x89 | 0x8b | 0xc7 => shape.and(flag::NAMES_SP_OR_FP),
            0x8d => shape.that(Matters::ByOperands),
            0x00 | 0x50..=0x5f | 0x68 | 0x6a | 0x90 | 0x94 | 0x9c | 0x9d | 0xbc | 0xc2 | 0xc3
            | 0xc8 | 0xc9 | 0xe8 | 0xe9 | 0xeb | 0xff => shape.that(Matters::ByOpcode),
            0xca..=0xcc | 0xcf | 0xf4 => shape.that(Matters::Trap),
            _ => shape,
        }
    }
}

tabulated! {
    /// The shape of an opcode that follows `0x0f`.
    fn two_byte(opcode) -> Shape {
        match opcode {
            0x0b => Shape::fixed(0).that(Matters::Trap),
            0xb9 | 0xff => Shape::modrm(0).that(Matters::Trap),
            0x1e | 0x1f => Shape::modrm(0).that(Matters::Padding),
            0x80..=0x8f => Shape::with(Immediate::Branch).that(Matters::Branch),
            0x05..=0x09 | 0x0e | 0x30..=0x37 | 0x77 => Shape::fixed(0),
            0xa0..=0xa2 | 0xa8..=0xaa | 0xc8..=0xcf => Shape::fixed(0),
            0x0f | 0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6 => Shape::modrm(1),
            0x38 | 0x3a => Shape::with(Immediate::Irregular),
            _ => Shape::modrm(0),
        }
    }
}

tabulated! {
    /// The [`flag`]s of a ModR/M byte.
    fn modrm(modrm) -> u8 {
        let len = match (modrm >> 6, modrm & 7) {
            (3, _) => 1,
            (0, 4) => 2 | flag::UNUSUAL,
            (1, 4) => 3,
            (1, _) => 2,
            (2, 4) => 6,
            (2, _) | (_, 5) => 5,
            _ => 1,
        };

        // `r12` and `r13` have the same low bits as the stack and frame pointers.
        match modrm & 0x30 == 0x20 || modrm & 0xc6 == 0xc4 {
            true => len | flag::NAMES_SP_OR_FP,
            false => len,
        }
    }
}
