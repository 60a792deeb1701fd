// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Follows the code from an instruction, the *origin*, to where its function returns.
//!
//! What the path gives back of the stack tells the frame address, and where it gets the link register
//! from tells the return address. A path past a call that never returns gives itself away: it saves
//! a link register that the call has spoilt, or returns through one.

use crate::walk::arch::{Register, LR};
use crate::walk::code::arm64::decode::{decode, Effect, LEN};
use crate::walk::code::arm64::path::{Path, Value};
use crate::walk::code::arm64::reader::CodeReader;
use crate::walk::code::arm64::{go, idioms};
use crate::walk::code::guess::Guess;
use crate::walk::rule::Action;
use crate::walk::trace::End;

/// How many paths wait to be followed.
const MAX_PENDING: usize = 64;

/// What a search has found.
pub(super) enum Found {
    /// The rule.
    Return(Guess),
    /// No return. Whether the link register is saved already, if a path has made a call or saved it.
    Nothing { is_saved: Option<bool> },
}

pub(super) struct Ahead {
    pending: [Path; MAX_PENDING],
    len: usize,
    /// A bit for each jump that has been passed, by a hash of its address.
    passed: [u64; 64],
    /// Where the return ends that the last search has found, or else its origin.
    pub(super) end: u64,
    /// How far the way to that return runs straight on. The calls before that do return.
    pub(super) straight_to: u64,
}

impl Ahead {
    pub(super) const fn new() -> Self {
        Self {
            pending: [Path::new(0); MAX_PENDING],
            len: 0,
            passed: [0; 64],
            end: 0,
            straight_to: 0,
        }
    }

    #[inline(never)]
    pub(super) fn search(
        &mut self,
        code: &mut CodeReader<'_>,
        origin: u64,
        most_work: usize,
    ) -> Result<Found, End> {
        let (mut path, limit) = (Path::new(origin), code.work().wrapping_add(most_work));
        let mut is_saved = None;

        // An epilogue may have loaded the frame's size already.
        for effect in code.words_before(origin)?.into_iter().map(decode) {
            match effect {
                Effect::Set(Register(..29), _) | Effect::SetHigh(Register(..29), _) => {
                    path.apply(effect)
                }
                _ if effect.ends_block() || effect.is_call() => path = Path::new(origin),
                _ => {}
            }
        }
        if go::grows_stack(code, origin.wrapping_sub(LEN))? {
            path.at = origin.wrapping_sub(LEN);
        }
        (self.len, self.end, self.straight_to) = (0, origin, origin);
        self.passed.fill(0);

        while code.work() < limit {
            let (watched, is_spoilt) = (path.watched(), matches!(path.link, Value::Unknown));
            let effect = code.skip(&mut path.at, watched, limit)?;
            let at = path.at.wrapping_sub(LEN);

            if let Some(rule) = returns(code, &path, effect)? {
                self.end = path.at;
                self.straight_to = match path.straight {
                    u16::MAX => at,
                    distance => origin.wrapping_add(distance.into()),
                };
                return Ok(Found::Return(rule));
            }
            if effect.is_call() || path.saved_link.is_some() {
                is_saved = is_saved.or(Some(path.saved_link.is_none()));
            }

            let goes_on = match effect {
                Effect::Jump(distance) => {
                    path.jump(
                        at.wrapping_add_signed(distance.into()),
                        at.wrapping_sub(origin),
                    );
                    path.sp_at_jump = path.sp_at_jump.or(Some(path.sp));
                    self.pass(at)
                }
                Effect::Branch(distance) => {
                    let is_new = self.pass(at);

                    if is_new {
                        self.put(&path, at.wrapping_add_signed(distance.into()), origin);
                    }
                    is_new
                }
                // The cases of a `switch` mostly follow its jump.
                Effect::JumpTo(target) if target != LR => {
                    self.put(&path, path.at, origin);
                    false
                }
                Effect::Trap | Effect::JumpTo(_) => false,
                _ if is_spoilt && effect.starts_function() => false,
                _ => {
                    path.apply(effect);
                    true
                }
            };
            if !goes_on {
                self.len = self.len.wrapping_sub(1);
                match self.pending.get(self.len) {
                    Some(next) => path = *next,
                    None => break,
                }
            }
        }
        Ok(Found::Nothing { is_saved })
    }

    /// Notes a jump. False if a path has been there before.
    fn pass(&mut self, at: u64) -> bool {
        let hash = (at / LEN).wrapping_add((at >> 14).wrapping_mul(0x9e37_79b9));
        let bit = 1 << (hash % 64);

        (self.passed.get_mut((hash / 64 % 64) as usize))
            .is_some_and(|word| core::mem::replace(word, *word | bit) & bit == 0)
    }

    /// Keeps a copy of `path` for later, to go on from `at`. Without room it replaces an earlier one.
    fn put(&mut self, path: &Path, at: u64, origin: u64) {
        let index = match self.len {
            MAX_PENDING => (at / LEN) as usize % MAX_PENDING,
            len => len,
        };

        if let Some(place) = self.pending.get_mut(index) {
            (*place, self.len) = (*path, self.len.max(index.wrapping_add(1)));
            place.jump(at, path.at.wrapping_sub(origin).wrapping_sub(LEN));
        }
    }
}

/// The rule at the origin, if the instruction that `path` has just read leaves the function.
#[inline(always)]
pub(super) fn returns(
    code: &mut CodeReader<'_>,
    path: &Path,
    effect: Effect,
) -> Result<Option<Guess>, End> {
    let (is_restored, mut action) = (matches!(path.link, Value::Loaded(_)), None);
    let (sp, target) = match effect {
        // Go's `asyncPreempt`, whose call is faked at any instruction.
        Effect::JumpTo(target @ Register(27)) if go::ends_preemption(code, path.at)? => {
            action = Some(Action::Interrupted);
            (path.sp, path.get(target))
        }
        Effect::JumpTo(Register(17)) if idioms::ends_plt_head(code, path.at)? => {
            (path.sp.plus(16), path.link)
        }
        // A return, or a tail call. PLTs and veneers use the last two registers.
        Effect::JumpTo(LR | Register(16 | 17)) => (path.sp, path.link),
        Effect::JumpTo(_) if is_restored => (path.sp, path.link),
        // A prologue after an epilogue is that of a tail call's target.
        _ if is_restored && effect.starts_function() => {
            (path.sp_at_jump.unwrap_or(Value::Unknown), path.link)
        }
        Effect::Add(_, LR, _) if go::grows_stack(code, path.at.wrapping_sub(LEN))? => {
            (path.sp, path.link)
        }
        _ => return Ok(None),
    };

    Ok(path.returns(sp, target).map(|it| Guess { action, ..it }))
}
