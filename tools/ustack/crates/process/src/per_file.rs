// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A map from files to what is known of them, which does not keep the files open.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use crate::MappedFile;

pub struct PerFile<T> {
    /// By the file's address, which the `Weak` keeps from being used again.
    entries: FxHashMap<usize, (Weak<MappedFile>, T)>,
    /// The size at which the entries of closed files are dropped.
    sweep_at: usize,
}

impl<T> Default for PerFile<T> {
    fn default() -> Self {
        Self {
            entries: FxHashMap::default(),
            sweep_at: 0,
        }
    }
}

impl<T> PerFile<T> {
    pub fn get(&self, file: &Arc<MappedFile>) -> Option<&T> {
        Some(&self.entries.get(&Arc::as_ptr(file).addr())?.1)
    }

    pub fn insert(&mut self, file: &Arc<MappedFile>, value: T) {
        if self.entries.len() >= self.sweep_at {
            self.sweep();
        }
        let entry = (Arc::downgrade(file), value);
        self.entries.insert(Arc::as_ptr(file).addr(), entry);
    }

    /// Drops the entries of the files that have been closed.
    pub fn sweep(&mut self) {
        self.entries.retain(|_, (file, _)| file.strong_count() > 0);
        self.sweep_at = 2 * self.entries.len() + 64;
    }
}
