// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The tables of pprof and OTLP, which hold each thing once and refer to it by its index.

use std::borrow::Borrow;
use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Entry 0 is the default value, which stands for nothing.
pub struct Table<T>(FxHashMap<T, u32>);

impl<T: Default + Eq + Hash> Default for Table<T> {
    fn default() -> Self {
        Self([(T::default(), 0)].into_iter().collect())
    }
}

impl<T: Eq + Hash> Table<T> {
    /// Adds `value` if it is new.
    pub fn index<V>(&mut self, value: &V) -> u32
    where
        V: ToOwned<Owned = T> + Eq + Hash + ?Sized,
        T: Borrow<V>,
    {
        self.0.get(value).copied().unwrap_or_else(|| {
            let index = self.0.len() as u32;
            self.0.insert(value.to_owned(), index);
            index
        })
    }

    pub fn into_vec(self) -> Vec<T> {
        let mut entries: Vec<_> = self.0.into_iter().collect();

        entries.sort_unstable_by_key(|&(_, index)| index);
        entries.into_iter().map(|(value, _)| value).collect()
    }
}
