// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Inlined calls and source lines.

use std::borrow::Cow;
use std::panic::{catch_unwind, AssertUnwindSafe};

use addr2line::gimli::{self, DwarfSections, EndianSlice, LittleEndian, SectionId};
use addr2line::Context;

use super::compressed;
use super::elf::Elf;
use ustack_profile::text;
use ustack_profile::Function;

/// A file's DWARF, unpacked, and that which it shares with other files.
pub struct Sections<'a> {
    own: DwarfSections<Cow<'a, [u8]>>,
    shared: Option<DwarfSections<Cow<'a, [u8]>>>,
}

fn load<'a>(elf: &Elf<'a>) -> DwarfSections<Cow<'a, [u8]>> {
    let section = |id| {
        Ok::<_, gimli::Error>(match id {
            // These are large, and are about variables, types and macros.
            SectionId::DebugLoc
            | SectionId::DebugLocLists
            | SectionId::DebugMacinfo
            | SectionId::DebugMacro
            | SectionId::DebugTypes => Cow::default(),
            _ => compressed::section(elf, id.name()).unwrap_or_default(),
        })
    };

    DwarfSections::load(section).unwrap_or_default()
}

impl<'a> Sections<'a> {
    pub fn of(elf: &Elf<'a>, supplement: Option<&Elf<'a>>) -> Self {
        Self {
            own: load(elf),
            shared: supplement.map(load),
        }
    }
}

pub struct Dwarf<'a>(Context<EndianSlice<'a, LittleEndian>>);

impl<'a> Dwarf<'a> {
    pub fn new(sections: &'a Sections) -> Option<Self> {
        let mut dwarf = (sections.own).borrow(|it| EndianSlice::new(it, LittleEndian));
        if let Some(shared) = &sections.shared {
            dwarf.set_sup(shared.borrow(|it| EndianSlice::new(it, LittleEndian)));
        }
        let index = AssertUnwindSafe(|| Context::from_dwarf(dwarf).ok());

        catch_unwind(index).ok()?.map(Self)
    }

    fn look_up(&self, address: u64) -> gimli::Result<Vec<Function>> {
        let mut frames = self.0.find_frames(address).skip_all_loads()?;
        let mut functions = Vec::new();

        while let Some(frame) = frames.next()? {
            let name = frame.function.map(|it| crate::demangled(it.name.slice()));
            let source = frame.location.and_then(|at| {
                let line = at.line?;
                Some((text::printable(at.file?.as_bytes()), line))
            });
            functions.push(Function {
                name: name.unwrap_or_default(),
                source,
            });
        }
        Ok(functions)
    }

    /// The functions at `address`, innermost first. Damaged information yields none.
    ///
    /// A name is empty where only the line is known.
    pub fn functions(&self, address: u64) -> Vec<Function> {
        let found = catch_unwind(AssertUnwindSafe(|| self.look_up(address).ok()));

        found.ok().flatten().unwrap_or_default()
    }
}
