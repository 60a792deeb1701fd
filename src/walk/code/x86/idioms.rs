// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Sequences of instructions that C libraries and compilers are known to emit.

use crate::walk::code::window::CodeWindow;
use crate::walk::code::x86::decode::decode;
use crate::walk::code::x86::effect::Effect;
use crate::walk::machine::WordSize;
use crate::walk::source::{FileOffset, Source};
use crate::walk::trace::End;

/// The `clone` or `clone3` system call, as glibc makes it, whose parent can be at `offset`.
///
/// That is `syscall`, a test of its result, jumps for an error and for the child, and `ret`.
pub fn clone_call(source: &mut dyn Source, offset: FileOffset) -> Result<Option<FileOffset>, End> {
    /// The length of `mov $NUMBER, %eax`.
    const MOV: u64 = 5;
    /// From the system call to the `ret`, with both jumps in their long form.
    const FARTHEST: u64 = 17;

    let mut code = CodeWindow::new(source);

    for call in offset.0.saturating_sub(FARTHEST).max(MOV)..=offset.0 {
        let mut rest = match code.at(call.wrapping_sub(MOV))? {
            [0xb8, 0x38, 0, 0, 0, rest @ ..] | [0xb8, 0xb3, 1, 0, 0, rest @ ..] => rest,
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

/// The effect of the instruction at `offset`, which is moved past it.
fn next_effect(code: &mut CodeWindow<'_>, offset: &mut u64, word: WordSize) -> Result<Effect, End> {
    let Some(instruction) = decode(code.at(*offset)?, word) else {
        return Ok(Effect::Trap);
    };

    *offset = offset.wrapping_add(instruction.len.into());
    Ok(instruction.effect(word))
}

/// Whether `offset` is in the code that a process starts with, at `entry`.
///
/// A library's entry point can be any function. Real entry code is short and straight, makes a
/// call, and ends in a trap or in the dynamic loader's jump to the program.
pub fn in_entry_code(
    source: &mut dyn Source,
    entry: FileOffset,
    offset: FileOffset,
    word: WordSize,
) -> Result<bool, End> {
    const MAX_LEN: u64 = 128;

    let mut code = CodeWindow::new(source);
    let mut at = entry.0;
    let mut calls = false;

    while offset.0.wrapping_sub(entry.0) < MAX_LEN && at.wrapping_sub(entry.0) < MAX_LEN {
        match next_effect(&mut code, &mut at, word)? {
            Effect::Call => calls = true,
            Effect::Trap | Effect::JumpAnywhere => return Ok(calls && offset.0 < at),
            Effect::Return | Effect::Jump(_) | Effect::Branch(_) | Effect::JumpThroughSlot => break,
            Effect::PushFp => break,
            _ => {}
        }
    }
    Ok(false)
}

/// Whether the code at `offset` is about to return, with the frame pointer as it is.
pub fn returns_without_frame(source: &mut dyn Source, offset: FileOffset) -> Result<bool, End> {
    const MAX_INSTRUCTIONS: usize = 16;

    let mut code = CodeWindow::new(source);
    let mut at = offset.0;

    for _ in 0..MAX_INSTRUCTIONS {
        match next_effect(&mut code, &mut at, WordSize::Eight)? {
            Effect::Return => return Ok(true),
            Effect::None | Effect::MoveSp(0..) | Effect::LoseSp => {}
            _ => break,
        }
    }
    Ok(false)
}
