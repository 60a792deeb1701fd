// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The frames that a walk has found.
//!
//! Most stacks are found by one method from end to end. So the method of the latest run of frames is
//! kept once, and is written out for each of them only when another follows.

use crate::walk::trace::{End, Method};

/// What a walk found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// How many frames were written.
    pub len: usize,
    /// Where the last run of frames starts, which is never at the first.
    pub run_start: usize,
    /// The method of that run.
    pub run_method: Method,
    /// Why there are no more frames.
    pub end: End,
}

impl Outcome {
    /// How the frame at `index` was found, given the `methods` that the walk wrote.
    #[inline]
    pub fn method(&self, index: usize, methods: &[Method]) -> Option<Method> {
        match index {
            _ if index >= self.len => None,
            0 => Some(Method::Registers),
            _ if index >= self.run_start => Some(self.run_method),
            _ => methods.get(index).copied(),
        }
    }
}

/// Room for frames.
pub struct Output<'a> {
    pub(super) addresses: &'a mut [u64],
    methods: &'a mut [Method],
    /// How many frames have been written.
    pub(super) len: usize,
    run_start: usize,
    /// How the frame to write next was found.
    method: Method,
}

impl<'a> Output<'a> {
    /// Room for as many frames as `addresses` has. `methods` has no less.
    #[inline(always)]
    pub fn new(addresses: &'a mut [u64], methods: &'a mut [Method]) -> Self {
        Self {
            addresses,
            methods,
            len: 0,
            run_start: 1,
            method: Method::Registers,
        }
    }

    /// Forgets all frames.
    pub(super) fn clear(&mut self) {
        (self.len, self.run_start, self.method) = (0, 1, Method::Registers);
    }

    /// How the frame to write next was found.
    #[inline(always)]
    pub(super) fn method(&self) -> Method {
        self.method
    }

    /// Says how the frame to write next, which is not the first, was found.
    #[inline(always)]
    pub(super) fn set_method(&mut self, method: Method) {
        if method != self.method {
            if let Some(run @ [_, ..]) = self.methods.get_mut(self.run_start..self.len) {
                run.fill(self.method);
            }
            (self.run_start, self.method) = (self.len, method);
        }
    }

    /// Whether the frame to write next, or one before it, was found by a guess.
    pub(super) fn has_guessed(&self) -> bool {
        let earlier = self.methods.get(1..self.run_start).unwrap_or_default();

        self.method.is_guess() || earlier.iter().copied().any(Method::is_guess)
    }

    #[inline(always)]
    pub(super) fn end(&self, end: End) -> Outcome {
        Outcome {
            len: self.len,
            run_start: self.run_start,
            run_method: self.method,
            end,
        }
    }
}
