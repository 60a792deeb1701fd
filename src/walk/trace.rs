// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a walk yields. The numbers are those of `<uapi/linux/ustack.h>`.

/// How a frame was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Method {
    /// In the task's registers.
    Registers = 0,
    /// By an SFrame table.
    SFrame = 1,
    /// By an `.eh_frame` table.
    EhFrame = 2,
    /// In a signal frame.
    Signal = 3,
    /// By following the frame pointer.
    FramePointer = 4,
    /// By reading code that has no table and no frame pointer.
    Guess = 5,
    /// By a `.debug_frame` table.
    DebugFrame = 6,
}

impl Method {
    /// The method with the low three bits of `number`. The unused value is the least trusted one.
    #[inline(always)]
    pub fn from_number(number: u8) -> Self {
        const ALL: [Method; 8] = [
            Method::Registers,
            Method::SFrame,
            Method::EhFrame,
            Method::Signal,
            Method::FramePointer,
            Method::Guess,
            Method::DebugFrame,
            Method::Guess,
        ];

        ALL.get(usize::from(number & 7))
            .copied()
            .unwrap_or(Self::Guess)
    }

    /// Whether the method can be wrong although the program is right.
    pub const fn is_guess(self) -> bool {
        matches!(self, Self::FramePointer | Self::Guess)
    }

    /// Whether the method finds the next instruction to run, and not a return address.
    pub const fn is_exact(self) -> bool {
        matches!(self, Self::Registers | Self::Signal)
    }
}

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum End {
    /// The last frame has no caller.
    Outermost = 0,
    /// There are more frames than there is room for.
    Depth = 1,
    /// No table covers the last frame, and no guess held.
    NoRule = 2,
    /// The stack or a table could not be read.
    Unreadable = 3,
    /// Going on meant waiting.
    WouldWait = 4,
    /// A table is damaged, too large, or leads nowhere.
    BadTable = 5,
    /// An allocation failed.
    NoMemory = 6,
    /// The walk did all the work that it may.
    Budget = 7,
    /// The stack that the task entered the kernel with is no more.
    StackGone = 8,
}
