// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Giving names to places in code.

pub mod arch;
mod compressed;
pub mod debug_file;
pub mod debuginfod;
mod demangle;
mod dwarf;
pub mod elf;
mod go;
pub mod lookup;
pub mod mmap;
mod namer;
mod perf_map;
mod place;
pub mod sources;
mod symbols;
#[cfg(test)]
mod tests;
pub mod unnamed;

pub use demangle::demangled;
use elf::Elf;
pub use namer::{Namer, Names};
pub use place::{Code, Place, PlaceId, Places};
pub use symbols::{Symbol, Symbols};
use ustack_process::MappedFile;
use ustack_profile::{text, Binary, Location};

/// The path and the build ID of a file.
pub fn binary(mapped: &MappedFile) -> Binary {
    let bytes = mapped.open().ok().as_ref().and_then(mmap::map);
    let elf = bytes.as_deref().and_then(Elf::parse);

    Binary {
        path: text::path(mapped.path()),
        build_id: text::hex(elf.and_then(|elf| elf.build_id()).unwrap_or_default()),
    }
}

/// The frame of code that has no name.
fn nameless(label: impl Into<String>) -> Location {
    Location {
        unnamed: true,
        ..Location::named(label)
    }
}
