// SPDX-License-Identifier: GPL-2.0

//! What one tracer or one walk wants.

use kernel::prelude::*;

use crate::sys::{c, module};

/// What a walk is to find.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wanted {
    /// The most frames.
    pub(crate) depth: usize,
    pub(crate) stack_pointers: bool,
}

/// See `struct ustack_opts`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Options {
    pub(crate) flags: u32,
    pub(crate) max_stack: u32,
    pub(crate) stack_skip: u32,
}

impl Options {
    /// Refuses flags that this release does not know.
    pub(crate) fn new(flags: u32, max_stack: u32, stack_skip: u32) -> Result<Self> {
        if flags & !(c::USTACK_NO_WAIT | c::USTACK_NO_GUESS | c::USTACK_STACK_POINTERS) != 0 {
            return Err(EINVAL);
        }
        Ok(Self {
            flags,
            max_stack,
            stack_skip,
        })
    }

    #[inline(always)]
    pub(crate) fn may_wait(&self) -> bool {
        self.flags & c::USTACK_NO_WAIT == 0
    }

    #[inline(always)]
    pub(crate) fn may_guess(&self) -> bool {
        self.flags & c::USTACK_NO_GUESS == 0
    }

    /// The most frames to give.
    #[inline(always)]
    pub(crate) fn most(&self) -> usize {
        match self.max_stack {
            0 => u32::MAX as usize,
            most => most as usize,
        }
    }

    #[inline(always)]
    pub(crate) fn wanted(&self) -> Wanted {
        Wanted {
            depth: (self.most().saturating_add(self.stack_skip as usize)).min(module::max_depth()),
            stack_pointers: self.flags & c::USTACK_STACK_POINTERS != 0,
        }
    }
}
