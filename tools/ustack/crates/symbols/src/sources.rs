// SPDX-License-Identifier: GPL-2.0 OR MIT

//! All that can name a binary's code, and which source is preferred.

use std::cell::OnceCell;
use std::fs::File;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use memmap2::Mmap;
use object::Object;

use super::debuginfod::{Fetched, Wanted};
use super::dwarf::{self, Dwarf};
use super::elf::Elf;
use super::{compressed, debug_file, go, mmap, Symbols};
use ustack_profile::Function;

/// The bytes of a binary and of the files that describe it.
pub struct Image {
    pub binary: Mmap,
    debug: Option<Rc<Mmap>>,
    /// The DWARF that `dwz` has moved out of several debug files.
    supplement: Option<Rc<Mmap>>,
    mini_debug_info: OnceCell<Option<Vec<u8>>>,
}

fn parse(bytes: &Option<Rc<Mmap>>) -> Option<Elf> {
    Elf::parse(bytes.as_ref()?)
}

impl Image {
    /// `found` is what [`debug_file::find`] gave.
    pub fn new(binary: &File, found: [Option<File>; 2]) -> Option<Self> {
        let [debug, supplement] = found.map(|file| mmap::map(&file?).map(Rc::new));

        Some(Self {
            binary: mmap::map(binary)?,
            debug,
            supplement,
            mini_debug_info: OnceCell::new(),
        })
    }

    /// A file of this machine, with the debug files that it has or that servers give.
    pub fn fetch(binary: &File, path: &Path) -> Option<Self> {
        let found = debug_file::find(binary, path, &[]).map(|it| Some(it?.0));
        let mut image = Self::new(binary, found)?;

        let fetched = Fetched::all(|fetched| {
            image.complete(fetched);
            image.wanted().into_iter().collect()
        });
        image.complete(&fetched);
        fetched.report();
        Some(image)
    }

    /// Whether it has a debug file, and whether it has a supplement.
    pub fn debug_files(&self) -> [bool; 2] {
        [self.debug.is_some(), self.supplement.is_some()]
    }

    /// The next file that would add names.
    pub fn wanted(&self) -> Option<Wanted> {
        let binary = Elf::parse(&self.binary)?;
        let debug = parse(&self.debug);
        let with_dwarf = debug.iter().chain([&binary]).find(|elf| elf.has_dwarf());

        match with_dwarf {
            None => Wanted::debug_file_of(&binary),
            Some(elf) if self.supplement.is_none() => Wanted::supplement_of(elf),
            Some(_) => None,
        }
    }

    /// Adds those of the `fetched` files that it lacks.
    pub fn complete(&mut self, fetched: &Fetched) {
        for _ in ["the debug file", "its supplement"] {
            let Some(wanted) = self.wanted() else { break };
            let Some(file) = fetched.get(&wanted) else {
                break;
            };
            match wanted.is_supplement {
                true => self.supplement = Some(file),
                false => self.debug = Some(file),
            }
        }
    }

    /// Nothing, unless the binary is an ELF file.
    pub fn sources(&self) -> Option<Sources> {
        let binary = Elf::parse(&self.binary)?;
        let debug = parse(&self.debug);
        let is_stripped = (debug.iter().chain([&binary])).all(|it| it.0.symbol_table().is_none());
        let unpack = || compressed::mini_debug_info(&binary);
        let mini = is_stripped.then(|| self.mini_debug_info.get_or_init(unpack).as_deref());

        Some(Sources {
            mini_debug_info: mini.flatten().and_then(Elf::parse),
            go: go::Table::find(&binary),
            supplement: parse(&self.supplement),
            is_stripped,
            binary,
            debug,
        })
    }
}

pub struct Sources<'a> {
    pub binary: Elf<'a>,
    pub debug: Option<Elf<'a>>,
    pub supplement: Option<Elf<'a>>,
    pub mini_debug_info: Option<Elf<'a>>,
    pub go: Option<go::Table<'a>>,
    /// Neither the binary nor a debug file has a full symbol table.
    pub is_stripped: bool,
}

impl<'a> Sources<'a> {
    pub fn with_dwarf(&self) -> Option<&Elf<'a>> {
        let mut files = self.debug.iter().chain([&self.binary]);

        files.find(|elf| elf.has_dwarf())
    }

    pub fn symbols(&self) -> Symbols {
        self.symbols_for(None)
    }

    fn symbols_for(&self, wanted: Option<&[u64]>) -> Symbols {
        let more = self.mini_debug_info.as_ref().or(self.debug.as_ref());
        let mut symbols = Symbols::for_addresses(&self.binary, more, wanted);

        if let Some(go) = self.go.as_ref().filter(|_| self.is_stripped) {
            symbols.extend(go.symbols());
        }
        symbols
    }

    /// The functions at each address, innermost first. There are none for code without a name.
    ///
    /// It is quickest for sorted addresses, since neighbours mostly have the same symbol.
    pub fn functions(&self, addresses: &[u64]) -> Vec<Arc<[Function]>> {
        let both = |&it: &u64| [self.binary.back_into_syscall(it), it];
        let mut wanted = Vec::from_iter(addresses.iter().flat_map(both));
        wanted.sort_unstable();
        wanted.dedup();
        let symbols = self.symbols_for(Some(&wanted));
        let load = |elf| dwarf::Sections::of(elf, self.supplement.as_ref());
        // A Go program's DWARF is large and compressed, and is needed only for its C code.
        let (sections, dwarf) = (OnceCell::new(), OnceCell::new());
        let dwarf = || {
            let sections = sections.get_or_init(|| self.with_dwarf().map(load));
            dwarf
                .get_or_init(|| Dwarf::new(sections.as_ref()?))
                .as_ref()
        };

        // The latest symbol, as a list of one function or none, and the addresses that have it.
        let (mut symbol, mut same) = (Arc::<[Function]>::default(), 0..0);
        let name = |&address: &u64| {
            let address = symbols.back_into_syscall(address);
            if !same.contains(&address) {
                let (name, until) = symbols.name_until(address);
                symbol = name
                    .map(|it| [Function::named(it)].into())
                    .unwrap_or_default();
                same = address..until;
            }
            let mut functions = (self.go.as_ref().and_then(|go| go.functions(address)))
                .or_else(|| Some(dwarf()?.functions(address)))
                .unwrap_or_default();
            let Some(mut outermost) = functions.pop() else {
                return symbol.clone();
            };

            // The symbol is the name that people know: `read`, and not `__GI___libc_read`.
            if let Some(symbol) = symbol.first() {
                outermost.name.clone_from(&symbol.name);
            } else if outermost.name.is_empty() {
                return Arc::default();
            }
            functions.retain(|inlined| !inlined.name.is_empty());
            functions.push(outermost);
            functions.into()
        };
        addresses.iter().map(name).collect()
    }
}
