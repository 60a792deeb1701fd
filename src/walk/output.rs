// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The frames that a walk has found.
//!
//! Most stacks are found by one method from end to end. So the method of the latest run of frames is
//! kept once, and is written out for each of them only when another follows.

use crate::walk::machine::{Address, Position};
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
    addresses: &'a mut [u64],
    methods: &'a mut [Method],
    stack_pointers: &'a mut [u64],
    /// How many frames have been found.
    len: usize,
    run_start: usize,
    /// How the frame to write next was found.
    method: Method,
}

impl<'a> Output<'a> {
    /// Room for as many frames as `addresses` has.
    ///
    /// `methods` is no shorter. Nor is `stack_pointers`, or else it is empty and none are kept.
    pub fn new(
        addresses: &'a mut [u64],
        methods: &'a mut [Method],
        stack_pointers: &'a mut [u64],
    ) -> Self {
        Self {
            addresses,
            methods,
            stack_pointers,
            len: 0,
            run_start: 1,
            method: Method::Registers,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Forgets all frames.
    pub(super) fn clear(&mut self) {
        (self.len, self.run_start, self.method) = (0, 1, Method::Registers);
    }

    /// Writes the next frame, if there is room. It counts only after [`Output::advance`].
    pub(super) fn write(&mut self, ip: Address, sp: Address) -> Option<()> {
        *self.addresses.get_mut(self.len)? = ip.0;
        if let Some(place) = self.stack_pointers.get_mut(self.len) {
            *place = sp.0;
        }
        Some(())
    }

    /// Has `write` add frames to the addresses and the stack pointers, from the index that it is given.
    ///
    /// That returns the index of the next frame, and whether to count that too, as this does.
    pub(super) fn append(
        &mut self,
        write: impl FnOnce(usize, &mut [u64], &mut [u64]) -> (usize, bool),
    ) -> bool {
        let (next, is_counted) = write(self.len, self.addresses, self.stack_pointers);

        self.len = next.wrapping_add(is_counted.into());
        is_counted
    }

    /// Counts so many frames that have been written.
    pub(super) fn advance(&mut self, frames: usize) {
        self.len = self.len.wrapping_add(frames);
    }

    pub(super) fn correct_last_sp(&mut self, sp: Address) {
        if let Some(place) = self.stack_pointers.get_mut(self.len.wrapping_sub(1)) {
            *place = sp.0;
        }
    }

    /// The address of the last frame and its position, which for the first frame is `first`.
    pub(super) fn last(&self, first: Position) -> Option<(Address, Position)> {
        let index = self.len.checked_sub(1)?;
        let position = match self.end(End::NoRule).method(index, self.methods)? {
            Method::Registers => first,
            Method::Signal => Position::Exact,
            _ => Position::AfterCall,
        };

        Some((Address(*self.addresses.get(index)?), position))
    }

    /// How the frame to write next was found.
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

    pub(super) fn end(&self, end: End) -> Outcome {
        Outcome {
            len: self.len,
            run_start: self.run_start,
            run_method: self.method,
            end,
        }
    }
}
