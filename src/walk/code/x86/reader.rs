// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads code one instruction at a time, and counts the work.

use crate::walk::code::around::Around;
use crate::walk::code::window::{Buffer, CodeWindow, VIEW};
use crate::walk::code::x86::decode::decode;
use crate::walk::code::x86::effect::Effect;
use crate::walk::code::x86::opcodes::Matters;
use crate::walk::machine::WordSize;
use crate::walk::source::Source;
use crate::walk::trace::End;

/// The most work of any search. The unit is decoding one instruction.
pub(super) const MAX_WORK: usize = 1 << 12;
/// The work of one read of the source.
const WORK_A_READ: usize = 2;

/// Which instructions without an effect [`CodeReader::skip`] passes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Skip {
    Nothing,
    /// All but those that are an [`Effect::UseFp`].
    UntilFpIsUsed,
    All,
}

pub(super) struct CodeReader<'a> {
    window: CodeWindow<'a>,
    pub(super) word: WordSize,
    decoded: usize,
    /// With so much work done, [`CodeReader::skip`] returns even if it has found no effect.
    pub(super) limit: usize,
    /// The most work of one search ahead.
    pub(super) most: usize,
}

impl<'a> CodeReader<'a> {
    pub(super) fn new(source: &'a mut dyn Source, buffer: &'a mut Buffer, word: WordSize) -> Self {
        Self {
            window: CodeWindow::new(source, buffer),
            word,
            decoded: 0,
            limit: 0,
            most: MAX_WORK,
        }
    }

    /// The work done so far.
    pub(super) fn work(&self) -> usize {
        (self.decoded).wrapping_add(self.window.reads.wrapping_mul(WORK_A_READ))
    }

    /// Whether the source has code at `offset`.
    pub(super) fn contains(&self, offset: u64) -> bool {
        offset < self.window.source.size()
    }

    /// The bytes from `offset` on.
    pub(super) fn bytes(&mut self, offset: u64) -> Result<&[u8; VIEW], End> {
        self.window.at(offset)
    }

    /// The bytes on both sides of `offset`.
    pub(super) fn around(&mut self, offset: u64) -> Result<Around, End> {
        self.window.around(offset)
    }

    /// The effect of the instruction at `at`, which is moved past it. What is no code is a trap.
    pub(super) fn next(&mut self, at: &mut u64) -> Result<Effect, End> {
        self.skip(at, Skip::Nothing)
    }

    /// As [`CodeReader::next`], after skipping instructions that have no effect.
    #[inline(never)]
    pub(super) fn skip(&mut self, at: &mut u64, skip: Skip) -> Result<Effect, End> {
        let (mut start, word) = (*at, self.word);
        let limit = match skip {
            Skip::Nothing => 0,
            _ => self
                .limit
                .saturating_sub(self.window.reads.wrapping_mul(WORK_A_READ)),
        };

        loop {
            self.decoded = self.decoded.wrapping_add(1);
            let bytes = self.window.at(start)?;
            let Some(instruction) = decode(bytes, word) else {
                *at = start.wrapping_add(1);
                return Ok(Effect::Trap);
            };
            let end = start.wrapping_add(instruction.len as u64);
            let effect = match instruction.matters {
                _ if skip == Skip::UntilFpIsUsed && instruction.reaches_below_fp(bytes) => {
                    Effect::UseFp
                }
                Matters::Never if self.decoded < limit => {
                    start = end;
                    continue;
                }
                _ => instruction.effect(bytes, word),
            };

            *at = end;
            match (effect, word) {
                (Effect::JumpThroughSlot(_) | Effect::Trap, _) | (_, WordSize::Four) => {
                    return self.in_context(effect, start, at)
                }
                (Effect::None, _) if self.decoded < limit => start = end,
                _ => return Ok(effect),
            }
        }
    }

    /// Corrects the effect of the instruction from `start` to `end` by the code next to it.
    #[inline(never)]
    fn in_context(&mut self, effect: Effect, start: u64, end: &mut u64) -> Result<Effect, End> {
        let word = self.word;

        Ok(match (effect, self.bytes(start)?) {
            // Zeros or `int3` fill the room around code. Of a long run, two stay for the next call.
            (Effect::Trap, bytes @ ([filler @ 0, 0, ..] | [filler @ 0xcc, 0xcc, ..])) => {
                let run = bytes.iter().position(|byte| byte != filler);

                *end = start.wrapping_add(run.unwrap_or(VIEW - 2) as u64);
                effect
            }
            // The 32-bit vDSO passes the stack pointer to `sysenter` in the frame pointer.
            (Effect::SetFp(_), [_, _, 0x0f, 0x34, ..]) => Effect::None,
            (Effect::Call, &[0xe8, a, b, c, d, ..]) => {
                // `mov (%esp), %REGISTER; ret` tells 32-bit code its own address, and always returns.
                match self
                    .bytes(end.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))?
                {
                    [0x8b, operands, 0x24, 0xc3, ..] if operands & 0xc7 == 4 => Effect::None,
                    _ => effect,
                }
            }
            // The lazy resolver gets two words, the last of which the PLT has pushed from a slot.
            (Effect::JumpThroughSlot(_), _) => match self.bytes(start.wrapping_sub(6))? {
                [0xff, 0x35 | 0xb3, ..] => Effect::JumpThroughSlot((word as i32).wrapping_mul(2)),
                _ => effect,
            },
            _ => effect,
        })
    }
}
