// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The symbols of an ELF file's functions, and which of them names an address.

use object::elf::{STB_LOCAL, STT_FUNC, STT_GNU_IFUNC};
use object::read::elf::{ElfFile, FileHeader, Sym};
use object::Object;

use crate::arch;
use crate::elf::Elf;

#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    pub address: u64,
    pub size: u64,
    pub name: &'a [u8],
    /// The address is that of a resolver, which picks the function when the program starts.
    pub is_indirect: bool,
    is_local: bool,
}

impl<'a> Symbol<'a> {
    pub fn function(address: u64, size: u64, name: &'a [u8]) -> Self {
        Self {
            address,
            size,
            name,
            is_indirect: false,
            is_local: false,
        }
    }
}

/// Adds the functions of both of a file's symbol tables. See [`Symbols::for_addresses`].
fn add_functions<'a, E: FileHeader>(
    file: &ElfFile<'a, E>,
    wanted: Option<&[u64]>,
    all: &mut Vec<Symbol<'a>>,
) {
    let endian = file.endian();
    let start = |it: &E::Sym| -> u64 { it.st_value(endian).into() };

    for table in [file.elf_symbol_table(), file.elf_dynamic_symbol_table()] {
        let add = |it: &E::Sym| {
            let name = it
                .name(endian, table.strings())
                .ok()
                .filter(|name| !name.is_empty())?;

            Some(Symbol {
                is_indirect: it.st_type() == STT_GNU_IFUNC,
                is_local: it.st_bind() == STB_LOCAL,
                ..Symbol::function(start(it), it.st_size(endian).into(), name)
            })
        };
        let functions = table.iter().filter(|it| {
            matches!(it.st_type(), STT_FUNC | STT_GNU_IFUNC) && !it.is_undefined(endian)
        });
        let Some(wanted) = wanted else {
            all.extend(functions.filter_map(add));
            continue;
        };

        // The last one before each address ends a symbol that has no size.
        let mut nearest: Vec<Option<&E::Sym>> = vec![None; wanted.len()];
        for it in functions {
            let next = wanted.partition_point(|&address| address < start(it));
            let Some(address) = wanted.get(next) else {
                continue;
            };
            let size: u64 = it.st_size(endian).into();

            if size == 0 || address - start(it) < size {
                all.extend(add(it));
            } else if nearest[next].is_none_or(|known| start(known) < start(it)) {
                nearest[next] = Some(it);
            }
        }
        all.extend(nearest.into_iter().flatten().filter_map(add));
    }
}

/// The functions of a binary, by address.
pub struct Symbols<'a> {
    binary: &'a Elf<'a>,
    pub all: Vec<Symbol<'a>>,
}

impl<'a> Symbols<'a> {
    /// All of them.
    pub fn of(binary: &'a Elf<'a>, debug: Option<&'a Elf<'a>>) -> Self {
        Self::for_addresses(binary, debug, None)
    }

    /// With `wanted`, only those that decide the names at these sorted addresses. Most of a large
    /// file's symbols are then neither copied nor sorted.
    pub fn for_addresses(
        binary: &'a Elf<'a>,
        debug: Option<&'a Elf<'a>>,
        wanted: Option<&[u64]>,
    ) -> Self {
        let mut all = Vec::new();

        for elf in debug.into_iter().chain([binary]) {
            match &elf.0 {
                object::File::Elf32(file) => add_functions(file, wanted, &mut all),
                object::File::Elf64(file) => add_functions(file, wanted, &mut all),
                _ => {}
            }
        }
        all.sort_unstable_by_key(|symbol| symbol.address);
        Self { binary, all }
    }

    pub fn extend(&mut self, more: impl Iterator<Item = Symbol<'a>>) {
        self.all.extend(more);
        self.all.sort_unstable_by_key(|symbol| symbol.address);
    }

    /// The plainest of the symbols for the function around `address`, and the address up to which
    /// the answer is the same.
    fn around(&self, address: u64) -> (Option<&Symbol<'a>>, u64) {
        /// How far to look back for a function that has other symbols inside it.
        const NEIGHBOURS: usize = 32;

        let (before, after) =
            (self.all).split_at(self.all.partition_point(|s| s.address <= address));
        let nearest = before.last().map(|it| it.address);
        let mut until = after.first().map_or(u64::MAX, |it| it.address);
        let covers = |symbol: &&Symbol| match symbol.size {
            0 if Some(symbol.address) == nearest => {
                let function = self.binary.function_around(address);
                until = until.min(function.as_ref().map_or(address, |it| it.end));
                function.is_none_or(|it| it.start <= symbol.address)
            }
            size if address - symbol.address < size => {
                until = until.min(symbol.address.saturating_add(size));
                true
            }
            _ => false,
        };
        let plainness = |symbol: &&'_ Symbol<'a>| {
            let underscores = symbol.name.iter().take_while(|&&b| b == b'_').count();
            let Symbol { name, is_local, .. } = **symbol;
            let is_versioned = name.contains(&b'@');
            (
                !symbol.address,
                is_local,
                is_versioned,
                underscores,
                name.len(),
                name,
            )
        };

        let near = before.iter().rev().take(NEIGHBOURS);
        (near.filter(covers).min_by_key(plainness), until)
    }

    /// [`Elf::back_into_syscall`], unless a function begins at `address`.
    pub fn back_into_syscall(&self, address: u64) -> u64 {
        let back = self.binary.back_into_syscall(address);
        let begins_function = || {
            self.all
                .binary_search_by_key(&address, |s| s.address)
                .is_ok()
        };

        if back == address || begins_function() {
            address
        } else {
            back
        }
    }

    pub fn name(&self, address: u64) -> Option<String> {
        self.name_until(address).0
    }

    /// The name at `address`, and an address up to which all have that name, or likewise none.
    pub fn name_until(&self, address: u64) -> (Option<String>, u64) {
        let is_native = self.binary.0.architecture() == arch::WALKED[0];
        if let Some(target) = self.binary.plt_target(address).filter(|_| is_native) {
            return (Some(crate::demangled(target) + "@plt"), address);
        }
        let (symbol, until) = self.around(address);
        let plts = self.binary.plts().filter(|it| it.end > address);

        (
            symbol.map(|it| crate::demangled(it.name)),
            plts.fold(until, |until, it| until.min(it.start)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_symbols_for_some_addresses_give_the_names_that_all_do() {
        let bytes = std::fs::read("/proc/self/exe").unwrap();
        let elf = Elf::parse(&bytes).unwrap();
        let all = Symbols::of(&elf, None);
        let mut chance = fastrand::Rng::with_seed(1);
        let near = |it: &Symbol| it.address + chance.u64(..it.size + 20);
        let mut wanted = Vec::from_iter(all.all.iter().step_by(7).map(near));
        wanted.sort_unstable();

        let some = Symbols::for_addresses(&elf, None, Some(&wanted));
        assert!(some.all.len() < all.all.len() / 2);
        let mut last = (None, 0);
        for address in wanted {
            if address >= last.1 {
                last = some.name_until(address);
            }
            assert_eq!(last.0, all.name(address), "{address:#x}");
        }
    }
}
