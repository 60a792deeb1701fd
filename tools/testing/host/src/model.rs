// SPDX-License-Identifier: GPL-2.0

//! A made-up frame. Two rows that find the same caller for it mean the same.

use crate::walk::arch::{Register, CALLEE_SAVED, FP, IP, REGISTER_COUNT, SP};
use crate::walk::machine::{Address, Memory, Registers, WordSize};
use crate::walk::rule::{Row, Saved};
use crate::walk::trace::End;

/// Memory in which each word differs from every other.
pub struct Noise;

/// The word that [`Noise`] has at `address`.
pub fn noise(address: u64) -> u64 {
    (address ^ 0x5555).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Memory for Noise {
    fn read(&mut self, address: Address, size: WordSize) -> Result<u64, End> {
        Ok(noise(address.0) & (u64::MAX >> (64 - 8 * size as u32)))
    }
}

/// Where the tests pretend that a file is loaded.
pub const LOAD: u64 = 0x7f12_3456_7000;

/// Registers that differ from each other, at a file's `address`.
pub fn registers_at(address: u64) -> Registers {
    let mut registers = Registers::new(std::array::from_fn(|number| noise(number as u64)));
    registers.set(IP, Some(LOAD + address));
    registers
}

/// What is known of each register.
pub fn values(registers: &Registers) -> [Option<u64>; REGISTER_COUNT] {
    std::array::from_fn(|number| registers.get(Register(number as u8)))
}

/// The registers that a row describes, as it finds them in [`Noise`].
pub fn apply(row: &Row, registers: &Registers) -> Vec<(Register, Option<u64>)> {
    let get = |register| registers.get(register).expect("a tracked register");
    let add = |value: u64, offset: i32| value.wrapping_add_signed(offset.into());
    let index = row
        .cfa
        .index
        .map_or(0, |(r, scale)| get(r).wrapping_mul(scale.into()));
    let sum = add(get(row.cfa.base).wrapping_add(index), row.cfa.offset);
    let cfa = row.cfa.then_load.map_or(sum, |more| add(noise(sum), more));

    [(IP, row.return_address), (FP, row.fp)]
        .into_iter()
        .chain(CALLEE_SAVED.into_iter().zip(row.callee_saved))
        .map(|(register, saved)| match saved {
            Saved::Same => (register, Some(get(register))),
            Saved::Unknown => (register, None),
            Saved::AtCfa(offset) => (register, Some(noise(add(cfa, offset)))),
            Saved::AtRegister(base, offset) => (register, Some(noise(add(get(base), offset)))),
            Saved::InRegister(other) => (register, Some(get(other))),
        })
        .chain([(SP, Some(cfa))])
        .collect()
}
