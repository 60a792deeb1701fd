// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Go's runtime, which plants return addresses, fakes calls and switches stacks.
//!
//! It runs its own work and C on a thread's *system stack*, and drops the frame pointer as it goes
//! there. `caller::to_goroutine()` finds the way back.

use crate::walk::arch::{Register, SP};
use crate::walk::code::arm64::decode::{is_call, system_call, LEN, SVC};
use crate::walk::code::arm64::reader::CodeReader;
use crate::walk::code::guess::Guess;
use crate::walk::rule::{Action, Cfa, Saved};
use crate::walk::trace::End;

/// `mov x3, x30`.
const PASS_LINK: u32 = 0xaa1e_03e3;
const EXIT_GROUP: u32 = system_call(94);

/// The rule for the return address `at`, if it is in the runtime's assembly and reading on would not
/// tell it. `before` are the four instructions before it, and `after` the three from it on.
pub(super) fn planted(at: u64, before: [u32; 4], after: [u32; 3]) -> Option<Guess> {
    let ([earlier @ .., last], [first, second, third]) = (before, after);
    let to_goroutine = |m_curg: u32| Guess::special(Action::ToGoroutine, m_curg as i32);

    match [last, first, second, third] {
        // `goexit`, which every goroutine returns into: `mov x0, x0`, and a call.
        [0xaa00_03e0, call, ..] if is_call(call) && at % 16 == LEN => Some(Guess::OUTERMOST),
        // `main`, which calls `rt0_go` and keeps no way back: `blr x2; mov x0, xzr`.
        [0xd63f_0040, 0xaa1f_03e0, EXIT_GROUP, SVC] => Some(Guess::OUTERMOST),
        // `systemstack`: `blr x3; ldr x3, [x28, #G_M]; ldr x28, [x3, #curg]`.
        [0xd63f_0060, 0xf940_1b83, load, _] if load & 0xffc0_03ff == 0xf940_007c => {
            Some(to_goroutine(((load >> 10) & 0xfff) << 3))
        }
        // `asmcgocall`: `blr x1; mov x9, x0; ldr x28, [sp]`.
        [0xd63f_0020, 0xaa00_03e9, 0xf940_03fc, _] => Some(to_goroutine(0)),
        [call, ..] if is_call(call) => match earlier {
            // `morestack` takes the link register, and restores it.
            [_, _, PASS_LINK] => Some(Guess::new(
                Cfa::at(SP, 0),
                Saved::InRegister(Register(3)),
                Saved::Same,
            )),
            // `morestack` and `mcall` move to the system stack, store a null link register there, and
            // call the scheduler. That may let the goroutine run elsewhere.
            [0x9100_001f, _, 0xf81f_0fff] | [0xf81f_03ff, 0xd100_43ff, _] => Some(Guess::OUTERMOST),
            _ => None,
        },
        _ => None,
    }
}

/// Whether `at` starts the call of `morestack`.
pub(super) fn grows_stack(code: &mut CodeReader<'_>, at: u64) -> Result<bool, End> {
    Ok(code.word(at)? == PASS_LINK && is_call(code.word(at.wrapping_add(LEN))?))
}

/// Whether the jump that ends at `at` is that of `asyncPreempt`: `ldr x27, [sp]`, and an `add`.
pub(super) fn ends_preemption(code: &mut CodeReader<'_>, at: u64) -> Result<bool, End> {
    Ok(code.word(at.wrapping_sub(3 * LEN))? == 0xf940_03fb)
}
