// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A user stack as the module gives it.

use ustack_profile::End;

use crate::uapi::*;

/// The most frames that any setting of the module allows.
pub const MAX_DEPTH: u32 = 65536;

/// An address, the method that found it, and flags.
pub type Frame = UstackBasicFrame;

// The crate of profiles is plain data, and so has these numbers of its own.
const _: () = assert!(
    End::OUTERMOST.0 == USTACK_END_OUTERMOST
        && End::DEPTH.0 == USTACK_END_DEPTH
        && End::WOULD_WAIT.0 == USTACK_END_WOULD_WAIT
        && End::STACK_GONE.0 == USTACK_END_STACK_GONE
);

impl Frame {
    pub const TRUSTED: u32 = USTACK_FRAME_TRUSTED;
    pub const EXACT: u32 = USTACK_FRAME_EXACT;

    pub fn is_guessed(&self) -> bool {
        self.flags & Self::TRUSTED == 0
    }

    pub fn is_by_frame_pointer(&self) -> bool {
        self.method == USTACK_METHOD_FRAME_POINTER
    }

    /// An address in the instruction that the frame is at. A return address lies past its call.
    pub fn instruction(&self) -> u64 {
        let is_return = self.flags & Self::EXACT == 0;

        self.address.saturating_sub(is_return.into())
    }
}

/// Frames, innermost first, and why there are no more.
#[derive(Clone, Debug)]
pub struct UserStack {
    pub frames: Vec<Frame>,
    pub end: End,
}

/// Which frames are wanted.
#[derive(Clone, Copy)]
pub struct Cut {
    pub max_stack: u32,
    pub stack_skip: u32,
}

impl Cut {
    /// Drops the `frames` that are not wanted, and returns why there are no more then.
    pub fn apply<T>(self, frames: &mut Vec<T>, end: End) -> End {
        frames.drain(..frames.len().min(self.stack_skip as usize));
        if frames.len() <= self.max_stack as usize {
            return end;
        }
        frames.truncate(self.max_stack as usize);
        End::DEPTH
    }
}
