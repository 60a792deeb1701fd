// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Judges from a sample of its prologues whether a stretch of code keeps frame pointers.

use core::ops::Range;

use crate::walk::code::window::EMPTY;
use crate::walk::code::x86::effect::{Effect, BP};
use crate::walk::code::x86::reader::{CodeReader, Skip};
use crate::walk::machine::WordSize;
use crate::walk::source::Source;
use crate::walk::trace::End;

/// How many places are sampled. They include both ends, where a linker has put other code next.
const SAMPLES: u64 = 8;
/// So many of them must find a frame pointer. In a large function a sample finds nothing.
const MIN_FRAMED: u64 = 3;
/// How many bytes a sample reads at most, and so how far from the end the last one starts.
const SAMPLE_LEN: u64 = 1536;
/// Decoding that starts inside an instruction has fallen into step after so many bytes.
const SETTLING: u64 = 32;
/// How far from the instruction that saves the frame pointer the one that sets it may end.
const PROLOGUE_LEN: u64 = 16;

/// Whether several samples of `stretch` find a function that sets up a frame pointer, and none finds
/// one that saves the register for another use. The answer depends on the bytes alone.
#[inline(never)]
pub fn keeps_frame_pointers(
    source: &mut dyn Source,
    stretch: &Range<u64>,
    word: WordSize,
) -> Result<bool, End> {
    let mut buffer = EMPTY;
    let code = &mut CodeReader::new(source, &mut buffer, word);
    let step =
        (stretch.end.saturating_sub(stretch.start)).saturating_sub(SAMPLE_LEN) / (SAMPLES - 1);
    let mut framed = 0u64;

    if word != WordSize::Eight || step < SAMPLE_LEN {
        return Ok(false);
    }
    for number in 0..SAMPLES {
        match first_prologue(code, stretch.start.wrapping_add(step.wrapping_mul(number)))? {
            Some(false) => return Ok(false),
            found => framed = framed.wrapping_add(found.is_some().into()),
        }
    }
    Ok(framed >= MIN_FRAMED)
}

/// Whether the first function after `start` that saves or restores the frame pointer has a frame.
fn first_prologue(code: &mut CodeReader<'_>, start: u64) -> Result<Option<bool>, End> {
    let (mut at, mut saved) = (start, None);

    code.limit = code.work().wrapping_add(SAMPLE_LEN as usize);
    while at.wrapping_sub(start) < SAMPLE_LEN {
        let effect = code.skip(&mut at, Skip::All)?;

        saved = match (saved.take(), effect) {
            _ if at.wrapping_sub(start) < SETTLING => None,
            (Some((place, end, _)), Effect::SetFp(to))
                if to == place && at.wrapping_sub(end) <= PROLOGUE_LEN =>
            {
                return Ok(Some(true))
            }
            // A store can be a spill in any function, but a push belongs to a prologue.
            (Some((_, _, true)), _) => return Ok(Some(false)),
            (_, Effect::Leave | Effect::SetSp(BP, _)) => return Ok(Some(true)),
            (_, Effect::PushFp) => Some((0, at, true)),
            (_, Effect::StoreFp(place)) => Some((place, at, false)),
            _ => None,
        };
    }
    Ok(None)
}
