// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a rule leaves open about the caller's registers. On x86 that is nothing.

use crate::walk::machine::{Address, Memory, Registers};
use crate::walk::rule::Rule;
use crate::walk::trace::{End, Method};

/// The true stack pointer of a frame, if that in its registers is not. Every method finds it.
#[inline(always)]
pub(in crate::walk) fn exact_sp(
    _found_by: Method,
    _: &Rule,
    _: &Registers,
    _: &mut impl Memory,
) -> Result<Option<Address>, End> {
    Ok(None)
}

/// There is no link register.
#[inline(always)]
pub(in crate::walk) fn interrupted_link(
    _: &Rule,
    _: &Registers,
    _: &mut impl Memory,
) -> Result<u64, End> {
    Err(End::NoRule)
}

/// No rule asks for this: Go keeps the frame pointer as it switches stacks.
#[inline(always)]
pub(in crate::walk) fn to_goroutine(
    _: &Rule,
    _running: Option<u64>,
    _: &mut Registers,
    _: &mut impl Memory,
) -> Result<(), End> {
    Err(End::NoRule)
}
