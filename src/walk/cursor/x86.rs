// SPDX-License-Identifier: GPL-2.0 OR MIT

//! x86-64, where the return address lies just below the frame address.

use crate::walk::arch::{Features, FP, IP, SP};
use crate::walk::machine::{Address, Frame};
use crate::walk::packed::{Kind, PackedRule, FP_TAG};
use crate::walk::trace::Method;

/// In [`FastRule::fp_distance`]: the frame pointer is unchanged. It is what a rule's zero becomes.
const NOT_SAVED: u16 = 8u16.wrapping_neg();

/// What the fast path needs of a rule of 64-bit code, in fields that it can load as they are.
#[derive(Clone, Copy, PartialEq)]
#[repr(C, align(8))]
pub(in crate::walk) struct FastRule {
    /// The frame address's distance from its base.
    cfa_offset: u32,
    /// The low bits of the packed rule: its kind and its method.
    tag: u8,
    /// With a field of its own, the innermost loop compares `tag` in place and need not load it.
    sp_tag: u8,
    /// How far below the return address the frame pointer is saved, or [`NOT_SAVED`].
    fp_distance: u16,
}

impl FastRule {
    /// It computes all fields in one word, which takes half the instructions. `rule` has a kind.
    #[inline(always)]
    pub(in crate::walk) const fn new(rule: PackedRule) -> Self {
        const BIAS: u64 = ((NOT_SAVED as u64) << 48) - ((FP_TAG as u64) << 40);
        let all = (rule.offset() as u64)
            .wrapping_add((rule.tag() as u64).wrapping_mul(0x0101 << 32))
            .wrapping_add((rule.fp_words() as u64) << 51)
            .wrapping_add(BIAS);

        Self {
            cfa_offset: all as u32,
            tag: (all >> 32) as u8,
            sp_tag: (all >> 40) as u8,
            fp_distance: (all >> 48) as u16,
        }
    }

    /// The kind and the method alone.
    pub(in crate::walk) fn head(&self) -> PackedRule {
        PackedRule(self.tag.into())
    }

    /// What the rules of one run of frames have in common.
    pub(in crate::walk) fn tag(&self) -> u8 {
        self.tag
    }

    /// Returns the SP-based tag that matches this FP-based rule.
    pub(in crate::walk) fn sp_tag(&self) -> u8 {
        self.sp_tag
    }

    /// The tag of the SP-based rules that have the method of this one, which is SP- or FP-based.
    pub(in crate::walk) fn run_tag(&self) -> u8 {
        self.sp_tag | Kind::FromSp as u8
    }
}

/// The registers that common rules read and write.
#[derive(Clone, Copy)]
pub(in crate::walk) struct Cursor {
    pub(in crate::walk) ip: Address,
    /// The word below the stack pointer, which is where a call leaves the return address.
    below_sp: Address,
    /// The frame pointer, unless `fp_at` says where it is saved.
    pub(super) fp: Address,
    /// Most functions save that register and few need it, so it is loaded only then. Zero if it is.
    pub(super) fp_at: Address,
}

impl Cursor {
    #[inline(always)]
    pub(in crate::walk) fn of(Frame { registers, .. }: &Frame) -> Option<Self> {
        Some(Self {
            ip: Address(registers.get(IP)?),
            below_sp: Address(registers.get(SP)?).offset(-8),
            fp: Address(registers.get(FP)?),
            fp_at: Address(0),
        })
    }

    pub(in crate::walk) fn features(&self) -> Features {
        Features {}
    }

    pub(in crate::walk) fn sp(&self) -> Address {
        self.below_sp.offset(8)
    }

    /// As [`Cursor::step`], for the first frame of a run. Gives that frame's stack pointer.
    pub(in crate::walk) fn first_step(
        &mut self,
        rule: &FastRule,
        from_fp: bool,
        _found_by: Method,
        word_at: &impl Fn(Address) -> Option<u64>,
    ) -> Option<Address> {
        let sp = self.sp();

        self.step(rule, from_fp, word_at).map(|()| sp)
    }

    /// Executes a common rule. If it gives up, this still stands for the same frame.
    #[inline(always)]
    pub(in crate::walk) fn step(
        &mut self,
        rule: &FastRule,
        from_fp: bool,
        word_at: &impl Fn(Address) -> Option<u64>,
    ) -> Option<()> {
        let base = match from_fp {
            true => self.below_fp(word_at)?,
            false => self.below_sp,
        };
        let slot = base.offset(rule.cfa_offset.into());

        (self.ip, self.below_sp) = (Address(word_at(slot)?), slot);
        if rule.fp_distance != NOT_SAVED {
            self.fp_at = slot.offset(i64::from(rule.fp_distance).wrapping_neg());
        }
        Some(())
    }

    /// The word below where the frame pointer points, unless that is below the stack.
    #[inline(always)]
    fn below_fp(&mut self, word_at: &impl Fn(Address) -> Option<u64>) -> Option<Address> {
        if self.fp_at.0 != 0 {
            (self.fp, self.fp_at) = (Address(word_at(self.fp_at)?), Address(0));
        }
        (self.fp >= self.sp()).then_some(self.fp.offset(-8))
    }
}
