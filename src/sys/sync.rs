// SPDX-License-Identifier: GPL-2.0

//! Pointers that CPUs share, a lock, and a value that lives as long as the module.

use core::marker::PhantomData;
use core::ops::DerefMut;
use core::ptr;

use kernel::alloc::{AllocError, Flags};
use kernel::bindings::{self, callback_head};
use kernel::prelude::*;
use kernel::sync::{new_spinlock, SpinLock};

use crate::sys::atomic::AtomicPtr;
use crate::sys::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sys::c;

pub(crate) use kernel::sync::rcu::{read_lock as rcu_read_lock, Guard as RcuGuard};

/// Sleeps until every RCU section that has begun has ended.
pub(crate) fn synchronize_rcu() {
    // SAFETY: The function has no requirements.
    unsafe { bindings::synchronize_rcu() }
}

/// Sleeps until every other task has been in user space, or has given up its CPU by choice.
pub(crate) fn synchronize_tasks() {
    // SAFETY: The function has no requirements.
    unsafe { c::ustack_glue_wait_for_tasks() }
}

#[repr(C)]
struct Node<T> {
    head: callback_head,
    value: T,
}

/// A value that is ready to go into an [`RcuCell`].
pub(crate) struct RcuBox<T>(KBox<Node<T>>);

impl<T> RcuBox<T> {
    pub(crate) fn new(value: T, gfp: Flags) -> Result<Self, AllocError> {
        let head = callback_head::default();

        KBox::new(Node { head, value }, gfp).map(Self)
    }
}

/// A value or none, which readers get at with no lock, reference or write.
///
/// A value that is replaced is dropped after a grace period, in a softirq.
///
/// # Invariants
///
/// The pointer is null, or from a box that the cell owns.
pub(crate) struct RcuCell<T>(AtomicPtr<Node<T>>, PhantomData<T>);

impl<T: Send + Sync + 'static> RcuCell<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    pub(crate) fn get<'a>(&'a self, _rcu: &'a RcuGuard) -> Option<&'a T> {
        let node = self.0.load(Acquire);

        // SAFETY: The box is freed when the cell is dropped, or a grace period after it has left
        // the cell. The two borrows rule out both. RCU writes only to the head.
        (!node.is_null()).then(|| unsafe { &(*node).value })
    }

    pub(crate) fn replace(&self, new: Option<RcuBox<T>>) {
        /// # Safety
        ///
        /// Only RCU calls it, for the node that is queued below.
        unsafe extern "C" fn free<T>(head: *mut callback_head) {
            // SAFETY: The head is the start of a box that no reader sees any more.
            drop(unsafe { KBox::from_raw(head.cast::<Node<T>>()) });
        }

        // INVARIANT: The cell takes the box over.
        let old = (self.0).swap(
            new.map_or(ptr::null_mut(), |it| KBox::into_raw(it.0)),
            AcqRel,
        );
        if !old.is_null() {
            // SAFETY: The swap made the box ours. Unloading waits for the call: see `Owner`.
            unsafe { c::ustack_glue_call_rcu(old.cast(), Some(free::<T>)) };
        }
    }
}

impl<T> Drop for RcuCell<T> {
    fn drop(&mut self) {
        let node = *self.0.get_mut();

        if !node.is_null() {
            // SAFETY: By the invariant. Readers borrow the cell, so there is none.
            drop(unsafe { KBox::from_raw(node) });
        }
    }
}

/// A box or none, which any context can take or put in.
///
/// # Invariants
///
/// The pointer is null, or from a box that the cell owns.
pub(crate) struct BoxCell<T>(AtomicPtr<T>, PhantomData<fn(T) -> T>);

impl<T> BoxCell<T> {
    pub(crate) const fn new() -> Self
    where
        T: Send,
    {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    /// Puts `new` in, and gives what was there.
    pub(crate) fn swap(&self, new: Option<KBox<T>>) -> Option<KBox<T>> {
        // INVARIANT: The cell takes the box over.
        let old = self
            .0
            .swap(new.map_or(ptr::null_mut(), KBox::into_raw), AcqRel);

        // SAFETY: By the invariant, and the swap has made the box ours.
        (!old.is_null()).then(|| unsafe { KBox::from_raw(old) })
    }
}

impl<T> Drop for BoxCell<T> {
    fn drop(&mut self) {
        self.swap(None);
    }
}

/// A spinlock for task context. No two are ever held at once.
pub(crate) struct Lock<T>(Pin<KBox<SpinLock<T>>>);

impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Result<Self, AllocError> {
        let lock = KBox::pin_init(new_spinlock!(value), GFP_KERNEL);

        lock.map(Self).map_err(|_| AllocError)
    }

    pub(crate) fn lock(&self) -> impl DerefMut<Target = T> + '_
    where
        T: Unpin,
    {
        self.0.lock()
    }
}

/// A value that is there from when the module is loaded until it is unloaded.
///
/// # Invariants
///
/// Whenever [`Global::get`] is called, the pointer is from a box that an [`Owner`] keeps.
pub(crate) struct Global<T>(AtomicPtr<T>);

impl<T: Sync> Global<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// # Safety
    ///
    /// Is called once, before any [`Global::get`]. The result is dropped, in a context that can
    /// sleep, after the last use of what that gave.
    pub(crate) unsafe fn set(&'static self, value: T) -> Result<Owner<T>> {
        self.0
            .store(KBox::into_raw(KBox::new(value, GFP_KERNEL)?), Release);
        Ok(Owner(self))
    }

    pub(crate) fn get(&self) -> &T {
        // SAFETY: By the invariant.
        unsafe { &*self.0.load(Relaxed) }
    }
}

/// Keeps the value of a [`Global`]. Dropping it also waits for what any [`RcuCell`] has let go of.
pub(crate) struct Owner<T: 'static>(&'static Global<T>);

impl<T> Drop for Owner<T> {
    fn drop(&mut self) {
        // SAFETY: By the guarantees of `Global::set`.
        unsafe {
            drop(KBox::from_raw(self.0 .0.swap(ptr::null_mut(), Acquire)));
            bindings::rcu_barrier();
        }
    }
}
