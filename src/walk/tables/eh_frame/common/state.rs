// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the common instructions of both architectures work with.

use crate::walk::nospec;
use crate::walk::tables::eh_frame::program::MAX_REMEMBERED;

/// The rows that `DW_CFA_restore` and `DW_CFA_restore_state` go back to.
pub(super) struct Earlier<State> {
    pub(super) initial: State,
    pub(super) remembered: [State; MAX_REMEMBERED],
    pub(super) depth: usize,
}

impl<State: Copy> Earlier<State> {
    #[inline(always)]
    pub(super) fn remember(&mut self, state: State) -> Option<State> {
        *nospec::get_mut(&mut self.remembered, self.depth)? = state;
        self.depth = self.depth.wrapping_add(1);
        Some(state)
    }

    #[inline(always)]
    pub(super) fn restore(&mut self) -> Option<State> {
        let state = *nospec::get(&self.remembered, self.depth.wrapping_sub(1))?;

        self.depth = self.depth.wrapping_sub(1);
        Some(state)
    }
}

/// Takes a number of up to three bytes.
#[inline(always)]
pub(super) fn uleb128(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let bits = |byte: u8, shift: u32| u32::from(byte & 0x7f).wrapping_shl(shift);

    match *bytes {
        [a @ ..0x80, ref rest @ ..] => Some((a.into(), rest)),
        [a, b @ ..0x80, ref rest @ ..] => Some((bits(a, 0) | bits(b, 7), rest)),
        [a, b, c @ ..0x80, ref rest @ ..] => Some((bits(a, 0) | bits(b, 7) | bits(c, 14), rest)),
        _ => None,
    }
}
