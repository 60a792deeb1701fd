// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Runs DWARF expressions, with a frame's registers or on formulas that stand for them.

use crate::walk::arch;
use crate::walk::arch::Register;
use crate::walk::machine::WordSize;
use crate::walk::nospec;
use crate::walk::tables::eh_frame::value::{Value, AND, EQ, MUL, NE, OR, PLUS, SHL, XOR};
use crate::walk::tables::reader::Input;
use crate::walk::trace::End;

/// How long an expression may be, in bytes.
pub(super) const MAX_LEN: u64 = 256;
/// How many operations one may run. It can loop.
const MAX_STEPS: usize = 256;
/// How many values it may hold at once.
const MAX_DEPTH: usize = 16;

const ADDR: u8 = 0x03;
const DEREF: u8 = 0x06;
const CONST1U: u8 = 0x08;
const CONST8S: u8 = 0x0f;
const CONSTU: u8 = 0x10;
const CONSTS: u8 = 0x11;
const DUP: u8 = 0x12;
const DROP: u8 = 0x13;
const OVER: u8 = 0x14;
const PICK: u8 = 0x15;
const SWAP: u8 = 0x16;
const ROT: u8 = 0x17;
const ABS: u8 = 0x19;
const NEG: u8 = 0x1f;
const NOT: u8 = 0x20;
const PLUS_UCONST: u8 = 0x23;
const BRA: u8 = 0x28;
const SKIP: u8 = 0x2f;
const LIT0: u8 = 0x30;
const REG0: u8 = 0x50;
const BREG0: u8 = 0x70;
const REGX: u8 = 0x90;
const BREGX: u8 = 0x92;
const DEREF_SIZE: u8 = 0x94;
const NOP: u8 = 0x96;

/// What an expression can ask about.
pub(super) trait Context {
    fn word(&self) -> WordSize;

    fn register(&self, register: Register) -> Result<Value, End>;

    /// Where an address of the file is loaded.
    fn linked(&self, address: u64) -> Value;

    /// Loads `size` bytes, from 1 to 8.
    fn load(&mut self, address: Value, size: u8) -> Result<Value, End>;
}

/// An expression's operands.
pub(super) struct Operands {
    values: [Value; MAX_DEPTH],
    depth: usize,
    /// How many more operations may run, in all expressions together.
    pub(super) steps_left: usize,
}

impl Operands {
    pub(super) const fn new() -> Self {
        Self {
            values: [Value::Number(0); MAX_DEPTH],
            depth: 0,
            steps_left: usize::MAX,
        }
    }

    fn push(&mut self, value: Value) -> Result<(), End> {
        *nospec::get_mut(&mut self.values, self.depth).ok_or(End::BadTable)? = value;
        self.depth = self.depth.wrapping_add(1);
        Ok(())
    }

    fn pick(&self, below_top: u8) -> Result<Value, End> {
        let place = self.depth.wrapping_sub(below_top.into()).wrapping_sub(1);

        nospec::get(&self.values, place)
            .copied()
            .ok_or(End::BadTable)
    }

    fn pop(&mut self) -> Result<Value, End> {
        let top = self.pick(0)?;

        self.depth = self.depth.wrapping_sub(1);
        Ok(top)
    }

    /// Runs the expression that `bytes` start with. That of a register starts with `cfa` pushed.
    #[inline(never)]
    pub(super) fn evaluate(
        &mut self,
        mut bytes: &[u8],
        cfa: Option<Value>,
        context: &mut dyn Context,
    ) -> Result<Value, End> {
        let len = bytes.uleb128()?;
        let code = nospec::head(bytes, len as usize);
        let mut rest = code;

        if len > MAX_LEN {
            return Err(End::BadTable);
        }
        self.depth = 0;
        if let Some(cfa) = cfa {
            self.push(cfa)?;
        }

        for _ in 0..=MAX_STEPS {
            if rest.is_empty() {
                return self.pop();
            }
            self.steps_left = self.steps_left.checked_sub(1).ok_or(End::Budget)?;
            self.step(code, &mut rest, context)?;
        }
        Err(End::BadTable)
    }

    /// Runs the operation that `reader`, which is the rest of `code`, starts with.
    fn step<'a>(
        &mut self,
        code: &'a [u8],
        reader: &mut &'a [u8],
        context: &mut dyn Context,
    ) -> Result<(), End> {
        let word = context.word();
        let register =
            |number: u64| context.register(arch::tracked(number, word).ok_or(End::NoRule)?);
        let operation = reader.u8()?;

        let result = match operation {
            LIT0..REG0 => Value::Number(operation.wrapping_sub(LIT0).into()),
            CONST1U..=CONST8S => {
                let size = 1 << ((operation >> 1) & 3);
                Value::Number(match operation & 1 {
                    0 => reader.unsigned(size)?,
                    _ => reader.signed(size)? as u64,
                })
            }
            CONSTU => Value::Number(reader.uleb128()?),
            CONSTS => Value::Number(reader.sleb128()? as u64),
            ADDR => context.linked(reader.unsigned(word as u8)?),

            REG0..BREG0 => register(operation.wrapping_sub(REG0).into())?,
            REGX => register(reader.uleb128()?)?,
            BREG0..REGX => {
                register(operation.wrapping_sub(BREG0).into())?.plus(reader.sleb128()? as u64)?
            }
            BREGX => register(reader.uleb128()?)?.plus(reader.sleb128()? as u64)?,
            DEREF => context.load(self.pop()?, word as u8)?,
            DEREF_SIZE => match reader.u8()? {
                size @ 1..=8 => context.load(self.pop()?, size)?,
                _ => return Err(End::BadTable),
            },

            ABS => Value::Number((self.pop()?.number()? as i64).unsigned_abs()),
            NEG => Value::Number(self.pop()?.number()?.wrapping_neg()),
            NOT => Value::Number(!self.pop()?.number()?),
            PLUS_UCONST => self.pop()?.plus(reader.uleb128()?)?,
            AND..=MUL | OR | PLUS | SHL..=XOR | EQ..=NE => {
                let right = self.pop()?;
                self.pop()?.combine(operation, right)?
            }

            DUP => self.pick(0)?,
            OVER => self.pick(1)?,
            PICK => self.pick(reader.u8()?)?,
            DROP => return self.pop().map(drop),
            SWAP | ROT => {
                let top = nospec::head_mut(&mut self.values, self.depth);
                match (operation, top) {
                    (SWAP, [.., a, b]) => (*a, *b) = (*b, *a),
                    (ROT, [.., a, b, c]) => (*a, *b, *c) = (*c, *a, *b),
                    _ => return Err(End::BadTable),
                }
                return Ok(());
            }

            SKIP | BRA => {
                let distance = reader.signed(2)?;
                if operation == SKIP || self.pop()?.number()? != 0 {
                    let at = code.len().wrapping_sub(reader.len());
                    let to = at.wrapping_add_signed(distance as isize);

                    *reader = code
                        .get(to..)
                        .and(Some(nospec::tail(code, to)))
                        .ok_or(End::BadTable)?;
                }
                return Ok(());
            }
            NOP => return Ok(()),
            _ => return Err(End::BadTable),
        };

        self.push(result)
    }
}
