// SPDX-License-Identifier: GPL-2.0

//! All the memory that one walk needs, and the pool that it comes from.
//!
//! Each CPU keeps one idle workspace. A walk takes it along, so it may sleep and migrate. Whoever
//! comes meanwhile takes the one spare that all CPUs share, or makes another.

use kernel::prelude::*;

use crate::sys::alloc::{self, Arena, Array};
use crate::sys::module;
use crate::sys::percpu::PerCpuBox;
use crate::sys::sync::BoxCell;
use crate::target::budget::{Budget, WaitPolicy};
use crate::target::memory::KnownSpans;
use crate::target::recent::RecentTable;
use crate::target::sleeping::SleepingRules;
use crate::target::space::Spaces;
use crate::unwind::options::Wanted;
use crate::walk::code;
use crate::walk::tables::Evaluator;
use crate::walk::trace::Method;
use crate::walk::walker::State;

// SAFETY: It is the only one.
static IDLE: PerCpuBox<Workspace> = unsafe { PerCpuBox::new() };
static SPARE: BoxCell<Workspace> = BoxCell::new();

pub(super) struct Workspace {
    pub(super) room: WalkRoom,
    pub(super) rules: SleepingRules,
}

/// What walks of every kind need.
pub(super) struct WalkRoom {
    pub(super) addresses: Array<u64>,
    /// As long as `addresses`.
    pub(super) methods: Array<Method>,
    /// As long as `addresses`, or empty until a walk wants them.
    pub(super) stack_pointers: Array<u64>,
    pub(super) spaces: Spaces,
    pub(super) recent: RecentTable,
    pub(super) spans: KnownSpans,
    pub(super) evaluator: Evaluator,
    pub(super) code: code::Buffer,
    pub(super) state: State,
    pub(super) arena: Arena,
}

impl Workspace {
    #[cold]
    #[inline(never)]
    fn new(wanted: Wanted, may_sleep: bool) -> Result<KBox<Self>> {
        let (gfp, depth) = (alloc::gfp(may_sleep), wanted.depth.max(module::max_depth()));
        let stack_pointers = if wanted.stack_pointers { depth } else { 0 };
        let init = try_init!(Self {
            room <- try_init!(WalkRoom {
                addresses: Array::from_elem(0, depth, gfp)?,
                methods: Array::from_elem(Method::Registers, depth, gfp)?,
                stack_pointers: Array::from_elem(0, stack_pointers, gfp)?,
                spaces: Spaces::new(),
                recent: RecentTable::default(),
                spans: const { KnownSpans::new() },
                evaluator: const { Evaluator::new() },
                code: code::EMPTY,
                state: State::NEW,
                arena: Arena::NEW,
            }),
            rules: const { SleepingRules::new() },
        });

        KBox::init(init, gfp)
    }

    /// One that has all that an atomic walk can need. Sleeps.
    pub(super) fn for_atomic(recent: RecentTable) -> Result<KBox<Self>> {
        let wanted = Wanted {
            depth: 0,
            stack_pointers: true,
        };
        let mut new = Self::new(wanted, true)?;

        new.room.spaces.reserve(true)?;
        new.room.recent = recent;
        Ok(new)
    }

    #[inline(always)]
    fn has_room(&self, wanted: Wanted) -> bool {
        self.room.addresses.len() >= wanted.depth
            && !(wanted.stack_pointers && self.room.stack_pointers.is_empty())
    }

    /// A workspace in place of one that is missing, or has too little room.
    #[cold]
    #[inline(never)]
    fn replace(
        old: Option<KBox<Self>>,
        wanted: Wanted,
        policy: WaitPolicy<'_>,
    ) -> Option<KBox<Self>> {
        let mut old = old.or_else(|| SPARE.swap(None));
        if let Some(spare) = old.take_if(|it| it.has_room(wanted)) {
            return Some(spare);
        }
        let mut budget = Budget::new(policy, 0);
        let mut new = Self::new(wanted, budget.may_sleep()).ok()?;

        if let Some(mut old) = old {
            core::mem::swap(&mut new.room.recent, &mut old.room.recent);
        }
        Some(new)
    }
}

/// A workspace that is out of the pool, or none. Dropping it does not sleep.
pub(super) struct Lease(pub(super) Option<KBox<Workspace>>);

impl Lease {
    /// A workspace with room for what is `wanted`, unless there is no memory for one.
    #[inline(always)]
    pub(super) fn take(wanted: Wanted, policy: WaitPolicy<'_>) -> Self {
        Self(match IDLE.swap(None) {
            Some(idle) if idle.has_room(wanted) => Some(idle),
            idle => Workspace::replace(idle, wanted, policy),
        })
    }

    /// Gives the workspace back, as dropping does.
    #[inline(always)]
    pub(super) fn release(self) {
        give_back(self.into_inner());
    }

    /// Keeps the workspace out of the pool.
    #[inline(always)]
    pub(super) fn into_inner(self) -> Option<KBox<Workspace>> {
        core::mem::ManuallyDrop::new(self).0.take()
    }
}

impl Drop for Lease {
    #[inline(always)]
    fn drop(&mut self) {
        give_back(self.0.take());
    }
}

#[inline(always)]
fn give_back(workspace: Option<KBox<Workspace>>) {
    if let Some(other) = workspace.and_then(|own| IDLE.swap(Some(own))) {
        keep_spare(other);
    }
}

/// Of `other` and the workspace that took its place, keeps those that have recent rules to lose.
#[cold]
#[inline(never)]
fn keep_spare(other: KBox<Workspace>) {
    if other.room.recent.rules.is_some() {
        let own = IDLE.swap(Some(other));

        SPARE.swap(
            own.filter(|it| it.room.recent.rules.is_some())
                .or_else(|| SPARE.swap(None)),
        );
    }
}

/// The pool. It is dropped after the last walk.
pub(crate) struct Pool(());

impl Pool {
    /// Gives each CPU a workspace, so that even the first walk allocates none.
    pub(crate) fn new() -> Result<Self> {
        let pool = Self(());

        loop {
            let mut workspace = Workspace::new(Wanted::default(), true)?;

            workspace.room.recent = RecentTable::new()?;
            workspace.room.spaces.reserve(false)?;
            workspace.rules.reserve()?;
            if !IDLE.stock(workspace) {
                return Ok(pool);
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        IDLE.clear();
        SPARE.swap(None);
    }
}
