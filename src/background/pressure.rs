// SPDX-License-Identifier: GPL-2.0

//! Decides when tables that were reclaimed may be compiled again.
//!
//! Doing that at once would only give reclaim more to do. So it waits for a tick in which reclaim
//! has not run. A machine that streams files may never have one, and there it waits for twice as
//! many ticks each time.

use crate::sys::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sys::module;

/// The most ticks between two tries while reclaim goes on.
const MAX_WAIT: u32 = 64;

static HAS_RECLAIMED: AtomicBool = AtomicBool::new(false);

/// Notes that the kernel is looking for memory to free.
pub(crate) fn note_reclaim() {
    HAS_RECLAIMED.store(true, Relaxed);
}

/// What reclaim has done lately.
#[derive(Default)]
pub(super) struct Pressure {
    /// In how many ticks in a row it has run.
    ticks: u32,
}

impl Pressure {
    /// Starts a new tick.
    pub(super) fn tick(&mut self) {
        self.ticks = match HAS_RECLAIMED.swap(false, Relaxed) {
            true => self.ticks.wrapping_add(1),
            false => 0,
        };
    }

    /// Whether reclaim has run since the tick before.
    pub(super) fn has_reclaimed(&self) -> bool {
        self.ticks != 0
    }

    /// Whether tables may be compiled again in this tick.
    pub(super) fn allows_compiling(&self) -> bool {
        let is_due = self.ticks % MAX_WAIT == 0 || (self.ticks > 1 && self.ticks.is_power_of_two());

        is_due && !module::is_memory_low()
    }
}
