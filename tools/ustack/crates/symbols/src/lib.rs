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
mod perf_map;
mod place;
pub mod sources;
#[cfg(test)]
mod tests;
pub mod unnamed;

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use debuginfod::Fetched;
pub use demangle::demangled;
use elf::Elf;
pub use place::{places, Code, Place};
use sources::Image;
use ustack_process::{MappedFile, Unnamed, VDSO};
use ustack_profile::text;
use ustack_profile::{Binary, Function, Location};

/// The path and the build ID of a file.
pub fn binary(mapped: &MappedFile) -> Binary {
    let bytes = mapped.open().ok().as_ref().and_then(mmap::map);
    let elf = bytes.as_deref().and_then(Elf::parse);

    Binary {
        path: text::path(mapped.path()),
        build_id: text::hex(elf.and_then(|elf| elf.build_id()).unwrap_or_default()),
    }
}

fn named(functions: Vec<Function>) -> Location {
    Location {
        functions,
        ..Location::default()
    }
}

/// The frame of code that has no name.
fn nameless(label: impl Into<String>) -> Location {
    Location {
        unnamed: true,
        ..Location::named(label)
    }
}

/// A file with its debug files, and why names are missing if any are.
fn open(mapped: &MappedFile, fetched: &Fetched) -> (Option<Image>, Option<Unnamed>) {
    let file = match mapped.open() {
        Ok(file) => file,
        Err(why) => return (None, Some(why)),
    };
    let found = mapped.open_debug_files();
    let why = found.as_ref().err().copied();
    let mut image = Image::new(&file, found.unwrap_or_default());

    image.iter_mut().for_each(|image| image.complete(fetched));
    (image, why)
}

/// The frame at each of `offsets`, and why names are missing if any are.
fn in_file(
    mapped: &MappedFile,
    offsets: &[u64],
    fetched: &Fetched,
) -> (Vec<Location>, Option<Unnamed>) {
    let path = text::path(mapped.path());
    let file_name = path.rsplit('/').next().unwrap_or_default();
    let unnamed = |place: u64| nameless(format!("{file_name}+{place:#x}"));

    let (image, why) = open(mapped, fetched);
    let Some(sources) = image.as_ref().and_then(Image::sources) else {
        // The vDSO of a 32-bit process never has names.
        let why = (path != VDSO).then(|| why.unwrap_or(Unnamed::NotFound));
        return (offsets.iter().copied().map(unnamed).collect(), why);
    };
    let binary = &sources.binary;
    let addresses = offsets.iter().filter_map(|&it| binary.address_of(it));
    let mut found = sources.functions(addresses).into_iter();

    let location = |&offset: &u64| {
        let Some(address) = binary.address_of(offset) else {
            return unnamed(offset);
        };
        match found.next().filter(|functions| !functions.is_empty()) {
            Some(functions) => named(functions),
            None => {
                let start = binary.function_start(binary.back_into_syscall(address));
                unnamed(start.unwrap_or(address))
            }
        }
    };
    (offsets.iter().map(location).collect(), why)
}

/// The names of a set of places. Each file is read once.
pub struct Names {
    locations: FxHashMap<Place, Rc<Location>>,
    /// How many files did not give their names, for each reason.
    pub unnamed: BTreeMap<Unnamed, u64>,
}

impl Names {
    #[expect(clippy::mutable_key_type, reason = "a `Code` is hashed by its address")]
    pub fn of<'a>(places: impl Iterator<Item = &'a Place>) -> Self {
        let mut by_code: FxHashMap<&Code, FxHashSet<&Place>> = FxHashMap::default();
        for place in places {
            by_code.entry(&place.code).or_default().insert(place);
        }

        let fetched = Fetched::all(|fetched| {
            let wanted = |code: &&Code| match code {
                Code::File(file) => open(file, fetched).0?.wanted(),
                _ => None,
            };
            by_code.keys().filter_map(wanted).collect()
        });
        fetched.report();

        let mut locations = FxHashMap::default();
        let mut unnamed = BTreeMap::new();
        for (code, places) in by_code {
            let offsets: Vec<_> = places.iter().map(|place| place.offset).collect();
            let (binary, (found, why)) = match code {
                Code::File(file) => (
                    Some(Rc::new(binary(file))),
                    in_file(file, &offsets, &fetched),
                ),
                Code::Generated(map) => (None, perf_map::locations(map, &offsets)),
                Code::Unknown => (None, (vec![nameless("[unknown]"); offsets.len()], None)),
                Code::Script(function) => {
                    let at = |&line: &u64| Location {
                        language: Some(function.language),
                        ..named(vec![Function {
                            source: (!function.file.is_empty())
                                .then(|| (function.file.clone(), line as u32)),
                            ..Function::named(&function.name)
                        }])
                    };
                    (None, (offsets.iter().map(at).collect(), None))
                }
            };
            if let Some(why) = why {
                *unnamed.entry(why).or_default() += 1;
            }

            for (&place, found) in places.iter().zip(found) {
                let location = Location {
                    binary: binary.clone(),
                    offset: place.offset,
                    guessed: place.guessed || found.guessed,
                    ..found
                };
                locations.insert(place.clone(), Rc::new(location));
            }
        }
        Self { locations, unnamed }
    }

    /// The name of one of the places that were given to [`Self::of`].
    pub fn location(&self, place: &Place) -> &Rc<Location> {
        &self.locations[place]
    }
}
