// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Recognises the trampoline that a signal handler returns to.

use crate::walk::arch::SYSCALL_LEN;
use crate::walk::code::around::Around;
use crate::walk::code::guess::Guess;
use crate::walk::machine::{Position, WordSize};
use crate::walk::rule::Action;

/// If `bytes` start with a call of `sigreturn`: its length, and how far above the stack pointer a
/// 32-bit signal frame has its registers.
#[inline(always)]
fn sigreturn(bytes: &[u8], word: WordSize) -> Option<(usize, i32)> {
    match (word, bytes) {
        (WordSize::Eight, [0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05, ..]) => Some((9, 0)),
        (WordSize::Eight, [0xb8, 15, 0, 0, 0, 0x0f, 0x05, ..]) => Some((7, 0)),
        // Without `SA_SIGINFO`, the signal's number lies on top of the registers, and is popped.
        (WordSize::Four, [0x58, 0xb8, 119, 0, 0, 0, 0xcd, 0x80, ..]) => Some((8, 4)),
        (WordSize::Four, [0xb8, 119, 0, 0, 0, 0xcd, 0x80, ..]) => Some((7, 0)),
        (WordSize::Four, [0xb8, 173, 0, 0, 0, 0xcd, 0x80, ..]) => Some((7, 160)),
        _ => None,
    }
}

/// The rule for a frame in a signal trampoline, which loads a number and makes a system call.
#[inline(always)]
pub(super) fn trampoline(code: &Around, position: Position, word: WordSize) -> Option<Guess> {
    // The long form ends like the short one but for its first byte.
    let ending = |ahead: usize| {
        matches!(
            code.from(2usize.wrapping_sub(ahead)),
            [0x0f, 0x05, ..] | [0xcd, 0x80, ..]
        )
        .then_some(())?;
        [9usize, 7].into_iter().find_map(|len| {
            sigreturn(code.from(len.wrapping_sub(ahead)), word).filter(|it| it.0 == len)
        })
    };
    // 32-bit registers do not say whether the system call has been made.
    let ended = match (position, word) {
        (Position::AfterCall, _) => None,
        (_, WordSize::Four) => ending(SYSCALL_LEN as usize).or_else(|| ending(0)),
        (Position::Exact, _) => ending(SYSCALL_LEN as usize),
        (Position::AfterSyscall, _) => ending(0),
    };
    let (_, distance) = ended.or_else(|| sigreturn(code.from(0), word))?;

    Some(Guess::special(Action::Signal, distance))
}
