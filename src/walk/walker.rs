// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The walk loop.
//!
//! Most walks are over when the fast path returns. The general code here leaves each frame that the
//! fast path gives up on, and then goes back to it. A walk starts again if a frame needs a register
//! that the fast path did not follow, if the fast path has guessed its way out of the program's entry
//! code, or if a frame pointer that was taken on trust turns out to be wrong.

use core::mem::take;

use crate::walk::arch::{ELF_MACHINE_32, FP, GOROUTINE, IP, LINK, RESULT, SP};
use crate::walk::caller;
use crate::walk::code::Glance;
use crate::walk::cursor::Cursor;
use crate::walk::fast_path::{self, Pause};
use crate::walk::lookup::{self, NoRule, Site};
use crate::walk::machine::{Address, Position, Registers, WordSize};
use crate::walk::output::{Outcome, Output};
use crate::walk::packed::PackedRule;
use crate::walk::process::{Frame, Process};
use crate::walk::recent::Recent;
use crate::walk::rule::{Action, Row, Rule, Saved};
use crate::walk::stacks::Stacks;
use crate::walk::step::{execute, unless_lost, value};
use crate::walk::trace::{End, Method};

/// How far from the initial stack pointer a program's entry code moves it: it pops the argument
/// count, aligns, and pushes the arguments for the C library.
const ENTRY_FRAME: core::ops::RangeInclusive<i64> = -48..=64;

/// No stack lies below this.
const LOWEST_STACK: u64 = 1 << 16;

/// The result of a lookup that the fast path has made for the frame to write next, if any.
type Found = Option<Result<PackedRule, NoRule>>;

/// What a walk keeps outside the fast path. It is too large for a kernel stack.
pub struct State {
    /// The frame to write next.
    frame: Frame,
    /// Where the walk has been since the last signal frame.
    stacks: Stacks,
}

impl State {
    /// Makes room for one walk at a time.
    pub const NEW: Self = Self {
        frame: Frame::UNKNOWN,
        stacks: Stacks::NONE,
    };
}

/// A walk that has got as far as the recent rules lead.
pub struct Begun<'a> {
    out: Output<'a>,
    /// Where it is, unless it cannot use the fast path.
    cursor: Option<(Cursor, Position)>,
}

impl<'a> Begun<'a> {
    /// A walk of 64-bit code, from `first`, or else of 32-bit code, which has no fast path.
    #[inline(always)]
    pub fn new(first: &Frame, word: WordSize, out: Output<'a>) -> Self {
        let cursor =
            Cursor::of(&first.registers, first.features).filter(|_| word == WordSize::Eight);

        Self {
            out,
            cursor: cursor.map(|it| (it, first.position)),
        }
    }

    /// Follows the recent rules, and gives the outcome if they lead to the outermost frame.
    ///
    /// That takes no [`Process`], which costs as much to set up as several frames do.
    #[inline(always)]
    pub fn follow(
        &mut self,
        recent: &Recent<'_>,
        word_at: &impl Fn(Address) -> Option<u64>,
    ) -> Option<Outcome> {
        let (cursor, position) = self.cursor.as_mut()?;
        let pause;

        (pause, *position) =
            fast_path::recent_frames(cursor, *position, recent, word_at, &mut self.out);
        (pause == Pause::Outermost).then(|| self.out.end(End::Outermost))
    }

    /// Walks to the end.
    #[inline(always)]
    pub fn finish(
        &mut self,
        process: &mut impl Process,
        state: &mut State,
        word: WordSize,
    ) -> Outcome {
        let stop = (self.cursor.as_mut())
            .map(|(cursor, position)| fast_path::run(process, cursor, *position, &mut self.out));
        let end = match stop {
            Some(fast_path::Stop::Outermost) => End::Outermost,
            _ => Walk {
                process,
                frame: &mut state.frame,
                stacks: &mut state.stacks,
                out: &mut self.out,
                goroutine: None,
                word,
                uses_fast_path: word == WordSize::Eight,
                lost_registers: false,
            }
            .finish(stop.zip(self.cursor.as_ref().map(|it| &it.0))),
        };

        self.out.end(end)
    }
}

#[derive(Clone, Copy, PartialEq)]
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

struct Walk<'a, 'b, P> {
    process: &'a mut P,
    frame: &'a mut Frame,
    stacks: &'a mut Stacks,
    out: &'a mut Output<'b>,
    /// The first frame's [`GOROUTINE`].
    goroutine: Option<u64>,
    word: WordSize,
    uses_fast_path: bool,
    /// Whether the fast path has left a frame, and so has dropped registers that rules may need.
    lost_registers: bool,
}

impl<P: Process> Walk<'_, '_, P> {
    /// Goes on from where the fast path has stopped, if it has run, and starts again if need be.
    #[cold]
    #[inline(never)]
    fn finish(&mut self, begun: Option<(fast_path::Stop, &Cursor)>) -> End {
        self.load_first_frame();
        let first_position = self.frame.position;
        let mut start = begun.map_or(Ok(None), |(stop, cursor)| self.resume(stop, cursor, 0));
        let (mut may_reconsider, mut may_glance) = (true, self.word == WordSize::Four);

        loop {
            let (end, lacks_register) = match start.map_or_else(Stop::End, |found| self.run(found))
            {
                Stop::End(end) => (end, false),
                Stop::Register => (End::NoRule, true),
            };

            start = Ok(None);
            if end == End::NoRule && take(&mut may_reconsider) && self.reconsider(first_position) {
                // The fast path will find the better rule.
            } else if (lacks_register || (end == End::NoRule && self.has_guessed_to_the_top()))
                && take(&mut self.lost_registers)
            {
                self.uses_fast_path = false;
            } else if (end, self.out.len()) == (End::BadTable, 1) && take(&mut may_glance) {
                // The table of glibc's 32-bit `memcpy` misses a push.
                let Some(rule) = self.glance_at_first_frame() else {
                    return end;
                };
                start = Ok(Some(Ok(rule)));
            } else {
                return end;
            }
            self.out.clear();
            self.load_first_frame();
        }
    }

    #[inline(never)]
    fn load_first_frame(&mut self) {
        (*self.frame, *self.stacks) = (self.process.first_frame(), Stacks::NONE);

        #[cfg(not(any(target_arch = "aarch64", CONFIG_ARM64)))]
        if self.word == WordSize::Four {
            for (from, to) in crate::walk::arch::MOVED_32 {
                self.frame.registers.set(to, self.frame.registers.get(from));
            }
        }
        self.frame.settle();
        self.goroutine = GOROUTINE.and_then(|it| self.frame.registers.get(it));
    }

    /// Walks to the end. The lookup for the next frame may have been made, and have `found` this.
    fn run(&mut self, mut found: Found) -> Stop {
        // Each round writes a frame, so the room for frames bounds the loop.
        loop {
            let rule = match self.enter(found) {
                Ok(rule) => rule,
                Err(end) => return end.into(),
            };
            if let Err(stop) = self.leave(rule) {
                return stop;
            }
            found = match self.fast_path() {
                Ok(found) => found,
                Err(end) => return end.into(),
            };
        }
    }

    fn glance_at_first_frame(&mut self) -> Option<PackedRule> {
        let (ip, position) = self.out.last(Position::Exact)?;

        self.process.glance(ip, position, Glance::PLAIN)
    }

    /// Tells whether the last frame has been given a better rule.
    fn reconsider(&mut self, first_position: Position) -> bool {
        (self.out.last(first_position))
            .is_some_and(|(ip, position)| lookup::reconsider(self.process, ip, position))
    }

    /// Leaves as many frames as the fast path can.
    fn fast_path(&mut self) -> Result<Found, End> {
        let cursor = Cursor::of(&self.frame.registers, self.frame.features);
        let Some(mut cursor) = cursor.filter(|_| self.uses_fast_path) else {
            return Ok(None);
        };
        let (before, from) = (self.out.end(End::NoRule), cursor.sp());
        let stop = fast_path::run(self.process, &mut cursor, self.frame.position, self.out);

        // The fast path only moves up, and does not know where the walk has been.
        if self.stacks.has_passed_any(from, cursor.sp()) {
            self.out.rewind(before);
            self.uses_fast_path = false;
            return Ok(None);
        }
        self.resume(stop, &cursor, before.len)
    }

    /// Takes over from the fast path, which has gone from `self.frame`, at index `from`, to `cursor`.
    fn resume(
        &mut self,
        stop: fast_path::Stop,
        cursor: &Cursor,
        from: usize,
    ) -> Result<Found, End> {
        let found = match stop {
            fast_path::Stop::Outermost => return Err(End::Outermost),
            fast_path::Stop::Frame => None,
            fast_path::Stop::Found(found) => Some(found),
        };

        if self.out.len() != from {
            let (fp, registers) = (cursor.fp(self.process)?, &mut self.frame.registers);

            self.stacks.pass(Address(value(registers, SP)?));
            registers.forget_all();
            registers.set(IP, Some(cursor.ip.0));
            registers.set(SP, Some(cursor.sp().0));
            registers.set(FP, fp.map(|it| it.0));
            self.frame.settle();
            (self.frame.position, self.lost_registers) = (Position::AfterCall, true);
        }
        Ok(found)
    }

    /// Writes the next frame and finds its rule, unless the fast path has `found` that.
    #[inline(never)]
    fn enter(&mut self, found: Found) -> Result<PackedRule, End> {
        if self.process.is_probed() {
            self.process.undo_probes(self.frame)?;
        }
        let (registers, position) = (&self.frame.registers, self.frame.position);
        let (ip, sp) = (
            Address(value(registers, IP)?),
            Address(value(registers, SP)?),
        );
        let found_by = self.out.method();

        // Some runtimes start a thread with a null return address. But beyond a guess, or by a row
        // that only holds for calls, the zero may be any word of the stack.
        if ip.0 == 0 && position == Position::AfterCall {
            return Err(match self.out.last(Position::Exact) {
                _ if self.out.has_guessed() => End::NoRule,
                Some((_, Position::Exact)) => End::BadTable,
                _ => End::Outermost,
            });
        }
        self.out.write(ip, sp).ok_or(End::Depth)?;
        if self.word == WordSize::Four && ELF_MACHINE_32.is_none() {
            self.out.advance(1);
            return Err(End::NoRule);
        }
        let found = found.unwrap_or_else(|| {
            lookup::find(self.process, (ip, position), found_by, |_| Site {
                ip,
                sp,
                fp: registers.get(FP).map(Address),
                position,
                found_by,
                word: self.word,
                features: self.frame.features,
            })
        });

        self.out
            .advance(usize::from(!matches!(found, Err(NoRule::NoFrame))));
        self.stacks.pass(sp);
        found.map_err(|why| match why {
            NoRule::NoFrame if found_by.is_guess() => End::NoRule,
            NoRule::NoFrame => End::BadTable,
            NoRule::Last(end) => end,
        })
    }

    /// Leaves the frame that has just been written.
    #[inline(never)]
    fn leave(&mut self, rule: PackedRule) -> Result<(), Stop> {
        let rule = &self.process.unpack(rule)?;
        let (is_guess, sp) = (
            rule.method.is_guess(),
            Address(value(&self.frame.registers, SP)?),
        );

        if is_guess && self.is_entry_frame(rule, sp) {
            return Err(End::Outermost.into());
        }
        let found_by = self.out.method();
        if let Some(exact) = caller::exact_sp(found_by, rule, &self.frame.registers, self.process)?
        {
            // A chain of frame records may lead back to one that has been passed.
            if exact < sp && !self.stacks.move_to(sp, exact) {
                return Err(End::NoRule.into());
            }
            self.frame.registers.set(SP, Some(exact.0));
            self.out.correct_last_sp(exact);
        }
        self.execute(rule, sp).map_err(|end| match end {
            End::NoRule if !is_guess => Stop::Register,
            // The frame pointer's register is data in much code.
            End::Unreadable if is_guess => End::NoRule.into(),
            end => end.into(),
        })
    }

    /// Moves to the caller of the frame at `sp`, by any rule.
    fn execute(&mut self, rule: &Rule, sp: Address) -> Result<(), End> {
        let (registers, word, process) = (&mut self.frame.registers, self.word, &mut *self.process);
        let mut signal = matches!(rule.action, Action::Signal | Action::Interrupted);

        match rule.action {
            Action::Outermost => return Err(End::Outermost),
            Action::Signal => {
                let frame = Address(value(registers, SP)?).offset(rule.row.cfa.offset.into());

                caller::restore_signal_frame(frame, registers, word, process)?;
            }
            Action::AfterClone if value(registers, RESULT)? == 0 => return Err(End::Outermost),
            Action::AfterClone => execute(&Row::function_entry(word), registers, word, process)?,
            Action::Evaluate => signal = evaluate(registers, process)?,
            Action::ToGoroutine => caller::to_goroutine(rule, self.goroutine, registers, process)?,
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
                let value = caller::interrupted_link(rule, registers, process);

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
            *self.stacks = Stacks::NONE;
            self.out.set_method(Method::Signal);
            self.frame.position = Position::Exact;
            return Ok(());
        }
        let to = Address(value(&self.frame.registers, SP)?);
        let makes_progress = match to == sp {
            // Only code that stopped in mid-function can have its return address in a register.
            true => used_register || self.frame.position != Position::AfterCall,
            false => self.stacks.move_to(sp, to),
        };

        if !makes_progress {
            return Err(if rule.method.is_guess() {
                End::NoRule
            } else {
                End::BadTable
            });
        }
        self.out.set_method(rule.method);
        self.frame.position = Position::AfterCall;
        Ok(())
    }

    /// How far `sp` is from the initial stack pointer, if entry code can have moved it there.
    fn distance_from_top(&self, sp: Address) -> Option<i64> {
        let distance = sp.0.wrapping_sub(self.process.initial_sp()?.0) as i64;

        ENTRY_FRAME.contains(&distance).then_some(distance)
    }

    /// Whether a frame with no table is the one that the program started in.
    ///
    /// That is so if it lies at the very top of the stack, with no address of code above it. The
    /// functions that entry code calls can be small enough to lie there too, as musl's are.
    fn is_entry_frame(&mut self, rule: &Rule, sp: Address) -> bool {
        let Some(distance) = self.distance_from_top(sp) else {
            return false;
        };
        let (process, frame) = (&mut *self.process, &self.frame);
        let may_be_caller = |process: &mut P, word: Result<u64, End>| {
            word.map_or(true, |it| {
                process.is_code(Address(frame.features.strip(it)).offset(-1), true)
            })
        };

        if let (Some(link), Saved::InRegister(_)) = (LINK, rule.row.return_address) {
            return !may_be_caller(process, value(&frame.registers, link));
        }
        !((0..distance.wrapping_neg()).step_by(self.word as usize)).any(|above| {
            let word = process.read(sp.offset(above), self.word);

            may_be_caller(process, word)
        })
    }

    /// Whether the last frame was left by a guess, for one at the very top of the stack.
    fn has_guessed_to_the_top(&self) -> bool {
        let sp = self.frame.registers.get(SP).map(Address);

        self.out.method().is_guess() && sp.and_then(|sp| self.distance_from_top(sp)).is_some()
    }
}

/// Runs the expressions of a row, and tells whether the caller was interrupted.
///
/// It is not inlined, so that other frames need no room for a second set of registers.
#[inline(never)]
fn evaluate(registers: &mut Registers, process: &mut impl Process) -> Result<bool, End> {
    let caller = process.evaluate(Address(value(registers, IP)?), registers)?;

    *registers = caller.registers;
    Ok(caller.signal)
}
