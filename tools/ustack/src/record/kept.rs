// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The files that were mapped lately, held until the period ends.
//!
//! Where programs keep starting, waking up to open the same files again would be most of what a
//! slow recording costs.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use ustack_probes::bpf::Variable;
use ustack_process::{Identity, MappedFile};

const SLOTS: usize = ustack_probes::wire::NR_KEPT as usize;

pub struct Kept {
    /// Files on other filesystems are not kept, since that would stop those from being unmounted.
    devices: Vec<u32>,
    /// By the address of the inode, which no other can have while the file is held.
    files: FxHashMap<u64, Arc<MappedFile>>,
    /// Tells the BPF programs which files need no haste. One that loses its slot only wakes the tool.
    table: Variable<[u64; SLOTS]>,
}

impl Kept {
    /// With no `devices` it keeps nothing.
    pub fn new(devices: Vec<u32>, table: Variable<[u64; SLOTS]>) -> Self {
        Self {
            devices,
            files: FxHashMap::default(),
            table,
        }
    }

    pub fn keep(&mut self, identity: Identity, file: &Arc<MappedFile>) {
        let may_keep =
            self.files.len() < SLOTS && self.devices.contains(&identity.device) && file.is_found();

        if may_keep && self.files.insert(identity.address, file.clone()).is_none() {
            let mut table = self.table.get();
            table[identity.address as usize % SLOTS] = identity.address;
            self.table.set(table);
        }
    }

    pub fn clear(&mut self) {
        self.table.set([0; SLOTS]);
        self.files.clear();
    }
}
