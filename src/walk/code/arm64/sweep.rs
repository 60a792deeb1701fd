// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Guesses the rows of a stretch of code that has no table.
//!
//! It goes through the instructions in order, and guesses again wherever the rule may have changed.
//! The rows depend on the bytes alone, and not on where some process has stopped in them.

use core::ops::Range;

use crate::walk::arch::{FP, LR, SP};
use crate::walk::code::arm64::decode::{Effect, LEN};
use crate::walk::code::arm64::guess::{analyse, Scratch};
use crate::walk::code::arm64::idioms;
use crate::walk::code::arm64::reader::{CodeReader, MAX_WORK};
use crate::walk::code::guess::Effort;
use crate::walk::machine::{Position, WordSize};
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::rows::Rows;
use crate::walk::source::Source;
use crate::walk::trace::{End, Method};

/// Fills `rows`, which have been begun.
///
/// `entry` is the code that a process starts with.
#[inline(never)]
pub(in crate::walk) fn sweep(
    source: &mut dyn Source,
    Scratch(ahead, buffer): &mut Scratch,
    word: WordSize,
    (_gap, entry): (&Range<u64>, &Range<u64>),
    effort: Effort,
    rows: &mut Rows,
) -> Result<(), End> {
    let (code, wanted) = (&mut CodeReader::new(source, buffer), rows.code());
    // With so much work done, it leaves the rest to be guessed for each address.
    let most = if effort == Effort::Ahead {
        16 * MAX_WORK
    } else {
        MAX_WORK
    };
    let mut carried = None;

    ahead.straight_to = 0;
    for at in (wanted.start & !(LEN - 1)..wanted.end).step_by(LEN as usize) {
        let (effect, next) = (code.effect(at)?, at.wrapping_add(LEN));
        let trampoline =
            idioms::planted(&code.around(at)?, at, Position::Exact, word).map(|it| it.packed(word));
        let rule = match (trampoline, carried) {
            _ if entry.contains(&at) => PackedRule::outermost(Method::EhFrame),
            (Some(rule), _) => rule,
            _ if matches!(effect, Effect::Trap) => PackedRule::FRAME_POINTER,
            (_, Some(rule)) => rule,
            _ if code.work() >= most => PackedRule::NONE,
            _ => analyse(code, ahead, at, Effort::File)?
                .map_or(PackedRule::FRAME_POINTER, |it| it.packed(word)),
        };

        rows.append(at, rule);
        // A return address is looked up by the byte before it, where no instruction starts.
        if let Some(planted) = idioms::planted(&code.around(next)?, next, Position::AfterCall, word)
            .filter(|_| next <= wanted.end)
        {
            rows.append(next.wrapping_sub(1), planted.packed(word).for_calls_only());
        }
        // A call that does not return may end its function.
        let may_not_return = effect.is_call() && at >= ahead.straight_to;
        let is_seam = effect.ends_block() || may_not_return || trampoline.is_some();

        // Assembly keeps data in the two registers of a frame record, once they are saved.
        let are_saved =
            rule.is_kind(Kind::FromSp) && !rule.is_in_link() && rule.fp_from_anchor().is_some();
        let changes_frame = match (effect.touches(FP), effect.touches(LR)) {
            (true, true) => true,
            (fp, link) => effect.touches(SP) || ((fp || link) && !are_saved),
        };

        carried = (!is_seam && !changes_frame && next != entry.end).then_some(rule);
    }
    rows.finish();
    Ok(())
}
