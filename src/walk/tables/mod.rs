// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A file's unwind tables, and the compiler that turns them into rows.
//!
//! Nothing is parsed ahead of need: [`Tables`] only says where the tables are, and they are compiled
//! one function at a time. Damage spoils the rows of that function alone.

mod compile;
#[cfg(CONFIG_USTACK_EH_FRAME)]
mod eh_frame;
mod elf;
mod evaluate;
mod fallback;
mod file;
mod index;
mod merge;
mod reader;
mod search;
mod sframe;

pub use compile::{Compiler, Scratch};
pub use elf::BuildId;
pub use evaluate::Evaluator;
pub use fallback::{Compiled, Guessing};
pub use file::{Buffer, Tables};
pub use index::{IndexEntry, MAX_INDEXED_FUNCTIONS};
