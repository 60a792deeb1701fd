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
use crate::walk::code::{self, Around, Glance, Guess};
use crate::walk::machine::{Address, Position, WordSize};
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::process::{Code, Process};
use crate::walk::rule::{Action, Row, Saved};
use crate::walk::trace::{End, Method};

/// A frame pointer that lies this far above the stack pointer is not taken on trust.
const LARGE_FRAME: u64 = 1 << 16;
/// Functions that make calls without a frame are smaller than this.
const SMALL_FUNCTION: u64 = 256;
/// How far above a null return address a real one is looked for: past a copy of all registers.
const CALLER_REACH: i64 = 512;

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
        PackedRule::NONE | PackedRule::ABSENT => {
            process.look_up(site.ip, site.position, row == PackedRule::ABSENT)
        }
        row => Ok(Code::Compiled(row)),
    };

    match code {
        Ok(Code::Compiled(rule)) if rule.settles(site.found_by) => {
            remember(process, site.ip, site.position, rule);
            Ok(rule)
        }
        // The analysis is the deepest part of a walk, so no other frame of the lookup lies above it.
        code => site.guess(process, code, None).unwrap_or_else(|| {
            let analysed = process.analyse(site.ip, site.position);

            site.guess(process, code, Some(analysed))
                .unwrap_or(Err(NoRule::Last(End::NoRule)))
        }),
    }
}

/// Adds a rule to the recent ones. Tells whether it has replaced another for the same frame.
#[inline(always)]
fn remember(process: &mut impl Process, ip: Address, position: Position, rule: PackedRule) -> bool {
    (process.fast_path()).is_some_and(|(mut recent, _)| recent.insert(ip, position, rule))
}

/// Reads the code of a frame whose frame pointer was taken on trust, and has led nowhere.
///
/// Tells whether the frame has another rule now, so that the walk is worth repeating.
pub(super) fn reconsider(process: &mut impl Process, ip: Address, position: Position) -> bool {
    let (rule, is_new) = match process.look_up(ip, position, false) {
        Ok(Code::Compiled(PackedRule::FRAMED)) => match glance_at_caller(process, ip, position) {
            Some(rule) => (Ok(rule), false),
            None => (process.analyse(ip, position), true),
        },
        Ok(Code::Compiled(rule)) if rule.is(PackedRule::IN_FRAMED) => (Ok(rule), false),
        _ => return false,
    };

    rule.is_ok_and(|rule| remember(process, ip, position, rule) || is_new)
}

/// The rule of a caller that a glance shows to have no frame, if the recent rules can keep that.
///
/// No table has it. So it is also kept whole, for [`glanced_caller`].
#[inline(never)]
fn glance_at_caller(process: &mut impl Process, ip: Address, at: Position) -> Option<PackedRule> {
    (at == Position::AfterCall && process.fast_path().is_some()).then_some(())?;
    let rule = process.glance(ip, at, &mut { Glance::PLAIN });
    let rule = rule.filter(|rule| rule.is_kind(Kind::FromSp))?;
    let (mut recent, _) = process.fast_path()?;

    recent.insert_keyed(recent.key(ip, at), rule, true);
    Some(rule)
}

/// What [`glance_at_caller`] has found for `ip`. The fast path stops at such a frame if it lies in
/// two pages of another task.
#[inline(always)]
fn glanced_caller(process: &mut impl Process, ip: Address) -> Option<PackedRule> {
    let (recent, _) = process.fast_path()?;

    recent.get_keyed(recent.key(ip, Position::AfterCall))
}

impl Site {
    pub(super) const NONE: Self = Self {
        ip: Address(0),
        sp: Address(0),
        fp: None,
        position: Position::Exact,
        found_by: Method::Registers,
        word: WordSize::Eight,
        features: Features::NONE,
    };

    fn returns(&self) -> bool {
        self.position == Position::AfterCall
    }

    /// The rule for a frame that has no row, or whose return address was guessed.
    ///
    /// There is no answer if the frame's function must be `analysed` first.
    #[inline(never)]
    fn guess(
        &self,
        process: &mut impl Process,
        code: Result<Code, End>,
        analysed: Option<Result<PackedRule, End>>,
    ) -> Option<Result<PackedRule, NoRule>> {
        if self.returns() && (self.ip.0 == 0 || code == Ok(Code::None)) {
            return Some(Err(NoRule::NoFrame));
        }
        let around = process.code_around(self.ip, self.position, true);
        let (around, mut is_lasting) = (around.as_ref(), true);
        let rule = match code {
            // A call through a bad pointer has just left its return address.
            Ok(Code::None) => return Some(Ok(self.at_entry())),
            Ok(Code::Compiled(row)) if row.is(PackedRule::IN_FRAMED) => {
                analysed.or_else(|| self.in_framed_code(process, row, around).map(Ok))?
            }
            Ok(Code::Compiled(rule)) => Ok(rule),
            Ok(Code::Generated) => {
                Ok(self.in_generated_code(process, around, analysed, &mut is_lasting)?)
            }
            Err(end) => Err(end),
        };

        if self.found_by.is_guess()
            && around.is_some_and(|it| !code::follows_call(it))
            && !rule.is_ok_and(|rule| self.is_planted(rule, code == Ok(Code::Generated)))
        {
            return Some(Err(NoRule::NoFrame));
        }
        if let (Ok(rule), true) = (rule, is_lasting) {
            remember(process, self.ip, self.position, rule);
        }
        Some(rule.map_err(NoRule::Last))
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
    ) -> Option<PackedRule> {
        // A chain of frame pointers ends in a null one, but for a function that has no frame.
        if (self.position, self.fp) == (Position::AfterCall, Some(Address(0)))
            && !around.is_some_and(code::returns_at_once)
        {
            return Some(PackedRule::outermost(Method::Guess));
        }
        if row != PackedRule::FRAMED {
            return Some(row);
        }
        if let Some(rule) = self
            .returns()
            .then(|| glanced_caller(process, self.ip))
            .flatten()
        {
            return Some(rule);
        }
        let may_lack_frame = self.position == Position::AfterSyscall
            || self.has_return_address_on_top(process)
            || (!self.returns() && around.is_some_and(code::changes_frame));
        if may_lack_frame || self.returns() {
            if let Some(rule) = around.and_then(|it| self.planted(it)) {
                return Some(rule);
            }
        }
        let rule = match may_lack_frame {
            true => self.glance_at_framed(process)?,
            false => PackedRule::FRAME_POINTER,
        };

        // A caller's frame may lie on another stack. If it leads nowhere, it is reconsidered.
        (rule != PackedRule::FRAME_POINTER || self.returns() || self.near_fp().is_some())
            .then_some(rule)
    }

    /// The rule in code that has no file, which may be rewritten at any time.
    ///
    /// So a rule is kept under a hash of the code. Only the frame pointer's rule for a return
    /// address `is_lasting`, and is used again without a look at the code.
    fn in_generated_code(
        &self,
        process: &mut impl Process,
        around: Option<&Around>,
        analysed: Option<Result<PackedRule, End>>,
        is_lasting: &mut bool,
    ) -> Option<PackedRule> {
        let frame_pointer = PackedRule::frame_pointer(self.word);
        let Some(around) = around else {
            *is_lasting = false;
            return Some(frame_pointer);
        };
        let key = (process.fast_path()).map(|(it, _)| around.hash(it.key(self.ip, self.position)));
        let known = key.and_then(|key| self.kept_rule(process, key));
        let found = match (known, analysed) {
            (Some(rule), _) => Some(rule),
            // An epilogue need not show that the frame pointer is set up, but its value does.
            (_, Some(Ok(rule))) if self.fp.is_some() && self.record_of(rule) == self.fp => {
                Some(frame_pointer)
            }
            (_, Some(analysed)) => analysed.ok(),
            _ => Some(self.planted(around).or_else(|| {
                let fp_has_record = self.has_frame_record(process)
                    && (self.returns() || !self.has_return_address_on_top(process));
                let hints = &mut Glance {
                    fp_has_record,
                    ..self.hints()
                };

                process.glance(self.ip, self.position, hints)
            })?),
        };
        let mut rule = found.unwrap_or(frame_pointer);

        *is_lasting = self.returns() && found == Some(PackedRule::FRAME_POINTER);
        // Runtimes move the stack pointer between frames, as compilers do not.
        let is_sp_sure = self.returns() && self.found_by != Method::FramePointer;
        let holds = (known.is_some() && is_sp_sure) || self.leads_to_caller(process, rule);

        if !holds && is_sp_sure {
            rule = frame_pointer;
        }
        if let (Some(key), None, Some(_), false) = (key, known, found, *is_lasting) {
            self.keep_rule(process, key, rule, self.returns() || analysed.is_some());
        }
        Some(if holds { rule } else { frame_pointer })
    }

    /// Keeps a rule of generated code under `key`, the hash of the code around the frame.
    ///
    /// The size of a frame was read from its epilogue, which can change by itself. So there `key`
    /// only leads to the epilogue, and the rule is kept under a hash of both.
    #[inline(always)]
    fn keep_rule(
        &self,
        process: &mut impl Process,
        mut key: u64,
        rule: PackedRule,
        is_lasting: bool,
    ) -> Option<()> {
        (!rule.is_kind(Kind::Long)).then_some(())?;
        if rule.method() == Method::Guess && !matches!(rule.kind(), Kind::Signal | Kind::Outermost)
        {
            let reach = process.reach();

            (process.fast_path()?.0).insert_keyed(key, PackedRule::pointer(reach), is_lasting);
            key = self.key_with_epilogue(process, key, reach)?;
        }
        process.fast_path()?.0.insert_keyed(key, rule, is_lasting);
        Some(())
    }

    /// The rule that [`Site::keep_rule`] has kept, if the code is still the same.
    #[inline(always)]
    fn kept_rule(&self, process: &mut impl Process, key: u64) -> Option<PackedRule> {
        let rule = process.fast_path()?.0.get_keyed(key)?;
        let Some(reach) = rule.as_pointer() else {
            return Some(rule);
        };
        let key = self.key_with_epilogue(process, key, reach)?;

        process.fast_path()?.0.get_keyed(key)
    }

    /// Adds to `key` the code that ends `reach` bytes from the frame's address.
    #[inline(never)]
    fn key_with_epilogue(&self, process: &mut impl Process, key: u64, reach: i32) -> Option<u64> {
        let middle = (self.ip.offset(reach.into())).offset(const { -(Around::BEFORE as i64) });

        Some(
            process
                .code_around(middle, Position::Exact, false)?
                .hash(key),
        )
    }

    /// Where the frame's record would be, if `rule` counts from the stack pointer.
    fn record_of(&self, rule: PackedRule) -> Option<Address> {
        let slot = return_slot(rule).filter(|_| LINK.is_none())?;

        Some(self.sp.offset(slot.wrapping_sub(self.word as i64)))
    }

    /// A glance at code that keeps frame pointers.
    #[inline(always)]
    fn glance_at_framed(&self, process: &mut impl Process) -> Option<PackedRule> {
        let hints = &mut Glance {
            // Functions that make system calls are assembly, which keeps to no convention.
            code_keeps_fp: self.position != Position::AfterSyscall,
            entered_at: (!self.returns())
                .then(|| self.near_callee(process))
                .flatten(),
            ..self.hints()
        };

        process.glance(self.ip, self.position, hints)
    }

    /// What the registers tell a glance.
    fn hints(&self) -> Glance {
        Glance {
            fp_distance: self.fp.map(|fp| fp.0.wrapping_sub(self.sp.0)),
            ..Glance::PLAIN
        }
    }

    /// The rule of a signal trampoline or of a thread's first frame, unless that is long.
    #[inline(never)]
    fn planted(&self, around: &Around) -> Option<PackedRule> {
        let planted = code::planted(around, self.ip.0, self.position, self.word)?;

        Some(planted.packed(self.word)).filter(|&rule| rule != PackedRule::NONE)
    }

    /// The rule of a function's first instruction.
    fn at_entry(&self) -> PackedRule {
        Guess::function_entry(self.word).packed(self.word)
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

    /// How far from this frame's address the code starts that the word on top of the stack returns
    /// from, if it is near.
    #[inline(always)]
    fn near_callee(&self, process: &mut impl Process) -> Option<i16> {
        let top = Address(process.read(self.sp, self.word).ok()?);
        let distance =
            code::call_distance(&process.code_around(top, Position::AfterCall, true)?)?;
        let callee = top.offset(distance.into()).0;

        (callee.abs_diff(self.ip.0) < SMALL_FUNCTION).then(|| callee.wrapping_sub(self.ip.0) as i16)
    }

    /// Whether a return address lies a little way up the stack, so that this is no outermost frame.
    #[inline(never)]
    pub(super) fn has_caller_above(&self, process: &mut impl Process) -> bool {
        for above in (0..CALLER_REACH).step_by(self.word as usize) {
            let Ok(word) = process.read(self.sp.offset(above), self.word) else {
                break;
            };
            let ip = Address(self.features.strip(word));

            if process.is_code(ip.offset(-1), false)
                && (process.code_around(ip, Position::AfterCall, false))
                    .is_none_or(|it| code::follows_call(&it))
            {
                return true;
            }
        }
        false
    }

    /// Whether the frame pointer points to a saved one and a return address.
    fn has_frame_record(&self, process: &mut impl Process) -> bool {
        (self.near_fp()).is_some_and(|fp| self.is_return_slot(process, fp.offset(self.word as i64)))
    }

    /// False if `rule` is a guess that counts from another register than the frame pointer, and
    /// finds no return address.
    fn leads_to_caller(&self, process: &mut impl Process, rule: PackedRule) -> bool {
        if rule.method() != Method::Guess {
            return true;
        }
        // On arm64 a frame record does not tell the stack pointer. The rule would compute that from
        // the next record, which need not be this frame's.
        if LINK.is_some() && self.found_by == Method::FramePointer {
            return slot_of(rule, |row| row.fp).is_none();
        }
        match return_slot(rule) {
            Some(slot) => {
                self.is_return_slot(process, self.sp.offset(slot))
                    && !(self.found_by == Method::FramePointer && self.is_misplaced(process, rule))
            }
            None => !(rule.is_kind(Kind::Long) && self.has_frame_record(process)),
        }
    }

    /// Whether the frame pointer is valid, and yet not where `rule` has it saved.
    ///
    /// The callee has then put words between its frame record and this frame, so the rule would find
    /// a return address that an earlier call has left.
    #[inline(never)]
    fn is_misplaced(&self, process: &mut impl Process, rule: PackedRule) -> bool {
        let saved = slot_of(rule, |row| row.fp)
            .and_then(|slot| process.read(self.sp.offset(slot), self.word).ok());

        saved.is_some_and(|it| Some(Address(it)) != self.fp) && self.has_frame_record(process)
    }

    /// Whether the word at `slot` of the stack can be a return address.
    #[inline(never)]
    fn is_return_slot(&self, process: &mut impl Process, slot: Address) -> bool {
        match process.read(slot, self.word) {
            Ok(word) => self.is_return_address(process, Address(self.features.strip(word))),
            Err(end) => end != End::Unreadable,
        }
    }

    #[inline(never)]
    fn is_return_address(&self, process: &mut impl Process, ip: Address) -> bool {
        let position = Position::AfterCall;

        if (process.fast_path()).is_some_and(|(recent, _)| recent.get(ip, position).is_some()) {
            return true;
        }
        process.is_code(ip.offset(-1), true)
            && (process.code_around(ip, position, false)).is_none_or(|around| {
                code::follows_call(&around)
                    || code::planted(&around, ip.0, position, self.word).is_some()
                    || process.is_generated(ip)
            })
    }
}

/// How far above the stack pointer `rule` has the return address, if it counts from there.
#[inline(never)]
fn return_slot(rule: PackedRule) -> Option<i64> {
    slot_of(rule, |row| row.return_address)
}

/// The same for any `register` of its row.
fn slot_of(rule: PackedRule, register: impl Fn(&Row) -> Saved) -> Option<i64> {
    let rule = rule.unpack().filter(|it| it.action == Action::FromSp)?;

    match register(&rule.row) {
        Saved::AtCfa(place) => Some(i64::from(rule.row.cfa.offset).wrapping_add(place.into())),
        _ => None,
    }
}
