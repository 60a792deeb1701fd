// SPDX-License-Identifier: GPL-2.0

//! All the memory that one walk needs, and the pool that it comes from.
//!
//! Each CPU keeps one idle workspace. A walk takes it along, so it may sleep and migrate, and
//! whoever comes meanwhile makes another.

use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};

use kernel::alloc::Flags;
use kernel::mm::MmWithUser;
use kernel::prelude::*;
use kernel::sync::rcu;

use crate::stats::Counter;
use crate::sys::arch::UserRegisters;
use crate::sys::task::Thread;
use crate::sys::{self, c, Array};
use crate::target::budget::{Budget, WaitPolicy};
use crate::target::file::Open;
use crate::target::pages::{FilePages, UserPages};
use crate::target::process::LiveProcess;
use crate::target::space::Space;
use crate::target::stack::{InPlace, Spans, StackMemory};
use crate::unwind::recent::RecentRules;
use crate::unwind::trace::Stack;
use crate::walk::machine::Address;
use crate::walk::tables::Scratch;
use crate::walk::trace::{End, Method};
use crate::walk::walker;

/// How many address spaces a workspace remembers.
const SPACES: usize = 8;

pub(crate) struct Workspace {
    addresses: Array<u64>,
    methods: Array<Method>,
    /// Which of `spaces` was last used, and which is the next to be given to another.
    last: usize,
    victim: usize,
    spaces: [Space; SPACES],
    recent: RecentRules,
    spans: Spans,
    /// Holds no page between walks.
    pages: FilePages,
    scratch: Scratch,
}

impl Workspace {
    #[cold]
    #[inline(never)]
    fn new(depth: usize, gfp: Flags) -> Result<KBox<Self>> {
        let init = try_init!(Self {
            addresses: Array::from_elem(0, depth, gfp)?,
            methods: Array::from_elem(Method::Registers, depth, gfp)?,
            last: 0,
            victim: 0,
            spaces <- pin_init::init_array_from_fn(|_| Space::new()),
            recent: RecentRules::none(),
            spans: const { Spans::new() },
            pages: const { FilePages::new() },
            scratch: const { Scratch::new() },
        });

        KBox::init(init, gfp)
    }

    /// A workspace in place of one that is missing, or has too little room for `depth` frames.
    #[cold]
    #[inline(never)]
    fn replace(
        old: Option<KBox<Self>>,
        depth: usize,
        budget: &mut Budget<'_>,
    ) -> Result<KBox<Self>> {
        let mut new = Self::new(depth.max(sys::max_depth()), budget.gfp())?;

        if let Some(mut old) = old {
            core::mem::swap(&mut new.recent, &mut old.recent);
        }
        Ok(new)
    }

    #[inline(always)]
    pub(crate) fn addresses(&self) -> &[u64] {
        &self.addresses
    }

    #[inline(always)]
    pub(crate) fn methods(&self) -> &[Method] {
        &self.methods
    }

    /// The mappings that the last walk went through.
    pub(crate) fn space(&self) -> Option<&Space> {
        self.spaces.get(self.last)
    }

    /// Makes `last` the place of the address space `id`.
    #[inline(always)]
    fn turn_to(&mut self, id: u64) {
        if self.space().is_some_and(|space| space.id() == id) {
            return;
        }
        self.last = (self.spaces.iter().position(|space| space.id() == id)).unwrap_or_else(|| {
            self.victim = self.victim.wrapping_add(1) % SPACES;
            self.victim
        });
    }
}

/// A workspace that is out of the pool. Dropping it does not sleep.
///
/// # Invariants
///
/// The pointer is from a `KBox`, which the lease owns.
pub(crate) struct Lease(NonNull<Workspace>);

// SAFETY: By the invariant it is as a box, and a workspace can go to another thread.
unsafe impl Send for Lease {}

impl Lease {
    /// A workspace with room for `depth` frames.
    #[inline(always)]
    fn take(depth: usize, budget: &mut Budget<'_>) -> Option<Self> {
        // SAFETY: The pool holds nothing but workspaces.
        let idle = unsafe { from_pool(c::ustack_glue_swap_workspace(ptr::null_mut())) };
        let workspace = match idle {
            Some(idle) if idle.addresses.len() >= depth => idle,
            idle => Workspace::replace(idle, depth, budget).ok()?,
        };

        NonNull::new(KBox::into_raw(workspace)).map(Self)
    }
}

/// # Safety
///
/// `workspace` is null, or was just taken out of the pool.
#[inline(always)]
unsafe fn from_pool(workspace: *mut c_void) -> Option<KBox<Workspace>> {
    // SAFETY: Only boxes go into the pool.
    (!workspace.is_null()).then(|| unsafe { KBox::from_raw(workspace.cast()) })
}

impl Drop for Lease {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: The pool takes this workspace over, and gives up the one that it had.
        let other = unsafe { from_pool(c::ustack_glue_swap_workspace(self.0.as_ptr().cast())) };

        if let Some(other) = other {
            free_one(other);
        }
    }
}

/// Frees `other`, or the idle workspace that took its place if `other` has recent rules to lose.
#[cold]
#[inline(never)]
fn free_one(other: KBox<Workspace>) {
    if other.recent.has_table() {
        // SAFETY: The pool takes `other` over, and gives up the one that it had.
        drop(unsafe { from_pool(c::ustack_glue_swap_workspace(KBox::into_raw(other).cast())) });
    }
}

impl Deref for Lease {
    type Target = Workspace;

    #[inline(always)]
    fn deref(&self) -> &Workspace {
        // SAFETY: By the invariant.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for Lease {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Workspace {
        // SAFETY: By the invariant.
        unsafe { self.0.as_mut() }
    }
}

/// The pool. It is dropped after the last walk.
pub(crate) struct Pool(());

impl Pool {
    /// Gives each CPU a workspace, so that even the first walk allocates none.
    pub(crate) fn new() -> Result<Self> {
        let pool = Self(());

        loop {
            let mut workspace = Workspace::new(sys::max_depth(), GFP_KERNEL)?;
            workspace.recent = RecentRules::new(GFP_KERNEL)?;
            let workspace = KBox::into_raw(workspace).cast();
            // SAFETY: The pool takes the workspace over, or else it is still ours.
            unsafe {
                if !c::ustack_glue_stock_workspace(workspace) {
                    drop(from_pool(workspace));
                    return Ok(pool);
                }
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: The glue takes a workspace out of the pool.
        while unsafe { from_pool(c::ustack_glue_drain_workspace()) }.is_some() {}
    }
}

/// Walks `thread`, whose address space is `mm`, from `registers`.
#[inline(never)]
pub(crate) fn walk(
    thread: Thread<'_>,
    mm: &MmWithUser,
    registers: &UserRegisters,
    depth: usize,
    policy: WaitPolicy<'_>,
) -> Stack {
    let mut budget = Budget::new(policy, depth);
    let Some(mut lease) = Lease::take(depth, &mut budget) else {
        return Stack::empty(End::NoMemory);
    };
    let workspace = &mut *lease;

    let rcu = rcu::read_lock();
    let now = Space::observe(mm, &rcu);
    workspace.turn_to(now.id);
    let (Some(space), Some(addresses)) = (
        workspace.spaces.get_mut(workspace.last),
        workspace.addresses.get_mut(..depth),
    ) else {
        return Stack::empty(End::NoMemory);
    };
    // SAFETY: The guard is still held.
    unsafe { space.refresh(mm, &now) };
    drop(rcu);

    let recent = workspace.recent.table(&mut budget);
    let word = registers.word_size();
    let (outcome, misses) = {
        let spans = thread.is_current().then_some(&mut workspace.spans);
        let in_place = spans.and_then(|spans| InPlace::new(spans, &now));
        let pages = UserPages::new(mm, thread.is_current());
        let mut process = LiveProcess {
            thread,
            word,
            memory: StackMemory::new(pages, in_place, registers.sp()),
            budget,
            space,
            recent,
            scratch: &mut workspace.scratch,
            start_stack: Address(now.start_stack as u64),
            probed: now.probed,
            open: Open::new(&mut workspace.pages),
            misses: 0,
        };
        let first = || registers.frame();
        let outcome = walker::walk(&mut process, first, word, addresses, &mut workspace.methods);
        (outcome, process.misses)
    };

    Counter::WALKS.add(1);
    Counter::CACHE_HITS.add(outcome.len.saturating_sub(misses));
    if misses != 0 {
        Counter::CACHE_MISSES.add(misses);
    }
    Stack::new(lease, outcome)
}
