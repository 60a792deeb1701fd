// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The state that a walk starts from: registers and memory.

use crate::walk::arch::{Features, Register, IP, LINK, REGISTER_COUNT};
use crate::walk::trace::End;
pub use crate::walk::word::WordSize;

/// An address in the walked process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Address(pub u64);

impl Address {
    /// Adds `bytes`, wrapping as the processor does.
    pub const fn offset(self, bytes: i64) -> Self {
        Self(self.0.wrapping_add_signed(bytes))
    }

    /// The address of a byte of the instruction that a frame with this address is executing.
    pub const fn instruction(self, position: Position) -> Self {
        Self(self.0.wrapping_sub(position.lookback()))
    }
}

/// How execution stands to a frame's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// A call returns here. The call may end its function, so tables are asked about the byte
    /// before.
    AfterCall = 0,
    /// The instruction here is the next to run.
    Exact = 1,
    /// As [`Position::Exact`], but the instruction before is a system call, which may be the last
    /// that a table covers.
    AfterSyscall = 2,
}

impl Position {
    /// How many bytes before the frame's address its instruction lies.
    pub const fn lookback(self) -> u64 {
        !(self as u64) & 1
    }
}

/// The registers of one frame, as far as they are known.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    values: [u64; REGISTER_COUNT],
    known: u64,
}

impl PartialEq for Registers {
    fn eq(&self, other: &Self) -> bool {
        (0..REGISTER_COUNT as u8)
            .map(Register)
            .all(|register| self.get(register) == other.get(register))
    }
}

impl Eq for Registers {}

impl Registers {
    /// A register file in which all values are known.
    pub const fn new(values: [u64; REGISTER_COUNT]) -> Self {
        Self {
            values,
            known: (1 << REGISTER_COUNT) - 1,
        }
    }

    /// A register file in which nothing is known.
    pub const fn unknown() -> Self {
        Self {
            values: [0; REGISTER_COUNT],
            known: 0,
        }
    }

    /// The register's value, if it is known.
    pub fn get(&self, register: Register) -> Option<u64> {
        let value = *self.values.get(usize::from(register.0))?;

        (self.known & (1 << register.0) != 0).then_some(value)
    }

    /// Forgets every value.
    pub fn forget_all(&mut self) {
        self.known = 0;
    }

    /// Sets or forgets a value. Registers that a walk does not track are ignored.
    pub fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(place) = self.values.get_mut(usize::from(register.0)) {
            *place = value.unwrap_or(0);
            self.known &= !(1 << register.0);
            self.known |= u64::from(value.is_some()) << register.0;
        }
    }
}

/// One frame's state.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The registers, as far as they are known. The instruction and stack pointers must be.
    pub registers: Registers,
    /// Whether the instruction pointer is a return address.
    pub position: Position,
    /// What is the same in all frames of the thread.
    pub features: Features,
}

impl Frame {
    /// A return address whose registers are all unknown.
    pub const UNKNOWN: Self = Self {
        registers: Registers::unknown(),
        position: Position::AfterCall,
        features: Features::NONE,
    };

    /// Strips the signature off a return address. It is called whenever the registers have changed.
    pub(super) fn settle(&mut self) {
        let registers = &mut self.registers;

        if LINK.is_some() {
            registers.set(IP, registers.get(IP).map(|it| self.features.strip(it)));
        }
        if let Some((register, value)) = self.features.constant() {
            registers.set(register, registers.get(register).or(Some(value)));
        }
    }
}

/// The walked process's memory.
pub trait Memory {
    /// Reads one word, at any alignment.
    fn read(&mut self, address: Address, size: WordSize) -> Result<u64, End>;
}
