// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What can be recorded.

pub mod allocators;
pub mod event;
pub mod function;
pub mod heap;
pub mod idle;
pub mod locks;
pub mod probing;
pub mod timers;
pub mod uprobes;
