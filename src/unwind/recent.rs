// SPDX-License-Identifier: GPL-2.0

//! The memory of the recent rules.
//!
//! It is most of a workspace, and pays off only over many walks. So a workspace that is made because
//! the CPU's is in use starts without it, and its walks go through the shared table. There are only
//! so many tables, however many walks a process can make sleep.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use kernel::alloc::Flags;
use kernel::cpu::nr_cpu_ids;
use kernel::prelude::*;

use crate::sys::Array;
use crate::target::budget::Budget;
use crate::walk::recent::{Pair, EMPTY, PAIRS};

const TABLES_A_CPU: u32 = 2;
/// An estimate of the walks after which having no table has cost as much as making one.
const WALKS_TO_EARN: u8 = 16;

static TABLES: AtomicU32 = AtomicU32::new(0);

/// A table of recent rules, or none yet.
///
/// # Invariants
///
/// `pairs` is empty, or is a whole table that [`TABLES`] counts.
pub(crate) struct RecentRules {
    pairs: Array<Pair>,
    walks_without: u8,
}

impl RecentRules {
    pub(crate) const fn none() -> Self {
        Self {
            pairs: Array::new(),
            walks_without: 0,
        }
    }

    pub(crate) fn new(gfp: Flags) -> Result<Self> {
        let most = nr_cpu_ids().saturating_mul(TABLES_A_CPU);
        let one_more = |count: u32| count.checked_add(1).filter(|&count| count <= most);

        (TABLES.fetch_update(Relaxed, Relaxed, one_more)).map_err(|_| ENOMEM)?;
        let pairs = Array::from_elem(EMPTY, PAIRS, gfp).inspect_err(|_| uncount())?;

        // INVARIANT: It has been counted.
        Ok(Self {
            pairs,
            walks_without: 0,
        })
    }

    pub(crate) fn has_table(&self) -> bool {
        !self.pairs.is_empty()
    }

    /// The table for a walk that is about to begin.
    #[inline(always)]
    pub(crate) fn table(&mut self, budget: &mut Budget<'_>) -> Option<&mut [Pair; PAIRS]> {
        match self.pairs.len() {
            PAIRS => self.pairs.first_chunk_mut(),
            _ => self.earn(budget),
        }
    }

    #[cold]
    #[inline(never)]
    fn earn(&mut self, budget: &mut Budget<'_>) -> Option<&mut [Pair; PAIRS]> {
        self.walks_without = self.walks_without.saturating_add(1);
        if self.walks_without >= WALKS_TO_EARN && budget.may_sleep() {
            *self = Self::new(budget.gfp()).unwrap_or(Self::none());
        }
        self.pairs.first_chunk_mut()
    }
}

fn uncount() {
    TABLES.fetch_sub(1, Relaxed);
}

impl Drop for RecentRules {
    fn drop(&mut self) {
        if self.has_table() {
            uncount();
        }
    }
}
