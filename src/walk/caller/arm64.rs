// SPDX-License-Identifier: GPL-2.0 OR MIT

//! arm64, where frame records, signal frames and Go's switches of stacks need this.

use crate::walk::arch::{Register, CALLEE_SAVED, FP, IP, LR, SIGNAL_SP_OFFSET, SP};
use crate::walk::machine::{Address, Memory, Registers, WordSize};
use crate::walk::rule::{Action, Cfa, Row, Rule, Saved};
use crate::walk::step::{execute, unless_lost, value};
use crate::walk::trace::{End, Method};

/// The size of `struct rt_sigframe`. The kernel puts a frame record right above it, unless the
/// registers of SVE or SME have not fitted in.
const SIGNAL_FRAME: i64 = 4688;

/// Go's `g.stack.lo`, `g.stack.hi`, `g.m`, `g.sched.sp` and `m.g0`, which no release of Go has moved.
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

/// Where the signal frame at `sp` keeps a register. They lie in DWARF's order.
fn in_signal_frame(sp: Address, register: Register) -> Address {
    let above_sp = i64::from(register.0).wrapping_sub(SP.0.into());

    sp.offset(
        above_sp
            .wrapping_mul(8)
            .wrapping_add(SIGNAL_SP_OFFSET.into()),
    )
}

/// Loads the registers that a signal interrupted, given the signal trampoline's stack pointer.
pub fn restore_signal_frame(
    sp: Address,
    registers: &mut Registers,
    word: WordSize,
    memory: &mut impl Memory,
) -> Result<(), End> {
    registers.forget_all();
    for register in (0..=IP.0).map(Register) {
        registers.set(
            register,
            Some(memory.read(in_signal_frame(sp, register), word)?),
        );
    }
    Ok(())
}

/// The true stack pointer of a frame, if its `rule` needs one and that in its registers is not.
///
/// A frame record does not tell its caller's stack pointer. But it leads to the caller's own record,
/// whose place in the frame the rule knows. Without one the walk cannot go on but by skipping frames.
pub(in crate::walk) fn exact_sp(
    found_by: Method,
    rule: &Rule,
    registers: &Registers,
    memory: &mut impl Memory,
) -> Result<Option<Address>, End> {
    if found_by != Method::FramePointer || rule.action == Action::Outermost {
        return Ok(None);
    }
    let (record, cfa) = (Address(value(registers, FP)?), rule.row.cfa);

    match (rule.action, rule.row.fp) {
        (Action::Signal, _) => signal_frame_below(record, memory).map(Some),
        _ if cfa.base == FP => Ok(None),
        (Action::FromSp | Action::General | Action::Interrupted, Saved::AtCfa(offset))
            if cfa == Cfa::at(SP, cfa.offset) && has_record(rule, offset) =>
        {
            let above_sp = i64::from(offset).wrapping_add(cfa.offset.into());

            Ok(Some(record.offset(above_sp.wrapping_neg())))
        }
        _ => Err(End::NoRule),
    }
}

/// Whether the frame pointer, which is saved at `offset`, is a part of a frame record.
fn has_record(rule: &Rule, offset: i32) -> bool {
    rule.action == Action::Interrupted
        || rule.row.return_address == Saved::AtCfa(offset.wrapping_add(8))
}

/// The signal frame that goes with the kernel's frame record, which repeats two of its registers.
#[inline(never)]
fn signal_frame_below(record: Address, memory: &mut impl Memory) -> Result<Address, End> {
    let frame = record.offset(-SIGNAL_FRAME);
    let mut read = |address| unless_lost(memory.read(address, WordSize::Eight))?.ok_or(End::NoRule);

    for (register, copy) in [(FP, record), (LR, record.offset(8))] {
        if read(in_signal_frame(frame, register))? != read(copy)? {
            return Err(End::NoRule);
        }
    }
    Ok(frame)
}

/// The link register of the frame that `rule` has just led to, which was interrupted.
///
/// Only the code can have told, of Go's `asyncPreempt`. That keeps it below the frame.
pub(in crate::walk) fn interrupted_link(
    rule: &Rule,
    registers: &Registers,
    memory: &mut impl Memory,
) -> Result<u64, End> {
    match rule.method {
        Method::Guess => memory.read(Address(value(registers, SP)?).offset(-16), WordSize::Eight),
        _ => Err(End::NoRule),
    }
}

/// Executes a `rule` of [`Action::ToGoroutine`]. `running` is `x28` of the walk's first frame.
///
/// It points to the running goroutine, a `g`. Later frames have lost that register, but any `g` that
/// has run since leads to the same thread, an `m`. The thread's system stack is that of its `g0`.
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
