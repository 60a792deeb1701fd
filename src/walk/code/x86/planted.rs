// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which addresses can be return addresses: those that follow a call, and those that runtimes plant.

use crate::walk::code::around::Around;
use crate::walk::code::guess::Guess;
use crate::walk::code::x86::decode::operand_len;
use crate::walk::code::x86::reader::CodeReader;
use crate::walk::code::x86::signal;
use crate::walk::machine::{Position, WordSize};
use crate::walk::source::{FileOffset, Source};
use crate::walk::trace::End;

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

/// Whether the code before an address ends in a call.
pub fn follows_call(code: &Around) -> bool {
    // Prefixes need no look: what follows them is a call too.
    matches!(code.from(5), [0xe8, distance @ ..] if !distance.starts_with(&[0; 4]))
        || [2, 3, 6, 4, 7].into_iter().any(|len| {
            matches!(*code.from(len), [0xff, modrm, sib, ..]
                if modrm & 0x38 == 0x10 && operand_len(modrm, sib) == len.wrapping_sub(1))
        })
}

/// How far from an address the function starts that a direct call before it has called.
pub fn call_distance(code: &Around) -> Option<i32> {
    match *code.from(5) {
        [0xe8, a, b, c, d, ..] => Some(i32::from_le_bytes([a, b, c, d])),
        _ => None,
    }
}

/// Whether the instruction at an address is a return.
pub fn returns_at_once(code: &Around) -> bool {
    matches!(code.from(0), [0xc3, ..])
}

/// Whether the call that returns to `bytes` is that of a thread's first function.
pub(super) fn ends_thread(bytes: &[u8], word: WordSize) -> bool {
    // Each goes on to the `exit` system call. In 32-bit code glibc may do that through the vDSO.
    match (word, bytes) {
        // `clone` in musl and in glibc.
        (WordSize::Eight, [0x89, 0xc7, 0x31, 0xc0, 0xb0, 60, 0x0f, 0x05, ..]) => true,
        (WordSize::Eight, [0x48, 0x89, 0xc7, 0xb8, 60, 0, 0, 0, 0x0f, 0x05, ..]) => true,
        // That of Go, where the frame pointer is still that of the thread's creator.
        (WordSize::Eight, [0xbf, 111, 0, 0, 0, 0xb8, 60, 0, 0, 0, 0x0f, 0x05, ..]) => true,
        (WordSize::Four, [0x89, 0xc3, 0x31, 0xc0, 0x40, 0xcd, 0x80, ..]) => true,
        (WordSize::Four, [0x89, 0xc3, 0xb8, 1, 0, 0, 0, 0xcd, 0x80, ..]) => true,
        (WordSize::Four, [0x89, 0xc3, 0xb8, 1, 0, 0, 0, 0x65, 0xff, 0x15, ..]) => true,
        _ => false,
    }
}

/// Whether a prologue goes on in `bytes` as that of Go's `asyncPreempt` does: with `pushf`.
pub(super) fn preempts(bytes: &[u8]) -> bool {
    matches!(bytes, [0x9c, ..])
}

/// Whether the return that ends at `at` is that of Go's `asyncPreempt`, whose call is faked at any
/// instruction: `popf; pop %rbp; ret`.
pub(super) fn ends_preemption(code: &mut CodeReader<'_>, at: u64) -> Result<bool, End> {
    Ok(code
        .bytes(at.wrapping_sub(3))?
        .starts_with(&[0x9d, 0x5d, 0xc3]))
}

/// Whether `at` starts Go's `rt0_go`, the first function of a program's first thread. With cgo it
/// has a caller, but loses the way back: it keeps its arguments, and realigns the stack.
pub(super) fn starts_go(code: &mut CodeReader<'_>, at: u64) -> Result<bool, End> {
    let (start, rest) = code.bytes(at)?.split_at(9);

    Ok(start == b"\x48\x89\xf8\x48\x89\xf3\x48\x83\xec"
        && matches!(rest, [_, 0x48, 0x83, 0xe4, 0xf0, ..]))
}

/// Whether `bytes` start with glibc's `__start_context`, which coroutines return to.
fn is_start_context(bytes: &[u8], word: WordSize) -> bool {
    match (word, bytes.strip_prefix(&ENDBR64).unwrap_or(bytes)) {
        // `mov %rbx, %rsp; mov (%rsp), %rdi; test %rdi, %rdi`
        (WordSize::Eight, [0x48, 0x89, 0xdc, 0x48, 0x8b, 0x3c, 0x24, 0x48, 0x85, 0xff, ..]) => true,
        // `lea (%esp,%ebx,4), %esp`, and then a call for its own address or a test of the link.
        (WordSize::Four, [0x8d, 0x24, 0x9c, 0xe8 | 0x83, ..]) => true,
        _ => false,
    }
}

/// Whether `offset` is what the first function of a coroutine returns to.
pub fn starts_context(
    source: &mut dyn Source,
    offset: FileOffset,
    word: WordSize,
) -> Result<bool, End> {
    Around::read(source, offset).map(|code| is_start_context(code.from(0), word))
}

/// The rule for the frame at `at`, if it is in a signal trampoline or is the first of its thread.
pub fn rule(code: &Around, at: u64, position: Position, word: WordSize) -> Option<Guess> {
    let is_outermost = match code.from(0) {
        _ if position != Position::AfterCall => false,
        // Go's `mcall`. The frame pointer there leads to a goroutine that may be running elsewhere.
        [0x90, 0x58, 0xe9, ..] => true,
        // Go's `runtime.goexit`, which every goroutine returns into: `nop; call; nop`.
        [0xe8, _, _, _, _, 0x90, 0xcc, ..] => at % 16 == 1 && matches!(code.from(1), [0x90, ..]),
        // Go's `morestack` before 1.26, which loads the scheduler's stack and frame pointers.
        [0xe8, _, _, _, _, 0xc3, ..] => {
            matches!(
                code.from(13),
                [0x48, 0x8b, 0x63, _, 0x48, 0x8b, 0x6b, _, 0xe8, ..]
            )
        }
        bytes => is_start_context(bytes, word) || ends_thread(bytes, word),
    };

    match is_outermost {
        true => Some(Guess::OUTERMOST),
        false => signal::trampoline(code, position, word),
    }
}
