// SPDX-License-Identifier: GPL-2.0

//! Memory that can be freed in any context but an NMI.

use core::alloc::Layout;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};

use kernel::alloc::{allocator::KVmalloc, flags, Allocator, NumaNode};

use crate::sys::atomic::AtomicU32;
use crate::sys::c;

pub(crate) use kernel::alloc::{AllocError, Flags};
pub(crate) use kernel::page::PAGE_SIZE;
pub(crate) use kernel::sync::{Arc, UniqueArc};

/// The flags to allocate with. Failure is always handled, so it is never logged.
pub(crate) fn gfp(may_sleep: bool) -> Flags {
    flags::__GFP_NOWARN
        | if may_sleep {
            flags::GFP_KERNEL
        } else {
            flags::GFP_NOWAIT
        }
}

/// Words that are all zero. They take no more memory than `len` says, if that is a power of two or
/// a whole number of pages.
pub(crate) fn zeroed_words(len: usize, may_sleep: bool) -> Result<Array<AtomicU32>, AllocError> {
    let size = len
        .checked_mul(size_of::<AtomicU32>())
        .filter(|&size| size != 0);
    // SAFETY: The function takes any size.
    let memory = unsafe { c::ustack_glue_alloc_zeroed(size.ok_or(AllocError)?, may_sleep) };
    let memory = NonNull::new(memory).ok_or(AllocError)?;

    // SAFETY: It is aligned memory for `len` words, each a valid zero, and `Anywhere` can free it.
    Ok(unsafe { Array::from_raw_parts(memory.as_ptr().cast(), len, len) })
}

/// A box of any size that can be dropped in any task context.
pub(crate) type LargeBox<T> = kernel::alloc::Box<T, Anywhere>;

/// A type that is too large to be made on the stack.
///
/// # Safety
///
/// A copy of the template's bytes is a valid value of its own.
pub(crate) unsafe trait Template: Sized + 'static {
    /// The value that each starts as.
    const TEMPLATE: &'static Self;

    /// Allocates one.
    fn boxed(may_sleep: bool) -> Result<LargeBox<Self>, AllocError> {
        let mut room = LargeBox::<Self>::new_uninit(gfp(may_sleep))?;

        // SAFETY: The room is for one value, and the implementer guarantees the rest.
        unsafe {
            ptr::copy_nonoverlapping(Self::TEMPLATE, room.as_mut_ptr(), 1);
            Ok(room.assume_init())
        }
    }
}

/// Room in a larger object for a value that borrows, and so cannot be a field, but is large for a
/// kernel stack.
pub(crate) struct Arena(MaybeUninit<[u64; 52]>);

impl Arena {
    pub(crate) const NEW: Self = Self(MaybeUninit::uninit());

    /// Keeps `value` here while `job` runs, and then drops it.
    #[inline(always)]
    pub(crate) fn with<T, R>(&mut self, value: T, job: impl FnOnce(&mut T) -> R) -> R {
        const { assert!(size_of::<T>() <= size_of::<Self>() && align_of::<T>() <= align_of::<Self>()) };
        let place = self.0.as_mut_ptr().cast::<T>();

        // SAFETY: A `T` fits. It is written before it is used, and is dropped after that.
        unsafe {
            place.write(value);
            let result = job(&mut *place);

            place.drop_in_place();
            result
        }
    }
}

/// [`KVmalloc`], but with a `free` that never sleeps.
pub(crate) struct Anywhere;

/// A vector of any size that can be dropped in any task context. It must not be grown.
pub(crate) type Array<T> = kernel::alloc::Vec<T, Anywhere>;

// SAFETY: All memory comes from `KVmalloc`, and goes back by a function that is meant for it.
unsafe impl Allocator for Anywhere {
    const MIN_ALIGN: usize = KVmalloc::MIN_ALIGN;

    unsafe fn realloc(
        old: Option<NonNull<u8>>,
        layout: Layout,
        old_layout: Layout,
        flags: Flags,
        node: NumaNode,
    ) -> Result<NonNull<[u8]>, AllocError> {
        // SAFETY: The caller's guarantees are the ones that `KVmalloc` needs.
        unsafe { KVmalloc::realloc(old, layout, old_layout, flags, node) }
    }

    unsafe fn free(memory: NonNull<u8>, layout: Layout) {
        if layout.size() != 0 {
            // SAFETY: The caller gives up memory of this allocator, which has a size and so is real.
            unsafe { c::ustack_glue_free_anywhere(memory.as_ptr().cast()) }
        }
    }
}
