// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What an instruction does to the stack, the frame pointer and the flow of control.

use crate::walk::code::window::VIEW;
use crate::walk::code::x86::decode::{Instruction, Operand};
use crate::walk::code::x86::opcodes::Matters;
use crate::walk::machine::WordSize;

// The processor's numbers, not DWARF's.
const BX: u8 = 3;
pub(super) const SP: u8 = 4;
pub(super) const BP: u8 = 5;

/// Distances are in bytes: of jumps from the next instruction, of places from the stack pointer.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)] // It is then returned in memory, and not packed into a register.
pub(super) enum Effect {
    None,
    /// What pads the space between functions, or starts one.
    Padding,
    MoveSp(i32),
    PushFp,
    PopFp,
    StoreFp(i32),
    LoadFp(i32),
    /// Reads or writes memory below the frame pointer. It is reported only on request.
    UseFp,
    /// Points the frame pointer into the stack.
    SetFp(i32),
    /// Sets the stack pointer to a register plus a distance.
    SetSp(u8, i32),
    /// Loads the stack pointer from a register plus a distance.
    LoadSp(u8, i32),
    /// Takes the stack pointer from the frame pointer, and pops that.
    Leave,
    Call,
    Return,
    Jump(i32),
    Branch(i32),
    /// Jumps through a slot at a fixed address, as stubs and tail calls do, with so many bytes on
    /// top of the return address.
    JumpThroughSlot(i32),
    /// Jumps to a computed address: a tail call or a `switch`.
    JumpAnywhere,
    /// Leaves the stack pointer unknown.
    LoseSp,
    /// Traps, or goes where programs do not.
    Trap,
}

impl Effect {
    /// Whether the next instruction is not run after this one.
    pub(super) fn ends_block(self) -> bool {
        use Effect::*;

        matches!(
            self,
            Return | Jump(_) | JumpThroughSlot(_) | JumpAnywhere | Trap
        )
    }

    /// Whether this, coming after a call, suggests that the call has ended its function.
    pub(super) fn may_start_function(self) -> bool {
        self == Self::Padding || self.grows_stack()
    }

    /// Whether this takes room on the stack, as prologues do.
    pub(super) fn grows_stack(self) -> bool {
        matches!(self, Self::PushFp | Self::MoveSp(..0))
    }
}

impl Instruction {
    /// The effect of the instruction, which was decoded from `bytes`.
    pub(super) fn effect(&self, bytes: &[u8; VIEW], word: WordSize) -> Effect {
        match self.matters {
            Matters::Never => Effect::None,
            Matters::Branch => Effect::Branch(self.immediate(bytes, 0)),
            Matters::ByOperands => self.move_effect(bytes),
            Matters::ByOpcode => self.opcode_effect(bytes, word),
            Matters::Padding => Effect::Padding,
            Matters::Trap => Effect::Trap,
        }
    }

    #[inline(always)]
    fn opcode_effect(&self, bytes: &[u8; VIEW], word: WordSize) -> Effect {
        let push = Effect::MoveSp((word as i32).wrapping_neg());
        let is_low_register = self.rex & 1 == 0;

        match self.opcode(bytes) {
            0x55 if is_low_register => Effect::PushFp,
            0x5d if is_low_register => Effect::PopFp,
            0x5c if is_low_register => Effect::LoadSp(SP, 0),
            0x94 | 0xbc if is_low_register => Effect::LoseSp,
            0x50..=0x57 | 0x68 | 0x6a | 0x9c => push,
            0x58..=0x5f | 0x8f | 0x9d => Effect::MoveSp(word as i32),
            0x90 if is_low_register => Effect::Padding,
            0xc9 => Effect::Leave,
            0xc2 | 0xc3 => Effect::Return,
            // 32-bit code finds its own address by calling the next instruction.
            0xe8 if self.immediate(bytes, 0) == 0 => push,
            0xe8 => Effect::Call,
            0xe9 | 0xeb => Effect::Jump(self.immediate(bytes, 0)),
            0x60 | 0x61 | 0xc8 => Effect::LoseSp,
            // Zeros fill the room around generated code.
            0x00 if bytes.starts_with(&[0, 0]) => Effect::Trap,
            0xff => match self.operands(bytes) {
                (2 | 10, _) => Effect::Call,
                (4 | 12, Operand::Fixed) => Effect::JumpThroughSlot(0),
                (4, Operand::Based(BX, _)) if word == WordSize::Four => Effect::JumpThroughSlot(0),
                (4 | 12, _) => Effect::JumpAnywhere,
                (3 | 5 | 11 | 13, _) => Effect::Trap,
                (6 | 14, _) => push,
                _ => Effect::None,
            },
            _ => Effect::None,
        }
    }

    /// The effect of moves and arithmetic between a register and the operand.
    #[inline(never)]
    fn move_effect(self, bytes: &[u8; VIEW]) -> Effect {
        use Operand::{Based, Register};

        let (register, operand) = self.operands(bytes);

        match (self.opcode(bytes), register, operand) {
            (0x8d, to, Based(from, 0)) if to == from => Effect::Padding,
            (0x81 | 0x83, operation, Register(SP)) => match operation & 7 {
                0 => Effect::MoveSp(self.immediate(bytes, 1)),
                5 => Effect::MoveSp(self.immediate(bytes, 1).wrapping_neg()),
                7 => Effect::None,
                _ => Effect::LoseSp,
            },
            (0x89, SP, Register(BP)) | (0x8b, BP, Register(SP)) => Effect::SetFp(0),
            (0x8d, BP, Based(SP, place)) => Effect::SetFp(place),
            (0x89, BP, Based(SP, place)) => Effect::StoreFp(place),
            (0x8b, BP, Based(SP, place)) => Effect::LoadFp(place),
            (0x8d, SP, Based(SP, distance)) => Effect::MoveSp(distance),
            (0x89, from, Register(SP)) | (0x8b, SP, Register(from)) => Effect::SetSp(from, 0),
            (0x8d, SP, Based(from, distance)) => Effect::SetSp(from, distance),
            (0x8b, SP, Based(from @ (SP | BP), place)) => Effect::LoadSp(from, place),
            // A loop that probes a large frame ends when the stack pointer equals a register.
            (0x39 | 0x3b, SP, Register(_)) | (0x39 | 0x3b, _, Register(SP)) => Effect::LoseSp,
            (0x01 | 0x09 | 0x21 | 0x29 | 0x31 | 0x87 | 0xc7, _, Register(SP))
            | (0x03 | 0x0b | 0x23 | 0x2b | 0x33 | 0x87 | 0x8b | 0x8d, SP, _) => Effect::LoseSp,
            _ => Effect::None,
        }
    }
}
