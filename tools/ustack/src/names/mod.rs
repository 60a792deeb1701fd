// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Giving names to places in code.

pub mod debug_file;
mod dwarf;
pub mod elf;
pub mod mmap;
mod perf_map;

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::process::MappedFile;
use crate::profile::{Binary, Function, Location};
use crate::text;
use elf::{Elf, Symbols};
pub use perf_map::PerfMap;

/// What holds an instruction. Two are equal if they are the same one.
#[derive(Clone)]
pub enum Code {
    File(Rc<MappedFile>),
    Generated(Rc<PerfMap>),
    Unknown,
}

impl Code {
    fn identity(&self) -> usize {
        match self {
            Self::File(file) => Rc::as_ptr(file).addr(),
            Self::Generated(map) => Rc::as_ptr(map).addr(),
            Self::Unknown => 0,
        }
    }
}

impl PartialEq for Code {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Code {}

impl Hash for Code {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// A frame before it has a name.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Place {
    pub code: Code,
    /// A file offset, or the address of generated code.
    pub offset: u64,
    pub guessed: bool,
}

/// The functions at each of `offsets`, and the binary that they are in.
fn in_file(mapped: &MappedFile, offsets: &[u64]) -> (Binary, Vec<Vec<Function>>) {
    let path = text::path(mapped.path());
    let file_name = path.rsplit('/').next().unwrap_or_default().to_owned();
    let unnamed = |place: u64| Function::named(format!("{file_name}+{place:#x}"));
    let mut binary = Binary {
        path,
        ..Binary::default()
    };

    let bytes = mapped.file().and_then(mmap::map);
    let Some(main) = bytes.as_deref().and_then(Elf::parse) else {
        let functions = offsets.iter().map(|&offset| vec![unnamed(offset)]);
        return (binary, functions.collect());
    };
    let debug_bytes = mapped.debug_file().and_then(mmap::map);
    let debug = debug_bytes.as_deref().and_then(Elf::parse);
    binary.build_id = text::hex(main.build_id().unwrap_or_default());

    let symbols = Symbols::of(&main, debug.as_ref());
    let with_dwarf = [
        (mapped.debug_file(), &debug.as_ref()),
        (mapped.file(), &Some(&main)),
    ]
    .into_iter()
    .find_map(|(file, elf)| file.filter(|_| elf.is_some_and(Elf::has_dwarf)));
    let dwarf = with_dwarf.map(dwarf::Dwarf::new);

    let name = |&offset: &u64| {
        let Some(address) = main.address_of(offset) else {
            return vec![unnamed(offset)];
        };
        let address = symbols.back_into_syscall(address);
        let mut functions = dwarf.as_ref().map_or(Vec::new(), |d| d.functions(address));
        let symbol = symbols.name(address);

        match (functions.last_mut(), symbol) {
            // The symbol is the name that people know: `read`, and not `__GI___libc_read`.
            (Some(outermost), Some(symbol)) => outermost.name = symbol,
            (Some(_), None) => {}
            (None, Some(symbol)) => functions.push(Function::named(symbol)),
            (None, None) => {
                functions.push(unnamed(main.function_start(address).unwrap_or(address)))
            }
        }
        functions
    };
    let functions = offsets.iter().map(name).collect();
    (binary, functions)
}

/// The names of a set of places. Each file is read once.
pub struct Names(FxHashMap<Place, Rc<Location>>);

impl Names {
    #[expect(clippy::mutable_key_type, reason = "a `Code` is hashed by its address")]
    pub fn of<'a>(places: impl Iterator<Item = &'a Place>) -> Self {
        let mut by_code: FxHashMap<&Code, FxHashSet<&Place>> = FxHashMap::default();
        for place in places {
            by_code.entry(&place.code).or_default().insert(place);
        }

        let mut locations = FxHashMap::default();
        for (code, places) in by_code {
            let offsets: Vec<_> = places.iter().map(|place| place.offset).collect();
            let (binary, functions) = match code {
                Code::File(file) => {
                    let (binary, functions) = in_file(file, &offsets);
                    (Some(Rc::new(binary)), functions)
                }
                Code::Generated(map) => (None, map.functions(&offsets)),
                Code::Unknown => (
                    None,
                    vec![vec![Function::named("[unknown]")]; offsets.len()],
                ),
            };

            for (&place, functions) in places.iter().zip(functions) {
                let location = Location {
                    functions,
                    binary: binary.clone(),
                    offset: place.offset,
                    in_kernel: false,
                    guessed: place.guessed,
                };
                locations.insert(place.clone(), Rc::new(location));
            }
        }
        Self(locations)
    }

    /// The name of one of the places that were given to [`Self::of`].
    pub fn location(&self, place: &Place) -> &Rc<Location> {
        &self.0[place]
    }
}
