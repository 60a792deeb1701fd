// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What an instruction does to the flow of control and to a frame.

use crate::walk::arch::{Register, FP, LR, SP};

/// The length of every instruction.
pub(super) const LEN: u64 = 4;

/// `svc #0`.
pub(super) const SVC: u32 = 0xd400_0001;

/// `mov x8, #number`, which comes before a system call.
pub(super) const fn system_call(number: u32) -> u32 {
    0xd280_0008 | (number << 5)
}

/// The zero register, which instructions number as they do the stack pointer.
const ZERO: Register = Register(u8::MAX);

/// A load or a store of one or two registers.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub(super) is_load: bool,
    /// The whole general registers among them, for two words in a row.
    pub(super) registers: [Option<Register>; 2],
    pub(super) base: Register,
    /// The first word's distance from the base.
    pub(super) offset: i32,
    /// What the base gains afterwards.
    pub(super) moves: i32,
}

impl Access {
    pub(super) fn has(&self, register: Register) -> bool {
        self.registers.contains(&Some(register))
    }
}

/// The distances of jumps are from the instruction itself.
#[derive(Clone, Copy)]
pub(super) enum Effect {
    None,
    /// A breakpoint, or no code.
    Trap,
    /// Only a function's first instructions do this: `paciasp`, `pacibsp`, `bti c`.
    Entry,
    Call,
    Jump(i32),
    Branch(i32),
    /// `br` or `ret`.
    JumpTo(Register),
    Access(Access),
    /// The first register becomes the second plus a constant.
    Add(Register, Register, i32),
    /// The first register becomes the second plus the third times a sign.
    AddRegister(Register, Register, Register, i8),
    /// The register becomes a constant.
    Set(Register, i32),
    /// The second 16 bits of the register become a constant.
    SetHigh(Register, i32),
    /// The register changes in some other way.
    Write(Register),
}

impl Effect {
    /// Whether the next instruction is reached by jumps alone.
    pub(super) fn ends_block(self) -> bool {
        matches!(self, Self::Trap | Self::Jump(_) | Self::JumpTo(_))
    }

    /// Whether the instruction changes or saves `register`.
    pub(super) fn touches(self, register: Register) -> bool {
        match self {
            Self::Access(it) => it.has(register) || (it.base == register && it.moves != 0),
            Self::Add(to, ..) | Self::AddRegister(to, ..) | Self::Set(to, _) | Self::Write(to) => {
                to == register
            }
            _ => false,
        }
    }

    /// Whether it can jump, change one of the `watched` registers or copy one, or [`Effect::uses_fp`].
    ///
    /// Each register has the bit of its number.
    #[inline(always)]
    pub(super) fn matters(self, watched: u64) -> bool {
        let has = |it: Register| watched.wrapping_shr(it.0.into()) & 1 != 0;

        match self {
            Self::None => false,
            Self::Set(to, _) | Self::SetHigh(to, _) | Self::Write(to) => has(to),
            Self::Add(to, from, _) | Self::AddRegister(to, from, ..) => has(to) || has(from),
            Self::Access(it) => {
                let [first, second] = it.registers;

                first.is_some_and(has)
                    || second.is_some_and(has)
                    || (it.moves != 0 && has(it.base))
                    || self.uses_fp()
            }
            _ => true,
        }
    }

    /// Whether it reaches below the frame pointer, as only a function that has set that up does.
    #[inline(always)]
    pub(super) fn uses_fp(self) -> bool {
        matches!(self, Self::Add(SP, FP, _))
            || matches!(self, Self::Access(it) if it.base == FP && it.offset < 0)
    }

    pub(super) fn is_call(self) -> bool {
        matches!(self, Self::Call)
    }

    /// Whether only a prologue does this.
    pub(super) fn starts_function(self) -> bool {
        matches!(self, Self::Entry) || self.saves_link()
    }

    /// Whether this saves the link register, as a prologue does. Go makes large frames through `x20`.
    pub(super) fn saves_link(self) -> bool {
        let Self::Access(it) = self else {
            return false;
        };

        !it.is_load && it.has(LR) && (it.base == SP || (it.base == Register(20) && it.has(FP)))
    }
}

/// The field of `len` bits from bit `low` on.
fn bits(word: u32, low: u32, len: u32) -> i32 {
    (word.wrapping_shr(low) & !u32::MAX.wrapping_shl(len)) as i32
}

/// The same with its sign, times `scale`.
fn signed(word: u32, low: u32, len: u32, scale: i32) -> i32 {
    let spare = u32::BITS.wrapping_sub(len);

    (bits(word, low, len).wrapping_shl(spare).wrapping_shr(spare)).wrapping_mul(scale)
}

fn or_zero(register: Register) -> Register {
    match register {
        SP => ZERO,
        other => other,
    }
}

pub(super) fn is_call(word: u32) -> bool {
    decode(word).is_call()
}

#[inline(never)]
pub(super) fn decode(word: u32) -> Effect {
    decode_inlined(word)
}

#[inline(always)]
pub(super) fn decode_inlined(word: u32) -> Effect {
    let is = |mask: u32, value: u32| word & mask == value;
    let [to, from, other] = [0, 5, 16].map(|low| Register(bits(word, low, 5) as u8));
    let sign = if is(1 << 30, 0) { 1 } else { -1 };

    match bits(word, 25, 4) {
        0b0000 if word >> 16 == 0 => Effect::Trap,
        // `addvl` and `addpl`.
        0b0010 if is(0xffa0_f000, 0x0420_5000) => Effect::Write(to),
        0b1010 | 0b1011 => control(word, from),
        0b0100 | 0b0110 | 0b1100 | 0b1110 => access(word, to, from),

        0b1000 if is(0xbf80_0000, 0x9100_0000) => {
            let scale = if is(1 << 22, 0) { 1 } else { 1 << 12 };

            Effect::Add(
                to,
                from,
                bits(word, 10, 12).wrapping_mul(scale).wrapping_mul(sign),
            )
        }
        0b1001 if is(0x7fc0_0000, 0x5280_0000) => {
            let shift = if is(1 << 21, 0) { 0 } else { 16 };

            Effect::Set(or_zero(to), bits(word, 5, 16).wrapping_shl(shift))
        }
        0b1001 if is(0x7fe0_0000, 0x72a0_0000) => Effect::SetHigh(or_zero(to), bits(word, 5, 16)),
        // `and`, which realigns a stack.
        0b1001 if is(0xff80_0000, 0x9200_0000) => Effect::Write(to),
        0b0101 if is(0xbfe0_fc00, 0x8b20_6000) => Effect::AddRegister(to, from, other, sign as i8),
        0b0101 if is(0xbfe0_0000, 0x8b20_0000) => Effect::Write(to),
        // `mov`.
        0b0101 if is(0xffe0_ffe0, 0xaa00_03e0) => Effect::Add(or_zero(to), or_zero(other), 0),
        // `ccmp` has flags where others have their result.
        0b1101 if is(0x1fe0_0000, 0x1a40_0000) => Effect::None,
        0b1000 | 0b1001 | 0b0101 | 0b1101 => Effect::Write(or_zero(to)),
        _ => Effect::None,
    }
}

#[inline(always)]
fn control(word: u32, target: Register) -> Effect {
    let is = |mask: u32, value: u32| word & mask == value;

    match word {
        0xd503_233f | 0xd503_237f | 0xd503_245f => Effect::Entry,
        // `retaa` and `retab`.
        0xd65f_0bff | 0xd65f_0fff => Effect::JumpTo(LR),
        _ if is(0xfc00_0000, 0x1400_0000) => Effect::Jump(signed(word, 0, 26, 4)),
        _ if is(0xfc00_0000, 0x9400_0000) || is(0xfeff_0000, 0xd63f_0000) => Effect::Call,
        _ if is(0xfebf_0000, 0xd61f_0000) => Effect::JumpTo(target),
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            Effect::Branch(signed(word, 5, 19, 4))
        }
        _ if is(0x7e00_0000, 0x3600_0000) => Effect::Branch(signed(word, 5, 14, 4)),
        _ if is(0xffe0_001f, 0xd420_0000) || is(0xffe0_001f, 0xd440_0000) => Effect::Trap,
        _ => Effect::None,
    }
}

#[inline(always)]
fn access(word: u32, first: Register, base: Register) -> Effect {
    let (size, is_simd) = (word >> 30, bits(word, 26, 1) != 0);
    let whole = |register, is_whole| Some(or_zero(register)).filter(|_| is_whole && !is_simd);

    // In both forms, two bits say whether the offset is added before, after, or both.
    let (registers, offset, mode) = match (bits(word, 27, 3), bits(word, 24, 2)) {
        (0b101, _) => {
            let second = Register(bits(word, 10, 5) as u8);
            let scale = match (is_simd, size) {
                (true, _) => 4i32.wrapping_shl(size),
                (false, 2) => 8,
                // `stgp`, which tags memory too.
                (false, 1) if bits(word, 22, 1) == 0 => 16,
                (false, _) => 4,
            };
            let registers = [first, second].map(|it| whole(it, size == 2));

            (registers, signed(word, 15, 7, scale), bits(word, 23, 2))
        }
        (0b111, 0b01) => {
            let registers = [whole(first, size == 3 && bits(word, 23, 1) == 0), None];

            (registers, bits(word, 10, 12).wrapping_shl(size), 0)
        }
        (0b111, 0b00) if bits(word, 21, 1) == 0 => {
            let registers = [whole(first, size == 3 && bits(word, 23, 1) == 0), None];

            (registers, signed(word, 12, 9, 1), bits(word, 10, 2))
        }
        _ => return Effect::None,
    };

    Effect::Access(Access {
        is_load: bits(word, 22, 1) != 0,
        registers,
        base,
        offset: if mode == 0b01 { 0 } else { offset },
        moves: if mode & 1 != 0 { offset } else { 0 },
    })
}
