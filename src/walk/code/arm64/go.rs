// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Go's runtime, which plants return addresses, fakes calls and switches stacks.
//!
//! It runs its own work and C on a thread's *system stack*, and drops the frame pointer as it goes
//! there. Only its own data lead back: a goroutine is a `g`, a thread an `m`, and `x28` points to the
//! running `g`. The system stack is that of the thread's `g0`.

use crate::walk::arch::{Register, CALLEE_SAVED, SP};
use crate::walk::code::arm64::decode::{is_call, system_call, LEN, SVC};
use crate::walk::code::arm64::path::guessed_rule;
use crate::walk::code::arm64::reader::CodeReader;
use crate::walk::machine::{Address, Memory, Registers, WordSize};
use crate::walk::rule::{Action, Cfa, Row, Rule, Saved};
use crate::walk::step::{execute, value};
use crate::walk::trace::{End, Method};

/// `g.stack.lo`, `g.stack.hi`, `g.m`, `g.sched.sp` and `m.g0`, which no release of Go has moved.
const G_STACK_LOW: i64 = 0;
const G_STACK_HIGH: i64 = 8;
const G_M: i64 = 48;
const G_SAVED_SP: i64 = 56;
const M_G0: i64 = 0;

/// The frame that `systemstack` and `asmcgocall` leave on the goroutine's stack.
const SWITCH_FRAME: Row = Row {
    cfa: Cfa::at(SP, 16),
    return_address: Saved::AtCfa(-16),
    fp: Saved::AtCfa(-24),
    callee_saved: [Saved::Unknown; CALLEE_SAVED.len()],
};

/// `mov x3, x30`.
const PASS_LINK: u32 = 0xaa1e_03e3;
const EXIT_GROUP: u32 = system_call(94);

/// The rule for the return address `at`, if it is in the runtime's assembly and reading on would not
/// tell it. `words` are the instruction before it, and the three from it on.
pub(super) fn planted(
    code: &mut CodeReader<'_>,
    at: u64,
    words: [u32; 4],
) -> Result<Option<Rule>, End> {
    let outermost = Rule::without_row(Method::Guess, Action::Outermost);

    Ok(match words {
        // `goexit`, which every goroutine returns into: `mov x0, x0`, and a call.
        [0xaa00_03e0, call, ..] if is_call(call) && at % 16 == LEN => Some(outermost),
        // `main`, which calls `rt0_go` and keeps no way back: `blr x2; mov x0, xzr`.
        [0xd63f_0040, 0xaa1f_03e0, EXIT_GROUP, SVC] => Some(outermost),
        // `systemstack`: `blr x3; ldr x3, [x28, #G_M]; ldr x28, [x3, #curg]`.
        [0xd63f_0060, 0xf940_1b83, load, _] if load & 0xffc0_03ff == 0xf940_007c => {
            Some(Rule::to_goroutine(((load >> 10) & 0xfff) << 3))
        }
        // `asmcgocall`: `blr x1; mov x9, x0; ldr x28, [sp]`.
        [0xd63f_0020, 0xaa00_03e9, 0xf940_03fc, _] => Some(Rule::to_goroutine(0)),
        [call, ..] if is_call(call) => match code.words(at.wrapping_sub(4 * LEN))? {
            // `morestack` takes the link register, and restores it.
            [_, _, PASS_LINK] => Some(guessed_rule(
                Cfa::at(SP, 0),
                Saved::InRegister(Register(3)),
                Saved::Same,
            )),
            // `morestack` and `mcall` move to the system stack, store a null link register there, and
            // call the scheduler. That may let the goroutine run elsewhere.
            [0x9100_001f, _, 0xf81f_0fff] | [0xf81f_03ff, 0xd100_43ff, _] => Some(outermost),
            _ => None,
        },
        _ => None,
    })
}

/// Whether `at` starts the call of `morestack`.
pub(super) fn grows_stack(code: &mut CodeReader<'_>, at: u64) -> Result<bool, End> {
    Ok(code.word(at)? == PASS_LINK && is_call(code.word(at.wrapping_add(LEN))?))
}

/// Whether the jump that ends at `at` is that of `asyncPreempt`: `ldr x27, [sp]`, and an `add`.
pub(super) fn ends_preemption(code: &mut CodeReader<'_>, at: u64) -> Result<bool, End> {
    Ok(code.word(at.wrapping_sub(3 * LEN))? == 0xf940_03fb)
}

/// Executes a `rule` of [`Action::ToGoroutine`]. `running` is `x28` of the walk's first frame.
///
/// Later frames have lost that register, but any `g` that has run since leads to the same thread.
#[inline(never)]
pub(in crate::walk) fn to_goroutine(
    rule: &Rule,
    running: Option<u64>,
    registers: &mut Registers,
    memory: &mut impl Memory,
) -> Result<(), End> {
    let mut field = |of: Address, offset| memory.read(of.offset(offset), WordSize::Eight);
    let sp = Address(value(registers, SP)?);

    let (goroutine, saved_sp) = match rule.row.cfa.offset {
        // A callback may move the stack, so `asmcgocall` keeps the `g` and the depth in its stack.
        0 => {
            let goroutine = Address(field(sp, 0)?);
            let top = field(goroutine, G_STACK_HIGH)?;

            (goroutine, top.wrapping_sub(field(sp, 8)?))
        }
        m_curg => {
            let thread = Address(field(Address(running.ok_or(End::NoRule)?), G_M)?);
            let (g0, goroutine) = (field(thread, M_G0)?, field(thread, m_curg.into())?);

            // C keeps data in `x28`.
            if field(Address(g0), G_M)? != thread.0 || field(Address(goroutine), G_M)? != thread.0 {
                return Err(End::NoRule);
            }
            (Address(goroutine), field(Address(goroutine), G_SAVED_SP)?)
        }
    };
    if !(field(goroutine, G_STACK_LOW)?..field(goroutine, G_STACK_HIGH)?).contains(&saved_sp) {
        return Err(End::NoRule);
    }
    registers.set(SP, Some(saved_sp));
    execute(&SWITCH_FRAME, registers, WordSize::Eight, memory)
}
