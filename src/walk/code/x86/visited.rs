// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A small map from places in code, which is emptied in no time and may forget.

#[derive(Clone, Copy)]
struct Entry<T> {
    /// The low bits of the place, under the map's generation.
    key: u64,
    value: T,
}

/// `LEN` is a power of two.
pub(super) struct Visited<T, const LEN: usize = 256> {
    entries: [Entry<T>; LEN],
    generation: u32,
}

impl<T: Copy, const LEN: usize> Visited<T, LEN> {
    /// An empty map. `filler` is never seen.
    pub(super) const fn new(filler: T) -> Self {
        Self {
            entries: [Entry {
                key: 0,
                value: filler,
            }; LEN],
            generation: 1,
        }
    }

    pub(super) fn clear(&mut self) {
        self.generation = self.generation.wrapping_add(1);
        if self.generation == 0 {
            self.entries.iter_mut().for_each(|entry| entry.key = 0);
            self.generation = 1;
        }
    }

    fn place(&self, at: u64) -> (u64, usize) {
        let key = (u64::from(self.generation) << 32) | u64::from(at as u32);
        let hash = (at as u32).wrapping_mul(0x9e37_79b9);

        (key, (hash >> const { u32::BITS - LEN.ilog2() }) as usize)
    }

    #[inline(always)]
    pub(super) fn get(&self, at: u64) -> Option<T> {
        let (key, index) = self.place(at);

        (self.entries.get(index).filter(|it| it.key == key)).map(|it| it.value)
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, at: u64, value: T) {
        let (key, index) = self.place(at);

        if let Some(entry) = self.entries.get_mut(index) {
            *entry = Entry { key, value };
        }
    }
}
