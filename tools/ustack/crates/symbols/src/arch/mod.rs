// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the tool must know of machine code. `bpf/arch/` has the registers.

#[cfg_attr(target_arch = "aarch64", path = "arm64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
mod native;

pub use native::*;

/// Where an instruction leads.
#[derive(Clone, Copy)]
pub enum Flow {
    /// To the next one, perhaps after a call.
    Next,
    Jump(u64),
    /// To this address, or to the next instruction.
    Branch(u64),
    Return,
    /// Nowhere that the file tells: it is a trap, or an indirect jump.
    Stop,
}
