// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The tables of pprof and OTLP, which hold each thing once and refer to it by its index.

use std::borrow::Borrow;
use std::hash::Hash;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

/// Entry 0 is the default value, which stands for nothing.
pub struct Table<T>(IndexSet<T, FxBuildHasher>);

impl<T: Default + Eq + Hash> Default for Table<T> {
    fn default() -> Self {
        Self([T::default()].into_iter().collect())
    }
}

impl<T: Eq + Hash> Table<T> {
    /// Adds a copy of `value` if it is new.
    pub fn index<V>(&mut self, value: &V) -> u32
    where
        V: ToOwned<Owned = T> + Eq + Hash + ?Sized,
        T: Borrow<V>,
    {
        match self.0.get_index_of(value) {
            Some(index) => index as u32,
            None => self.add(value.to_owned()),
        }
    }

    /// The same for a value that is likely to be new.
    pub fn add(&mut self, value: T) -> u32 {
        self.0.insert_full(value).0 as u32
    }

    pub fn into_vec(self) -> Vec<T> {
        self.0.into_iter().collect()
    }
}
