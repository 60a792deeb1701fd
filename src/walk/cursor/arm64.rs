// SPDX-License-Identifier: GPL-2.0 OR MIT

//! arm64, where the return address is in the link register or anywhere in the frame.

use crate::walk::arch::{Features, FP, IP, LR, SP};
use crate::walk::machine::{Address, Frame};
use crate::walk::packed::{Kind, PackedRule, FP_TAG};
use crate::walk::trace::Method;

/// In a tag: the return address is in the link register.
const IN_LINK: u8 = 1 << 6;
/// In [`FastRule::fp`]: the frame pointer is unchanged.
const NOT_SAVED: i8 = i8::MIN;

/// What the fast path needs of a rule, in fields that it can load as they are.
#[derive(Clone, Copy, PartialEq)]
#[repr(C, align(8))]
pub(in crate::walk) struct FastRule {
    /// The frame address's distance from its base.
    cfa_offset: u32,
    /// How many words below the frame address the packed rule's anchor lies.
    anchor: u16,
    /// How many words above that the frame pointer is saved.
    fp: i8,
    /// The packed rule's kind and method, and [`IN_LINK`].
    tag: u8,
}

impl FastRule {
    #[inline(always)]
    pub(in crate::walk) const fn new(rule: PackedRule) -> Self {
        let anchor = rule.anchor().wrapping_neg();

        Self {
            cfa_offset: rule.offset(),
            anchor: anchor as u16,
            fp: match rule.fp_from_anchor() {
                Some(words) => words as i8,
                None => NOT_SAVED,
            },
            tag: match anchor {
                0..=0xffff if rule.is_in_link() => rule.tag() | IN_LINK,
                0..=0xffff => rule.tag(),
                _ => PackedRule::LONG.tag(),
            },
        }
    }

    /// The kind and the method alone.
    pub(in crate::walk) fn head(&self) -> PackedRule {
        PackedRule((self.tag & !IN_LINK).into())
    }

    /// What the rules of one run of frames have in common.
    pub(in crate::walk) fn tag(&self) -> u8 {
        self.tag
    }

    /// Returns the SP-based tag that matches this FP-based rule.
    pub(in crate::walk) fn sp_tag(&self) -> u8 {
        self.tag.wrapping_sub(FP_TAG)
    }

    /// The tag of the SP-based rules that have the method of this one, which is SP- or FP-based.
    ///
    /// They are for frames that have made a call, and so have no link register.
    pub(in crate::walk) fn run_tag(&self) -> u8 {
        (self.tag & !IN_LINK).wrapping_sub(FP_TAG) | Kind::FromSp as u8
    }

    fn anchor(&self, cfa: Address) -> Address {
        cfa.offset(i64::from(self.anchor).wrapping_mul(-8))
    }
}

/// The registers that common rules read and write.
#[derive(Clone, Copy)]
pub(in crate::walk) struct Cursor {
    pub(in crate::walk) ip: Address,
    sp: Address,
    /// The frame pointer, unless `fp_at` says where it is saved.
    pub(super) fp: Address,
    /// Most functions save that register and few need it, so it is loaded only then. Zero if it is.
    pub(super) fp_at: Address,
    /// That of the frame that the cursor started at.
    link: Option<u64>,
    features: Features,
}

impl Cursor {
    #[inline(always)]
    pub(in crate::walk) fn of(frame: &Frame) -> Option<Self> {
        let (registers, features) = (&frame.registers, frame.features);

        Some(Self {
            ip: Address(registers.get(IP)?),
            sp: Address(registers.get(SP)?),
            fp: Address(registers.get(FP)?),
            fp_at: Address(0),
            link: registers.get(LR),
            features,
        })
    }

    pub(in crate::walk) fn features(&self) -> Features {
        self.features
    }

    pub(in crate::walk) fn sp(&self) -> Address {
        self.sp
    }

    /// As [`Cursor::step`], for the first frame of a run, which may have been found in any way.
    ///
    /// Gives that frame's stack pointer, which the rule may have corrected.
    #[inline(always)]
    pub(in crate::walk) fn first_step(
        &mut self,
        rule: &FastRule,
        from_fp: bool,
        found_by: Method,
        word_at: &impl Fn(Address) -> Option<u64>,
    ) -> Option<Address> {
        let sp = self.sp;

        if rule.tag & IN_LINK != 0 {
            let link = self.link.filter(|_| found_by.is_exact() && !from_fp)?;

            self.enter(rule, sp.offset(rule.cfa_offset.into()), link);
            return Some(sp);
        }
        if from_fp || found_by != Method::FramePointer {
            return self.step(rule, from_fp, word_at).map(|()| sp);
        }
        // A frame record does not tell the caller's stack pointer, but leads to the caller's record.
        if rule.fp != -1 {
            return None;
        }
        let above_record = i64::from(rule.anchor).wrapping_add(1).wrapping_mul(8);
        let cfa = (self.above_fp(above_record, word_at)).filter(|_| self.fp >= sp)?;

        self.enter(rule, cfa, word_at(rule.anchor(cfa))?);
        Some(cfa.offset(i64::from(rule.cfa_offset).wrapping_neg()))
    }

    /// Executes a common rule whose return address is saved. If it gives up, this still stands for
    /// the same frame.
    #[inline(always)]
    pub(in crate::walk) fn step(
        &mut self,
        rule: &FastRule,
        from_fp: bool,
        word_at: &impl Fn(Address) -> Option<u64>,
    ) -> Option<()> {
        let cfa = match from_fp {
            true => self.above_fp(rule.cfa_offset.into(), word_at)?,
            false => self.sp.offset(rule.cfa_offset.into()),
        };

        self.enter(rule, cfa, word_at(rule.anchor(cfa))?);
        Some(())
    }

    /// Moves to the caller.
    fn enter(&mut self, rule: &FastRule, cfa: Address, return_address: u64) {
        (self.ip, self.sp) = (Address(self.features.strip(return_address)), cfa);
        if rule.fp != NOT_SAVED {
            self.fp_at = rule.anchor(cfa).offset(i64::from(rule.fp).wrapping_mul(8));
        }
    }

    /// The address so far above where the frame pointer points, if that is up the stack.
    #[inline(always)]
    fn above_fp(
        &mut self,
        distance: i64,
        word_at: &impl Fn(Address) -> Option<u64>,
    ) -> Option<Address> {
        if self.fp_at.0 != 0 {
            (self.fp, self.fp_at) = (Address(word_at(self.fp_at)?), Address(0));
        }
        Some(self.fp.offset(distance)).filter(|&cfa| cfa > self.sp)
    }
}
