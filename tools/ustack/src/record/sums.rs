// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The stacks of one period, added up. They have places, and no names yet.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::sync::Arc;
use ustack_profile::{Ending, Origin};
use ustack_symbols::{PlaceId, Places};

use super::batch::{KernelSide, Seen};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Row {
    pub kernel: KernelSide,
    /// Innermost first.
    pub user: Vec<PlaceId>,
    pub ending: Ending,
    pub origin: Option<Arc<Origin>>,
}

#[derive(Default)]
pub struct Sums {
    pub places: Places,
    pub rows: IndexMap<Row, Seen, FxBuildHasher>,
}

impl Sums {
    /// Returns the index of the row.
    pub fn add(&mut self, row: Row, seen: Seen) -> usize {
        let entry = self.rows.entry(row);
        let index = entry.index();

        *entry.or_default() += seen;
        index
    }
}

/// Copies some rows, without their samples, to new [`Sums`].
pub struct Copier<'a> {
    from: &'a Sums,
    pub to: Sums,
    copied: FxHashMap<usize, usize>,
}

impl<'a> Copier<'a> {
    pub fn new(from: &'a Sums) -> Self {
        Self {
            from,
            to: Sums::default(),
            copied: FxHashMap::default(),
        }
    }

    /// Returns the new index of the row that has this `index`.
    pub fn copy(&mut self, index: usize) -> usize {
        *self.copied.entry(index).or_insert_with(|| {
            let (row, _) = self
                .from
                .rows
                .get_index(index)
                .expect("rows are never removed");
            let mut row = row.clone();

            for id in &mut row.user {
                let place = &self.from.places[*id];
                *id = self.to.places.add(&place.code, place.offset, place.guessed);
            }
            self.to.add(row, Seen::default())
        })
    }
}
