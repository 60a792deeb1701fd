// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What names need of an ELF file.

use std::cell::OnceCell;
use std::ops::Range;

use addr2line::gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, EhFrameOffset, LittleEndian, UnwindSection,
};
use object::{
    Object, ObjectSection, ObjectSegment, ObjectSymbol, ObjectSymbolTable, Relocation,
    RelocationTarget, SectionIndex, SymbolIndex,
};
use rustc_hash::FxHashMap;

use crate::arch;
use ustack_profile::text;

/// The part of a segment that is in the file.
struct Segment<'a> {
    address: u64,
    offset: u64,
    size: u64,
    /// Empty if the file is too short.
    bytes: &'a [u8],
}

/// What each address is looked up in, since finding it in the headers is slow.
struct Shortcuts<'a> {
    segments: Vec<Segment<'a>>,
    eh_frame_hdr: Option<SectionIndex>,
    /// The addresses and the alignment of each section that has PLT entries.
    plts: Vec<(Range<u64>, u64)>,
    /// The dynamic symbol that belongs in each slot of the GOT.
    slots: OnceCell<FxHashMap<u64, SymbolIndex>>,
}

pub struct Elf<'a>(pub object::File<'a>, Shortcuts<'a>);

impl<'a> Elf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let file = object::File::parse(bytes).ok()?;
        let segments = file.segments().map(|it| Segment {
            address: it.address(),
            offset: it.file_range().0,
            size: it.file_range().1,
            bytes: it.data().unwrap_or_default(),
        });
        let plts = [".plt", ".plt.sec", ".plt.got"]
            .into_iter()
            .filter_map(|name| {
                let it = file.section_by_name(name)?;
                Some((
                    it.address()..it.address().checked_add(it.size())?,
                    it.align(),
                ))
            });
        let shortcuts = Shortcuts {
            segments: segments.collect(),
            eh_frame_hdr: file.section_by_name(".eh_frame_hdr").map(|it| it.index()),
            plts: plts.collect(),
            slots: OnceCell::new(),
        };

        Some(Self(file, shortcuts))
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        self.0.build_id().ok()?
    }

    /// The name and the checksum of the separate debug file.
    pub fn debug_link(&self) -> Option<(&'a [u8], u32)> {
        self.0.gnu_debuglink().ok()?
    }

    /// The path and the ID of the file that holds part of this one's DWARF.
    pub fn supplement_link(&self) -> Option<(&'a [u8], &'a [u8])> {
        let standard = || self.debug_sup(false);

        self.0.gnu_debugaltlink().ok().flatten().or_else(standard)
    }

    /// The ID that [`Self::supplement_link`] knows this file by.
    pub fn supplement_id(&self) -> Option<&'a [u8]> {
        self.debug_sup(true).map(|(_, id)| id).or(self.build_id())
    }

    /// The path and the checksum in DWARF 5's form of that link, which both of its ends have.
    fn debug_sup(&self, is_supplement: bool) -> Option<(&'a [u8], &'a [u8])> {
        let data = self.0.section_by_name(".debug_sup")?.data().ok()?;
        let rest = data.strip_prefix(&[5, 0, is_supplement.into()])?;
        let path = text::until_zero(rest);
        let (&size, checksum) = rest.get(path.len() + 1..)?.split_first()?;

        Some((path, checksum.get(..size.into())?))
    }

    pub fn has_dwarf(&self) -> bool {
        self.0.has_debug_symbols()
    }

    pub fn is_go(&self) -> bool {
        let has = |name| self.0.section_by_name(name).is_some();

        has(".go.buildinfo") || has(".gopclntab")
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.1.segments.iter().find_map(|segment| {
            let within = offset.checked_sub(segment.offset)?;
            (segment.address.checked_add(within)).filter(|_| within < segment.size)
        })
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.1.segments.iter().find_map(|segment| {
            let within = address.checked_sub(segment.address)?;
            (segment.offset.checked_add(within)).filter(|_| within < segment.size)
        })
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> Option<&'a [u8]> {
        self.1.segments.iter().find_map(|segment| {
            let within = usize::try_from(address.checked_sub(segment.address)?).ok()?;
            segment.bytes.get(within..).filter(|b| !b.is_empty())
        })
    }

    /// A thread in a system call stands just past it, perhaps in another inlined function.
    pub fn back_into_syscall(&self, address: u64) -> u64 {
        match self.bytes_at(address.wrapping_sub(arch::SYSCALL.len() as u64)) {
            Some(code) if code.starts_with(arch::SYSCALL) => address.wrapping_sub(1),
            _ => address,
        }
    }

    pub fn function_start(&self, address: u64) -> Option<u64> {
        Some(self.function_around(address)?.start)
    }

    /// The addresses of the function around `address`, by the index that even stripped files keep.
    pub fn function_around(&self, address: u64) -> Option<Range<u64>> {
        let section = self.0.section_by_index(self.1.eh_frame_hdr?).ok()?;
        let word = if self.0.is_64() { 8 } else { 4 };
        let bases = BaseAddresses::default().set_eh_frame_hdr(section.address());
        let header = EhFrameHdr::new(section.data().ok()?, LittleEndian);
        let header = header.parse(&bases, word).ok()?;

        let start = header.eh_frame_ptr().direct().ok()?;
        let mut entries = EhFrame::new(self.bytes_at(start)?, LittleEndian);
        entries.set_address_size(word);
        let (bases, table) = (bases.set_eh_frame(start), header.table()?);
        let entry = table.lookup(address, &bases).ok()?.direct().ok()?;
        let offset = EhFrameOffset(entry.checked_sub(start)? as usize);
        let entry = entries.fde_from_offset(&bases, offset, EhFrame::cie_from_offset);
        let entry = entry.ok().filter(|it| it.contains(address))?;

        Some(entry.initial_address()..entry.end_address())
    }

    /// The addresses of the sections that have PLT entries.
    pub(crate) fn plts(&self) -> impl Iterator<Item = &Range<u64>> {
        self.1.plts.iter().map(|it| &it.0)
    }

    /// The function that the PLT entry around `address` jumps to.
    pub(crate) fn plt_target(&self, address: u64) -> Option<&'a [u8]> {
        let (plt, alignment) = self.1.plts.iter().find(|it| it.0.contains(&address))?;
        let (code, within) = (self.bytes_at(plt.start)?, (address - plt.start) as usize);
        let slot = arch::plt_slot(code, plt.start, within, *alignment)?;

        let with_symbol = |(slot, relocation): (u64, Relocation)| match relocation.target() {
            RelocationTarget::Symbol(index) => Some((slot, index)),
            _ => None,
        };
        let relocations = || self.0.dynamic_relocations().into_iter().flatten();
        let slots = (self.1.slots).get_or_init(|| relocations().filter_map(with_symbol).collect());
        let index = *slots.get(&slot)?;
        let symbol = self.0.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
        symbol.name_bytes().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Symbol, Symbols};

    #[test]
    fn the_index_agrees_with_the_symbols_on_where_functions_start() {
        let bytes = std::fs::read("/proc/self/exe").unwrap();
        let elf = Elf::parse(&bytes).unwrap();
        let mut ours = Symbols::of(&elf, None).all;
        ours.retain(|it| it.name.starts_with(b"_ZN14ustack_symbols") && it.size > 0);

        assert!(ours.len() > 100);
        for Symbol { address, size, .. } in ours {
            assert_eq!(elf.function_start(address), Some(address));
            assert_eq!(elf.function_start(address + size - 1), Some(address));
            assert_ne!(elf.function_start(address + size), Some(address));
        }
    }
}
