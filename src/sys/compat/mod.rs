// SPDX-License-Identifier: GPL-2.0

//! All that differs between the kernels that ustack builds for.

#[cfg(ustack_own_srcu)]
mod domain;

#[cfg(ustack_own_srcu)]
pub(crate) use domain::{new_srcu, Srcu};
#[cfg(not(ustack_own_srcu))]
pub(crate) use kernel::{new_srcu, sync::Srcu};
