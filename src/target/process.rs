// SPDX-License-Identifier: GPL-2.0

//! A live process, as the walker sees it.

use crate::sys::arch::UserRegisters;
use crate::sys::mm::{self, Kind};
use crate::sys::task::Thread;
use crate::target::budget::{Budget, Cost, EXPRESSION_STEPS};
use crate::target::mapping::Mapping;
use crate::target::memory::UserMemory;
use crate::target::rules::{Known, Rules};
use crate::walk::arch::{FP, IP, SP};
use crate::walk::code::{self, Around, Glance};
use crate::walk::fast_path::Ready;
use crate::walk::machine::{Address, Frame, Memory, Position, Registers, WordSize};
use crate::walk::packed::PackedRule;
use crate::walk::process::{Code, Process};
use crate::walk::recent::{Recent, RecentRules};
use crate::walk::rule::Rule;
use crate::walk::source::FileOffset;
use crate::walk::trace::End;

/// Code is mapped between these addresses, on any processor.
const CODE_ADDRESSES: core::ops::Range<u64> = 1 << 12..1 << 56;

/// Where a walk starts.
#[derive(Clone, Copy)]
pub(crate) struct Start<'a> {
    pub(crate) thread: Thread<'a>,
    pub(crate) registers: &'a UserRegisters,
    /// In their place, a return address and the stack and frame pointers that go with it.
    pub(crate) from: Option<&'a [u64; 3]>,
}

impl<'a> Start<'a> {
    pub(crate) fn new(
        thread: Thread<'a>,
        registers: &'a UserRegisters,
        from: Option<&'a [u64; 3]>,
    ) -> Self {
        Self {
            thread,
            registers,
            from,
        }
    }

    #[inline(always)]
    pub(crate) fn frame(&self) -> Frame {
        let mut frame = self.registers.frame(&self.thread);

        if let Some(&[ip, sp, fp]) = self.from {
            frame.position = Position::AfterCall;
            frame.registers.forget_all();
            frame.registers.set(IP, Some(ip));
            frame.registers.set(SP, Some(sp));
            frame.registers.set(FP, Some(fp));
        }
        frame
    }
}

/// One walk's view of a process.
pub(crate) struct LiveProcess<'a, R, const ATOMIC: bool> {
    pub(crate) known: Known<'a, ATOMIC>,
    pub(crate) rules: &'a mut R,
    pub(crate) recent: Option<&'a mut RecentRules>,
    /// The salt that the address space had as the walk began.
    pub(crate) salt: u64,
    /// For glances.
    pub(crate) code: &'a mut code::Buffer,
    pub(crate) start: Start<'a>,
}

impl<R: Rules<ATOMIC>, const ATOMIC: bool> LiveProcess<'_, R, ATOMIC> {
    /// The executable mapping that holds `address`.
    pub(super) fn mapping(&mut self, address: Address) -> Result<Option<&Mapping>, End> {
        if self.known.space.hinted(address).is_none() {
            self.turn_to(address)?;
        }
        Ok(self.known.space.hinted(address))
    }

    #[inline(never)]
    fn turn_to(&mut self, address: Address) -> Result<(), End> {
        // With its budget used up, a walk still goes on through the mappings that it knows.
        let _ = self.known.budget.spend(Cost::OTHER_MAPPING);

        match self.known.space.turn_to(address) {
            true => Ok(()),
            false => self.rules.add_mapping(&mut self.known, address),
        }
    }

    /// The code around `ip`, where that cannot be read in place or may hold breakpoints there.
    #[inline(never)]
    fn fetch_around(&mut self, ip: Address, position: Position) -> Option<Around> {
        let known = &mut self.known;
        let placement = &known.space.find(ip.instruction(position))?.placement;
        let offset = FileOffset(ip.0.wrapping_sub(placement.start));

        match placement.kind {
            Kind::File if !ATOMIC => self.rules.file_around(known, ip, position),
            Kind::File | Kind::Generated => {
                Around::read(&mut known.memory.code(placement, &mut known.budget), offset).ok()
            }
            Kind::UprobeSlots | Kind::UprobeTrampoline => None,
        }
    }

    /// Pays for running the expressions of one row, and limits those of an atomic walk.
    fn pay_for_expressions(&mut self) -> Result<(), End> {
        if ATOMIC {
            self.known.evaluator.limit_steps(EXPRESSION_STEPS);
        }
        self.known.budget.spend(Cost::EXPRESSIONS)
    }
}

impl<R, const ATOMIC: bool> Memory for LiveProcess<'_, R, ATOMIC> {
    #[inline(always)]
    fn read(&mut self, address: Address, size: WordSize) -> Result<u64, End> {
        self.known
            .memory
            .word(address, size, &mut self.known.budget)
    }
}

impl<R: Rules<ATOMIC>, const ATOMIC: bool> Process for LiveProcess<'_, R, ATOMIC> {
    fn first_frame(&self) -> Frame {
        self.start.frame()
    }

    fn fast_path(&mut self) -> Option<(Recent<'_>, impl Ready)> {
        let (rules, salt) = (self.recent.as_deref_mut()?, self.salt);

        Some((Recent { rules, salt }, &mut self.known))
    }

    #[inline(always)]
    fn look_up(&mut self, ip: Address, position: Position, is_absent: bool) -> Result<Code, End> {
        self.known.evaluator.offset = match self.mapping(ip.instruction(position))? {
            Some(it) if it.placement.kind == Kind::File => FileOffset(it.placement.offset_of(ip.0)),
            Some(_) => return Ok(Code::Generated),
            None => return Ok(Code::None),
        };

        Ok(
            match (!is_absent)
                .then(|| self.known.search_table(ip, position))
                .flatten()
            {
                Some(rule) => Code::Compiled(rule),
                None => match self.rules.compile(&mut self.known, ip, position)? {
                    PackedRule::NONE => Code::None,
                    rule => Code::Compiled(rule),
                },
            },
        )
    }

    #[inline(never)]
    fn unpack(&mut self, packed: PackedRule, rule: &mut Rule) -> Result<(), End> {
        self.known.budget.spend(Cost::SLOW_FRAME)?;
        if self.known.evaluator.has_expressions(packed) {
            self.pay_for_expressions()?;
        }
        (self.known.evaluator.rule(packed)).map(|it| *rule = it)
    }

    fn evaluate(&mut self, ip: Address, registers: &mut Registers) -> Result<bool, End> {
        self.pay_for_expressions()?;
        let known = &mut self.known;

        // Expressions are the deepest calls of a walk, so they must not have to look mappings up.
        if let Some(sp) = registers.get(SP) {
            let _ = known
                .memory
                .word(Address(sp), known.word, &mut known.budget);
        }
        known.evaluator.evaluate(
            ip.0,
            registers,
            &mut BudgetedMemory(&mut known.memory, &mut known.budget),
        )
    }

    fn is_code(&mut self, address: Address, is_thorough: bool) -> bool {
        let known = &mut self.known;

        if !CODE_ADDRESSES.contains(&address.0) || known.memory.is_nearby(address) {
            return false;
        }
        let _ = known.budget.spend(Cost::OTHER_MAPPING);
        known.space.get(address).is_some()
            || (is_thorough
                && (known.budget.spend(Cost::MAPPING).is_err()
                    || mm::may_be_code(known.memory.mm, address.0)))
    }

    fn is_generated(&mut self, address: Address) -> bool {
        (self.known.space.get(address)).is_some_and(|it| it.placement.kind == Kind::Generated)
    }

    #[inline(always)]
    fn code_around(
        &mut self,
        ip: Address,
        position: Position,
        is_thorough: bool,
    ) -> Option<Around> {
        if self.rules.spare(&self.known.budget) == 0 {
            return None;
        }
        self.known.budget.spend(Cost::AROUND).ok()?;
        let known = &mut self.known;
        let placement = &known.space.find(ip.instruction(position))?.placement;

        match (!known.is_probed || placement.kind == Kind::Generated)
            .then(|| known.memory.code_around(placement, ip))
            .flatten()
        {
            None if is_thorough => self.fetch_around(ip, position),
            None => known.budget.spend(Cost::FAULTS).ok().and(None),
            around => around,
        }
    }

    #[inline(always)]
    fn glance(
        &mut self,
        ip: Address,
        position: Position,
        glance: &mut Glance,
    ) -> Option<PackedRule> {
        let allowed = (glance.work_left).min(self.rules.spare(&self.known.budget) / Cost::DECODE.0);
        let known = &mut self.known;
        let placement = &known.space.find(ip.instruction(position))?.placement;
        let offset = FileOffset(ip.0.wrapping_sub(placement.start));

        (glance.work_left, glance.is_last_resort) = (allowed, ATOMIC);
        let source = &mut known.memory.code(placement, &mut known.budget);
        let rule = code::glance(glance, (source, self.code), (offset, position), known.word);

        let _ = (known.budget).spend(Cost::DECODE.times(allowed.saturating_sub(glance.work_left)));
        known.reach = glance.reach;
        rule.ok()?
    }

    #[inline(always)]
    fn analyse(&mut self, ip: Address, position: Position) -> Result<PackedRule, End> {
        let known = &mut self.known;
        let mapping = known
            .space
            .find(ip.instruction(position))
            .ok_or(End::NoRule)?;

        if mapping.placement.kind != Kind::File {
            return self.rules.analyse(known, ip, position);
        }
        match known.search_table(ip, position) {
            Some(PackedRule::FRAMED) | None => self.rules.compile(known, ip, position),
            Some(finer) => Ok(finer),
        }
    }

    fn reach(&self) -> i32 {
        self.known.reach
    }

    fn is_probed(&self) -> bool {
        self.known.is_probed
    }

    fn undo_probes(&mut self, frame: &mut Frame) -> Result<(), End> {
        self.undo_uprobes(frame)
    }

    fn initial_sp(&self) -> Option<Address> {
        Some(mm::initial_sp(self.known.memory.mm))
    }
}

/// The process's memory, while the rest of it is in use.
struct BudgetedMemory<'a, 'b, const ATOMIC: bool>(
    &'a mut UserMemory<'b, ATOMIC>,
    &'a mut Budget<'b>,
);

impl<const ATOMIC: bool> Memory for BudgetedMemory<'_, '_, ATOMIC> {
    fn read(&mut self, address: Address, size: WordSize) -> Result<u64, End> {
        match ATOMIC {
            true => self.0.near_word(address, size).ok_or(End::Unreadable),
            false => self.0.word(address, size, self.1),
        }
    }
}
