// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds the registers of a caller that no row describes, such as one that a signal interrupted.

#[cfg(any(target_arch = "aarch64", CONFIG_ARM64))]
mod arm64;
#[cfg(not(any(target_arch = "aarch64", CONFIG_ARM64)))]
mod x86;

#[cfg(any(target_arch = "aarch64", CONFIG_ARM64))]
pub use arm64::*;
#[cfg(not(any(target_arch = "aarch64", CONFIG_ARM64)))]
pub use x86::*;
