// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The files that were mapped lately, held until the period ends.
//!
//! Where programs keep starting, waking up to open the same files again would be most of what a
//! slow recording costs.

use std::mem;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use ustack_process::{Identity, MappedFile};

/// `NR_KEPT` of `bpf/wire.h`.
const SLOTS: usize = 509;

/// The default keeps nothing.
#[derive(Default)]
pub struct Kept {
    /// Files on other filesystems are not kept, since that would stop those from being unmounted.
    devices: Vec<u32>,
    /// By the address of the inode, which no other can have while the file is held.
    files: FxHashMap<u64, Arc<MappedFile>>,
    has_changed: bool,
}

impl Kept {
    pub fn on(devices: Vec<u32>) -> Self {
        Self {
            devices,
            ..Self::default()
        }
    }

    pub fn keep(&mut self, identity: Identity, file: &Arc<MappedFile>) {
        if self.files.len() < SLOTS && self.devices.contains(&identity.device) && file.is_found() {
            self.has_changed |= self.files.insert(identity.address, file.clone()).is_none();
        }
    }

    pub fn clear(&mut self) {
        self.has_changed |= !self.files.is_empty();
        self.files.clear();
    }

    /// The table that tells the BPF programs which files need no haste, if it has changed.
    ///
    /// A file that loses its slot to another only wakes the tool.
    pub fn take_news(&mut self) -> Option<[u64; SLOTS]> {
        mem::take(&mut self.has_changed).then(|| {
            let mut table = [0; SLOTS];
            for &address in self.files.keys() {
                table[address as usize % SLOTS] = address;
            }
            table
        })
    }
}
