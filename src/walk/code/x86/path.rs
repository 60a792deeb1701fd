// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What one way through the code, from an instruction called the *origin*, does to the stack.

use crate::walk::arch::{self, Register};
use crate::walk::code::x86::effect::{Effect, BP, SP};
use crate::walk::code::x86::layout::Layout;
use crate::walk::machine::WordSize;
use crate::walk::nospec;
use crate::walk::packed::PackedRule;
use crate::walk::rule::Cfa;
use crate::walk::trace::End;

/// The doubt of going on behind a computed jump, which is right if that is a `switch`. That of a far
/// branch, or of a call that may not return, is one.
pub(super) const SWITCH_DOUBT: u16 = 64;

/// A branch this long leads to cold code, whose calls seldom return and abut other functions' code.
pub(super) const COLD_DISTANCE: i32 = 1 << 15;

/// What a path's stack pointer counts from. Registers have their values at the origin.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Base {
    Register(u8),
    /// The word at a register plus a distance.
    Loaded(u8, i32),
    Lost,
}

/// What a path has in the frame pointer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fp {
    Unchanged,
    /// The origin's stack pointer plus this.
    At(i32),
    Other,
}

/// One way through the code. Places on the stack count from its base.
#[derive(Clone, Copy)]
pub(super) struct Path {
    /// The next instruction.
    pub(super) at: u64,
    base: Base,
    pub(super) sp: i32,
    fp: Fp,
    /// Where the path has first stored the frame pointer, and what `loaded` was then.
    stored: Option<(i32, Option<i32>)>,
    /// Where it has loaded one from that was stored before the origin.
    loaded: Option<i32>,
    /// The highest stack pointer at a call, and whether another function may follow that call.
    pub(super) call: Option<(i32, bool)>,
    /// How it has last moved the stack pointer since a call or a branch.
    pub(super) moved: i32,
    /// Paths with less are followed first.
    pub(super) doubt: u16,
}

impl Path {
    pub(super) const fn new(origin: u64) -> Self {
        Self {
            at: origin,
            base: Base::Register(SP),
            sp: 0,
            fp: Fp::Unchanged,
            stored: None,
            loaded: None,
            call: None,
            moved: 0,
            doubt: 0,
        }
    }

    /// Whether the path has only moved the stack pointer, and has left the frame pointer alone.
    pub(super) fn is_untouched(&self) -> bool {
        (self.base, self.fp) == (Base::Register(SP), Fp::Unchanged) && self.stored.is_none()
    }

    /// Goes back to where the path was untouched and had `sp`, and from there to `at`.
    pub(super) fn restart(&mut self, at: u64, sp: i32) {
        *self = Self {
            sp,
            call: self.call.map(|(sp, _)| (sp, false)),
            doubt: self.doubt,
            ..Self::new(at)
        };
    }

    /// Notes a call, given the instruction after it. False if its arguments seem to stay pushed.
    pub(super) fn pass_call(&mut self, next: Effect) -> bool {
        let leaves_arguments = self.moved < 0 && !matches!(next, Effect::MoveSp(1..));

        (self.call, self.moved) = (self.call.max(Some((self.sp, next.may_start_function()))), 0);
        !leaves_arguments
    }

    fn move_sp(&mut self, distance: i32) {
        (self.sp, self.moved) = (self.sp.wrapping_add(distance), distance);
        self.stored = self.stored.filter(|&(place, _)| place >= self.sp);
    }

    fn store_fp(&mut self, place: i32) {
        self.stored = self
            .stored
            .or(Some((self.sp.wrapping_add(place), self.loaded)));
    }

    fn load_fp(&mut self, place: i32) {
        let place = self.sp.wrapping_add(place);

        self.fp = Fp::Other;
        self.loaded = match self.stored {
            Some((stored, earlier)) if stored == place => earlier,
            _ => Some(place),
        };
    }

    /// Sets the stack pointer to a register plus a distance.
    fn set_sp(&mut self, register: u8, distance: i32) {
        match (register, self.fp) {
            (SP, _) => self.sp = self.sp.wrapping_add(distance),
            (BP, Fp::At(at)) => {
                (self.base, self.sp) = (Base::Register(SP), at.wrapping_add(distance));
            }
            (BP, Fp::Unchanged) => self.rebase(Base::Register(BP), distance),
            (BP, Fp::Other) => self.base = Base::Lost,
            _ if self.base != Base::Register(SP) => self.base = Base::Lost,
            _ => self.rebase(Base::Register(register), distance),
        }
    }

    fn rebase(&mut self, base: Base, sp: i32) {
        (self.base, self.sp) = (base, sp);
        (self.stored, self.loaded, self.call) = (None, None, None);
    }

    /// Runs an instruction, unless it is one that the caller must follow: a jump or a call.
    #[inline]
    pub(super) fn apply(&mut self, effect: Effect, word: WordSize) -> Step {
        let word = word as i32;

        match effect {
            Effect::None | Effect::UseFp | Effect::Padding | Effect::Branch(_) => {}
            Effect::Trap => return Step::Abandon,
            Effect::Return => return Step::ReturnAt(self.sp, true),
            Effect::JumpThroughSlot(more) => {
                return Step::ReturnAt(self.sp.wrapping_add(more), true);
            }
            Effect::JumpAnywhere if self.moved > 0 => return Step::ReturnAt(self.sp, false),
            Effect::JumpAnywhere | Effect::Jump(_) | Effect::Call => return Step::Abandon,
            Effect::MoveSp(distance) => self.move_sp(distance),
            Effect::PushFp => {
                self.move_sp(word.wrapping_neg());
                self.store_fp(0);
            }
            Effect::StoreFp(place) => self.store_fp(place),
            Effect::LoadFp(place) => self.load_fp(place),
            Effect::PopFp | Effect::Leave => {
                if effect == Effect::Leave {
                    self.set_sp(BP, 0);
                }
                if (self.base, self.sp) == (Base::Register(BP), 0) {
                    return Step::Framed;
                }
                self.load_fp(0);
                self.move_sp(word);
            }
            Effect::SetFp(place) if self.base == Base::Register(SP) => {
                self.fp = Fp::At(self.sp.wrapping_add(place));
            }
            Effect::SetFp(_) => self.fp = Fp::Other,
            Effect::SetSp(register, distance) => self.set_sp(register, distance),
            Effect::LoadSp(register, place) => {
                self.set_sp(register, place);
                match self.base {
                    Base::Register(base) => self.rebase(Base::Loaded(base, self.sp), 0),
                    _ => self.base = Base::Lost,
                }
            }
            Effect::LoseSp => self.base = Base::Lost,
        }
        Step::Next
    }

    /// Whether the path has done nothing to the stack but push the frame pointer.
    pub(super) fn starts_frame(&self, word: WordSize) -> bool {
        let place = (word as i32).wrapping_neg();

        (self.sp_in_frame(), self.stored, self.call) == (Some(place), Some((place, None)), None)
    }

    /// Where the path has pointed the frame pointer, if its old value is there.
    ///
    /// `was_pushed` tells whether the instruction before the origin has pushed that.
    pub(super) fn new_frame(
        &self,
        was_pushed: impl FnOnce() -> Result<bool, End>,
    ) -> Result<Option<i32>, End> {
        Ok(match (self.fp, self.stored) {
            (Fp::At(at), Some((stored, _))) if at == stored => Some(at),
            (Fp::At(0), None) if was_pushed()? => Some(0),
            _ => None,
        })
    }

    /// The stack pointer, if the path is sure to be in the origin's frame still.
    pub(super) fn sp_in_frame(&self) -> Option<i32> {
        let is_inside = (self.base, self.fp) == (Base::Register(SP), Fp::Unchanged);

        (is_inside && self.doubt < SWITCH_DOUBT).then_some(self.sp)
    }

    /// Ends the path at an instruction whose `layout` is known, if that settles the origin's.
    pub(super) fn meet(&mut self, layout: &Layout, word: WordSize) -> Option<Step> {
        if self.is_untouched() && layout.packed(word) == PackedRule::frame_pointer(word) {
            return Some(Step::Framed);
        }
        let size = layout.sp?;

        if let Some(below) = layout.saved_fp {
            self.load_fp(size.wrapping_sub(below));
        }
        Some(Step::ReturnAt(
            self.sp.wrapping_add(size).wrapping_sub(word as i32),
            true,
        ))
    }

    /// If the return address is at `place`: the origin's frame address, how far below it the frame
    /// pointer is saved, and whether that is beyond doubt.
    pub(super) fn returns(&self, place: i32, word: WordSize) -> Option<(Cfa, Option<i32>, bool)> {
        let top = place.wrapping_add(word as i32);
        let (cfa, is_sure) = match self.base {
            Base::Register(SP | BP) if place < 0 => return None,
            // Any other register may have been written on the way.
            Base::Register(base) => (Cfa::at(register(base, word)?, top), matches!(base, SP | BP)),
            Base::Loaded(base, distance) => {
                let cfa = Cfa::at(register(base, word)?, distance);
                let then_load = Some(top);

                (Cfa { then_load, ..cfa }, true)
            }
            Base::Lost => return None,
        };
        // A call that seems to be made with an empty frame may have run into the next function.
        let is_sure = match self.call.filter(|&(sp, _)| sp >= place) {
            Some((_, true)) => return None,
            Some((_, false)) => false,
            None => is_sure && self.doubt < SWITCH_DOUBT,
        };

        Some((cfa, self.loaded.map(|at| top.wrapping_sub(at)), is_sure))
    }
}

/// The register that the processor has this number for.
fn register(number: u8, word: WordSize) -> Option<Register> {
    const DWARF: [u8; 8] = [0, 2, 1, 3, 7, 6, 4, 5];
    let dwarf = nospec::get(&DWARF, number.into()).filter(|_| word == WordSize::Eight);

    arch::tracked(dwarf.copied().unwrap_or(number).into(), word)
}

/// How a path ends.
pub(super) enum Step {
    /// It does not.
    Next,
    Abandon,
    /// The return address is at this place, unless the path has misread the code.
    ReturnAt(i32, bool),
    /// The frame is the usual one of a frame pointer.
    Framed,
    Outermost,
}
