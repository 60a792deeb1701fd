// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds the rule of a frame that is not among the recent ones.
//!
//! It takes the cheapest evidence that settles the frame:
//!
//! 1. a row of the file's table;
//! 2. the frame pointer, in code that is known to keep one;
//! 3. a glance along one path of the code;
//! 4. the analysis of the function. An atomic walk leaves that to the background worker.

use crate::walk::arch::{Features, LINK};
use crate::walk::code::{self, Around, Glance};
use crate::walk::machine::{Address, Position, WordSize};
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::process::{Code, Process};
use crate::walk::recent::Recent;
use crate::walk::rule::{Action, Row, Rule, Saved};
use crate::walk::trace::{End, Method};

/// A frame pointer that lies this far above the stack pointer is not taken on trust.
const LARGE_FRAME: u64 = 1 << 16;

/// What the lookup knows of a frame.
pub(super) struct Site {
    pub(super) ip: Address,
    pub(super) sp: Address,
    /// The frame pointer, unless it is lost.
    pub(super) fp: Option<Address>,
    pub(super) position: Position,
    pub(super) found_by: Method,
    pub(super) word: WordSize,
    pub(super) features: Features,
}

/// Why a frame has no rule.
#[derive(Clone, Copy)]
pub(super) enum NoRule {
    /// The address is no return address, so this is no frame.
    NoFrame,
    /// The frame is the last, for this reason.
    Last(End),
}

/// Finds the rule for a frame, and adds it to the recent ones. Its table's `row` may be known.
#[inline(always)]
pub(super) fn find(
    process: &mut impl Process,
    site: &Site,
    row: PackedRule,
) -> Result<PackedRule, NoRule> {
    let code = match row {
        PackedRule::NONE => process.look_up(site.ip, site.position),
        row => Ok(Code::Compiled(row)),
    };

    match code {
        Ok(Code::Compiled(rule)) if rule.settles(site.found_by) => {
            remember(process, site.ip, site.position, rule);
            Ok(rule)
        }
        code => site.guess(process, code),
    }
}

/// Adds a rule to the recent ones. Tells whether it has replaced another for the same frame.
#[inline(always)]
fn remember(process: &mut impl Process, ip: Address, position: Position, rule: PackedRule) -> bool {
    (process.fast_path()).is_some_and(|(mut recent, _)| recent.insert(ip, position, rule).1)
}

/// Reads the code of a frame whose frame pointer was taken on trust, and has led nowhere.
///
/// Tells whether the frame has another rule now, so that the walk is worth repeating.
#[inline(never)]
pub(super) fn reconsider(process: &mut impl Process, ip: Address, position: Position) -> bool {
    let (rule, is_new) = match process.look_up(ip, position) {
        Ok(Code::Compiled(PackedRule::FRAMED)) => match process.glance(ip, position, Glance::PLAIN)
        {
            Some(rule)
                if rule.is_kind(Kind::FromSp)
                    && position == Position::AfterCall
                    && process.fast_path().is_some() =>
            {
                (Ok(rule), false)
            }
            _ => (process.analyse(ip, position), true),
        },
        Ok(Code::Compiled(rule)) if rule.is(PackedRule::IN_FRAMED) => (Ok(rule), false),
        _ => return false,
    };

    rule.is_ok_and(|rule| remember(process, ip, position, rule) || is_new)
}

impl Site {
    fn returns(&self) -> bool {
        self.position == Position::AfterCall
    }

    /// The rule for a frame that has no row, or whose return address was guessed.
    #[inline(never)]
    fn guess(
        &self,
        process: &mut impl Process,
        code: Result<Code, End>,
    ) -> Result<PackedRule, NoRule> {
        if self.returns() && (self.ip.0 == 0 || code == Ok(Code::None)) {
            return Err(NoRule::NoFrame);
        }
        let around = process.code_around(self.ip, self.position);
        let mut is_lasting = true;
        let rule = match code {
            // A call through a bad pointer has just left its return address.
            Ok(Code::None) => return Ok(self.at_entry()),
            Ok(Code::Compiled(rule)) if rule.is(PackedRule::IN_FRAMED) => {
                self.in_framed_code(process, rule, around.as_ref())
            }
            Ok(Code::Compiled(rule)) => Ok(rule),
            Ok(Code::Generated) => {
                Ok(self.in_generated_code(process, around.as_ref(), &mut is_lasting))
            }
            Err(end) => Err(end),
        };

        if self.found_by.is_guess() && around.is_some_and(|it| !code::follows_call(&it)) {
            let is_generated = code == Ok(Code::Generated);

            if !rule.is_ok_and(|rule| self.is_planted(rule, is_generated)) {
                return Err(NoRule::NoFrame);
            }
        }
        let rule = rule.map_err(NoRule::Last)?;

        if is_lasting {
            remember(process, self.ip, self.position, rule);
        }
        Ok(rule)
    }

    /// Whether a frame with this `rule` can have a return address that no call has left.
    fn is_planted(&self, rule: PackedRule, is_generated: bool) -> bool {
        match rule.kind() {
            Kind::Signal | Kind::Outermost => true,
            // The rules of 32-bit signal trampolines are long.
            Kind::Long => self.word == WordSize::Four,
            // The JVM's interpreter pushes a return address, and jumps.
            _ => is_generated && rule.method() == Method::FramePointer,
        }
    }

    /// The rule in a part of a file that keeps frame pointers. `row` is what its table has.
    ///
    /// Even there, leaves, prologues and epilogues have no frame. They do have their return address
    /// on top of the stack, so the code need only be read if the word there points to code.
    fn in_framed_code(
        &self,
        process: &mut impl Process,
        row: PackedRule,
        around: Option<&Around>,
    ) -> Result<PackedRule, End> {
        // A chain of frame pointers ends in a null one, but for a function that has no frame.
        if (self.found_by, self.fp) == (Method::FramePointer, Some(Address(0)))
            && !around.is_some_and(code::returns_at_once)
        {
            return Ok(PackedRule::outermost(Method::Guess));
        }
        if row != PackedRule::FRAMED {
            return Ok(row);
        }
        if let Some(rule) = around.and_then(|it| self.planted(it)) {
            return Ok(rule);
        }
        let may_lack_frame = self.position == Position::AfterSyscall
            || self.has_return_address_on_top(process)
            || around.is_some_and(code::changes_frame);
        let rule = match may_lack_frame {
            // Functions that make system calls are assembly, which keeps to no convention.
            true => self.glance(
                process,
                Glance {
                    code_keeps_fp: self.position != Position::AfterSyscall,
                    ..Glance::PLAIN
                },
            ),
            false => Some(PackedRule::FRAME_POINTER),
        };

        // A caller's frame may lie on another stack. If it leads nowhere, it is reconsidered.
        match rule {
            Some(PackedRule::FRAME_POINTER) if !self.returns() && self.near_fp().is_none() => None,
            rule => rule,
        }
        .map_or_else(|| process.analyse(self.ip, self.position), Ok)
    }

    /// The rule in code that has no file, which may be rewritten at any time.
    ///
    /// So a rule is kept under a hash of the code. Only the frame pointer's rule for a return
    /// address `is_lasting`, and is used again without a look at the code.
    fn in_generated_code(
        &self,
        process: &mut impl Process,
        around: Option<&Around>,
        is_lasting: &mut bool,
    ) -> PackedRule {
        let frame_pointer = PackedRule::frame_pointer(self.word);
        let Some(around) = around else {
            *is_lasting = false;
            return frame_pointer;
        };
        let key = |recent: &Recent<'_>| around.hash(recent.key(self.ip, self.position));
        let known = (process.fast_path()).and_then(|(recent, _)| recent.get_keyed(key(&recent)));
        let found = match known {
            Some(rule) => Some(rule),
            None => self.read_generated_code(process, around),
        };
        let mut rule = found.unwrap_or(frame_pointer);

        *is_lasting = self.returns() && found == Some(PackedRule::FRAME_POINTER);
        // Runtimes move the stack pointer between frames, as compilers do not.
        let is_sp_sure = self.returns() && self.found_by != Method::FramePointer;
        let holds = (known.is_some() && is_sp_sure) || self.leads_to_caller(process, rule);

        if !holds && is_sp_sure {
            rule = frame_pointer;
        }
        if known.is_none() && found.is_some() && !*is_lasting && !rule.is_kind(Kind::Long) {
            if let Some((mut recent, _)) = process.fast_path() {
                recent.insert_keyed(key(&recent), rule);
            }
        }
        if holds {
            rule
        } else {
            frame_pointer
        }
    }

    /// What generated code says of the frame, if the walk can afford to find out.
    #[inline(never)]
    fn read_generated_code(
        &self,
        process: &mut impl Process,
        around: &Around,
    ) -> Option<PackedRule> {
        let fp_has_record = self.has_frame_record(process)
            && (self.returns() || !self.has_return_address_on_top(process));
        let rule = match self.planted(around) {
            Some(rule) => Some(rule),
            None => self.glance(
                process,
                Glance {
                    fp_has_record,
                    ..Glance::PLAIN
                },
            ),
        };

        rule.or_else(|| process.analyse(self.ip, self.position).ok())
    }

    fn glance(&self, process: &mut impl Process, glance: Glance) -> Option<PackedRule> {
        let fp_distance = self.fp.map(|fp| fp.0.wrapping_sub(self.sp.0));

        process.glance(
            self.ip,
            self.position,
            Glance {
                fp_distance,
                ..glance
            },
        )
    }

    /// The rule of a signal trampoline or of a thread's first frame, unless that is long.
    #[inline(never)]
    fn planted(&self, around: &Around) -> Option<PackedRule> {
        PackedRule::new(
            &code::planted(around, self.ip.0, self.position, self.word)?,
            self.word,
        )
    }

    /// The rule of a function's first instruction.
    #[inline(never)]
    fn at_entry(&self) -> PackedRule {
        let rule = Rule::new(Method::Guess, &Row::function_entry(self.word), self.word);

        PackedRule::new(&rule, self.word).unwrap_or_default()
    }

    /// The frame pointer, if it points a little way up the stack.
    fn near_fp(&self) -> Option<Address> {
        self.fp
            .filter(|fp| fp.0.wrapping_sub(self.sp.0) < LARGE_FRAME)
    }

    /// Whether the word on top of the stack may be a return address, or a frame pointer just pushed.
    fn has_return_address_on_top(&self, process: &mut impl Process) -> bool {
        process.read(self.sp, self.word).is_ok_and(|top| {
            Some(Address(top)) == self.fp || process.is_code(Address(top), !self.returns())
        })
    }

    /// Whether the frame pointer points to a saved one and a return address.
    fn has_frame_record(&self, process: &mut impl Process) -> bool {
        (self.near_fp()).is_some_and(|fp| self.is_return_slot(process, fp.offset(self.word as i64)))
    }

    /// False if `rule` is a guess that counts from another register than the frame pointer, and
    /// finds no return address.
    fn leads_to_caller(&self, process: &mut impl Process, rule: PackedRule) -> bool {
        // On arm64 a frame record does not tell the stack pointer, so the rule will use the record.
        if rule.method() != Method::Guess
            || (LINK.is_some() && self.found_by == Method::FramePointer)
        {
            return true;
        }
        match return_slot(rule) {
            Some(slot) => self.is_return_slot(process, self.sp.offset(slot)),
            None => !(rule.is_kind(Kind::Long) && self.has_frame_record(process)),
        }
    }

    /// Whether the word at `slot` of the stack can be a return address.
    #[inline(never)]
    fn is_return_slot(&self, process: &mut impl Process, slot: Address) -> bool {
        let (ip, position) = match process.read(slot, self.word) {
            Ok(word) => (Address(self.features.strip(word)), Position::AfterCall),
            Err(end) => return end != End::Unreadable,
        };

        if (process.fast_path()).is_some_and(|(recent, _)| recent.get(ip, position).is_some()) {
            return true;
        }
        process.is_code(ip.offset(-1), true)
            && (process.code_around(ip, position)).is_none_or(|around| {
                code::follows_call(&around)
                    || Site {
                        ip,
                        position,
                        ..*self
                    }
                    .planted(&around)
                    .is_some()
                    || process.is_generated(ip)
            })
    }
}

/// How far above the stack pointer `rule` has the return address, if it counts from there.
#[inline(never)]
fn return_slot(rule: PackedRule) -> Option<i64> {
    match rule
        .unpack()
        .map(|it| (it.action, it.row.cfa.offset, it.row.return_address))?
    {
        (Action::FromSp, size, Saved::AtCfa(place)) => {
            Some(i64::from(size).wrapping_add(place.into()))
        }
        _ => None,
    }
}
