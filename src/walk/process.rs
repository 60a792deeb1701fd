// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the walker needs to know of the process that it walks.

use crate::walk::code::{Around, Glance};
use crate::walk::fast_path::Ready;
use crate::walk::machine::{Address, Frame, Memory, Position, Registers};
use crate::walk::packed::PackedRule;
use crate::walk::recent::Recent;
use crate::walk::rule::Rule;
use crate::walk::trace::End;

/// What a process has at a frame's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    /// No executable mapping.
    None,
    /// A file, whose table has this rule.
    Compiled(PackedRule),
    /// Code that has no file, such as a JIT compiler's.
    Generated,
}

/// The process that is walked. The methods that have a default are for guessing.
pub trait Process: Memory {
    /// The innermost frame.
    fn first_frame(&self) -> Frame;

    /// What the fast path needs, unless this walk has no recent rules.
    fn fast_path(&mut self) -> Option<(Recent<'_>, impl Ready)>;

    /// Finds the code of a frame, and in a file its rule, which may have to be compiled first.
    ///
    /// The fast path may have just found that the row `is_absent`.
    fn look_up(&mut self, ip: Address, position: Position, is_absent: bool) -> Result<Code, End>;

    /// Unpacks the rule that the process gave last. The process keeps the rest of a long one.
    fn unpack(&mut self, packed: PackedRule, rule: &mut Rule) -> Result<(), End>;

    /// Leaves the frame at `ip`, whose rule has just unpacked to `Action::Evaluate`.
    ///
    /// Tells whether the caller was interrupted.
    fn evaluate(&mut self, ip: Address, registers: &mut Registers) -> Result<bool, End>;

    /// Whether `address` may be in an executable mapping.
    ///
    /// Unless `is_thorough`, only the mappings that walks have been in are asked.
    fn is_code(&mut self, address: Address, is_thorough: bool) -> bool;

    /// Whether `address` is in code that has no file, of a mapping that walks have been in.
    fn is_generated(&mut self, _address: Address) -> bool {
        false
    }

    /// The code around an address in a mapping that walks have been in, unless it cannot be read.
    ///
    /// Unless `is_thorough`, it is read only if that is cheap.
    fn code_around(&mut self, _ip: Address, _: Position, _is_thorough: bool) -> Option<Around> {
        None
    }

    /// Runs `glance` on the code of a frame that has been looked up.
    fn glance(&mut self, _ip: Address, _: Position, _glance: &mut Glance) -> Option<PackedRule> {
        None
    }

    /// Analyses the function of a frame that has been looked up.
    ///
    /// For a file, the result takes the place of [`PackedRule::FRAMED`] in later lookups.
    fn analyse(&mut self, _ip: Address, _: Position) -> Result<PackedRule, End> {
        Err(End::NoRule)
    }

    /// How far from its frame's address the last glance, or analysis of generated code, has ended.
    fn reach(&self) -> i32 {
        0
    }

    /// Whether uprobes may have changed the process's code and return addresses.
    fn is_probed(&self) -> bool {
        false
    }

    /// Undoes what uprobes did to a frame.
    ///
    /// On arm64 its true stack pointer may be higher, if a frame record has led to it.
    fn undo_probes(&mut self, _frame: &mut Frame) -> Result<(), End> {
        Ok(())
    }

    /// The stack pointer that the program started with.
    fn initial_sp(&self) -> Option<Address> {
        None
    }
}
