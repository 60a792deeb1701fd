// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finds the prologue that an instruction, the *origin*, comes after, and runs it.
//!
//! This is for code that reaches no return, so the origin is in no epilogue, and those are skipped.

use crate::walk::arch::{FP, LR, SP};
use crate::walk::code::arm64::decode::{decode, Effect, LEN};
use crate::walk::code::arm64::path::{Path, Place, Value};
use crate::walk::code::arm64::reader::CodeReader;
use crate::walk::code::guess::Guess;
use crate::walk::rule::{Cfa, Saved};
use crate::walk::trace::End;

/// So much code is fetched at a time, in going backward.
const STRIDE: u64 = 96;

/// Where the function starts, or at least its frame. It may be known whether the link register is saved.
fn start(
    code: &mut CodeReader<'_>,
    origin: u64,
    (is_saved, reach): (Option<bool>, u64),
) -> Result<Option<u64>, End> {
    let (mut at, mut has_passed_save) = (origin, is_saved == Some(false));
    let mut is_saved = is_saved == Some(true);

    while origin.wrapping_sub(at) < reach && at <= origin {
        if origin.wrapping_sub(at) % STRIDE == 0 {
            code.word(at.saturating_sub(STRIDE))?;
        }
        for effect in code.words_before(at)?.into_iter().rev().map(decode) {
            match effect {
                _ if effect.saves_link() => (is_saved, has_passed_save) = (false, true),
                Effect::Call if !has_passed_save => is_saved = true,
                Effect::Call | Effect::Entry if !is_saved => return Ok(Some(at)),
                _ if effect.ends_block() && !is_saved => return Ok(Some(at)),
                _ => {}
            }
            at = at.wrapping_sub(LEN);
        }
    }
    Ok(None)
}

/// The rule at `origin`, if its function starts within `reach` and keeps track of its frame.
#[inline(never)]
pub(super) fn search(
    code: &mut CodeReader<'_>,
    origin: u64,
    is_saved: Option<bool>,
    reach: u64,
) -> Result<Option<Guess>, End> {
    let Some(start) = start(code, origin, (is_saved, reach))? else {
        return Ok(None);
    };
    let (mut path, mut record) = (Path::new(start), None);

    while path.at < origin {
        let (before, watched) = (path.sp, path.watched());
        let left = (origin.wrapping_sub(path.at) / LEN) as usize;
        let effect = code.skip(&mut path.at, watched, code.work().wrapping_add(left))?;

        path.apply(effect);
        if let (Some((_, old)), Some((_, new))) = (before.place(), path.sp.place()) {
            path.sp = Value::Sum((SP, old.min(new)));
        }
        if path.fp.place() == path.saved_fp {
            record = record.or(path.saved_fp);
        }
    }
    let saved = |place: Place| Saved::AtCfa(place.1);
    let cfa = match (record, path.sp.place()) {
        (Some((_, below)), _) => Some(Cfa::at(FP, below.wrapping_neg())),
        (None, Some((SP, below))) => Some(Cfa::at(SP, below.wrapping_neg())),
        _ => None,
    };
    let return_address = path.saved_link.map_or(Saved::InRegister(LR), saved);
    let fp = path.saved_fp.map_or(Saved::Same, saved);

    Ok(cfa.map(|cfa| Guess::new(cfa, return_address, fp)))
}
