// SPDX-License-Identifier: GPL-2.0

//! The memory of the recent rules.
//!
//! It is most of a workspace, and pays off only over many walks. So a workspace that is made because
//! the CPU's is in use starts without it, and its walks go without the fast path. There are only
//! so many tables, however many walks a process can make sleep.

use kernel::cpu::nr_cpu_ids;
use kernel::prelude::*;

use crate::sys::alloc::{self, LargeBox};
use crate::sys::atomic::{AtomicU32, Ordering::Relaxed};
use crate::target::budget::{Budget, WaitPolicy};
use crate::walk::recent::RecentRules;

const TABLES_A_CPU: u32 = 2;
/// An estimate of the walks after which having no table has cost as much as making one.
const WALKS_BEFORE_TABLE: u8 = 4;

static TABLES: AtomicU32 = AtomicU32::new(0);

// SAFETY: It consists of integers.
unsafe impl Zeroable for RecentRules {}

/// A table of recent rules, or none yet.
///
/// # Invariants
///
/// [`TABLES`] counts those that are `is_counted`.
#[derive(Default)]
pub(crate) struct RecentTable {
    pub(crate) rules: Option<LargeBox<RecentRules>>,
    walks_without: u8,
    is_counted: bool,
}

impl RecentTable {
    /// A table that is not counted, for a workspace of which there are only so many. Sleeps.
    pub(crate) fn fixed() -> Result<Self> {
        Ok(Self {
            rules: Some(LargeBox::init(pin_init::init_zeroed(), alloc::gfp(true))?),
            walks_without: 0,
            is_counted: false,
        })
    }

    /// Sleeps.
    pub(crate) fn new() -> Result<Self> {
        let most = nr_cpu_ids().saturating_mul(TABLES_A_CPU);
        let one_more = |count: u32| count.checked_add(1).filter(|&count| count <= most);

        (TABLES.fetch_update(Relaxed, Relaxed, one_more)).map_err(|_| ENOMEM)?;
        let mut new = Self::fixed().inspect_err(|_| uncount())?;

        // INVARIANT: It has been counted.
        new.is_counted = true;
        Ok(new)
    }

    /// Counts a walk that has no table, and makes one once that is worth it.
    #[cold]
    #[inline(never)]
    pub(crate) fn note_walk(&mut self, policy: WaitPolicy<'_>) {
        let mut budget = Budget::new(policy, 0);

        self.walks_without = self.walks_without.saturating_add(1);
        if self.walks_without >= WALKS_BEFORE_TABLE && budget.may_sleep() {
            *self = Self::new().unwrap_or_default();
        }
    }
}

fn uncount() {
    TABLES.fetch_sub(1, Relaxed);
}

impl Drop for RecentTable {
    fn drop(&mut self) {
        if self.is_counted {
            uncount();
        }
    }
}
