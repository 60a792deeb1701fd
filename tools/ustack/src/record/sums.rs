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
    /// It came while the period was ending, and belongs to the next.
    pub is_late: bool,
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

    /// Moves the late rows to the sums of the next period.
    pub fn take_late(&mut self) -> Self {
        let mut next = Copier::new(self);
        let late = self.rows.keys().enumerate().filter(|(_, row)| row.is_late);
        let moves = Vec::from_iter(late.map(|(from, _)| (from, next.copy(from))));
        let mut next = next.to;

        for (from, to) in moves {
            next.rows[to] += std::mem::take(&mut self.rows[from]);
        }
        self.rows.retain(|row, _| !row.is_late);
        next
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
            let mut row = Row {
                is_late: false,
                ..row.clone()
            };

            for id in &mut row.user {
                let place = &self.from.places[*id];
                *id = self.to.places.add(&place.code, place.offset, place.guessed);
            }
            self.to.add(row, Seen::default())
        })
    }
}

#[cfg(test)]
mod tests {
    use ustack_profile::Moment;

    use super::*;

    #[test]
    fn a_late_sample_counts_in_the_next_period_alone() {
        let add = |sums: &mut Sums, is_late, weight| {
            let kernel = KernelSide {
                comm: [0; 16],
                addresses: [].into(),
                for_lock: false,
            };
            let (user, ending, origin) = (Vec::new(), Ending::KernelOnly, None);
            let row = Row {
                kernel,
                user,
                ending,
                origin,
                is_late,
            };

            sums.add(row, Seen::once(Moment { time: 0, weight }));
        };
        let weights = |sums: &Sums| Vec::from_iter(sums.rows.values().map(|it| it.tally.weight));
        let mut first = Sums::default();

        add(&mut first, true, 1);
        add(&mut first, false, 10);
        let mut second = first.take_late();
        add(&mut second, false, 100);

        assert_eq!((weights(&first), weights(&second)), (vec![10], vec![101]));
    }
}
