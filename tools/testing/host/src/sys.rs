// SPDX-License-Identifier: GPL-2.0

//! What `src/binary` uses of the module's `src/sys`, made of the standard library.

#![expect(missing_docs, reason = "each item is documented in the module")]

pub mod atomic {
    pub use std::sync::atomic::*;
}

pub mod alloc {
    use std::cell::Cell;
    use std::ops::{Deref, DerefMut};
    use std::sync::atomic::AtomicU32;

    pub const PAGE_SIZE: usize = 4096;

    #[derive(Debug)]
    pub struct AllocError;
    #[derive(Clone, Copy)]
    pub struct Flags;

    thread_local! {
        /// Counts down with each allocation of this thread. The one that finds it at 1 fails.
        pub static FAIL_AT: Cell<usize> = const { Cell::new(0) };
    }

    pub fn gfp(_may_sleep: bool) -> Flags {
        Flags
    }

    pub(super) fn allocate<T>(make: impl FnOnce() -> T) -> Result<T, AllocError> {
        match FAIL_AT.replace(FAIL_AT.get().saturating_sub(1)) {
            1 => Err(AllocError),
            _ => Ok(make()),
        }
    }

    pub fn zeroed_words(len: usize, _may_sleep: bool) -> Result<Array<AtomicU32>, AllocError> {
        allocate(|| Array(Vec::from_iter((0..len).map(|_| AtomicU32::new(0)))))
    }

    #[derive(Default)]
    pub struct Array<T>(Vec<T>);

    impl<T> Array<T> {
        pub fn with_capacity(len: usize, _: Flags) -> Result<Self, AllocError> {
            allocate(|| Self(Vec::with_capacity(len)))
        }

        pub fn from_elem(value: T, len: usize, _: Flags) -> Result<Self, AllocError>
        where
            T: Clone,
        {
            allocate(|| Self(vec![value; len]))
        }

        pub fn push(&mut self, value: T, _: Flags) -> Result<(), AllocError> {
            self.0.push(value);
            Ok(())
        }
    }

    impl<T> Deref for Array<T> {
        type Target = Vec<T>;

        fn deref(&self) -> &Vec<T> {
            &self.0
        }
    }

    impl<T> DerefMut for Array<T> {
        fn deref_mut(&mut self) -> &mut Vec<T> {
            &mut self.0
        }
    }

    pub struct Arc<T>(std::sync::Arc<T>);

    impl<T> Arc<T> {
        pub fn new(value: T, _: Flags) -> Result<Self, AllocError> {
            allocate(|| Self(value.into()))
        }
    }

    pub struct UniqueArc<T>(T);

    impl<T> UniqueArc<T> {
        pub fn new(value: T, _: Flags) -> Result<Self, AllocError> {
            allocate(|| Self(value))
        }
    }

    impl<T> Deref for UniqueArc<T> {
        type Target = T;

        fn deref(&self) -> &T {
            &self.0
        }
    }

    impl<T> DerefMut for UniqueArc<T> {
        fn deref_mut(&mut self) -> &mut T {
            &mut self.0
        }
    }

    impl<T> From<UniqueArc<T>> for Arc<T> {
        fn from(unique: UniqueArc<T>) -> Self {
            Self(unique.0.into())
        }
    }

    impl<T> Clone for Arc<T> {
        fn clone(&self) -> Self {
            Self(self.0.clone())
        }
    }

    impl<T> Deref for Arc<T> {
        type Target = T;

        fn deref(&self) -> &T {
            &self.0
        }
    }
}

pub mod sync {
    use std::cell::RefCell;
    use std::ops::DerefMut;
    use std::sync::atomic::AtomicPtr;
    use std::sync::atomic::Ordering::{Acquire, Release};
    use std::sync::{Arc, Mutex};

    use super::alloc::{allocate, AllocError, Flags};

    pub struct RcuGuard;

    pub fn rcu_read_lock() -> RcuGuard {
        RcuGuard
    }

    pub struct RcuBox<T>(Box<T>);

    impl<T> RcuBox<T> {
        pub fn new(value: T, _: Flags) -> Result<Self, AllocError> {
            allocate(|| Self(Box::new(value)))
        }
    }

    type Retired = Vec<Box<dyn Send + Sync>>;

    thread_local! {
        static SOON_FREED: RefCell<Option<Retired>> = const { RefCell::new(None) };
    }

    /// Runs `job`, and then frees what it has taken out of cells.
    ///
    /// # Safety
    ///
    /// No other thread reads those cells, and this one holds no guard.
    pub unsafe fn then_grace_period<T>(job: impl FnOnce() -> T) -> T {
        SOON_FREED.set(Some(Vec::new()));
        let result = job();
        SOON_FREED.take();
        result
    }

    /// Outside [`then_grace_period`], what it has held stays until it is dropped.
    pub struct RcuCell<T> {
        current: AtomicPtr<T>,
        owned: Mutex<(Option<Arc<T>>, Retired)>,
    }

    impl<T: Send + Sync + 'static> RcuCell<T> {
        #[expect(clippy::new_without_default)]
        pub const fn new() -> Self {
            Self {
                current: AtomicPtr::new(std::ptr::null_mut()),
                owned: Mutex::new((None, Vec::new())),
            }
        }

        #[inline(always)]
        pub fn get<'a>(&'a self, _: &'a RcuGuard) -> Option<&'a T> {
            // SAFETY: It is null, or is owned for as long as the guard lasts.
            unsafe { self.current.load(Acquire).as_ref() }
        }

        pub fn replace(&self, new: Option<RcuBox<T>>) {
            let new = new.map(|new| Arc::from(new.0));
            let pointer: *const T = new.as_ref().map_or(std::ptr::null(), Arc::as_ptr);
            let (current, retired) = &mut *self.owned.lock().unwrap();

            self.current.store(pointer.cast_mut(), Release);
            if let Some(old) = std::mem::replace(current, new) {
                SOON_FREED
                    .with_borrow_mut(|soon| soon.as_mut().unwrap_or(retired).push(Box::new(old)));
            }
        }
    }

    pub struct Lock<T>(Mutex<T>);

    impl<T> Lock<T> {
        pub fn new(value: T) -> Result<Self, AllocError> {
            allocate(|| Self(Mutex::new(value)))
        }

        pub fn lock(&self) -> impl DerefMut<Target = T> + '_ {
            self.0.lock().unwrap()
        }
    }
}

pub mod module {
    use std::cell::Cell;

    thread_local! {
        /// `cache_limit_kb`, in bytes, for this thread.
        pub static CACHE_LIMIT: Cell<usize> = const { Cell::new(16 << 20) };
    }

    pub fn cache_limit() -> usize {
        CACHE_LIMIT.get()
    }

    /// Always the same, so that tests repeat.
    pub fn random() -> u64 {
        0x7d1f_35a9_c4e2_608b
    }
}

pub mod mm {
    pub const IDENTITY_WORDS: usize = 10;
}

pub mod task {
    pub fn current_user() -> u32 {
        0
    }
}

pub mod time {
    use std::time::{Duration, Instant};

    #[derive(Clone, Copy)]
    pub struct Deadline(Instant);

    impl Deadline {
        pub fn after_millis(millis: u32) -> Self {
            Self(Instant::now() + Duration::from_millis(millis.into()))
        }

        pub fn has_passed(&self) -> bool {
            Instant::now() >= self.0
        }
    }
}
