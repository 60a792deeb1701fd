// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The two uses of a DWARF row: it is turned into a rule, or run against a frame.

use core::cell::Cell;

use crate::walk::arch::{Register, CALLEE_SAVED, FP, IP, REGISTER_COUNT, SP};
use crate::walk::long::LongRule;
use crate::walk::machine::{Address, Memory, Registers, WordSize};
use crate::walk::rule::{Action, Cfa, Row, Rule, Saved, SIGNAL_CFA};
use crate::walk::source::FileOffset;
use crate::walk::tables::eh_frame::entry::Dialect;
use crate::walk::tables::eh_frame::expression::{Context, Operands};
use crate::walk::tables::eh_frame::kept::Kept;
use crate::walk::tables::eh_frame::program::Column;
use crate::walk::tables::eh_frame::value::Value;
use crate::walk::trace::End;

/// Any frame at one address of the file: only that address is known.
struct AnyFrame<'a> {
    word: WordSize,
    address: u64,
    /// Whether an expression has asked for it.
    asked: &'a Cell<bool>,
}

impl Context for AnyFrame<'_> {
    fn word(&self) -> WordSize {
        self.word
    }

    fn register(&self, register: Register) -> Result<Value, End> {
        if register != IP {
            return Ok(Value::Formula(Cfa::at(register, 0)));
        }
        self.asked.set(true);
        Ok(Value::Linked(self.address))
    }

    fn linked(&self, address: u64) -> Value {
        Value::Linked(address)
    }

    fn load(&mut self, address: &Value, size: u8) -> Result<Value, End> {
        match *address {
            Value::Formula(sum) if size == self.word as u8 && sum.then_load.is_none() => {
                Ok(Value::Formula(Cfa {
                    then_load: Some(0),
                    ..sum
                }))
            }
            _ => Err(End::NoRule),
        }
    }
}

/// One frame of a process.
struct LiveFrame<'a> {
    word: WordSize,
    /// Its address as the file was linked.
    address: u64,
    /// Where that is loaded.
    ip: u64,
    registers: &'a Registers,
    memory: &'a mut dyn Memory,
}

impl Context for LiveFrame<'_> {
    fn word(&self) -> WordSize {
        self.word
    }

    fn register(&self, register: Register) -> Result<Value, End> {
        let value = match register {
            IP => Some(self.ip),
            _ => self.registers.get(register),
        };

        value.map(Value::Number).ok_or(End::NoRule)
    }

    fn linked(&self, address: u64) -> Value {
        Value::Number(address.wrapping_add(self.ip.wrapping_sub(self.address)))
    }

    fn load(&mut self, address: &Value, size: u8) -> Result<Value, End> {
        let word = match size {
            ..=4 => WordSize::Four,
            _ => WordSize::Eight,
        };
        let value = self.memory.read(Address(address.number()?), word)?;
        let spare = u64::BITS.wrapping_sub(u32::from(size).wrapping_mul(8));

        Ok(Value::Number(value & u64::MAX.wrapping_shr(spare)))
    }
}

/// Runs the rows that are kept in long rules.
pub(in crate::walk::tables) struct Evaluator {
    stack: Operands,
    /// Results are gathered in these two, because they are large for a kernel stack.
    folded: Row,
    caller: Registers,
}

impl Evaluator {
    pub(in crate::walk::tables) const fn new() -> Self {
        Self {
            stack: Operands::new(),
            folded: Row::OUTERMOST,
            caller: Registers::unknown(),
        }
    }

    pub(in crate::walk::tables) fn limit_steps(&mut self, steps: usize) {
        self.stack.steps_left = steps;
    }

    fn cfa(&mut self, row: &Kept<'_>, context: &mut dyn Context) -> Result<Value, End> {
        match (row.expression, row.base) {
            (Some(code), _) => self.stack.evaluate(row.code(code), None, context),
            (None, Some(base)) => context.register(base)?.plus(i64::from(row.offset) as u64),
            (None, None) => Err(End::BadTable),
        }
    }

    /// The rule that the kept row comes to for the frame whose address is at `offset`.
    pub(in crate::walk::tables) fn rule(
        &mut self,
        long: &LongRule,
        offset: FileOffset,
    ) -> Result<Rule, End> {
        self.rule_at(long, offset, &Cell::new(false))
    }

    /// As [`Evaluator::rule`], and sets `asked` if the result depends on `offset`.
    #[inline(never)]
    pub(super) fn rule_at(
        &mut self,
        long: &LongRule,
        offset: FileOffset,
        asked: &Cell<bool>,
    ) -> Result<Rule, End> {
        let row = &Kept::read(long)?;
        let mut context = AnyFrame {
            word: row.dialect.word,
            address: offset.0.wrapping_add(row.to_address),
            asked,
        };

        let action = match self.fold(row, &mut context) {
            Ok(action) => action,
            Err(End::NoRule) => Some(Action::Evaluate),
            // Damage may lie on a path that only this address takes.
            Err(End::BadTable) if asked.get() => Some(Action::Evaluate),
            Err(end) => return Err(end),
        };

        self.finish(row.dialect, action)
    }

    #[inline(never)]
    fn finish(&self, of: Dialect, action: Option<Action>) -> Result<Rule, End> {
        Ok(match action {
            Some(action) => Rule::without_row(of.method, action),
            None => Rule::new(of.method, &self.folded, of.word),
        })
    }

    /// Returns the action of a rule that has no row, or else fills `self.folded`.
    fn fold(&mut self, row: &Kept<'_>, context: &mut AnyFrame<'_>) -> Result<Option<Action>, End> {
        match row.column(row.return_column) {
            Column::Undefined => return Ok(Some(Action::Outermost)),
            Column::Same if row.return_column == IP => return Err(End::BadTable),
            _ => {}
        }
        let Value::Formula(cfa) = self.cfa(row, context)? else {
            return Err(End::NoRule);
        };
        if row.signal && (cfa, row.dialect.word) == (SIGNAL_CFA, WordSize::Eight) {
            return Ok(Some(Action::Signal));
        }
        if row.signal || !matches!(row.column(SP), Column::Same | Column::IsCfa(0)) {
            return Err(End::NoRule);
        }

        self.folded.cfa = cfa;
        self.folded.return_address = match self.saved(row, row.return_column, context)? {
            Saved::Same => Saved::InRegister(row.return_column),
            saved => saved,
        };
        self.folded.fp = self.saved(row, FP, context)?;
        for (index, &register) in CALLEE_SAVED.iter().enumerate() {
            let saved = self.saved(row, register, context)?;

            *self.folded.callee_saved.get_mut(index).ok_or(End::NoRule)? = saved;
        }
        Ok(None)
    }

    fn saved(
        &mut self,
        row: &Kept<'_>,
        register: Register,
        context: &mut AnyFrame<'_>,
    ) -> Result<Saved, End> {
        let cfa = Some(Value::FromCfa(0));

        match row.column(register) {
            Column::Same => Ok(Saved::Same),
            Column::Undefined => Ok(Saved::Unknown),
            Column::AtCfa(offset) => Ok(Saved::AtCfa(offset)),
            Column::In(other) => Ok(Saved::InRegister(other)),
            Column::At(code) => match self.stack.evaluate(row.code(code), cfa, context)? {
                Value::FromCfa(offset) => Ok(Saved::AtCfa(offset)),
                address => {
                    let (base, offset) = address.register_and_offset().ok_or(End::NoRule)?;
                    Ok(Saved::AtRegister(base, offset))
                }
            },
            Column::IsCfa(_) | Column::Is(_) => Err(End::NoRule),
        }
    }

    /// Leaves the frame whose address, `ip`, is at `offset`. Tells whether its caller was interrupted.
    ///
    /// Registers that the row does not mention keep their values, also those that the ABI lets a
    /// function change: a caller's table names one of them only where its callee does keep it.
    #[inline(never)]
    pub(in crate::walk::tables) fn evaluate(
        &mut self,
        long: &LongRule,
        (ip, offset): (u64, FileOffset),
        registers: &mut Registers,
        memory: &mut dyn Memory,
    ) -> Result<bool, End> {
        let row = &Kept::read(long)?;
        let frame = &mut LiveFrame {
            word: row.dialect.word,
            address: offset.0.wrapping_add(row.to_address),
            ip,
            registers,
            memory,
        };
        let cfa = self.cfa(row, frame)?;

        for register in (0..REGISTER_COUNT as u8).map(Register) {
            let value = match self.value(row, register, cfa, frame) {
                // An epilogue's row may name a place that is gone. That matters only if it is used.
                Err(End::NoRule | End::Unreadable)
                    if ![row.return_column, SP].contains(&register) =>
                {
                    None
                }
                value => Some(value?.number()?),
            };
            self.caller.set(register, value);
        }
        self.caller.set(IP, self.caller.get(row.return_column));
        *registers = self.caller;
        Ok(row.signal)
    }

    fn value(
        &mut self,
        row: &Kept<'_>,
        of: Register,
        cfa: Value,
        frame: &mut LiveFrame<'_>,
    ) -> Result<Value, End> {
        match row.column(of) {
            Column::Same if of == SP => Ok(cfa),
            Column::Same => frame.register(of),
            Column::Undefined => Err(End::NoRule),
            Column::In(other) => frame.register(other),
            Column::IsCfa(offset) => cfa.plus(i64::from(offset) as u64),
            Column::AtCfa(offset) => {
                frame.load(&cfa.plus(i64::from(offset) as u64)?, frame.word as u8)
            }
            Column::Is(code) => self.stack.evaluate(row.code(code), Some(cfa), frame),
            Column::At(code) => {
                let address = self.stack.evaluate(row.code(code), Some(cfa), frame)?;
                frame.load(&address, frame.word as u8)
            }
        }
    }
}
