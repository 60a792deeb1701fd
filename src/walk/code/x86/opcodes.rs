// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tables of what follows each opcode, and of the opcodes that can affect a frame.

/// The size of an instruction's immediate. The first five are numbers of bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Immediate {
    None,
    One,
    Two,
    Three,
    Four,
    /// Two bytes with an operand-size prefix, and else four.
    Full,
    /// As `Full`, but eight with REX.W.
    Wide,
    /// As `Full`, but always four in 64-bit code.
    Branch,
    /// As `One` and `Full` for `test`, and none for the instructions that share its opcodes.
    TestOne,
    TestFull,
    /// A segment and an offset.
    Far,
    /// An address.
    Address,
    /// The byte is a prefix or an escape, or is an opcode in 32-bit code only.
    Irregular,
}

/// Whether an instruction can affect the stack or control flow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Matters {
    Never,
    /// It is a conditional jump.
    Branch,
    /// It does if it names the stack pointer or the frame pointer.
    ByOperands,
    /// The opcode, of one byte, must be looked at.
    ByOpcode,
    Padding,
    Trap,
}

/// What an opcode tells of its instruction.
#[derive(Clone, Copy)]
#[repr(align(4))]
pub(super) struct Shape {
    pub(super) has_modrm: bool,
    pub(super) immediate: Immediate,
    pub(super) matters: Matters,
}

impl Shape {
    /// Opcode `0x8f`, where it is no XOP prefix.
    pub(super) const POP: Self = Self::new((true, Immediate::None), Matters::ByOpcode);

    const fn new((has_modrm, immediate): (bool, Immediate), matters: Matters) -> Self {
        Self {
            has_modrm,
            immediate,
            matters,
        }
    }

    pub(super) const fn modrm(immediate: Immediate) -> Self {
        Self::new((true, immediate), Matters::Never)
    }

    pub(super) const fn harmless(self) -> Self {
        Self::new((self.has_modrm, self.immediate), Matters::Never)
    }

    /// The shape of an opcode that 64-bit code lacks.
    pub(super) fn of_32_bit_opcode(opcode: u8) -> Self {
        match opcode {
            0x60 | 0x61 => Self::new((false, Immediate::None), Matters::ByOpcode),
            0x82 => Self::modrm(Immediate::One),
            0x9a | 0xea => Self::new((false, Immediate::Far), Matters::Trap),
            0xd4 | 0xd5 => Self::new((false, Immediate::One), Matters::Never),
            _ => Self::new((false, Immediate::None), Matters::Never),
        }
    }
}

const fn one_byte(opcode: u8) -> Shape {
    use Immediate::*;

    let parts = match opcode {
        0x00..=0x3f => match opcode & 7 {
            0..=3 => (true, None),
            4 => (false, One),
            5 => (false, Full),
            _ => (false, Irregular),
        },
        0x40..=0x4f | 0x60..=0x62 | 0x64..=0x67 | 0x82 | 0x8f | 0x9a => (false, Irregular),
        0xc4 | 0xc5 | 0xce | 0xd4..=0xd6 | 0xea | 0xf0 | 0xf2 | 0xf3 => (false, Irregular),
        0x6b | 0x80 | 0x83 | 0xc0 | 0xc1 | 0xc6 => (true, One),
        0x69 | 0x81 | 0xc7 => (true, Full),
        0xf6 => (true, TestOne),
        0xf7 => (true, TestFull),
        0x63 | 0x84..=0x8e | 0xd0..=0xd3 | 0xd8..=0xdf | 0xfe | 0xff => (true, None),
        0x6a | 0x70..=0x7f | 0xa8 | 0xb0..=0xb7 | 0xcd | 0xe0..=0xe7 | 0xeb => (false, One),
        0x68 | 0xa9 => (false, Full),
        0xb8..=0xbf => (false, Wide),
        0xe8 | 0xe9 => (false, Branch),
        0xc2 | 0xca => (false, Two),
        0xc8 => (false, Three),
        0xa0..=0xa3 => (false, Address),
        _ => (false, None),
    };
    let matters = match opcode {
        0x70..=0x7f | 0xe0..=0xe3 => Matters::Branch,
        0x01 | 0x03 | 0x09 | 0x0b | 0x21 | 0x23 | 0x29 | 0x2b | 0x31 | 0x33 => Matters::ByOperands,
        0x39 | 0x3b | 0x81 | 0x83 | 0x87 | 0x89 | 0x8b | 0xc7 => Matters::ByOperands,
        0x50..=0x5f | 0x68 | 0x6a | 0x8d | 0x90 | 0x94 | 0x9c | 0x9d | 0xbc => Matters::ByOpcode,
        0xc2 | 0xc3 | 0xc8 | 0xc9 | 0xe8 | 0xe9 | 0xeb | 0xff => Matters::ByOpcode,
        // Zeros fill the room around generated code.
        0x00 => Matters::ByOpcode,
        0xca..=0xcc | 0xcf | 0xf4 => Matters::Trap,
        _ => Matters::Never,
    };

    Shape::new(parts, matters)
}

const fn two_byte(opcode: u8) -> Shape {
    let parts = match opcode {
        0x05..=0x09 | 0x0b | 0x0e | 0x30..=0x37 | 0x77 => (false, Immediate::None),
        0xa0..=0xa2 | 0xa8..=0xaa | 0xc8..=0xcf => (false, Immediate::None),
        0x0f | 0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6 => (true, Immediate::One),
        0x38 | 0x3a => (false, Immediate::Irregular),
        0x80..=0x8f => (false, Immediate::Branch),
        _ => (true, Immediate::None),
    };
    let matters = match opcode {
        0x80..=0x8f => Matters::Branch,
        0x0b | 0xb9 | 0xff => Matters::Trap,
        0x1e | 0x1f => Matters::Padding,
        _ => Matters::Never,
    };

    Shape::new(parts, matters)
}

#[expect(clippy::indexing_slicing, reason = "it is checked while compiling")]
const fn table(is_two_byte: bool) -> [Shape; 256] {
    let (mut shapes, mut opcode) = ([one_byte(0); 256], 0usize);

    while opcode < shapes.len() {
        shapes[opcode] = match is_two_byte {
            true => two_byte(opcode as u8),
            false => one_byte(opcode as u8),
        };
        opcode = opcode.wrapping_add(1);
    }
    shapes
}

/// The shapes of the opcodes of one byte.
pub(super) static ONE_BYTE: [Shape; 256] = table(false);
/// The shapes of the opcodes that follow `0x0f`.
pub(super) static TWO_BYTE: [Shape; 256] = table(true);
