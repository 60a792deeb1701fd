// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The kernel's side of a tracer: BPF programs, their records, and `/dev/ustack`.
//!
//! [`Joiner`] gives each event its stack, for any tracer. [`Recorder`] loads the programs of
//! `ustack record`, whose shared part is in this crate's `bpf` folder.

pub mod bpf;
pub mod device;
mod join;
mod kernel_types;
pub mod perf;
mod record;
mod recorder;
mod slots;
mod stack;
pub mod sys;

pub use join::Joiner;
pub use record::{path, Note, Record, SentStack};
pub use recorder::{Identify, KernelSymbols, Plan, Recorder, Settings, Target};
pub use slots::{Filled, Slots};
pub use stack::{Cut, Frame, UserStack, MAX_DEPTH};
pub use ustack_profile::End;

/// Defines a module with the types that the crate `ustack-build` has generated under `$file`.
#[macro_export]
macro_rules! generated_types {
    ($(#[$doc:meta])* $visibility:vis mod $module:ident = $file:literal) => {
        $(#[$doc])*
        #[allow(dead_code, non_camel_case_types, clippy::undocumented_unsafe_blocks)]
        $visibility mod $module {
            include!(concat!(env!("OUT_DIR"), "/", $file, ".rs"));
        }
    };
}

generated_types! {
    /// The types of `bpf/wire.h`.
    pub mod wire = "bpf"
}

generated_types! {
    /// The types of `<linux/ustack.h>` and the headers beside it.
    pub mod uapi = "uapi"
}
