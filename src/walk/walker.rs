// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The walk loop.
//!
//! Nearly every frame has a common rule that is cached, and its words close to those of the frame
//! before it. A tight loop runs through those on three registers, and leaves each other frame
//! to the general code. Should that need a register which was not followed, the walk starts again
//! and follows them all.

use crate::walk::arch::{CALLEE_SAVED, FP, IP, RESULT, SP};
use crate::walk::code;
use crate::walk::fast_path::{fast_frames, Pause};
use crate::walk::machine::{Address, Memory, Position, Registers, WordSize};
use crate::walk::recent::Recent;
use crate::walk::rule::{Action, Row, Rule};
use crate::walk::step::{execute, value, Cursor};
use crate::walk::tables::Caller;
use crate::walk::trace::{End, Method};

/// How far from the initial stack pointer a program's entry code moves it: it pops the argument
/// count, aligns, and pushes the arguments for the C library.
const ENTRY_FRAME: core::ops::RangeInclusive<i64> = -48..=64;

/// The process that is walked.
pub trait Process: Memory {
    /// What the tight loop works with: the recent rules, and a reader of the stack's eight-byte
    /// words. A `None`, here or from that reader, costs time and nothing else.
    fn warm(&mut self) -> Option<(Recent<'_>, impl Fn(Address) -> Option<u64>)>;

    /// The rule for the return address `ip`, if it is cached. It is kept among the recent ones.
    fn known_rule(&mut self, ip: Address) -> Option<Rule>;

    /// The rule for a frame: a table's, else a guess. `None` if no code is mapped there.
    fn rule(&mut self, ip: Address, position: Position) -> Result<Option<Rule>, End>;

    /// Runs a frame's row against `registers`. `None` if no table has one.
    fn evaluate(
        &mut self,
        ip: Address,
        position: Position,
        registers: &Registers,
    ) -> Result<Option<Caller>, End>;

    /// Undoes what the kernel's probes did to a frame.
    fn undo_probes(&mut self, _frame: &mut Frame) -> Result<(), End> {
        Ok(())
    }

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
}

/// What a walk found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// How many frames were written.
    pub len: usize,
    /// Why there are no more.
    pub end: End,
}

/// Walks from `first`, and writes each frame's address and method, as far as both have room.
#[inline(always)]
pub fn walk(
    process: &mut impl Process,
    first: impl Fn() -> Frame,
    word: WordSize,
    addresses: &mut [u64],
    methods: &mut [Method],
) -> Outcome {
    let mut thorough = false;

    loop {
        let mut walk = Walk {
            frame: first(),
            method: Method::Registers,
            word,
            addresses,
            methods,
            len: 0,
            floor: Address(u64::MAX),
            ceiling: None,
            thorough,
        };
        let end = match walk.run(process) {
            Stop::End(end) => end,
            Stop::Register if thorough || walk.len <= 1 => End::NoRule,
            Stop::Register => {
                thorough = true;
                continue;
            }
        };

        return Outcome { len: walk.len, end };
    }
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
    /// How it was found.
    method: Method,
    word: WordSize,
    addresses: &'a mut [u64],
    methods: &'a mut [Method],
    len: usize,
    /// The lowest stack pointer since the last signal frame.
    floor: Address,
    /// After a move to a lower stack, the bottom of the one that was left.
    ceiling: Option<Address>,
    /// Whether all registers are followed.
    thorough: bool,
}

impl Walk<'_> {
    #[inline(always)]
    fn run(&mut self, process: &mut impl Process) -> Stop {
        // Each round writes a frame, so the room for frames bounds the loop.
        loop {
            if let Err(stop) = self.one_frame(process) {
                return stop;
            }
            if self.word == WordSize::Eight && self.frame.position == Position::AfterCall {
                if let Err(stop) = self.fast_path(process) {
                    return stop;
                }
            }
        }
    }

    /// The frame's three registers, unless the walk must look at more.
    #[inline(always)]
    fn cursor(&self) -> Option<Cursor> {
        Cursor::of(&self.frame.registers).filter(|_| !self.thorough && self.ceiling.is_none())
    }

    /// Writes and leaves frames for as long as all they need is at hand.
    #[inline(always)]
    fn fast_path(&mut self, process: &mut impl Process) -> Result<(), Stop> {
        let Some(mut cursor) = self.cursor() else {
            return Ok(());
        };
        let start = self.len;

        // Each round gives the tight loop the rule that it stopped for.
        while let (Some(addresses), Some((first, methods))) = (
            self.addresses.get_mut(self.len..),
            (self.methods.get_mut(self.len..)).and_then(<[_]>::split_first_mut),
        ) {
            *first = self.method;
            let (done, pause) = match process.warm() {
                Some((recent, word_at)) => {
                    fast_frames(&mut cursor, recent, word_at, addresses, methods)
                }
                None => break,
            };
            self.len = self.len.wrapping_add(done);
            self.method = *self.methods.get(self.len).unwrap_or(&self.method);

            let rule = match pause {
                Pause::Rule => process.known_rule(cursor.ip),
                Pause::Other => None,
                Pause::Outermost => {
                    self.len = self.len.wrapping_add(1);
                    return Err(End::Outermost.into());
                }
            };
            let Some(rule) = rule else {
                break;
            };
            if let Some((mut recent, _)) = process.warm() {
                recent.insert(cursor.ip, rule.fast());
            }
        }

        if self.len != start {
            cursor.store(&mut self.frame.registers);
        }
        Ok(())
    }

    /// Writes one frame and leaves it, whatever that takes.
    #[inline(always)]
    fn one_frame(&mut self, process: &mut impl Process) -> Result<(), Stop> {
        process.undo_probes(&mut self.frame)?;

        let ip = Address(value(&self.frame.registers, IP)?);
        let sp = Address(value(&self.frame.registers, SP)?);
        let returns = self.frame.position == Position::AfterCall;
        if returns && ip.0 == 0 {
            // Some runtimes start a thread with a null return address. Beyond a guess, the zero may
            // be any word of the stack.
            return Err(match self.has_guessed() {
                true => End::NoRule.into(),
                false => End::Outermost.into(),
            });
        }

        let (Some(address), Some(method)) = (
            self.addresses.get_mut(self.len),
            self.methods.get_mut(self.len),
        ) else {
            return Err(End::Depth.into());
        };
        (*address, *method) = (ip.0, self.method);

        let rule = match process.rule(ip, self.frame.position) {
            Ok(Some(rule)) => Ok(rule),
            Ok(None) if returns && self.method.is_guess() => return Err(End::NoRule.into()),
            Ok(None) if returns => return Err(End::BadTable.into()),
            // A call through a bad pointer has just pushed its return address.
            Ok(None) => Ok(Rule::new(
                Method::Guess,
                &Row::function_entry(self.word),
                self.word,
            )),
            Err(end) => Err(end),
        };
        self.len = self.len.wrapping_add(1);
        self.floor = self.floor.min(sp);
        let rule = rule?;

        if rule.action() == Action::Outermost
            || (rule.method().is_guess() && self.is_entry_frame(process, sp))
        {
            return Err(End::Outermost.into());
        }

        let mut failure = None;
        let word = self.word;
        let read = |at| process.read(at, word).map_err(|e| failure = Some(e)).ok();
        match self
            .cursor()
            .and_then(|at| at.step(&rule.fast(), word, read))
        {
            Some(caller) => {
                caller.store(&mut self.frame.registers);
                (self.method, self.frame.position) = (rule.method(), Position::AfterCall);
                Ok(())
            }
            None => match failure {
                Some(end) => Err(end),
                // Lending a copy lets the rule stay in registers on the way here.
                None => self.leave(process, &{ rule }, ip, sp),
            }
            .map_err(|end| match end {
                End::NoRule if !rule.method().is_guess() => Stop::Register,
                // `rbp` is data in most code.
                End::Unreadable if rule.method().is_guess() => End::NoRule.into(),
                end => end.into(),
            }),
        }
    }

    /// Leaves a frame by any rule.
    #[cold]
    #[inline(never)]
    fn leave(
        &mut self,
        process: &mut impl Process,
        rule: &Rule,
        ip: Address,
        sp: Address,
    ) -> Result<(), End> {
        let Frame {
            ref registers,
            position,
        } = self.frame;
        let mut signal = false;

        let mut caller = match rule.action() {
            Action::Outermost => return Err(End::Outermost),
            Action::Signal => {
                signal = true;
                match self.word {
                    WordSize::Eight => code::signal_registers(sp, process)?,
                    WordSize::Four => {
                        let context = sp.offset(rule.signal_distance().into());
                        code::signal_registers_32(context, process)?
                    }
                }
            }
            Action::AfterClone if value(registers, RESULT)? == 0 => return Err(End::Outermost),
            Action::AfterClone => {
                let row = Row::function_entry(self.word);
                execute(&row, registers, self.word, process)?
            }
            Action::Evaluate => {
                let caller = process.evaluate(ip, position, registers)?;
                let caller = caller.ok_or(End::BadTable)?;
                caller.registers.get(IP).ok_or(End::Outermost)?;
                signal = caller.signal;
                caller.registers
            }
            Action::FromSp | Action::FromFp | Action::General => {
                if rule.method() == Method::FramePointer {
                    self.check_frame_pointer(sp)?;
                }
                execute(&rule.row(), registers, self.word, process)?
            }
        };

        // SFrame does not say where the other registers were saved. The file's other table may.
        if self.thorough && !signal && rule.method() == Method::SFrame {
            if let Ok(Some(fuller)) = process.evaluate(ip, position, registers) {
                for register in CALLEE_SAVED {
                    caller.set(register, fuller.registers.get(register));
                }
            }
        }

        if signal {
            // The interrupted stack may lie anywhere.
            (self.floor, self.ceiling) = (Address(u64::MAX), None);
            (self.method, self.frame.position) = (Method::Signal, Position::Exact);
        } else {
            if !self.makes_progress(sp, Address(value(&caller, SP)?)) {
                let guessed = rule.method().is_guess();
                return Err(if guessed { End::NoRule } else { End::BadTable });
            }
            (self.method, self.frame.position) = (rule.method(), Position::AfterCall);
        }
        self.frame.registers = caller;
        Ok(())
    }

    /// A frame pointer below the stack is believed only as a link in a chain of them: there it is a
    /// move to another stack, as Go makes. A null one proves nothing, since most code keeps data in
    /// that register.
    fn check_frame_pointer(&self, sp: Address) -> Result<(), End> {
        match Address(value(&self.frame.registers, FP)?) {
            fp if fp >= sp || (fp.0 != 0 && self.method.is_guess()) => Ok(()),
            _ => Err(End::NoRule),
        }
    }

    /// Whether the frame to write next, or one before it, was found by a guess.
    #[cold]
    fn has_guessed(&self) -> bool {
        let earlier = self.methods.iter().take(self.len);

        self.method.is_guess() || earlier.copied().any(Method::is_guess)
    }

    /// Whether a frame with no table is the one that the program started in.
    ///
    /// That is so if it lies at the very top of the stack, with no address of code above it. The
    /// functions that entry code calls can be small enough to lie there too, as musl's are.
    #[cold]
    fn is_entry_frame(&self, process: &mut impl Process, sp: Address) -> bool {
        let Some(distance) = (process.initial_sp()).map(|top| sp.0.wrapping_sub(top.0) as i64)
        else {
            return false;
        };
        let may_be_caller = |above: i64| {
            let word = process.read(sp.offset(above), self.word);

            word.and_then(|word| process.rule(Address(word), Position::AfterCall)) != Ok(None)
        };

        ENTRY_FRAME.contains(&distance)
            && !((0..distance.wrapping_neg()).step_by(self.word as usize)).any(may_be_caller)
    }

    /// Whether a caller at `to` lies where the walk has not been.
    fn makes_progress(&mut self, from: Address, to: Address) -> bool {
        if to < self.floor {
            self.ceiling = Some(self.floor);
            return true;
        }
        // Only code that stopped in mid-function can have its return address in a register.
        let moved = to > from || (to == from && self.frame.position != Position::AfterCall);

        moved && self.ceiling.is_none_or(|ceiling| to <= ceiling)
    }
}
