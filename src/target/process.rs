// SPDX-License-Identifier: GPL-2.0

//! A live process, as the walker sees it.

use crate::sys::cpu;
use crate::sys::mm::Kind;
use crate::sys::task::Thread;
use crate::target::budget::Budget;
use crate::target::code::Code;
use crate::target::known::instruction;
use crate::target::meter::{pay, Cost, Meter};
use crate::target::recent::RecentRules;
use crate::target::stack::StackMemory;
use crate::target::uprobes::Uprobes;
use crate::walk::fast_path::FastPath;
use crate::walk::machine::{Address, Caller, Memory, Position, Registers, WordSize};
use crate::walk::packed::PackedRule;
use crate::walk::recent::Recent;
use crate::walk::rule::Rule;
use crate::walk::trace::End;
use crate::walk::walker::{Frame, Process};

/// What running the expressions of one row counts as, in reads.
const READS_AN_EVALUATION: usize = 64;

/// One walk's view of a process.
pub(crate) struct LiveProcess<'a> {
    pub(crate) thread: Thread<'a>,
    pub(crate) memory: StackMemory<'a>,
    pub(crate) code: Code<'a>,
    pub(crate) recent: &'a mut RecentRules,
    /// The program's first stack pointer.
    pub(crate) start_stack: Address,
    /// Whether uprobes may have changed the process.
    pub(crate) probed: bool,
    /// Where to keep each frame's stack pointer, if they are wanted.
    pub(crate) stack_pointers: Option<&'a mut [u64]>,
}

impl Memory for LiveProcess<'_> {
    #[inline(always)]
    fn read(&mut self, address: Address, size: WordSize) -> Result<u64, End> {
        self.memory.word(address, size, &mut self.code.budget)
    }
}

impl Process for LiveProcess<'_> {
    #[inline(always)]
    fn fast_path(
        &mut self,
        position: Position,
    ) -> Option<
        FastPath<'_, impl Fn(Address) -> Option<u64>, impl FnMut(Address, Position) -> PackedRule>,
    > {
        // A frame that a probe has stopped may look like any other. A return address cannot.
        if (self.probed && position != Position::AfterCall) || self.stack_pointers.is_some() {
            return None;
        }
        let ((pairs, file_rules), code) = (self.recent.tables()?, &mut self.code);
        let (salt, memory) = (code.known.space.salt(), self.memory.pages);

        Some(FastPath {
            stops_at_guesses: code.known.meter.is_none_or(Meter::has_plenty),
            recent: Recent { pairs, salt },
            word_at: self.memory.nearby(),
            look_up: move |ip, position| code.look_up(file_rules, memory, ip, position),
        })
    }

    #[inline(never)]
    fn rule(&mut self, ip: Address, position: Position) -> Result<Option<Rule>, End> {
        let code = &mut self.code;

        if let Some(end) = code.failure.take() {
            return Err(end);
        }
        pay(code.known.meter, Cost::SLOW_FRAME)?;
        let Some(placement) = code
            .mapping(instruction(ip, position))?
            .map(|it| it.placement)
        else {
            return Ok(None);
        };

        match placement.kind {
            Kind::File => (code.file_rule(ip, position)?)
                .map(|(rule, offset)| {
                    if code.room.evaluator.has_expressions(rule) {
                        code.pay_for_expressions()?;
                    }
                    code.room.evaluator.rule(rule, offset)
                })
                .transpose(),
            _ => Ok(Some(code.generated_rule(
                &placement,
                self.memory.pages,
                ip,
                position,
            ))),
        }
    }

    fn guess(&mut self, ip: Address) -> Option<Rule> {
        let (placement, memory) = (self.code.known.space.find(ip)?.placement, self.memory.pages);

        Some((self.code).generated_rule(&placement, memory, ip, Position::Exact))
    }

    fn code_before(&mut self, ip: Address) -> Option<[u8; 8]> {
        self.code.bytes_before(ip, self.memory.pages)
    }

    fn is_generated(&mut self, address: Address) -> bool {
        (self.code.known.space.find(address)).is_some_and(|it| it.placement.kind == Kind::Generated)
    }

    #[inline(never)]
    fn evaluate(&mut self, ip: Address, registers: &Registers) -> Result<Caller, End> {
        self.code.budget.spend(READS_AN_EVALUATION)?;
        self.code.pay_for_expressions()?;
        if self.code.known.meter.is_some() && !cpu::has_stack_for_expressions() {
            return Err(End::Budget);
        }

        let mut memory = BudgetedMemory(&mut self.memory, &mut self.code.budget);

        self.code
            .room
            .evaluator
            .evaluate(ip.0, registers, &mut memory)
    }

    #[inline(always)]
    fn undo_probes(&mut self, frame: &mut Frame) -> Result<(), End> {
        if !self.probed {
            return Ok(());
        }
        let mut uprobes = Uprobes {
            thread: self.thread,
            memory: &mut self.memory,
            code: &mut self.code,
        };

        uprobes.undo(frame)
    }

    #[inline(always)]
    fn keep_sp(&mut self, index: usize, sp: Address) {
        if let Some(place) = (self.stack_pointers.as_mut()).and_then(|all| all.get_mut(index)) {
            *place = sp.0;
        }
    }

    #[inline]
    fn initial_sp(&self) -> Option<Address> {
        Some(self.start_stack)
    }
}

/// The process's memory, while the rest of it is in use.
struct BudgetedMemory<'a, 'b>(&'a mut StackMemory<'b>, &'a mut Budget<'b>);

impl Memory for BudgetedMemory<'_, '_> {
    fn read(&mut self, address: Address, size: WordSize) -> Result<u64, End> {
        self.0.word(address, size, self.1)
    }
}
