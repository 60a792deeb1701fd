// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The files that the BPF programs have been told of: the tool's copy of `runtime_files`.
//!
//! Each new container image can bring another, so those that nothing maps make room in time.

use std::collections::BTreeMap;
use std::rc::Rc;

use ustack_process::Identity;

/// How many files stay known though nothing maps them, for programs that run only briefly.
const MAX_UNUSED: usize = 256;

/// A file is in use while something else holds its `Rc`.
pub struct Described<T> {
    /// By number, and so oldest first.
    files: BTreeMap<u32, (Identity, Rc<T>)>,
    /// How many there have been. It is the next one's number.
    pub count: u32,
}

impl<T> Default for Described<T> {
    fn default() -> Self {
        Self {
            files: BTreeMap::new(),
            count: 0,
        }
    }
}

impl<T> Described<T> {
    pub fn by_number(&self, number: u32) -> Option<&Rc<T>> {
        self.files.get(&number).map(|(_, file)| file)
    }

    pub fn by_key(&self, key: Identity) -> Option<&Rc<T>> {
        let mut files = self.files.values();

        files.find(|(its, _)| *its == key).map(|(_, file)| file)
    }

    pub fn add(&mut self, key: Identity, file: Rc<T>) {
        self.files.insert(self.count, (key, file));
        self.count += 1;
    }

    /// Forgets the oldest of the unused files, and gives their keys.
    pub fn evict(&mut self) -> Vec<Identity> {
        let unused = (self.files.iter().rev()).filter(|(_, (_, file))| Rc::strong_count(file) == 1);
        let oldest: Vec<_> = unused.skip(MAX_UNUSED).map(|(&number, _)| number).collect();

        (oldest.iter())
            .filter_map(|number| Some(self.files.remove(number)?.0))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_in_use_outlasts_any_number_of_others() {
        let key = |number| Identity {
            number,
            ..Identity::default()
        };
        let (mut described, in_use) = (Described::default(), Rc::new(0));
        let mut evicted = Vec::new();

        described.add(key(0), in_use.clone());
        for number in 1..=5000 {
            described.add(key(number), Rc::new(number));
            evicted.extend(described.evict());
        }
        let last_evicted = 5000 - MAX_UNUSED as u64;
        assert_eq!(evicted, Vec::from_iter((1..=last_evicted).map(key)));
        assert_eq!(described.by_key(key(0)), Some(&in_use));
        assert_eq!(described.by_number(1), None);
        assert_eq!(described.by_number(5000).map(|it| **it), Some(5000));
    }
}
