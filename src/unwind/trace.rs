// SPDX-License-Identifier: GPL-2.0

//! A finished walk, and the part of it that one tracer sees.

use core::ops::Range;
use core::ptr;

use kernel::prelude::*;

use crate::stats::{self, Counter};
use crate::sys::c::{self, unwind_stacktrace};
use crate::sys::mm::Kind;
use crate::unwind::options::Options;
use crate::unwind::workspace::{Lease, Workspace};
use crate::walk::machine::Address;
use crate::walk::nospec;
use crate::walk::output::Outcome;
use crate::walk::trace::{End, Method};

/// A finished walk. It needs nothing of the process any more.
pub(crate) struct Stack {
    workspace: Lease,
    len: u32,
    /// How many frames come before the first guess.
    certain: u32,
    /// See [`Outcome`].
    run_start: u32,
    run_method: Method,
    end: End,
    has_stack_pointers: bool,
}

impl Stack {
    /// A walk that could not start.
    #[cold]
    pub(crate) fn empty(end: End) -> Self {
        Counter::ends(end).add(1);
        Self {
            workspace: Lease(None),
            len: 0,
            certain: 0,
            run_start: 0,
            run_method: Method::Registers,
            end,
            has_stack_pointers: false,
        }
    }

    /// Takes over the frames in `workspace`, and counts them. So many `misses` were compiled.
    #[inline(always)]
    pub(super) fn new(
        workspace: Lease,
        outcome: Outcome,
        misses: usize,
        has_stack_pointers: bool,
    ) -> Self {
        let Outcome {
            len,
            run_method,
            end,
            ..
        } = outcome;
        let run_start = outcome.run_start.min(len);
        let mut certain = if run_method.is_guess() {
            run_start
        } else {
            len
        };

        if let Some(workspace) = workspace.0.as_ref().filter(|_| run_start > 1) {
            certain = count_runs(workspace.room.methods.get(..run_start).unwrap_or_default())
                .unwrap_or(certain);
        }
        stats::count_walk(
            len.saturating_sub(misses),
            (run_method, len.wrapping_sub(run_start)),
            end,
        );

        Self {
            workspace,
            len: len as u32,
            certain: certain as u32,
            run_start: run_start as u32,
            run_method,
            end,
            has_stack_pointers,
        }
    }

    #[inline(always)]
    pub(crate) fn addresses(&self) -> &[u64] {
        let all = self.workspace.0.as_ref().map(|it| &*it.room.addresses);

        (all.and_then(|all| all.get(..self.len as usize))).unwrap_or_default()
    }

    /// As dropping it, but with no call, for which it would have to be built in memory.
    #[inline(always)]
    pub(crate) fn release(self) {
        self.workspace.release();
    }

    /// Gives the workspace to the caller, in place of the pool.
    #[inline(always)]
    pub(super) fn into_workspace(self) -> Option<KBox<Workspace>> {
        self.workspace.into_inner()
    }

    fn outcome(&self) -> Outcome {
        Outcome {
            len: self.len as usize,
            run_start: self.run_start as usize,
            run_method: self.run_method,
            end: self.end,
        }
    }

    /// The frames that `options` ask for.
    #[inline(always)]
    pub(crate) fn trace(&self, options: &Options) -> Trace<'_> {
        let (len, mut end) = match options.may_guess() || self.certain == self.len {
            true => (self.len, self.end),
            false => (self.certain, End::NoRule),
        };
        let skip = options.stack_skip as usize;
        let mut addresses = self.addresses().get(skip..len as usize).unwrap_or_default();

        if let Some((wanted, [_, ..])) = addresses.split_at_checked(options.most()) {
            (addresses, end) = (wanted, End::Depth);
        }
        Trace {
            raw: unwind_stacktrace {
                nr: addresses.len() as u32,
                entries: addresses.as_ptr().cast_mut().cast(),
            },
            addresses,
            skip,
            end,
            stack: self,
        }
    }
}

/// Counts all of `methods` but the first frame's, and gives the index of the first guess.
#[inline(never)]
fn count_runs(methods: &[Method]) -> Option<usize> {
    let (mut rest, mut first_guess) = (methods.get(1..)?, None);

    while let Some(&method) = rest.first() {
        let run = run_len(rest, method);

        if method.is_guess() {
            first_guess.get_or_insert(methods.len().wrapping_sub(rest.len()));
        }
        Counter::frames(method).add(run);
        rest = rest.get(run..).unwrap_or_default();
    }
    first_guess
}

/// How many of `methods`, from the first on, are `method`.
#[inline(always)]
fn run_len(methods: &[Method], method: Method) -> usize {
    let same = u64::from_ne_bytes([method as u8; 8]);
    let is_same = |eight: &[Method; 8]| u64::from_ne_bytes(eight.map(|it| it as u8)) == same;
    let mut rest = methods;

    while let Some((_, next)) = rest.split_first_chunk().filter(|(eight, _)| is_same(eight)) {
        rest = next;
    }
    while let Some((_, next)) = rest.split_first().filter(|(&one, _)| one == method) {
        rest = next;
    }
    methods.len().wrapping_sub(rest.len())
}

/// How much of a `struct ustack_frame` is wanted.
///
/// # Invariants
///
/// It is the size of an address, of the basic fields, or of all up to the build ID or more.
#[derive(Clone, Copy)]
pub(crate) struct FrameSize(usize);

impl FrameSize {
    pub(crate) const ADDRESS: usize = c::USTACK_FRAME_SIZE_ADDRESS as usize;
    pub(crate) const BASIC: usize = c::USTACK_FRAME_SIZE_BASIC as usize;
    const FILE: usize = c::USTACK_FRAME_SIZE_FILE as usize;
    pub(crate) const WHOLE: usize = size_of::<c::ustack_frame>();

    pub(crate) fn new(bytes: usize) -> Result<Self> {
        match bytes {
            Self::ADDRESS | Self::BASIC | Self::FILE..=kernel::page::PAGE_SIZE => Ok(Self(bytes)),
            _ => Err(EINVAL),
        }
    }

    pub(crate) fn bytes(self) -> usize {
        self.0
    }
}

/// The first [`FrameSize::BASIC`] bytes of a `struct ustack_frame`.
#[repr(C)]
pub(crate) struct BasicFrame {
    address: u64,
    method: u32,
    flags: u32,
}

kernel::static_assert!(size_of::<BasicFrame>() == FrameSize::BASIC);

/// `struct ustack_trace`.
#[repr(C)]
pub(crate) struct Trace<'a> {
    /// First, so that its address is the trace's. A tracer may write to it, so it is never read.
    raw: unwind_stacktrace,
    pub(crate) addresses: &'a [u64],
    skip: usize,
    pub(crate) end: End,
    stack: &'a Stack,
}

impl Trace<'_> {
    #[inline(always)]
    pub(crate) fn as_raw(&mut self) -> *mut unwind_stacktrace {
        ptr::from_mut(self).cast()
    }

    /// Those of the frames from `first` on. `None` if there are frames, but none were kept.
    pub(crate) fn stack_pointers(&self, first: usize) -> Option<&[u64]> {
        let len = self.addresses.len();
        if first >= len {
            return Some(&[]);
        }
        let workspace = self.stack.workspace.0.as_ref()?;
        let all = workspace.room.stack_pointers.get(self.skip..)?;

        (all.get(nospec::clamp(first, len)..len)).filter(|_| self.stack.has_stack_pointers)
    }

    /// Those of the frames with these `indexes` that it has, each with its index in the whole stack.
    #[inline(always)]
    pub(crate) fn basic_frames(
        &self,
        indexes: Range<usize>,
    ) -> impl Iterator<Item = (usize, BasicFrame)> + '_ {
        let (all, outcome) = (self.stack.addresses(), self.stack.outcome());
        let end = (indexes.end.min(self.addresses.len())).saturating_add(self.skip);
        // Any user of `/dev/ustack` chooses `skip`.
        let start = nospec::clamp(indexes.start.saturating_add(self.skip), all.len());
        let workspace = self.stack.workspace.0.as_ref();
        let methods = workspace.map_or(&[][..], |it| &it.room.methods);
        // Reaching the outermost frame vouches for what tables found beyond a guess.
        let vouched_for = match self.stack.end {
            End::Outermost => usize::MAX,
            _ => self.stack.certain as usize,
        };

        let addresses = all.get(start..end).unwrap_or_default();
        (addresses.iter().zip(start..end)).map_while(move |(&address, index)| {
            let method = outcome.method(index, methods)?;
            let mut frame = BasicFrame {
                address,
                method: method as u32,
                flags: 0,
            };
            if !method.is_guess() && index < vouched_for {
                frame.flags |= c::USTACK_FRAME_TRUSTED;
            }
            if method.is_exact() {
                frame.flags |= c::USTACK_FRAME_EXACT;
            }
            Some((index, frame))
        })
    }

    /// Describes a frame, at least as far as `size` reaches.
    pub(crate) fn frame(&self, index: usize, size: FrameSize) -> Option<c::ustack_frame> {
        let (index, basic) = self.basic_frames(index..index.checked_add(1)?).next()?;
        let workspace = self.stack.workspace.0.as_ref()?;
        let mut frame = c::ustack_frame {
            address: basic.address,
            method: basic.method,
            flags: basic.flags,
            ..Default::default()
        };

        if size.0 < FrameSize::FILE {
            return Some(frame);
        }
        if self.stack.has_stack_pointers && size.0 >= FrameSize::WHOLE {
            frame.stack_pointer = *workspace.room.stack_pointers.get(index)?;
        }

        // A call or a system call may be the last instruction of its mapping.
        let (space, address) = (workspace.room.spaces.last()?, Address(frame.address));
        let is_exact = frame.flags & c::USTACK_FRAME_EXACT != 0;
        let exact = is_exact.then(|| space.get(address)).flatten();
        let mapping = exact.or_else(|| space.get(address.offset(-1)));
        if let Some(mapping) = mapping.filter(|mapping| mapping.placement.kind == Kind::File) {
            frame.flags |= c::USTACK_FRAME_IN_FILE;
            frame.file_offset = mapping.placement.offset_of(address.0);
            frame.build_id_size = mapping.build_id.len;
            frame.build_id = mapping.build_id.bytes;
        }
        Some(frame)
    }
}
