// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The fast path's form of a frame and of a rule, and how it executes one on the other.

#[cfg(any(target_arch = "aarch64", CONFIG_ARM64))]
mod arm64;
#[cfg(not(any(target_arch = "aarch64", CONFIG_ARM64)))]
mod x86;

use crate::walk::machine::{Address, Memory, WordSize};
use crate::walk::step::unless_lost;
use crate::walk::trace::End;
#[cfg(any(target_arch = "aarch64", CONFIG_ARM64))]
pub(super) use arm64::{Cursor, FastRule};
#[cfg(not(any(target_arch = "aarch64", CONFIG_ARM64)))]
pub(super) use x86::{Cursor, FastRule};

impl Cursor {
    /// The frame pointer, unless it is lost.
    pub(super) fn fp(&self, memory: &mut impl Memory) -> Result<Option<Address>, End> {
        match self.fp_at {
            Address(0) => Ok(Some(self.fp)),
            place => Ok(unless_lost(memory.read(place, WordSize::Eight))?.map(Address)),
        }
    }
}
