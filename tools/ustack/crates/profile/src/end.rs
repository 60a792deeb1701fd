// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Why a walk ended.

/// An `enum ustack_end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct End(pub u32);

impl End {
    pub const OUTERMOST: Self = Self(0);
    pub const DEPTH: Self = Self(1);
    pub const WOULD_WAIT: Self = Self(4);
    pub const STACK_GONE: Self = Self(8);

    /// Why the stack is cut, unless it is whole.
    pub fn reason(self) -> Option<&'static str> {
        Some(match self.0 {
            0 => return None,
            1 => "depth limit",
            2 => "no unwind rule",
            3 => "unreadable memory",
            4 => "would have to wait",
            5 => "bad unwind table",
            6 => "out of memory",
            7 => "too much work",
            8 => "stack gone",
            _ => "unknown reason",
        })
    }
}
