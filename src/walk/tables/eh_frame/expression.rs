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
    fn load(&mut self, address: &Value, size: u8) -> Result<Value, End>;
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

    fn pick(&self, below_top: u8) -> Result<&Value, End> {
        let place = self.depth.wrapping_sub(below_top.into()).wrapping_sub(1);

        nospec::get(&self.values, place).ok_or(End::BadTable)
    }

    fn pop(&mut self) -> Result<&Value, End> {
        self.depth = self.depth.checked_sub(1).ok_or(End::BadTable)?;
        nospec::get(&self.values, self.depth).ok_or(End::BadTable)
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
                return self.pop().copied();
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
        let operation = reader.u8()?;
        let number = |number| Ok(Value::Number(number));

        // Each arm gives its result to one variable, which keeps the frame small.
        let result = match operation {
            LIT0..REG0 => number(operation.wrapping_sub(LIT0).into()),
            CONST1U..=CONST8S => {
                let size = 1 << ((operation >> 1) & 3);
                number(match operation & 1 {
                    0 => reader.unsigned(size)?,
                    _ => reader.signed(size)? as u64,
                })
            }
            CONSTU | CONSTS => number(reader.leb128(operation == CONSTS)?),
            ADDR => Ok(context.linked(reader.unsigned(word as u8)?)),

            REG0..=REGX | BREGX => {
                let register = match operation {
                    REGX | BREGX => reader.uleb128()?,
                    _ => u64::from(operation.wrapping_sub(REG0) % 32),
                };
                let has_offset = matches!(operation, BREG0..REGX | BREGX);
                let value = context.register(arch::tracked(register, word).ok_or(End::NoRule)?)?;

                value.plus(if has_offset { reader.leb128(true)? } else { 0 })
            }
            DEREF | DEREF_SIZE => match if operation == DEREF {
                word as u8
            } else {
                reader.u8()?
            } {
                size @ 1..=8 => context.load(self.pop()?, size),
                _ => return Err(End::BadTable),
            },

            ABS => number((self.pop()?.number()? as i64).unsigned_abs()),
            NEG => number(self.pop()?.number()?.wrapping_neg()),
            NOT => number(!self.pop()?.number()?),
            PLUS_UCONST => self.pop()?.plus(reader.uleb128()?),
            AND..=MUL | OR | PLUS | SHL..=XOR | EQ..=NE => {
                let right = *self.pop()?;
                self.pop()?.combine(operation, &right)
            }

            DUP => self.pick(0).copied(),
            OVER => self.pick(1).copied(),
            PICK => self.pick(reader.u8()?).copied(),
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

        self.push(result?)
    }
}
