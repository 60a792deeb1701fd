// SPDX-License-Identifier: GPL-2.0

//! A deferred user-stack unwinder. `Documentation/design.rst` is the map.

// A panic is a kernel BUG.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod api;
mod background;
pub mod binary;
mod deferred;
mod device;
mod hooks;
mod stats;
mod sys;
mod target;
mod unwind;
pub mod walk;

use kernel::error::to_result;
use kernel::prelude::*;
use kernel::types::ScopeGuard;

use crate::background::worker::{Worker, WORKER};
use crate::binary::cache::Cache;
use crate::deferred::{registry::Registry, reserve::Reserve, slots::Slots};
use crate::sys::sync::Owner;
use crate::sys::{c, reads};
use crate::unwind::atomic::{Workspaces, WORKSPACES};
use crate::unwind::walk::CACHE;
use crate::unwind::workspace::Pool;

module! {
    type: Ustack,
    name: "ustack",
    description: "Deferred user-stack unwinder",
    license: "GPL",
}

/// The parts, each before those that it uses, which is the order in which they are dropped.
struct Ustack {
    _hooks: OnUnload,
    _slots: Slots,
    _work: OnUnload,
    _registry: Registry,
    _worker: Owner<Worker>,
    _workspaces: Owner<Workspaces>,
    _pool: Pool,
    _reserve: Reserve,
    _cache: Owner<Cache>,
}

/// Calls a function when it is dropped, in a context that can sleep.
type OnUnload = ScopeGuard<(), fn(())>;

impl kernel::Module for Ustack {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        // SAFETY: A module is initialised once. The hooks come last, when all that they use is
        // there, and tracers hold the module until they have cancelled.
        unsafe {
            c::ustack_glue_default_parameters();
            reads::READS.init();
            let cache = CACHE.set(Cache::new()?)?;
            let reserve = Reserve::new()?;
            let pool = Pool::new()?;
            let workspaces = WORKSPACES.set(Workspaces::new()?)?;
            let worker = WORKER.set(Worker::new()?)?;
            let work = OnUnload::new_with_data((), |()| {
                c::ustack_glue_stop_work();
                c::ustack_glue_finish_pins();
            });
            let slots = Slots::new();
            c::ustack_glue_find_user_regs();
            c::ustack_glue_arch_init();
            to_result(c::ustack_glue_hooks_register())?;

            Ok(Self {
                _hooks: OnUnload::new_with_data((), |()| c::ustack_glue_hooks_unregister()),
                _slots: slots,
                _work: work,
                _registry: Registry,
                _worker: worker,
                _workspaces: workspaces,
                _pool: pool,
                _reserve: reserve,
                _cache: cache,
            })
        }
    }
}
