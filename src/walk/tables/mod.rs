// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A file's unwind tables.
//!
//! Nothing is parsed ahead of need: [`Tables`] only says where the tables are, and each lookup
//! searches for one function and works out one row. Damage gives [`End::BadTable`] for that lookup
//! alone. Every other error is the [`Source`]'s.

#[cfg(CONFIG_USTACK_EH_FRAME)]
mod eh_frame;
mod elf;
mod index;
mod reader;
mod repair;
mod search;
mod sframe;

use core::ops::Range;

use crate::walk::machine::{Memory, Position, Registers};
use crate::walk::rule::Rule;
use crate::walk::source::{FileOffset, Source};
use crate::walk::trace::{End, Method};

pub use index::{IndexEntry, MAX_INDEXED_FUNCTIONS};

/// What a lookup needs that is too large for a kernel stack. It carries nothing between lookups.
pub struct Scratch {
    #[cfg(CONFIG_USTACK_EH_FRAME)]
    eh_frame: eh_frame::Scratch,
}

impl Scratch {
    /// Makes room for one lookup at a time.
    pub const fn new() -> Self {
        Self {
            #[cfg(CONFIG_USTACK_EH_FRAME)]
            eh_frame: eh_frame::Scratch::new(),
        }
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

/// The frame that a row leads to.
#[derive(Clone, Debug)]
pub struct Caller {
    /// Its registers. The instruction pointer is unknown if there is no caller.
    pub registers: Registers,
    /// Whether it was interrupted, so that its address is exact.
    pub signal: bool,
}

/// A frame's address, as the file was linked.
struct Place {
    address: u64,
    position: Position,
    /// The addresses of its segment.
    segment: Range<u64>,
}

impl Place {
    /// An address within the frame's instruction.
    fn instruction(&self) -> u64 {
        self.address.wrapping_sub(self.position.lookback())
    }
}

/// A table's entry for one function.
struct Function {
    /// The addresses that it covers, as the file was linked.
    code: Range<u64>,
    /// Where the entry is in its section.
    entry: u32,
    /// Where the entry's SFrame header is in that section.
    header: Option<u32>,
}

/// What a file's ELF headers say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tables {
    code: elf::CodeSegments,
    build_id: elf::BuildId,
    /// Where a process starts.
    entry: Option<FileOffset>,
    sframe: Option<sframe::Section>,
    #[cfg(CONFIG_USTACK_EH_FRAME)]
    eh_frame: Option<eh_frame::Section>,
}

/// Takes damage to mean that there is nothing, and passes on the source's errors.
fn unless_damaged<T>(result: Result<T, End>) -> Result<Option<T>, End> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(End::BadTable) => Ok(None),
        Err(end) => Err(end),
    }
}

impl Tables {
    /// Finds the tables and the build ID. Only 64-bit x86 ELF files have tables.
    pub fn parse(source: &mut impl Source) -> Result<Self, End> {
        let mut tables = Self::default();

        unless_damaged(tables.locate(source))?;
        Ok(tables)
    }

    fn locate(&mut self, source: &mut dyn Source) -> Result<(), End> {
        let file = elf::File::open(source)?;
        let mut found = file.segments(source, &mut self.code, &mut self.build_id)?;

        self.entry = self.code.offset(file.entry);
        if !file.is_native() {
            return Ok(());
        }
        if found.wants_sections(&self.code) {
            unless_damaged(file.sections(source, &mut found))?;
        }
        if let Some(region) = found.sframe {
            self.sframe = unless_damaged(sframe::Section::open(source, region))?;
        }
        #[cfg(CONFIG_USTACK_EH_FRAME)]
        {
            self.eh_frame = eh_frame::Section::open(source, &file, &found)?;
        }
        Ok(())
    }

    /// The file's build ID, cut to 20 bytes. It is empty if the file has none.
    pub fn build_id(&self) -> &[u8] {
        self.build_id.bytes()
    }

    /// The parts of the file that hold code.
    pub fn code(&self) -> impl Iterator<Item = Range<FileOffset>> + '_ {
        self.code.ranges()
    }

    /// Calls `visit` with the code that each entry of each table covers, in no order.
    ///
    /// This reads the whole of the tables. A damaged entry may hide those after it.
    pub fn for_each_function(
        &self,
        source: &mut impl Source,
        mut visit: impl FnMut(Method, Range<FileOffset>),
    ) -> Result<(), End> {
        self.scan(source, true, &mut |function| {
            let method = match function.header {
                Some(_) => Method::SFrame,
                None => Method::EhFrame,
            };
            if let Some(range) = self.code.offsets(&function.code) {
                visit(method, range);
            }
            Ok(())
        })
    }

    /// Visits the functions of the tables that need an index, or of `all`. SFrame's come first.
    fn scan(
        &self,
        source: &mut dyn Source,
        all: bool,
        visit: &mut dyn FnMut(Function) -> Result<(), End>,
    ) -> Result<(), End> {
        if let Some(section) = self.sframe.filter(|s| all || s.needs_index()) {
            section.scan(source, visit)?;
        }
        #[cfg(CONFIG_USTACK_EH_FRAME)]
        if let Some(section) = self.eh_frame.filter(|s| all || s.needs_index()) {
            section.scan(source, visit)?;
        }
        Ok(())
    }

    /// The rule for the frame whose address is at `offset`, if a table has one.
    ///
    /// `index` is what [`Tables::build_index`] filled, or empty if none is needed. The result
    /// depends on the file's bytes, `offset` and `position` alone.
    pub fn rule(
        &self,
        source: &mut impl Source,
        index: &[IndexEntry],
        scratch: &mut Scratch,
        offset: FileOffset,
        position: Position,
    ) -> Result<Option<Rule>, End> {
        let Some(place) = self.place(offset, position) else {
            return Ok(None);
        };

        match self.find(source, index, scratch, &place)? {
            Some(rule) if position == Position::Exact => {
                repair::realigned_epilogue(rule, source, offset).map(Some)
            }
            Some(rule) => Ok(Some(rule)),
            None => self.fill_gap(source, index, scratch, offset, position),
        }
    }

    fn place(&self, offset: FileOffset, position: Position) -> Option<Place> {
        let instruction = FileOffset(offset.0.checked_sub(position.lookback())?);
        let (address, segment) = self.code.address(instruction)?;

        Some(Place {
            address: address.wrapping_add(position.lookback()),
            position,
            segment,
        })
    }

    fn sframe_row(
        &self,
        source: &mut dyn Source,
        index: &[IndexEntry],
        place: &Place,
    ) -> Result<Option<sframe::Found>, End> {
        match &self.sframe {
            Some(section) => section.find(source, self.sframe_index(index), place),
            None => Ok(None),
        }
    }

    #[cfg_attr(not(CONFIG_USTACK_EH_FRAME), expect(unused_variables))]
    fn eh_frame_rule(
        &self,
        source: &mut dyn Source,
        index: &[IndexEntry],
        scratch: &mut Scratch,
        place: &Place,
    ) -> Result<Option<Rule>, End> {
        #[cfg(CONFIG_USTACK_EH_FRAME)]
        if let Some(section) = &self.eh_frame {
            let index = self.eh_frame_index(index);
            return section.rule(source, index, &mut scratch.eh_frame, place);
        }
        Ok(None)
    }

    /// Runs the frame's row against its `registers`: the slow way, which serves every row.
    ///
    /// `bias` is the frame's address less `offset`. A register that is needed and unknown is
    /// [`End::NoRule`]. Callee-saved registers come from `.eh_frame` only, so it is asked first.
    #[expect(clippy::too_many_arguments)]
    #[cfg_attr(not(CONFIG_USTACK_EH_FRAME), expect(unused_variables))]
    pub fn evaluate(
        &self,
        source: &mut impl Source,
        index: &[IndexEntry],
        scratch: &mut Scratch,
        offset: FileOffset,
        position: Position,
        bias: u64,
        registers: &Registers,
        memory: &mut impl Memory,
    ) -> Result<Option<Caller>, End> {
        let Some(place) = self.place(offset, position) else {
            return Ok(None);
        };

        #[cfg(CONFIG_USTACK_EH_FRAME)]
        if let Some(section) = &self.eh_frame {
            let mut frame = eh_frame::LiveFrame {
                place: &place,
                ip: offset.0.wrapping_add(bias),
                registers,
                memory,
            };
            let index = self.eh_frame_index(index);
            let caller = section.evaluate(source, index, &mut scratch.eh_frame, &mut frame)?;
            if caller.is_some() {
                return Ok(caller);
            }
        }

        match self.sframe_row(source, index, &place)? {
            Some(found) => found.evaluate(registers, memory).map(Some),
            None => Ok(None),
        }
    }
}

impl Caller {
    /// What lies beyond the outermost frame.
    const NONE: Self = Self {
        registers: Registers::unknown(),
        signal: false,
    };
}
