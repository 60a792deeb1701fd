// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The walk loop.
//!
//! Most walks are over when the fast path first returns. The loop here takes each frame that the fast
//! path stops at, finds its rule, leaves it if the fast path cannot, and goes back to the fast path.
//!
//! A walk starts again if a frame needs a register that the fast path did not follow, if the fast
//! path has guessed its way out of the program's entry code, or if a frame pointer that was taken on
//! trust turns out to be wrong.

use core::mem::take;
use core::ops::ControlFlow;

use crate::walk::arch::{ELF_MACHINE_32, FP, GOROUTINE, IP, LINK, RESULT, SP};
use crate::walk::caller;
use crate::walk::code::Glance;
use crate::walk::cursor::Cursor;
use crate::walk::fast_path;
use crate::walk::lookup::{self, NoRule, Site};
use crate::walk::machine::{Address, Frame, Position, WordSize};
use crate::walk::output::{Outcome, Output};
use crate::walk::packed::PackedRule;
use crate::walk::process::Process;
use crate::walk::rule::{Action, Row, Rule, Saved};
use crate::walk::stacks::Stacks;
use crate::walk::step::{execute, unless_lost, value};
use crate::walk::trace::{End, Method};

/// How far from the initial stack pointer a program's entry code moves it: it pops the argument
/// count, aligns, and pushes the arguments for the C library.
const ENTRY_FRAME: core::ops::RangeInclusive<i64> = -48..=64;

/// No stack lies below this.
const LOWEST_STACK: u64 = 1 << 16;

/// What a walk keeps outside the fast path. It is too large for a kernel stack.
pub struct State {
    /// The last frame that was needed with all its registers.
    frame: Frame,
    /// The index of `frame`. Until there is one, the other fields are those of an earlier walk.
    index: Option<usize>,
    /// Where the walk has been since the last signal frame.
    stacks: Stacks,
    /// The first frame's [`GOROUTINE`].
    goroutine: Option<u64>,
    /// The rule that is being executed.
    rule: Rule,
    /// The frame whose rule is being looked up.
    site: Site,
}

impl State {
    /// Makes room for one walk at a time.
    pub const NEW: Self = Self {
        frame: Frame::UNKNOWN,
        index: None,
        stacks: Stacks::NONE,
        goroutine: None,
        rule: Rule::without_row(Method::Guess, Action::Outermost),
        site: Site::NONE,
    };
}

/// How far a walk has got.
pub struct Progress<'a> {
    out: Output<'a>,
    /// The frame to write next, unless only [`State::frame`] can describe it.
    cursor: Option<Cursor>,
    position: Position,
    /// That frame's row, if the fast path has looked it up.
    row: PackedRule,
    word: WordSize,
}

impl<'a> Progress<'a> {
    /// Starts a walk from the `first` frame. 32-bit code has no fast path, and no system calls that
    /// its registers show.
    #[inline(always)]
    pub fn new(first: impl FnOnce() -> Frame, word: WordSize, out: Output<'a>) -> Self {
        let first = (word == WordSize::Eight).then(first);

        Self {
            out,
            cursor: first.as_ref().and_then(Cursor::of),
            position: first.map_or(Position::Exact, |it| it.position),
            row: PackedRule::NONE,
            word,
        }
    }

    /// Walks to the end.
    #[inline(always)]
    pub fn finish(&mut self, process: &mut impl Process, state: &mut State) -> Outcome {
        let end = match self.follow(process, PackedRule::NONE) {
            ControlFlow::Break(()) => End::Outermost,
            ControlFlow::Continue(()) => Walk {
                process,
                state,
                uses_fast_path: self.word == WordSize::Eight,
                has_lost_registers: self.out.len() != 0,
                at: self,
            }
            .finish(),
        };

        self.out.end(end)
    }

    /// Leaves as many frames as the fast path can. The first one's rule may have been `found`.
    #[inline(always)]
    fn follow(&mut self, process: &mut impl Process, found: PackedRule) -> ControlFlow<()> {
        // A frame that a probe has stopped may look like any other. A return address cannot.
        if process.is_probed() && found == PackedRule::NONE && self.position != Position::AfterCall
        {
            return ControlFlow::Continue(());
        }
        if let (Some(cursor), Some(ready)) = (&mut self.cursor, process.fast_path()) {
            match fast_path::run(ready, (cursor, &mut self.position), found, &mut self.out) {
                Some(row) => self.row = row,
                None => return ControlFlow::Break(()),
            }
        }
        ControlFlow::Continue(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stop {
    End(End),
    /// The walk needs what the fast path does not follow: a register, or the stacks it has been on.
    Lacking,
}

impl From<End> for Stop {
    fn from(end: End) -> Self {
        Self::End(end)
    }
}

struct Walk<'a, 'b, P> {
    at: &'a mut Progress<'b>,
    process: &'a mut P,
    state: &'a mut State,
    uses_fast_path: bool,
    /// Whether the fast path has left a frame, and so has dropped registers that rules may need.
    has_lost_registers: bool,
}

impl<P: Process> Walk<'_, '_, P> {
    /// Goes on to the end, and starts again if need be.
    #[inline(never)]
    fn finish(&mut self) -> End {
        let (mut may_reconsider, mut may_glance) = (true, self.at.word == WordSize::Four);

        self.state.index = None;
        loop {
            // Each step writes a frame, so the room for frames bounds the loop.
            let stop = match self.step() {
                Ok(()) => continue,
                Err(Stop::End(End::Outermost)) => return End::Outermost,
                Err(stop) => stop,
            };
            let (end, mut row) = match stop {
                Stop::End(end) => (end, PackedRule::NONE),
                Stop::Lacking => (End::NoRule, PackedRule::NONE),
            };

            if end == End::NoRule && take(&mut may_reconsider) && self.reconsider() {
                // The fast path will find the better rule.
            } else if (stop == Stop::Lacking
                || (end == End::NoRule && self.has_guessed_to_the_top()))
                && take(&mut self.has_lost_registers)
            {
                self.uses_fast_path = false;
            } else if (end, self.at.out.len()) == (End::BadTable, 1) && take(&mut may_glance) {
                // The table of glibc's 32-bit `memcpy` misses a push.
                let Some(rule) = self.glance_at_first_frame() else {
                    return end;
                };
                row = rule;
            } else {
                return end;
            }
            self.at.out.clear();
            self.load_first_frame();
            self.take_frame();
            self.at.row = row;
        }
    }

    /// Finds the rule of the next frame, and leaves that and as many more as the fast path can.
    #[inline(always)]
    fn step(&mut self) -> Result<(), Stop> {
        let (rule, before) = (self.enter()?, self.at.out.len());

        self.follow(rule)?;
        if self.at.out.len() == before {
            self.leave(rule)?;
            self.follow(PackedRule::NONE)?;
        }
        Ok(())
    }

    /// Leaves as many frames as the fast path can. The first one's rule may have been `found`.
    #[inline(never)]
    fn follow(&mut self, found: PackedRule) -> Result<(), Stop> {
        let sp = |at: &Progress<'_>| at.cursor.map(|it| it.sp()).unwrap_or_default();
        let (at, state) = (&mut *self.at, &*self.state);
        let (from, before) = (sp(at), at.out.len());

        let flow = at.follow(self.process, found);

        self.has_lost_registers |= at.out.len() != before;
        // The fast path only moves up, and does not know where the walk has been.
        if state.index.is_some() && state.stacks.has_passed_any(from, sp(at)) {
            return Err(Stop::Lacking);
        }
        flow.continue_value().ok_or(End::Outermost.into())
    }

    #[inline(never)]
    fn load_first_frame(&mut self) {
        let state = &mut *self.state;

        (state.frame, state.index, state.stacks) =
            (self.process.first_frame(), Some(0), Stacks::NONE);
        #[cfg(not(any(target_arch = "aarch64", CONFIG_ARM64)))]
        if self.at.word == WordSize::Four {
            for (from, to) in crate::walk::arch::MOVED_32 {
                state
                    .frame
                    .registers
                    .set(to, state.frame.registers.get(from));
            }
        }
        state.frame.settle();
        state.goroutine = GOROUTINE.and_then(|it| state.frame.registers.get(it));
    }

    /// Makes [`State::frame`] the frame to write next, with the registers that are still known.
    #[inline(never)]
    fn load_frame(&mut self) -> Result<(), End> {
        if self.state.index.is_none() {
            self.load_first_frame();
        }
        let (state, index) = (&mut *self.state, Some(self.at.out.len()));

        if let Some(cursor) = self.at.cursor.as_ref().filter(|_| state.index != index) {
            let (fp, registers) = (cursor.fp(self.process)?, &mut state.frame.registers);

            state.stacks.pass(Address(value(registers, SP)?));
            registers.forget_all();
            registers.set(IP, Some(cursor.ip.0));
            registers.set(SP, Some(cursor.sp().0));
            registers.set(FP, fp.map(|it| it.0));
            state.frame.settle();
            (state.frame.position, state.index) = (Position::AfterCall, index);
        }
        Ok(())
    }

    /// Goes on from [`State::frame`], which has changed.
    #[inline(never)]
    fn take_frame(&mut self) {
        let (at, frame) = (&mut self.at, &self.state.frame);

        at.cursor = Cursor::of(frame).filter(|_| self.uses_fast_path);
        (at.position, at.row) = (frame.position, PackedRule::NONE);
        self.state.index = Some(at.out.len());
    }

    /// Writes the next frame, and describes it in [`State::site`].
    #[inline(never)]
    fn write(&mut self) -> Result<(), End> {
        if self.process.is_probed() {
            self.load_frame()?;
            self.process.undo_probes(&mut self.state.frame)?;
            self.take_frame();
        }
        let (ip, sp, fp, features) = match &self.at.cursor {
            Some(it) => (
                it.ip,
                it.sp(),
                it.fp(self.process).ok().flatten(),
                it.features(),
            ),
            None => {
                self.load_frame()?;
                let Frame {
                    registers,
                    features,
                    ..
                } = &self.state.frame;
                let (ip, sp) = (value(registers, IP)?, value(registers, SP)?);

                (
                    Address(ip),
                    Address(sp),
                    registers.get(FP).map(Address),
                    *features,
                )
            }
        };

        self.state.site = Site {
            ip,
            sp,
            fp,
            position: self.at.position,
            found_by: self.at.out.method(),
            word: self.at.word,
            features,
        };
        match (ip, self.at.position) {
            (Address(0), Position::AfterCall) => Err(self.end_at_null()),
            _ => self.at.out.write(ip, sp).ok_or(End::Depth),
        }
    }

    /// Why the stack ends at a null return address. Some runtimes start a thread with one.
    ///
    /// But beyond a guess, or by a row that is wrong, the zero may be any word of the stack.
    #[inline(always)]
    fn end_at_null(&mut self) -> End {
        let (out, site) = (&self.at.out, &self.state.site);

        match out.last(Position::Exact) {
            // On arm64 entry code clears the link register, and may go on by a jump.
            _ if LINK.is_some() && self.distance_from_top(site.sp).is_some() => End::Outermost,
            _ if out.has_guessed() => End::NoRule,
            Some((_, Position::Exact)) => End::BadTable,
            _ if site.has_caller_above(self.process) => End::BadTable,
            _ => End::Outermost,
        }
    }

    /// Writes the next frame and finds its rule. The frame is counted only if it has none.
    #[inline(always)]
    fn enter(&mut self) -> Result<PackedRule, End> {
        self.write()?;
        let site = &self.state.site;
        let found = match (self.at.word, ELF_MACHINE_32) {
            (WordSize::Four, None) => Err(NoRule::Last(End::NoRule)),
            _ => lookup::find(self.process, site, take(&mut self.at.row)),
        };

        found.map_err(|why| match why {
            NoRule::NoFrame if site.found_by.is_guess() => End::NoRule,
            NoRule::NoFrame => End::BadTable,
            NoRule::Last(end) => {
                self.at.out.advance(1);
                end
            }
        })
    }

    #[inline(never)]
    fn glance_at_first_frame(&mut self) -> Option<PackedRule> {
        let (ip, position) = self.at.out.last(Position::Exact)?;

        self.process.glance(ip, position, &mut { Glance::PLAIN })
    }

    /// Tells whether the last frame has been given a better rule.
    fn reconsider(&mut self) -> bool {
        match self.last_frame() {
            Some((ip, position)) => lookup::reconsider(self.process, ip, position),
            None => false,
        }
    }

    #[inline(never)]
    fn last_frame(&self) -> Option<(Address, Position)> {
        self.at.out.last(self.process.first_frame().position)
    }

    /// Counts the frame that has just been written, and leaves it by any rule.
    #[inline(never)]
    fn leave(&mut self, rule: PackedRule) -> Result<(), Stop> {
        let loaded = self.load_frame();

        self.at.cursor = None;
        self.at.out.advance(1);
        loaded.and_then(|()| self.process.unpack(rule, &mut self.state.rule))?;
        let (is_guess, found_by) = (self.state.rule.method.is_guess(), self.at.out.method());
        let sp = Address(value(&self.state.frame.registers, SP)?);

        if is_guess && self.is_entry_frame(sp) {
            return Err(End::Outermost.into());
        }
        let State {
            frame,
            stacks,
            rule,
            ..
        } = &mut *self.state;

        stacks.pass(sp);
        if let Some(exact) = caller::exact_sp(found_by, rule, &frame.registers, self.process)? {
            // A chain of frame records may lead back to one that has been passed.
            if exact < sp && !stacks.move_to(sp, exact) {
                return Err(End::NoRule.into());
            }
            frame.registers.set(SP, Some(exact.0));
            self.at.out.correct_last_sp(exact);
        }
        self.execute(sp).map_err(|end| match end {
            End::NoRule if !is_guess => Stop::Lacking,
            // The frame pointer's register is data in much code.
            End::Unreadable if is_guess => End::NoRule.into(),
            end => end.into(),
        })?;
        self.take_frame();
        Ok(())
    }

    /// Moves to the caller of the frame at `sp`, by any rule.
    fn execute(&mut self, sp: Address) -> Result<(), End> {
        let (
            State {
                frame,
                stacks,
                goroutine,
                rule,
                ..
            },
            out,
        ) = (&mut *self.state, &mut self.at.out);
        let (registers, word, process) = (&mut frame.registers, self.at.word, &mut *self.process);
        let mut signal = matches!(rule.action, Action::Signal | Action::Interrupted);

        match rule.action {
            Action::Outermost => return Err(End::Outermost),
            Action::Signal => {
                let at = Address(value(registers, SP)?).offset(rule.row.cfa.offset.into());

                caller::restore_signal_frame(at, registers, word, process)?;
            }
            Action::AfterClone if value(registers, RESULT)? == 0 => return Err(End::Outermost),
            Action::AfterClone => execute(entry_row(word), registers, word, process)?,
            Action::Evaluate => {
                signal = process.evaluate(Address(value(registers, IP)?), registers)?
            }
            Action::ToGoroutine => caller::to_goroutine(rule, *goroutine, registers, process)?,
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
        frame.settle();

        if signal {
            // The interrupted stack may lie anywhere.
            *stacks = Stacks::NONE;
            out.set_method(Method::Signal);
            frame.position = Position::Exact;
            return Ok(());
        }
        let to = Address(value(&frame.registers, SP)?);
        let makes_progress = match to == sp {
            // Only code that stopped in mid-function can have its return address in a register.
            true => used_register || frame.position != Position::AfterCall,
            false => stacks.move_to(sp, to),
        };

        if !makes_progress {
            return Err(if rule.method.is_guess() {
                End::NoRule
            } else {
                End::BadTable
            });
        }
        out.set_method(rule.method);
        frame.position = Position::AfterCall;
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
    fn is_entry_frame(&mut self, sp: Address) -> bool {
        let Some(distance) = self.distance_from_top(sp) else {
            return false;
        };
        let (process, frame) = (&mut *self.process, &self.state.frame);
        let may_be_caller = |process: &mut P, word: Result<u64, End>| {
            word.map_or(true, |it| {
                process.is_code(Address(frame.features.strip(it)).offset(-1), true)
            })
        };

        if let (Some(link), Saved::InRegister(_)) = (LINK, self.state.rule.row.return_address) {
            return !may_be_caller(process, value(&frame.registers, link));
        }
        !((0..distance.wrapping_neg()).step_by(self.at.word as usize)).any(|above| {
            let word = process.read(sp.offset(above), self.at.word);

            may_be_caller(process, word)
        })
    }

    /// Whether the last frame was left by a guess, for one at the very top of the stack.
    #[inline(never)]
    fn has_guessed_to_the_top(&self) -> bool {
        let loaded = || self.state.frame.registers.get(SP).map(Address);
        let sp = self.at.cursor.map(|it| it.sp()).or_else(loaded);

        self.at.out.method().is_guess() && sp.and_then(|sp| self.distance_from_top(sp)).is_some()
    }
}

fn entry_row(word: WordSize) -> &'static Row {
    match word {
        WordSize::Four => const { &Row::function_entry(WordSize::Four) },
        WordSize::Eight => const { &Row::function_entry(WordSize::Eight) },
    }
}
