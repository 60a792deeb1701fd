// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The files that a process may map without waiting for the tool.

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use rustc_hash::FxHashSet;

use super::wire::MAX_EXAMINED;
use ustack_probes::bpf::Plain;
use ustack_process::Identity;

/// The `examined` map of `allocators.bpf.c`.
pub struct Examined {
    map: MapHandle,
    /// A copy of its keys. While the tool is in a map, the kernel skips kprobes on that CPU.
    keys: FxHashSet<Identity>,
}

impl Examined {
    pub fn new(map: MapHandle) -> Self {
        Self {
            map,
            keys: FxHashSet::default(),
        }
    }

    /// A full map starts again, which only makes processes wait once more.
    pub fn insert(&mut self, file: Identity) {
        if self.keys.contains(&file) {
            return;
        }
        if self.keys.len() >= MAX_EXAMINED as usize {
            for old in self.keys.clone() {
                self.remove(old);
            }
        }
        if self
            .map
            .update(file.as_bytes(), &[0], MapFlags::ANY)
            .is_ok()
        {
            self.keys.insert(file);
        }
    }

    pub fn remove(&mut self, file: Identity) {
        if self.keys.remove(&file) {
            let _ = self.map.delete(file.as_bytes());
        }
    }
}
