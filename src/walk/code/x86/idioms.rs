// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Sequences of instructions that C libraries and compilers are known to emit.

use core::ops::Range;

use crate::walk::code::window::{CodeWindow, EMPTY};
use crate::walk::code::x86::effect::{Effect, BP};
use crate::walk::code::x86::reader::CodeReader;
use crate::walk::machine::WordSize;
use crate::walk::source::{FileOffset, Source};
use crate::walk::trace::End;

/// No entry code starts an instruction this far from its first.
pub const MAX_ENTRY_CODE: u64 = 128;

/// The `clone` or `clone3` system call, as glibc makes it, whose parent can be at `offset`.
///
/// That is `syscall`, a test of its result, jumps for an error and for the child, and `ret`.
#[inline(never)]
pub fn clone_call(source: &mut dyn Source, offset: FileOffset) -> Result<Option<FileOffset>, End> {
    /// The length of `mov $NUMBER, %eax`.
    const MOV: u64 = 5;
    /// From the system call to the `ret`, with both jumps in their long form.
    const FARTHEST: u64 = 17;

    let mut buffer = EMPTY;
    let mut code = CodeWindow::new(source, &mut buffer);

    for call in offset.0.saturating_sub(FARTHEST).max(MOV)..=offset.0 {
        let mut rest = match code.at(call.wrapping_sub(MOV))? {
            [0xb8, 0x38, 0, 0, 0, rest @ ..] | [0xb8, 0xb3, 1, 0, 0, rest @ ..] => rest.as_slice(),
            _ => continue,
        };
        let len = rest.len();

        rest = match rest {
            [0x0f, 0x05, 0x48, 0x85, 0xc0, rest @ ..] | [0x0f, 0x05, 0x85, 0xc0, rest @ ..] => rest,
            _ => continue,
        };
        while let [0x70..=0x7f, _, next @ ..] | [0x0f, 0x80..=0x8f, _, _, _, _, next @ ..] = rest {
            rest = next;
        }

        let ret = call.wrapping_add(len.wrapping_sub(rest.len()) as u64);
        if matches!(rest, [0xc3, ..]) && offset.0 <= ret {
            return Ok(Some(FileOffset(call)));
        }
    }
    Ok(None)
}

/// The code that a process starts with, given the file's `entry` point. It may be empty.
///
/// A library's entry point can be any function. Real entry code is short and straight, and makes a
/// call. It starts by clearing the frame pointer, or ends in a trap or in the dynamic loader's jump
/// to the program.
#[inline(never)]
pub fn entry_code(
    source: &mut dyn Source,
    FileOffset(entry): FileOffset,
    word: WordSize,
) -> Result<Range<u64>, End> {
    let mut buffer = EMPTY;
    let mut code = CodeReader::new(source, &mut buffer, word);
    let clears_fp = matches!(
        code.bytes(entry)?,
        [0x31, 0xed, ..] | [0x48, 0x31, 0xed, ..]
    );
    let (mut at, mut after_call) = (entry, None);

    while at.wrapping_sub(entry) < MAX_ENTRY_CODE {
        match code.next(&mut at)? {
            Effect::Call => after_call = after_call.or(Some(at)),
            Effect::Trap | Effect::JumpAnywhere if after_call.is_some() => return Ok(entry..at),
            Effect::Branch(_) => break,
            Effect::PushFp if after_call.is_none() => break,
            effect if effect.ends_block() => break,
            _ => {}
        }
    }
    Ok(entry..after_call.filter(|_| clears_fp).unwrap_or(entry))
}

/// Whether the code at `offset` is about to return, with the frame pointer as it is.
pub(super) fn returns_without_frame(
    source: &mut dyn Source,
    FileOffset(mut at): FileOffset,
    word: WordSize,
) -> Result<bool, End> {
    const MAX_INSTRUCTIONS: usize = 16;

    let mut buffer = EMPTY;
    let mut code = CodeReader::new(source, &mut buffer, word);

    for _ in 0..MAX_INSTRUCTIONS {
        match code.next(&mut at)? {
            Effect::Return => return Ok(true),
            Effect::SetSp(BP, _) => break,
            Effect::None | Effect::MoveSp(0..) | Effect::SetSp(..) => {}
            _ => break,
        }
    }
    Ok(false)
}
