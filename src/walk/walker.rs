// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The walk loop.
//!
//! Most walks are over when the fast path returns. Each frame that it gives up on is left by the
//! general code here, which then goes back to it. Should such a frame need a register that the fast
//! path did not follow, or should the fast path have guessed its way out of the program's entry code,
//! the walk starts again without it.

use core::ops::ControlFlow;

use crate::walk::arch::{Features, ELF_MACHINE_32, FP, GOROUTINE, IP, LINK, RESULT, SP};
use crate::walk::code;
use crate::walk::cursor::Cursor;
use crate::walk::fast_path::FastPath;
use crate::walk::machine::{Address, Caller, Memory, Position, Registers, WordSize};
use crate::walk::output::{Outcome, Output};
use crate::walk::packed::PackedRule;
use crate::walk::rule::{Action, Row, Rule, Saved};
use crate::walk::stacks::Stacks;
use crate::walk::step::{execute, unless_lost, value};
use crate::walk::trace::{End, Method};

/// How far from the initial stack pointer a program's entry code moves it: it pops the argument
/// count, aligns, and pushes the arguments for the C library.
const ENTRY_FRAME: core::ops::RangeInclusive<i64> = -48..=64;

/// No stack lies below this.
const LOWEST_STACK: u64 = 1 << 16;

/// The process that is walked.
pub trait Process: Memory {
    /// What the fast path works with, if it can be used from a frame at `position`.
    #[expect(clippy::type_complexity, reason = "the closures have no names")]
    fn fast_path(
        &mut self,
        position: Position,
    ) -> Option<
        FastPath<'_, impl Fn(Address) -> Option<u64>, impl FnMut(Address, Position) -> PackedRule>,
    >;

    /// The rule for a frame: a table's, else a guess. `None` if no code is mapped there.
    fn rule(&mut self, ip: Address, position: Position) -> Result<Option<Rule>, End>;

    /// Leaves the frame at `ip`, for which the last rule was [`Action::Evaluate`].
    fn evaluate(&mut self, ip: Address, registers: &Registers) -> Result<Caller, End>;

    /// A guess at the rule for the code at `ip`, whatever a table says of it.
    fn guess(&mut self, _ip: Address) -> Option<Rule> {
        None
    }

    /// The eight bytes of code before `ip`, unless they cannot be had. Where no code is, zeros.
    fn code_before(&mut self, _ip: Address) -> Option<[u8; 8]> {
        None
    }

    /// Whether `address` is in code that has no file.
    fn is_generated(&mut self, _address: Address) -> bool {
        false
    }

    /// Undoes what the kernel's probes did to a frame.
    ///
    /// On arm64 its true stack pointer may be higher, if a frame record has led to it.
    fn undo_probes(&mut self, _frame: &mut Frame) -> Result<(), End> {
        Ok(())
    }

    /// Is told the stack pointer of each frame that the fast path does not write.
    fn keep_sp(&mut self, _index: usize, _sp: Address) {}

    /// The stack pointer that the program started with.
    fn initial_sp(&self) -> Option<Address> {
        None
    }
}

/// One frame's state.
#[derive(Clone, Debug)]
pub struct Frame {
    /// What is known of the registers. The instruction and stack pointers must be.
    pub registers: Registers,
    /// How execution stands to the instruction pointer.
    pub position: Position,
    /// What is the same in all frames of the thread.
    pub features: Features,
}

impl Frame {
    /// Comes after the registers have changed: strips the signature off a return address.
    #[inline(always)]
    fn settle(&mut self) {
        let registers = &mut self.registers;

        if LINK.is_some() {
            registers.set(IP, registers.get(IP).map(|it| self.features.strip(it)));
        }
        if let Some((register, value)) = self.features.constant() {
            registers.set(register, registers.get(register).or(Some(value)));
        }
    }
}

/// A walk that the fast path could not end.
pub struct Unfinished<'a> {
    out: Output<'a>,
    /// Where the fast path has stopped, if it has left any frame.
    cursor: Option<Cursor>,
}

/// Walks from `first` as far as the fast path gets, which is nearly always to the end.
///
/// There is no fast path for 32-bit code.
#[inline(always)]
pub fn begin<'a>(
    fast_path: Option<
        FastPath<'_, impl Fn(Address) -> Option<u64>, impl FnMut(Address, Position) -> PackedRule>,
    >,
    first: &Frame,
    mut out: Output<'a>,
) -> Result<Outcome, Unfinished<'a>> {
    let cursor = Cursor::of(&first.registers, first.features);
    let (Some(mut fast_path), Some(mut cursor)) = (fast_path, cursor) else {
        return Err(Unfinished { out, cursor: None });
    };

    match fast_path.run(&mut cursor, first.position, &mut out) {
        ControlFlow::Break(()) => Ok(out.end(End::Outermost)),
        ControlFlow::Continue(()) => Err(Unfinished {
            cursor: Some(cursor).filter(|_| out.len != 0),
            out,
        }),
    }
}

/// Goes on from where [`begin`] has stopped.
#[inline(never)]
pub fn finish(
    process: &mut impl Process,
    first: impl Fn() -> Frame,
    word: WordSize,
    Unfinished { mut out, cursor }: Unfinished<'_>,
) -> Outcome {
    if word == WordSize::Four && ELF_MACHINE_32.is_none() {
        let Some(address) = out.addresses.first_mut() else {
            return out.end(End::Depth);
        };
        let [ip, sp] = [IP, SP].map(|register| first().registers.get(register).unwrap_or(0));

        (*address, out.len) = (ip, 1);
        process.keep_sp(0, Address(sp));
        return out.end(End::NoRule);
    }
    let first = || {
        let mut frame = first();

        #[cfg(not(any(target_arch = "aarch64", CONFIG_ARM64)))]
        if word == WordSize::Four {
            for (from, to) in crate::walk::arch::MOVED_32 {
                frame.registers.set(to, frame.registers.get(from));
            }
        }
        frame.settle();
        frame
    };
    let mut walk = Walk {
        frame: first(),
        goroutine: None,
        word,
        out,
        stacks: Stacks::NONE,
        is_checked: false,
        lost_registers: false,
    };
    walk.goroutine = GOROUTINE.and_then(|it| walk.frame.registers.get(it));

    let mut stop = match cursor.map_or(Ok(()), |cursor| walk.resume(process, cursor)) {
        Ok(()) => walk.run(process, word == WordSize::Eight),
        Err(end) => end.into(),
    };
    let may_do_better = match stop {
        Stop::Register => true,
        Stop::End(End::NoRule) => walk.has_guessed_to_the_top(process),
        Stop::End(_) => false,
    };
    if may_do_better && walk.lost_registers {
        (walk.frame, walk.stacks) = (first(), Stacks::NONE);
        walk.out.clear();
        stop = walk.run(process, false);
    }

    // The table of glibc's 32-bit `memcpy` misses a push.
    if word == WordSize::Four && walk.out.len == 1 && matches!(stop, Stop::End(End::BadTable)) {
        stop = walk.guess_first(process, first()).unwrap_or(stop);
    }

    walk.out.end(match stop {
        Stop::End(end) => end,
        Stop::Register => End::NoRule,
    })
}

/// How far `sp` is from the initial stack pointer, if entry code can have moved it there.
fn distance_from_top(process: &impl Process, sp: Address) -> Option<i64> {
    let distance = sp.0.wrapping_sub(process.initial_sp()?.0) as i64;

    ENTRY_FRAME.contains(&distance).then_some(distance)
}

enum Stop {
    End(End),
    /// A table needs a register that is not known.
    Register,
}

impl From<End> for Stop {
    fn from(end: End) -> Self {
        Self::End(end)
    }
}

struct Walk<'a> {
    /// The frame to write next.
    frame: Frame,
    /// The first frame's [`GOROUTINE`].
    goroutine: Option<u64>,
    word: WordSize,
    out: Output<'a>,
    /// Where the walk has been since the last signal frame.
    stacks: Stacks,
    /// Whether the frame's address has been found to be a possible return address.
    is_checked: bool,
    /// Whether the fast path has left a frame, and so has dropped registers that rules may need.
    lost_registers: bool,
}

impl Walk<'_> {
    #[inline(never)]
    fn run(&mut self, process: &mut impl Process, use_fast_path: bool) -> Stop {
        // Each round writes a frame, so the room for frames bounds the loop.
        loop {
            if use_fast_path && !self.stacks.has_descended() && self.is_possible(process) {
                let before = self.out.len;

                if let Err(end) = self.fast_path(process) {
                    return end.into();
                }
                // It stops at each guessed return address that is new to it, to have that checked.
                if self.out.len != before && self.out.method().is_guess() {
                    continue;
                }
            }
            if let Err(stop) = self.one_frame(process) {
                return stop;
            }
        }
    }

    /// Goes on from the `first` frame, which has been written, by a guess.
    #[cold]
    #[inline(never)]
    fn guess_first(&mut self, process: &mut impl Process, first: Frame) -> Option<Stop> {
        let [ip, sp] = [IP, SP].map(|register| first.registers.get(register).map(Address));
        let rule = process
            .guess(ip?)
            .filter(|it| it.action == Action::FromSp)?;

        (self.frame, self.stacks) = (first, Stacks::NONE);
        self.leave(process, &rule, ip?, sp?).ok()?;
        self.is_possible(process).then(|| self.run(process, false))
    }

    /// Whether the frame to write next can be one. Only a guessed return address may not.
    #[inline(always)]
    fn is_possible(&mut self, process: &mut impl Process) -> bool {
        let is_guessed = self.out.method().is_guess() && self.frame.position == Position::AfterCall;

        !is_guessed || self.is_checked || self.check_return_address(process)
    }

    /// Whether the frame's address follows a call, or is one that runtimes plant.
    #[inline(never)]
    fn check_return_address(&mut self, process: &mut impl Process) -> bool {
        let ip = Address(self.frame.registers.get(IP).unwrap_or(0));

        self.is_checked = match process.code_before(ip) {
            None => true,
            Some(bytes) if code::ends_in_call(&bytes, self.word) => true,
            Some(_) => match process.rule(ip, Position::AfterCall) {
                Ok(Some(rule)) => match rule.action {
                    Action::Signal | Action::Outermost => true,
                    // The signal trampolines of 32-bit code have rows of expressions.
                    Action::Evaluate => self.word == WordSize::Four,
                    // The JVM's interpreter pushes a return address, and jumps.
                    _ => rule.method == Method::FramePointer && process.is_generated(ip),
                },
                _ => false,
            },
        };
        self.is_checked
    }

    /// Leaves as many frames as the fast path can.
    #[inline(never)]
    fn fast_path(&mut self, process: &mut impl Process) -> Result<(), End> {
        let (position, before) = (self.frame.position, self.out.len);
        let Some(mut cursor) = Cursor::of(&self.frame.registers, self.frame.features) else {
            return Ok(());
        };
        let flow = (process.fast_path(position))
            .map(|mut it| it.run(&mut cursor, position, &mut self.out));

        match flow.unwrap_or(ControlFlow::Continue(())) {
            ControlFlow::Break(()) => Err(End::Outermost),
            _ if self.out.len == before => Ok(()),
            _ => self.resume(process, cursor),
        }
    }

    /// Takes over from the fast path, which has gone from `self.frame` to `cursor`.
    fn resume(&mut self, process: &mut impl Process, cursor: Cursor) -> Result<(), End> {
        let registers = &mut self.frame.registers;
        let fp = match cursor.fp_at {
            Address(0) => Some(cursor.fp.0),
            place => unless_lost(process.read(place, self.word))?,
        };

        self.stacks.pass(Address(value(registers, SP)?));
        self.is_checked = false;
        registers.forget_all();
        registers.set(IP, Some(cursor.ip.0));
        registers.set(SP, Some(cursor.sp().0));
        registers.set(FP, fp);
        self.frame.settle();
        (self.frame.position, self.lost_registers) = (Position::AfterCall, true);
        Ok(())
    }

    /// Writes one frame and leaves it, whatever that takes.
    #[inline(always)]
    fn one_frame(&mut self, process: &mut impl Process) -> Result<(), Stop> {
        process.undo_probes(&mut self.frame)?;

        let ip = Address(value(&self.frame.registers, IP)?);
        let sp = Address(value(&self.frame.registers, SP)?);
        let returns = self.frame.position == Position::AfterCall;
        if !self.is_possible(process) {
            return Err(End::NoRule.into());
        }
        let out = &mut self.out;
        if returns && ip.0 == 0 {
            // Some runtimes start a thread with a null return address. Beyond a guess, the zero may
            // be any word of the stack.
            return Err(match out.has_guessed() {
                true => End::NoRule.into(),
                false => End::Outermost.into(),
            });
        }

        *out.addresses.get_mut(out.len).ok_or(End::Depth)? = ip.0;
        process.keep_sp(out.len, sp);

        let mut found = process.rule(ip, self.frame.position);
        if returns && found == Ok(None) {
            return Err(if out.method().is_guess() {
                End::NoRule
            } else {
                End::BadTable
            }
            .into());
        }
        out.len = out.len.wrapping_add(1);
        self.stacks.pass(sp);
        self.is_checked = false;

        // With no code at the address, a call through a bad pointer has just left its own.
        let at_entry = || Rule::new(Method::Guess, &Row::function_entry(self.word), self.word);
        let rule = found
            .as_mut()
            .map_err(|end| *end)?
            .get_or_insert_with(at_entry);
        let guessed = rule.method.is_guess();

        if guessed && self.is_entry_frame(process, rule, sp) {
            return Err(End::Outermost.into());
        }
        let found_by = self.out.method();
        if let Some(exact) = code::exact_sp(found_by, rule, &self.frame.registers, process)? {
            // A chain of frame records may lead back to one that has been passed.
            if exact < sp && !self.stacks.move_to(sp, exact) {
                return Err(End::NoRule.into());
            }
            self.frame.registers.set(SP, Some(exact.0));
            process.keep_sp(self.out.len.wrapping_sub(1), exact);
        }
        if rule.method == Method::Guess && process.is_generated(ip) {
            self.doubt(process, rule);
        }
        self.leave(process, rule, ip, sp).map_err(|end| match end {
            End::NoRule if !guessed => Stop::Register,
            // The frame pointer's register is data in much code.
            End::Unreadable if guessed => End::NoRule.into(),
            end => end.into(),
        })
    }

    /// Puts the frame pointer in the place of a guess that leads to no return address.
    ///
    /// Runtimes do things to the stack that compilers do not, but mostly keep a frame pointer.
    #[inline(never)]
    fn doubt(&mut self, process: &mut impl Process, rule: &mut Rule) {
        if !matches!(rule.action, Action::FromSp | Action::General) {
            return;
        }
        let own = self.frame.registers.clone();
        let holds = match execute(&rule.row, &mut self.frame.registers, self.word, process) {
            Ok(()) => {
                self.frame.settle();
                self.check_return_address(process)
            }
            Err(end) => !matches!(end, End::NoRule | End::Unreadable),
        };

        self.frame.registers = own;
        if !holds {
            *rule = Rule::frame_pointer(self.word);
        }
    }

    /// Leaves a frame by any rule.
    #[inline(never)]
    fn leave(
        &mut self,
        process: &mut impl Process,
        rule: &Rule,
        ip: Address,
        sp: Address,
    ) -> Result<(), End> {
        let (registers, word) = (&mut self.frame.registers, self.word);
        let mut signal = matches!(rule.action, Action::Signal | Action::Interrupted);

        match rule.action {
            Action::Outermost => return Err(End::Outermost),
            Action::Signal => {
                let frame = Address(value(registers, SP)?).offset(rule.row.cfa.offset.into());

                *registers = code::signal_registers(frame, word, process)?;
            }
            Action::AfterClone if value(registers, RESULT)? == 0 => return Err(End::Outermost),
            Action::AfterClone => execute(&Row::function_entry(word), registers, word, process)?,
            Action::Evaluate => {
                let caller = process.evaluate(ip, registers)?;
                (*registers, signal) = (caller.registers, caller.signal);
            }
            Action::ToGoroutine => code::to_goroutine(rule, self.goroutine, registers, process)?,
            Action::FromSp | Action::FromFp | Action::General | Action::Interrupted => {
                // Most code keeps data in that register.
                if rule.method == Method::FramePointer && value(registers, FP)? < LOWEST_STACK {
                    return Err(End::NoRule);
                }
                execute(&rule.row, registers, word, process)?;
            }
        }

        // A register holds the return address of one frame, and of no other.
        let mut used_register = false;
        match (LINK, rule.action, rule.row.return_address) {
            (Some(link), Action::Interrupted, _) => {
                let value = code::interrupted_link(rule, registers, process);

                registers.set(link, unless_lost(value)?);
            }
            (Some(link), _, place) if !signal => {
                registers.set(link, None);
                if let Saved::InRegister(other) = place {
                    registers.set(other, None);
                    used_register = true;
                }
            }
            _ => {}
        }
        self.frame.settle();

        if signal {
            // The interrupted stack may lie anywhere.
            self.stacks = Stacks::NONE;
            self.out.set_method(Method::Signal);
            self.frame.position = Position::Exact;
        } else {
            let to = Address(value(&self.frame.registers, SP)?);

            if !((used_register && to == sp) || self.makes_progress(sp, to)) {
                let guessed = rule.method.is_guess();
                return Err(if guessed { End::NoRule } else { End::BadTable });
            }
            self.out.set_method(rule.method);
            self.frame.position = Position::AfterCall;
        }
        Ok(())
    }

    /// Whether a frame with no table is the one that the program started in.
    ///
    /// That is so if it lies at the very top of the stack, with no address of code above it. The
    /// functions that entry code calls can be small enough to lie there too, as musl's are.
    #[cold]
    fn is_entry_frame<P: Process>(&self, process: &mut P, rule: &Rule, sp: Address) -> bool {
        let Some(distance) = distance_from_top(process, sp) else {
            return false;
        };
        let may_be_caller = |process: &mut P, word: Result<u64, End>| {
            let address = word.map(|it| Address(self.frame.features.strip(it)));

            address.and_then(|it| process.rule(it, Position::AfterCall)) != Ok(None)
        };

        if let (Some(link), Saved::InRegister(_)) = (LINK, rule.row.return_address) {
            return !may_be_caller(process, value(&self.frame.registers, link));
        }
        !((0..distance.wrapping_neg()).step_by(self.word as usize)).any(|above| {
            let word = process.read(sp.offset(above), self.word);

            may_be_caller(process, word)
        })
    }

    /// Whether the last frame was left by a guess, for one at the very top of the stack.
    fn has_guessed_to_the_top(&self, process: &impl Process) -> bool {
        let sp = self.frame.registers.get(SP).map(Address);

        self.out.method().is_guess() && sp.and_then(|sp| distance_from_top(process, sp)).is_some()
    }

    /// Whether a caller at `to` lies where the walk has not been.
    fn makes_progress(&mut self, from: Address, to: Address) -> bool {
        match to == from {
            // Only code that stopped in mid-function can have its return address in a register.
            true => self.frame.position != Position::AfterCall,
            false => self.stacks.move_to(from, to),
        }
    }
}
