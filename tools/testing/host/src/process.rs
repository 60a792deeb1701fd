// SPDX-License-Identifier: GPL-2.0

//! A process made of files and a copy of a stack. It stands in for the module's `src/target`.

use std::ops::Range;
use std::rc::Rc;

use crate::walk::code::{self, Around, Glance};
use crate::walk::fast_path::Ready;
use crate::walk::machine::{Address, Frame, Memory, Position, Registers, WordSize};
use crate::walk::output::{Outcome, Output};
use crate::walk::packed::PackedRule;
use crate::walk::process::{Code, Process};
use crate::walk::recent::{self, Recent};
use crate::walk::rule::Rule;
use crate::walk::source::FileOffset;
use crate::walk::trace::{End, Method};
use crate::walk::walker::{Progress, State};
use crate::{Bytes, Image};

/// Walks from the process's first frame, as the module does.
#[inline(always)]
pub fn walk(process: &mut impl Process, word: WordSize, out: Output<'_>) -> Outcome {
    Progress::new(|| process.first_frame(), word, out).finish(process, &mut { State::NEW })
}

/// The fast path's reader of words, and its source of rows.
pub struct Closures<W, R>(pub W, pub R);

impl<W, R> Ready for Closures<W, R>
where
    W: Fn(Address) -> Option<u64>,
    R: FnMut(Address, Position) -> Option<PackedRule>,
{
    #[inline(always)]
    fn reader(&self) -> impl Fn(Address) -> Option<u64> {
        &self.0
    }

    fn row(
        &mut self,
        _: &mut Recent<'_>,
        ip: Address,
        position: Position,
        _: Method,
    ) -> PackedRule {
        self.1(ip, position).unwrap_or_default()
    }
}

/// An executable mapping.
pub struct Mapping {
    /// Where it is.
    pub addresses: Range<u64>,
    /// The file offset of its first byte.
    pub offset: u64,
    /// Its file, which need not be an ELF file.
    pub file: Rc<Image>,
    /// Whether its bytes are taken for those of a JIT compiler, which have no table.
    pub is_generated: bool,
}

impl Mapping {
    fn offset_of(&self, ip: Address) -> FileOffset {
        FileOffset(self.offset + (ip.0 - self.addresses.start))
    }
}

/// The fast path's cache, for one process.
pub struct RecentRules(Box<Pages>);

/// As the kernel allocates it, so that no pair lies in two cache lines.
#[repr(align(4096))]
struct Pages(recent::RecentRules);

impl Default for RecentRules {
    fn default() -> Self {
        let layout = std::alloc::Layout::new::<Pages>();
        // SAFETY: The layout has a size.
        let memory = unsafe { std::alloc::alloc_zeroed(layout) };

        assert!(!memory.is_null());
        // SAFETY: The memory is new and has that layout. The rules consist of integers.
        Self(unsafe { Box::from_raw(memory.cast()) })
    }
}

impl Clone for RecentRules {
    /// An empty cache is as good as any other.
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl RecentRules {
    /// The table, as the walker takes it.
    #[inline(always)]
    pub fn borrow(&mut self) -> Recent<'_> {
        Recent {
            rules: &mut self.0 .0,
            salt: 0x7d1f_35a9_c4e2_608b,
        }
    }
}

/// A process's code, and the rules that walks have met in it.
pub struct Space {
    mappings: Vec<Mapping>,
    recent: RecentRules,
}

/// The mapping that holds a frame's instruction.
fn find(mappings: &[Mapping], ip: Address, position: Position) -> Option<&Mapping> {
    let instruction = ip.0.wrapping_sub(position.lookback());

    mappings
        .iter()
        .find(|mapping| mapping.addresses.contains(&instruction))
}

impl Space {
    /// The `mappings` do not overlap.
    pub fn new(mappings: Vec<Mapping>) -> Self {
        let recent = RecentRules::default();

        Self { mappings, recent }
    }

    /// Whether a mapping holds a frame's instruction.
    pub fn has_code_at(&self, ip: Address, position: Position) -> bool {
        find(&self.mappings, ip, position).is_some()
    }

    /// How much its files' tables hold.
    pub fn compiled_bytes(&self) -> usize {
        self.mappings
            .iter()
            .map(|mapping| mapping.file.binary.used_bytes())
            .sum()
    }
}

/// All the memory that a walk can read.
#[derive(Clone, Copy)]
pub struct Stack<'a> {
    /// The address of the first byte.
    pub start: u64,
    /// The bytes.
    pub bytes: &'a [u8],
}

impl Stack<'_> {
    /// The `N` bytes at `address`.
    #[inline(always)]
    pub fn get<const N: usize>(self, address: u64) -> Option<[u8; N]> {
        let distance = address.wrapping_sub(self.start) as usize;

        self.bytes.get(distance..)?.first_chunk().copied()
    }
}

/// What one walk goes through.
pub struct Thread<'a> {
    /// The code.
    pub space: &'a mut Space,
    /// The stack.
    pub stack: Stack<'a>,
    /// The size of pointers, which is the same in all walks of one space.
    pub word: WordSize,
    /// The innermost frame.
    pub first: &'a Frame,
}

impl Memory for Thread<'_> {
    #[inline(always)]
    fn read(&mut self, address: Address, size: WordSize) -> Result<u64, End> {
        let word = match size {
            WordSize::Four => self
                .stack
                .get(address.0)
                .map(u32::from_le_bytes)
                .map(u64::from),
            WordSize::Eight => self.stack.get(address.0).map(u64::from_le_bytes),
        };

        word.ok_or(End::Unreadable)
    }
}

impl Thread<'_> {
    fn mapping(&self, ip: Address, position: Position) -> Option<&Mapping> {
        find(&self.space.mappings, ip, position)
    }
}

impl Process for Thread<'_> {
    #[inline(always)]
    fn first_frame(&self) -> Frame {
        self.first.clone()
    }

    #[inline(always)]
    fn fast_path(&mut self) -> Option<(Recent<'_>, impl Ready)> {
        let (stack, Space { mappings, recent }) = (self.stack, &mut *self.space);

        let word_at = move |at: Address| stack.get(at.0).map(u64::from_le_bytes);
        let row = |ip, position| {
            let mapping = find(mappings, ip, position).filter(|it| !it.is_generated)?;

            mapping.file.row(mapping.offset_of(ip), position)
        };

        Some((recent.borrow(), Closures(word_at, row)))
    }

    fn look_up(&mut self, ip: Address, position: Position, _: bool) -> Result<Code, End> {
        Ok(match self.mapping(ip, position) {
            Some(it) if it.is_generated => Code::Generated,
            Some(it) => {
                Code::Compiled(
                    it.file
                        .packed_rule(it.offset_of(ip), position, self.word, false)?,
                )
            }
            None => Code::None,
        })
    }

    fn unpack(&mut self, packed: PackedRule, rule: &mut Rule) -> Result<(), End> {
        Image::unpack_last(packed).map(|it| *rule = it)
    }

    fn evaluate(&mut self, ip: Address, registers: &mut Registers) -> Result<bool, End> {
        let caller = Image::evaluate_last(ip.0, registers, self)?;

        *registers = caller.registers;
        Ok(caller.signal)
    }

    fn is_code(&mut self, address: Address, _: bool) -> bool {
        self.space.has_code_at(address, Position::Exact)
    }

    fn is_generated(&mut self, address: Address) -> bool {
        self.mapping(address, Position::Exact)
            .is_some_and(|it| it.is_generated)
    }

    fn code_around(&mut self, ip: Address, position: Position, _: bool) -> Option<Around> {
        let mapping = self.mapping(ip, position)?;

        Around::read(&mut Bytes(&mapping.file.bytes), mapping.offset_of(ip)).ok()
    }

    fn glance(
        &mut self,
        ip: Address,
        position: Position,
        glance: &mut Glance,
    ) -> Option<PackedRule> {
        let mapping = self.mapping(ip, position)?;
        let (source, offset) = (&mut Bytes(&mapping.file.bytes), mapping.offset_of(ip));

        code::glance(
            glance,
            (source, &mut { code::EMPTY }),
            (offset, position),
            self.word,
        )
        .ok()?
    }

    fn analyse(&mut self, ip: Address, position: Position) -> Result<PackedRule, End> {
        let mapping = self.mapping(ip, position).ok_or(End::NoRule)?;
        let (file, offset) = (&mapping.file, mapping.offset_of(ip));

        match mapping.is_generated {
            true => Image::analyse(&mut Bytes(&file.bytes), offset, position, self.word),
            false => file.packed_rule(offset, position, self.word, true),
        }
    }
}
