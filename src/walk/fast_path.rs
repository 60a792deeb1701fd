// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The tight loop, through frames whose rules are common and recent.

use crate::walk::machine::{Address, WordSize};
use crate::walk::recent::Recent;
use crate::walk::rule::Action;
use crate::walk::step::Cursor;
use crate::walk::trace::Method;

/// Why the tight loop stopped at a frame.
pub(super) enum Pause {
    /// Its rule is not among the recent ones.
    Rule,
    /// It is the last, and has been written.
    Outermost,
    /// It is for the general code.
    Other,
}

/// Makes no call, so that all it needs stays in registers.
///
/// Writes each frame's address and its caller's method. Returns how many frames it left.
#[inline(never)]
pub(super) fn fast_frames(
    cursor: &mut Cursor,
    recent: Recent<'_>,
    word_at: impl Fn(Address) -> Option<u64>,
    addresses: &mut [u64],
    next_methods: &mut [Method],
) -> (usize, Pause) {
    let (mut at, mut done, mut pause) = (*cursor, 0usize, Pause::Other);

    for (address, method) in addresses.iter_mut().zip(next_methods) {
        *address = at.ip.0;
        let Some(rule) = recent.get(at.ip) else {
            pause = Pause::Rule;
            break;
        };
        *method = rule.method;
        let Some(caller) = at.step(rule, WordSize::Eight, &word_at) else {
            if rule.action == Action::Outermost {
                pause = Pause::Outermost;
            }
            break;
        };
        (at, done) = (caller, done.wrapping_add(1));
    }

    *cursor = at;
    (done, pause)
}
