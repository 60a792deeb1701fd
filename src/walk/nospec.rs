// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Indexing that stays in bounds under speculation.
//!
//! A bounds check is a branch, and a processor runs on past a branch that it has predicted wrongly.
//! A process that chooses the index can so have any kernel memory loaded, and learn its contents
//! from the cache. The functions here limit the index with a conditional move, which is not
//! predicted. Use them wherever an index or a length comes from a process or its files.
//!
//! An index that a mask, a remainder or a shift has already limited needs none of this.

use core::arch::asm;

/// Returns the smaller of `value` and `max`, with no branch.
///
/// This is assembly because the compiler may turn `min()` into a branch, or drop it after a check.
#[inline(always)]
pub fn clamp(mut value: usize, max: usize) -> usize {
    // SAFETY: The instructions change only `value` and the flags.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "cmp {value}, {max}",
            "cmova {value}, {max}",
            value = inout(reg) value,
            max = in(reg) max,
            options(pure, nomem, nostack),
        );
        // `csdb` keeps the processor from using a predicted result of `csel`.
        #[cfg(target_arch = "aarch64")]
        asm!(
            "cmp {value}, {max}",
            "csel {value}, {value}, {max}, ls",
            "csdb",
            value = inout(reg) value,
            max = in(reg) max,
            options(pure, nomem, nostack),
        );
        core::hint::assert_unchecked(value <= max);
    }
    value
}

/// As `items.get(index)`.
#[inline(always)]
pub fn get<T>(items: &[T], index: usize) -> Option<&T> {
    items.get(index)?;
    items.get(clamp(index, items.len().saturating_sub(1)))
}

/// As `items.get_mut(index)`.
pub fn get_mut<T>(items: &mut [T], index: usize) -> Option<&mut T> {
    items.get(index)?;
    items.get_mut(clamp(index, items.len().saturating_sub(1)))
}

/// Returns the `N` items from `index` on, or the last `N` if `index` is too large.
///
/// It is for an index that is known to be valid, and costs no more than a bounds check.
pub fn chunk<T, const N: usize>(items: &[T], index: usize) -> Option<&[T; N]> {
    let index = clamp(index, items.len().checked_sub(N)?);

    // SAFETY: `index + N` is at most the length.
    Some(unsafe { &*items.as_ptr().add(index).cast() })
}

/// Returns the first `len` items, or all if there are fewer.
pub fn head<T>(items: &[T], len: usize) -> &[T] {
    items.get(..clamp(len, items.len())).unwrap_or_default()
}

/// As [`head`], for writing.
pub fn head_mut<T>(items: &mut [T], len: usize) -> &mut [T] {
    let len = clamp(len, items.len());

    items.get_mut(..len).unwrap_or_default()
}

/// Returns the items from `start` on, or none if `start` is too large.
pub fn tail<T>(items: &[T], start: usize) -> &[T] {
    items.get(clamp(start, items.len())..).unwrap_or_default()
}
