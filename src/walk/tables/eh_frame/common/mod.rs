// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Compiles the call-frame instructions that compilers write for ordinary functions.
//!
//! Those change little, so their state is small, and each row is quick to make of it. The first other
//! instruction ends the rows.

#[cfg(any(target_arch = "aarch64", CONFIG_ARM64))]
mod arm64;
#[cfg(not(any(target_arch = "aarch64", CONFIG_ARM64)))]
mod x86;

use crate::walk::arch::LINK;
use crate::walk::nospec;
use crate::walk::rows::{PackedRow, Rows};
use crate::walk::tables::eh_frame::entry::Fde;
use crate::walk::tables::eh_frame::opcodes::*;
use crate::walk::tables::eh_frame::program::MAX_REMEMBERED;
use crate::walk::tables::reader::Reader;
use crate::walk::trace::End;

#[cfg(any(target_arch = "aarch64", CONFIG_ARM64))]
use arm64 as own;
#[cfg(not(any(target_arch = "aarch64", CONFIG_ARM64)))]
use x86 as own;

pub(super) use own::{initial, State};

/// No instruction that is known here is longer.
const LONGEST: usize = 7;

/// The state of one function's instructions.
pub(super) struct Scratch {
    /// Where the current row starts.
    location: u64,
    state: State,
    remembered: [State; MAX_REMEMBERED],
    depth: usize,
    packer: own::Packer,
}

impl Scratch {
    pub(super) const fn new() -> Self {
        Self {
            location: 0,
            state: own::UNUSED,
            remembered: [own::UNUSED; MAX_REMEMBERED],
            depth: 0,
            packer: own::Packer::new(),
        }
    }

    /// Adds the rows of `fde`, which start as `initial`. False if they stop short of the wanted byte.
    #[inline(always)]
    pub(super) fn compile(
        &mut self,
        reader: &mut Reader<'_>,
        initial: State,
        fde: &Fde,
        rows: &mut Rows,
    ) -> Result<bool, End> {
        let (mut position, end) = (fde.instructions.start, fde.instructions.end);

        // An entry is too short to advance from here past the highest address.
        if fde.code.start > u64::MAX / 2 || position > end {
            return Ok(false);
        }
        (self.location, self.state, self.depth) = (fde.code.start, initial, 0);
        // Each round passes an instruction, or makes room for one.
        while position < end {
            let left = end.wrapping_sub(position) as usize;

            reader.seek(position);
            let bytes = reader.peek(left.min(LONGEST), left)?;
            let done = bytes.len().wrapping_sub(self.run(bytes, rows));

            position = position.wrapping_add(done as u64);
            if done == 0 {
                let has_wanted = rows.end_at(self.location).is_break();

                if has_wanted || !rows.room().is_empty() {
                    return Ok(has_wanted);
                }
                rows.clear();
            }
        }
        let Some(rule) = self.packer.pack(&self.state) else {
            return Ok(rows.end_at(self.location).is_break());
        };
        let _ = rows.push(self.location, rule);
        Ok(true)
    }

    /// Runs instructions until one is unknown or cut off, or `rows` is full. Returns how many bytes
    /// are left.
    #[inline(never)]
    fn run(&mut self, mut bytes: &[u8], rows: &mut Rows) -> usize {
        let (mut location, mut state) = (self.location, self.state);
        let mut room = rows.room().iter_mut();
        let free = room.len();

        // Each round takes at least one byte.
        while let [operation, ref rest @ ..] = *bytes {
            let (step, rest) = if (ADVANCE_LOC..OFFSET).contains(&operation) {
                ((operation & 0x3f).into(), rest)
            } else if let Some(rest) = self.change(operation, rest, &mut state) {
                bytes = rest;
                continue;
            } else {
                match (operation, rest) {
                    (ADVANCE_LOC1, &[a, ref rest @ ..]) => (a.into(), rest),
                    (ADVANCE_LOC2, &[a, b, ref rest @ ..]) => {
                        (u16::from_le_bytes([a, b]).into(), rest)
                    }
                    (ADVANCE_LOC4, &[a, b, c, d, ref rest @ ..]) => {
                        (u32::from_le_bytes([a, b, c, d]), rest)
                    }
                    _ => break,
                }
            };

            let next = location.wrapping_add(own::code_len(&state, step));

            if next != location {
                let Some(rule) = self.packer.pack(&state) else {
                    break;
                };
                let Some(row) = room.next() else {
                    break;
                };
                *row = PackedRow {
                    start: location,
                    rule,
                };
                location = next;
            }
            bytes = rest;
            #[cfg(not(any(target_arch = "aarch64", CONFIG_ARM64)))]
            {
                bytes = own::pops(bytes, &mut location, &mut state, &mut room);
            }
        }
        let added = free.wrapping_sub(room.len());

        rows.took(added);
        (self.location, self.state) = (location, state);
        bytes.len()
    }

    /// Runs an instruction that changes `state`, and returns the bytes after it. If it is unknown or
    /// cut off, nothing changes.
    #[inline(always)]
    fn change<'a>(
        &mut self,
        operation: u8,
        mut rest: &'a [u8],
        state: &mut State,
    ) -> Option<&'a [u8]> {
        let mut number = || {
            let value;
            (value, rest) = uleb128(rest)?;
            Some(value)
        };

        match operation {
            RESTORE.. => own::save(state, operation & 0x3f, None)?,
            OFFSET.. => own::save(state, operation & 0x3f, Some(number()?))?,
            DEF_CFA_OFFSET => own::set_offset(state, number()?)?,
            REMEMBER_STATE => {
                *nospec::get_mut(&mut self.remembered, self.depth)? = *state;
                self.depth = self.depth.wrapping_add(1);
            }
            RESTORE_STATE => {
                *state = *nospec::get(&self.remembered, self.depth.wrapping_sub(1))?;
                self.depth = self.depth.wrapping_sub(1);
            }
            DEF_CFA_REGISTER => own::set_base(state, number()?.try_into().ok()?)?,
            DEF_CFA => {
                let mut new = *state;

                own::set_base(&mut new, number()?.try_into().ok()?)?;
                own::set_offset(&mut new, number()?)?;
                *state = new;
            }
            NOP => {}
            GNU_ARGS_SIZE => drop(number()?),
            // arm64 needs these for the registers of SIMD, and for signed return addresses.
            RESTORE_EXTENDED if LINK.is_some() => {
                own::save(state, number()?.try_into().ok()?, None)?
            }
            OFFSET_EXTENDED if LINK.is_some() => {
                own::save(state, number()?.try_into().ok()?, Some(number()?))?
            }
            AARCH64_NEGATE_RA_STATE | AARCH64_NEGATE_RA_STATE_WITH_PC if LINK.is_some() => {}
            _ => return None,
        }
        Some(rest)
    }
}

/// Takes a number of up to three bytes.
fn uleb128(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let bits = |byte: u8, shift: u32| u32::from(byte & 0x7f).wrapping_shl(shift);

    match *bytes {
        [a @ ..0x80, ref rest @ ..] => Some((a.into(), rest)),
        [a, b @ ..0x80, ref rest @ ..] => Some((bits(a, 0) | bits(b, 7), rest)),
        [a, b, c @ ..0x80, ref rest @ ..] => Some((bits(a, 0) | bits(b, 7) | bits(c, 14), rest)),
        _ => None,
    }
}
