// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reads code one instruction at a time, and counts the work.

use crate::walk::code::arm64::decode::{decode, decode_inlined, Effect, LEN};
use crate::walk::code::around::Around;
use crate::walk::code::window::{Buffer, CodeWindow};
use crate::walk::source::Source;
use crate::walk::trace::End;

/// The most work of one search, in instructions.
pub(super) const MAX_WORK: usize = 1 << 12;
/// What one read of the source counts as, in instructions.
const WORK_A_READ: usize = 4;
/// How many instructions [`CodeReader::words_before`] yields.
const FEW: usize = 6;

pub(super) struct CodeReader<'a> {
    window: CodeWindow<'a>,
    instructions: usize,
}

impl<'a> CodeReader<'a> {
    pub(super) fn new(source: &'a mut dyn Source, buffer: &'a mut Buffer) -> Self {
        Self {
            window: CodeWindow::new(source, buffer),
            instructions: 0,
        }
    }

    /// The work done so far, in instructions.
    pub(super) fn work(&self) -> usize {
        (self.instructions).wrapping_add(self.window.reads.wrapping_mul(WORK_A_READ))
    }

    /// The instruction at `at`. Where there is no code it is zero, which is a trap.
    pub(super) fn word(&mut self, at: u64) -> Result<u32, End> {
        self.instructions = self.instructions.wrapping_add(1);

        Ok((self.window.at(at)?.first_chunk()).map_or(0, |it| u32::from_le_bytes(*it)))
    }

    pub(super) fn effect(&mut self, at: u64) -> Result<Effect, End> {
        self.word(at).map(decode)
    }

    /// The effect of the next instruction that [`Effect::matters`]. `at` is moved past it.
    ///
    /// With `limit` work done, it is that of any instruction.
    #[inline(never)]
    pub(super) fn skip(&mut self, at: &mut u64, watched: u64, limit: usize) -> Result<Effect, End> {
        let (mut next, most) = (*at, limit.saturating_sub(self.work()));
        let last = next.wrapping_add((most as u64).wrapping_mul(LEN));

        loop {
            let word =
                (self.window.at(next)?.first_chunk()).map_or(0, |it| u32::from_le_bytes(*it));

            next = next.wrapping_add(LEN);
            if decode_inlined(word).matters(watched) || next.wrapping_sub(last) as i64 >= 0 {
                let count = next.wrapping_sub(core::mem::replace(at, next)) / LEN;

                self.instructions = self.instructions.wrapping_add(count as usize);
                return Ok(decode(word));
            }
        }
    }

    /// The code on both sides of `at`.
    pub(super) fn around(&mut self, at: u64) -> Result<Around, End> {
        self.window.around(at)
    }

    /// The instructions from `at` on.
    pub(super) fn words<const N: usize>(&mut self, mut at: u64) -> Result<[u32; N], End> {
        let mut words = [0; N];

        for word in &mut words {
            (*word, at) = (self.word(at)?, at.wrapping_add(LEN));
        }
        Ok(words)
    }

    /// The few instructions that end at `at`.
    #[inline(always)]
    pub(super) fn words_before(&mut self, at: u64) -> Result<[u32; FEW], End> {
        self.words(at.wrapping_sub(const { FEW as u64 * LEN }))
    }
}
