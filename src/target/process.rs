// SPDX-License-Identifier: GPL-2.0

//! A live process, as the walker sees it.

use crate::binary::rules;
use crate::sys::task::Thread;
use crate::target::area::Kind;
use crate::target::budget::Budget;
use crate::target::file::{Generated, Open};
use crate::target::mapping::{Mapping, Range};
use crate::target::space::Space;
use crate::target::stack::StackMemory;
use crate::walk::code;
use crate::walk::machine::{Address, Memory, Position, Registers, WordSize};
use crate::walk::recent::{self, Recent};
use crate::walk::rule::Rule;
use crate::walk::source::FileOffset;
use crate::walk::tables::{Caller, Scratch};
use crate::walk::trace::End;
use crate::walk::walker::{Frame, Process};

/// One walk's view of a process.
pub(crate) struct LiveProcess<'a> {
    pub(crate) thread: Thread<'a>,
    pub(crate) word: WordSize,
    pub(crate) memory: StackMemory<'a>,
    pub(crate) budget: Budget<'a>,
    pub(crate) space: &'a mut Space,
    pub(crate) recent: Option<&'a mut [recent::Pair; recent::PAIRS]>,
    pub(crate) scratch: &'a mut Scratch,
    pub(crate) start_stack: Address,
    /// Whether uprobes may have changed the process.
    pub(crate) probed: bool,
    /// The mapping that was last read from.
    pub(crate) open: Open<'a>,
    /// How many rules were not in the cache.
    pub(crate) misses: usize,
}

/// The address of a frame's instruction.
#[inline(always)]
fn instruction(ip: Address, position: Position) -> Address {
    Address(ip.0.wrapping_sub(position.lookback()))
}

#[inline(always)]
fn cached(range: Range, ip: Address, position: Position, word: WordSize) -> Option<Rule> {
    rules::get(range.key(ip).with(position, word))
}

impl LiveProcess<'_> {
    /// The executable mapping that holds `address`.
    #[inline(never)]
    pub(crate) fn mapping(&mut self, address: Address) -> Result<Option<Mapping>, End> {
        if let Some(known) = self.space.find(address) {
            return Ok(Some(*known));
        }
        let mm = self.memory.mm();
        let Some(mut file) = self.open.at(mm, address, &mut self.budget)? else {
            return Ok(None);
        };

        let object = (file.code.kind == Kind::File).then(|| file.object());
        let mapping = match object {
            Some(Ok(ref object)) => {
                Mapping::of_file(file.code, object.keys, object.tables.build_id())
            }
            Some(Err(_)) => Mapping::unread(file.code),
            None => Mapping::new(file.code),
        };
        self.space.insert(mapping, || self.budget.gfp())?;
        object.transpose()?;
        Ok(Some(mapping))
    }

    #[cold]
    #[inline(never)]
    fn find_rule(&mut self, ip: Address, position: Position) -> Result<Option<Rule>, End> {
        let Some(mapping) = self.mapping(instruction(ip, position))? else {
            return Ok(None);
        };
        if mapping.kind != Kind::File {
            return Ok(Some(self.guess_generated(&mapping, ip, position)));
        }
        match cached(mapping.range, ip, position, self.word) {
            Some(rule) => Ok(Some(rule)),
            None => self.read_rule(&mapping, ip, position),
        }
    }

    /// Generated code may be rewritten at any time, so nothing is kept of it.
    fn guess_generated(&mut self, mapping: &Mapping, ip: Address, position: Position) -> Rule {
        if position == Position::AfterCall {
            return Rule::frame_pointer(self.word);
        }
        let mut code = Generated {
            start: mapping.start(),
            len: mapping.len(),
            memory: self.memory.elsewhere(),
            budget: &mut self.budget,
        };
        let offset = FileOffset(ip.0.wrapping_sub(mapping.start().0));

        code::guess(&mut code, offset, position, self.word)
    }

    /// Works a rule out from the file, and caches it.
    #[inline(never)]
    fn read_rule(
        &mut self,
        known: &Mapping,
        ip: Address,
        position: Position,
    ) -> Result<Option<Rule>, End> {
        self.misses = self.misses.wrapping_add(1);
        let (mm, address) = (self.memory.mm(), instruction(ip, position));
        let file = self.open.at(mm, address, &mut self.budget)?;
        let Some(mut file) = file.filter(|file| file.code.kind == Kind::File) else {
            return Ok(None);
        };
        let object = file.object()?;
        let offset = file.code.offset_of(ip);

        let tabled = match self.word {
            WordSize::Eight => file.rule(&object, self.scratch, offset, position)?,
            WordSize::Four => (object.tables).entry_rule(&mut file, offset, position, self.word)?,
        };
        let rule = tabled.unwrap_or_else(|| code::guess(&mut file, offset, position, self.word));
        if let Some(end) = file.failure {
            return Err(end);
        }

        // The key comes from the file that was read. `known` may be older than that.
        let mapping = Mapping::of_file(file.code, object.keys, object.tables.build_id());
        if mapping.has_keys() && file.code.is_unchanged() {
            rules::insert(mapping.range.key(ip).with(position, self.word), rule);
        }
        if mapping.range.key(ip).0 != known.range.key(ip).0 {
            self.space.insert(mapping, || self.budget.gfp())?;
        }
        Ok(Some(rule))
    }
}

impl Memory for LiveProcess<'_> {
    #[inline(always)]
    fn read(&mut self, address: Address, size: WordSize) -> Result<u64, End> {
        self.memory.word(address, size, &mut self.budget)
    }
}

impl Process for LiveProcess<'_> {
    #[inline(always)]
    fn warm(&mut self) -> Option<(Recent<'_>, impl Fn(Address) -> Option<u64>)> {
        let recent = Recent {
            pairs: self.recent.as_deref_mut()?,
            salt: self.space.salt(),
        };

        Some((recent, self.memory.at_hand()))
    }

    #[inline(always)]
    fn known_rule(&mut self, ip: Address) -> Option<Rule> {
        let mapping = self.space.find(instruction(ip, Position::AfterCall))?;

        match mapping.kind {
            Kind::Generated => Some(Rule::frame_pointer(WordSize::Eight)),
            _ => cached(mapping.range, ip, Position::AfterCall, WordSize::Eight),
        }
    }

    #[inline(always)]
    fn rule(&mut self, ip: Address, position: Position) -> Result<Option<Rule>, End> {
        let known = self.space.find(instruction(ip, position)).map(|m| m.range);

        match known.and_then(|range| cached(range, ip, position, self.word)) {
            Some(rule) => Ok(Some(rule)),
            None => self.find_rule(ip, position),
        }
    }

    #[inline(never)]
    fn evaluate(
        &mut self,
        ip: Address,
        position: Position,
        registers: &Registers,
    ) -> Result<Option<Caller>, End> {
        self.misses = self.misses.wrapping_add(1);
        let (mm, address) = (self.memory.mm(), instruction(ip, position));
        let mut second = self.budget.lend();
        let file = self.open.at(mm, address, &mut self.budget)?;
        let Some(mut file) = file.filter(|file| file.code.kind == Kind::File) else {
            return Ok(None);
        };
        let object = file.object()?;
        let offset = file.code.offset_of(ip);

        let bias = ip.0.wrapping_sub(offset.0);
        let mut stack = Stack(&mut self.memory, &mut second);
        let (index, scratch) = (object.index()?, &mut *self.scratch);

        (object.tables).evaluate(
            &mut file, index, scratch, offset, position, bias, registers, &mut stack,
        )
    }

    #[inline(always)]
    fn undo_probes(&mut self, frame: &mut Frame) -> Result<(), End> {
        match self.probed {
            true => self.undo_uprobes(frame),
            false => Ok(()),
        }
    }

    #[inline]
    fn initial_sp(&self) -> Option<Address> {
        Some(self.start_stack)
    }
}

/// The process's memory, while the rest of it is lent out.
struct Stack<'a, 'b>(&'a mut StackMemory<'b>, &'a mut Budget<'b>);

impl Memory for Stack<'_, '_> {
    fn read(&mut self, address: Address, size: WordSize) -> Result<u64, End> {
        self.0.word(address, size, self.1)
    }
}
