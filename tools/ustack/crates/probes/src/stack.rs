// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A user stack as the module gives it. The numbers are those of `<linux/ustack.h>`.

use ustack_profile::End;

/// The most frames that any setting of the module allows.
pub const MAX_DEPTH: u32 = 65536;

/// The first `USTACK_FRAME_SIZE_BASIC` bytes of a `struct ustack_frame`.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Frame {
    pub address: u64,
    pub method: u32,
    pub flags: u32,
}

impl Frame {
    pub const TRUSTED: u32 = 1 << 0;
    pub const EXACT: u32 = 1 << 1;

    pub fn is_guessed(&self) -> bool {
        self.flags & Self::TRUSTED == 0
    }

    /// `USTACK_METHOD_FRAME_POINTER`.
    pub fn is_by_frame_pointer(&self) -> bool {
        self.method == 4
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

impl UserStack {
    pub fn native(frames: Vec<Frame>, end: End) -> Self {
        Self { frames, end }
    }
}

/// Which frames are wanted.
#[derive(Clone, Copy)]
pub struct Cut {
    pub max_stack: u32,
    pub stack_skip: u32,
}

impl Cut {
    pub const NONE: Self = Self {
        max_stack: MAX_DEPTH,
        stack_skip: 0,
    };
}
