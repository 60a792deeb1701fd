// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads machine code, where tables are missing or wrong.

#[cfg(all(CONFIG_USTACK_MACHINE_CODE, any(target_arch = "aarch64", CONFIG_ARM64)))]
mod arm64;
mod around;
#[cfg(not(CONFIG_USTACK_MACHINE_CODE))]
mod disabled;
mod glance;
mod guess;
#[cfg_attr(not(CONFIG_USTACK_MACHINE_CODE), expect(dead_code))]
mod window;
#[cfg(all(
    CONFIG_USTACK_MACHINE_CODE,
    not(any(target_arch = "aarch64", CONFIG_ARM64))
))]
mod x86;

#[cfg(all(CONFIG_USTACK_MACHINE_CODE, any(target_arch = "aarch64", CONFIG_ARM64)))]
pub use arm64::*;
pub use around::Around;
#[cfg(not(CONFIG_USTACK_MACHINE_CODE))]
pub use disabled::*;
pub use glance::Glance;
pub use guess::{Effort, Guess};
pub use window::{Buffer, EMPTY};
#[cfg(all(
    CONFIG_USTACK_MACHINE_CODE,
    not(any(target_arch = "aarch64", CONFIG_ARM64))
))]
pub use x86::*;
