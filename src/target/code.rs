// SPDX-License-Identifier: GPL-2.0

//! From an address to its rule, where that means opening the mapping's file. This may sleep.
//!
//! An atomic walk opens nothing. It notes what it lacks, and goes on by frame pointer, unless the
//! file is known to keep none.

use crate::binary::compile::Compilation;
use crate::binary::load::load;
use crate::sys::alloc::{self, LargeBox, Template};
use crate::sys::mm::{Kind, Placement};
use crate::target::budget::Budget;
use crate::target::file::OpenMapping;
use crate::target::file_pages::FilePages;
use crate::target::generated::{Generated, GeneratedRules};
use crate::target::known::{instruction, FileRule, KnownCode, FILE_RULES};
use crate::target::mapping::Mapping;
use crate::target::meter::{pay, pay_for_search, Cost, Meter, Miss, EXPRESSION_STEPS};
use crate::target::pages::UserPages;
use crate::walk::code::glance;
use crate::walk::machine::{Address, Position, WordSize};
use crate::walk::packed::PackedRule;
use crate::walk::rule::Rule;
use crate::walk::source::{FileOffset, Source};
use crate::walk::tables::{Evaluator, Scratch};
use crate::walk::trace::End;

/// How many bytes of generated code an atomic walk looks at.
const GLANCE: usize = 24;

/// What only walks that compile or guess need.
pub(super) struct SlowRoom {
    pub(super) scratch: Scratch,
    generated: GeneratedRules,
}

// SAFETY: It is plain data, with no pointer and nothing to drop.
unsafe impl Template for SlowRoom {
    const TEMPLATE: &'static Self = &Self {
        scratch: Scratch::new(),
        generated: GeneratedRules::new(),
    };
}

impl SlowRoom {
    /// The one in `place`, which is made if there is none.
    #[inline(always)]
    fn get<'a>(
        place: &'a mut Option<LargeBox<Self>>,
        budget: &mut Budget<'_>,
    ) -> Result<&'a mut Self, End> {
        Ok(match place {
            Some(room) => room,
            none => none.insert(Self::boxed(budget.may_sleep()).map_err(|_| End::NoMemory)?),
        })
    }
}

/// What finding rules needs that is too large for a kernel stack.
pub(crate) struct CodeRoom {
    /// The mapping that was last read from. There is none between walks.
    open: Option<OpenMapping>,
    /// The pages that are held of its file.
    pages: FilePages,
    /// It is made for the first walk that needs it.
    slow: Option<LargeBox<SlowRoom>>,
    pub(super) evaluator: Evaluator,
}

impl CodeRoom {
    pub(crate) const fn new() -> Self {
        Self {
            open: None,
            pages: FilePages::new(),
            slow: None,
            evaluator: Evaluator::new(),
        }
    }

    /// Allocates now all that walks would. Sleeps.
    pub(crate) fn reserve(&mut self) -> kernel::error::Result {
        self.slow = Some(SlowRoom::boxed(true)?);
        Ok(())
    }

    #[inline(never)]
    fn close(&mut self) {
        self.pages.clear();
        self.open = None;
    }
}

/// A process's code, for one walk.
pub(crate) struct Code<'a> {
    pub(crate) known: KnownCode<'a>,
    pub(crate) room: &'a mut CodeRoom,
    pub(crate) budget: Budget<'a>,
    pub(crate) word: WordSize,
    /// How many rules were not in the cache.
    pub(crate) misses: usize,
    /// What the fast path was not told: the frame that it last asked about has no rule, and why.
    pub(crate) failure: Option<End>,
}

impl Code<'_> {
    /// The rule for a frame of 64-bit code, for the fast path.
    #[inline(never)]
    pub(super) fn look_up(
        &mut self,
        file_rules: &mut [FileRule; FILE_RULES],
        memory: UserPages<'_>,
        ip: Address,
        position: Position,
    ) -> PackedRule {
        if self.known.meter.is_some_and(Meter::is_used_up) {
            // Frame pointers cost next to nothing, and the kernel would follow them.
            return match self.known.space.find(instruction(ip, position)) {
                Some(it) if it.may_keep_frame_pointers() => PackedRule::FRAME_POINTER,
                _ => PackedRule::NONE,
            };
        }
        let rule = self.known.look_up(file_rules, ip, position);
        let mapping = self.known.space.find(instruction(ip, position));

        if rule != PackedRule::NONE {
            return rule;
        }
        let found = match mapping {
            Some(it) if it.placement.kind != Kind::File => {
                let placement = it.placement;

                return match (placement.kind, position) {
                    (Kind::Generated, Position::AfterCall) => {
                        self.lasting_rule(&placement, memory, ip)
                    }
                    _ => PackedRule::NONE,
                };
            }
            Some(_) => self.compile(ip, position),
            None => match self
                .mapping(instruction(ip, position))
                .map(|it| it.map(|it| it.placement.kind))
            {
                Ok(Some(Kind::File)) => self.file_rule(ip, position),
                other => other.map(|_| None),
            },
        };

        self.failure = found.err();
        found
            .ok()
            .flatten()
            .map_or(PackedRule::NONE, |(rule, _)| rule)
    }

    /// Has an atomic walk pay for running the expressions of one row, and limits them.
    pub(super) fn pay_for_expressions(&mut self) -> Result<(), End> {
        if self.known.meter.is_some() {
            self.room.evaluator.limit_steps(EXPRESSION_STEPS);
        }
        pay(self.known.meter, Cost::EXPRESSIONS)
    }

    /// The executable mapping that holds `address`.
    #[inline(always)]
    pub(super) fn mapping(&mut self, address: Address) -> Result<Option<&Mapping>, End> {
        if self.known.space.find(address).is_none() {
            self.open(address)?;
        }
        Ok(self.known.space.find(address))
    }

    /// The rule for a frame in a known mapping of a file, and where in that its address is.
    ///
    /// One that is long is left with the evaluator.
    #[inline(never)]
    pub(super) fn file_rule(
        &mut self,
        ip: Address,
        position: Position,
    ) -> Result<Option<(PackedRule, FileOffset)>, End> {
        match self.table_rule(ip, position) {
            None => self.compile(ip, position),
            found => Ok(found),
        }
    }

    /// As [`Code::file_rule`], if the rule is in the file's table.
    #[inline(always)]
    fn table_rule(&mut self, ip: Address, position: Position) -> Option<(PackedRule, FileOffset)> {
        let mapping = self.known.space.find(instruction(ip, position))?;
        let (handle, offset) = (
            mapping.binary?,
            FileOffset(mapping.placement.offset_of(ip.0)),
        );
        let long = &mut self.room.evaluator.long;
        let rule = pay_for_search(self.known.meter, || {
            (self.known.cache).look_up(handle, offset, position, self.word, Some(long))
        });

        (rule != PackedRule::NONE).then_some((rule, offset))
    }

    /// As [`Code::file_rule`], from the file. The mapping may be gone by now.
    #[inline(never)]
    fn compile(
        &mut self,
        ip: Address,
        position: Position,
    ) -> Result<Option<(PackedRule, FileOffset)>, End> {
        let address = instruction(ip, position);

        if self.known.meter.is_some() && self.known.renew_evicted(address) {
            if let found @ Some(_) = self.table_rule(ip, position) {
                return Ok(found);
            }
        }
        self.misses = self.misses.wrapping_add(1);
        if let Some(meter) = self.known.meter {
            let word = self.word;
            let guess = match word {
                WordSize::Eight => PackedRule::FRAME_POINTER,
                WordSize::Four => {
                    (self.room.evaluator.long).pack(&Rule::frame_pointer(word), word)?
                }
            };

            return match self.known.note_miss(meter, Miss { ip, position, word }) {
                true => Ok(Some((guess, FileOffset(0)))),
                false => Err(End::WouldWait),
            };
        }
        self.keep_open(address)?;
        let room = &mut *self.room;
        let Some(
            open @ OpenMapping {
                binary: Some(binary),
                ..
            },
        ) = &room.open
        else {
            return Ok(None);
        };
        let scratch = &mut SlowRoom::get(&mut room.slow, &mut self.budget)?.scratch;
        let offset = FileOffset(open.placement.offset_of(ip.0));
        let mut compilation = Compilation {
            cache: self.known.cache,
            binary,
            file: &mut open.reader(&mut room.pages, &mut self.budget),
            scratch,
        };

        Ok(Some((
            compilation.frame(offset, position, self.word, &mut room.evaluator.long)?,
            offset,
        )))
    }

    /// The rule of a return address in generated code, if it may be used again unchecked.
    ///
    /// Such code may be rewritten at any time, so that is only the frame pointer's. An atomic walk
    /// has no time to look twice.
    #[inline(never)]
    fn lasting_rule(
        &mut self,
        placement: &Placement,
        memory: UserPages<'_>,
        ip: Address,
    ) -> PackedRule {
        let key = (self.known.space.id(), ip);

        match (self.known.meter, &self.room.slow) {
            (Some(meter), _) if meter.has_plenty() => {
                let rule = self.generated_rule(placement, memory, ip, Position::AfterCall);

                PackedRule::new(&rule, self.word).unwrap_or(PackedRule::NONE)
            }
            (None, Some(room)) if room.generated.is_framed(key) => PackedRule::FRAME_POINTER,
            _ => PackedRule::NONE,
        }
    }

    /// A guess for a frame, from the process's memory. Where that cannot be read, the frame pointer.
    #[inline(never)]
    pub(super) fn generated_rule(
        &mut self,
        placement: &Placement,
        memory: UserPages<'_>,
        ip: Address,
        position: Position,
    ) -> Rule {
        let (key, word, budget) = ((self.known.space.id(), ip), self.word, &mut self.budget);

        if let Some(meter) = self.known.meter {
            let mut bytes = [0; GLANCE];
            let len = placement
                .start
                .wrapping_add(placement.len)
                .wrapping_sub(ip.0)
                .min(GLANCE as u64);
            let bytes = bytes.get_mut(..len as usize).unwrap_or_default();

            return match meter.has_plenty() && memory.read(ip, bytes, budget).is_ok() {
                true => glance(bytes, position, word),
                false => Rule::frame_pointer(word),
            };
        }
        let found = SlowRoom::get(&mut self.room.slow, budget).and_then(|room| {
            let code = &mut Generated {
                placement,
                memory,
                budget,
            };

            (room.generated).rule(code, &mut room.scratch.code, key, position, word)
        });

        found.unwrap_or(Rule::frame_pointer(word))
    }

    /// The eight bytes before `ip`. A file's come from the file, where no probe has changed them.
    #[inline(never)]
    pub(super) fn bytes_before(&mut self, ip: Address, memory: UserPages<'_>) -> Option<[u8; 8]> {
        if self.known.meter.is_some_and(|it| !it.has_plenty()) {
            return None;
        }
        let address = instruction(ip, Position::AfterCall);
        let mut bytes = [0; 8];
        let Some(placement) = self.mapping(address).ok()?.map(|it| it.placement) else {
            return Some(bytes);
        };
        let before = (bytes.len() as u64).saturating_sub(ip.0.wrapping_sub(placement.start));
        let inside = bytes.get_mut(before as usize..)?;
        let start = ip.0.wrapping_sub(inside.len() as u64);

        match placement.kind {
            // An atomic walk has only the process's copy.
            Kind::File if self.known.meter.is_none() => {
                self.keep_open(address).ok()?;
                let (open, pages) = (self.room.open.as_ref()?, &mut self.room.pages);
                let offset = FileOffset(open.placement.offset_of(start));

                open.reader(pages, &mut self.budget)
                    .read(offset, inside)
                    .ok()?;
            }
            Kind::File | Kind::Generated => {
                drop(memory.read(Address(start), inside, &mut self.budget).ok()?)
            }
            Kind::UprobeSlots | Kind::UprobeTrampoline => return None,
        }
        Some(bytes)
    }

    /// Opens the mapping of a file that holds `address`, unless it is open.
    #[inline(always)]
    fn keep_open(&mut self, address: Address) -> Result<(), End> {
        match &self.room.open {
            Some(open) if open.placement.contains(address.0) && open.binary.is_some() => Ok(()),
            _ => self.open(address),
        }
    }

    /// Opens the executable mapping that holds `address`, if there is one, and remembers it.
    #[inline(never)]
    fn open(&mut self, address: Address) -> Result<(), End> {
        if self.known.meter.is_some() {
            return self.known.add_mapping_lockless(address);
        }
        let room = &mut *self.room;

        if room.open.is_some() {
            room.close();
        }
        room.open = OpenMapping::at(self.known.mm, address, &mut self.budget)?;
        let Some(open) = &mut room.open else {
            return Ok(());
        };

        let mut loaded = Ok(());
        if open.placement.kind == Kind::File {
            let binary = load(
                self.known.cache,
                &mut open.reader(&mut room.pages, &mut self.budget),
            );
            loaded = binary.map(|binary| open.binary = Some(binary));
        }
        let mapping = match &open.binary {
            Some(binary) => Mapping::of_file(open.placement, open.identity.stamp(), binary),
            None => Mapping::bare(open.placement),
        };

        self.known
            .space
            .insert(&mapping, || Some(alloc::gfp(self.budget.may_sleep())))?;
        loaded
    }
}

impl Drop for Code<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.room.open.is_some() {
            self.room.close();
        }
    }
}
