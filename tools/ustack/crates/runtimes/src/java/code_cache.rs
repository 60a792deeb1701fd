// SPDX-License-Identifier: GPL-2.0 OR MIT

//! From an address to the `CodeBlob` around it.

use std::ops::Range;

use super::wire::{FREE_SEGMENT, MAX_HEAPS, MAX_HOPS};
use super::Layout;
use crate::Memory;

pub struct CodeCache<'a> {
    pub memory: &'a Memory,
    pub layout: &'a Layout,
    pub bounds: Range<u64>,
    pub interpreter: Range<u64>,
    /// Where a method returns to that C++ has called.
    pub entry_return: u64,
    heaps: u64,
}

impl<'a> CodeCache<'a> {
    pub fn open(memory: &'a Memory, layout: &'a Layout, bias: u64) -> Option<Self> {
        let variable = |address: u64| memory.word(address.wrapping_add(bias), 0);
        let queue = variable(layout.interpreter)?;
        let start = memory.word(queue, layout.queue_buffer)?;
        let size = memory.u32(queue, layout.queue_limit)?;

        Some(Self {
            memory,
            layout,
            bounds: variable(layout.cache_low)?..variable(layout.cache_high)?,
            interpreter: start..start.checked_add(size.into())?,
            entry_return: variable(layout.entry_return)?,
            heaps: variable(layout.heaps)?,
        })
    }

    /// A byte for each segment of a heap tells how far to go back towards its block's first.
    fn block_in(&self, heap: u64, address: u64) -> Option<u64> {
        let Self { memory, layout, .. } = self;
        let low = memory.word(heap, layout.heap_memory + layout.space_low)?;
        let high = memory.word(heap, layout.heap_memory + layout.space_high)?;
        let segments = memory.word(heap, layout.heap_segments + layout.space_low)?;
        let shift = memory.u32(heap, layout.heap_shift)? % 32;
        let mut segment = (low..high).contains(&address).then(|| address - low)? >> shift;

        for _ in 0..MAX_HOPS {
            match u32::from(memory.bytes(segments.checked_add(segment)?, 1)?[0]) {
                0 => return Some(low + (segment << shift)),
                FREE_SEGMENT => break,
                back => segment = segment.checked_sub(back.into())?,
            }
        }
        None
    }

    /// The blob's address, and those of its code.
    pub fn blob(&self, address: u64) -> Option<(u64, Range<u64>)> {
        let Self { memory, layout, .. } = self;
        let count = memory.u32(self.heaps, layout.array_length)?.min(MAX_HEAPS);
        let data = memory.word(self.heaps, layout.array_data)?;
        let mut heaps = (0..count.into()).filter_map(|index: u64| memory.word(data, index * 8));
        let block = heaps.find_map(|heap| self.block_in(heap, address))?;
        let blob = block.checked_add(layout.block_size)?;
        let code = memory.word(blob, layout.blob_code_begin)?
            ..memory.word(blob, layout.blob_code_end)?.checked_add(1)?;

        let is_used = memory.word(block, layout.block_used)? as u8 != 0;
        (is_used && code.contains(&address)).then_some((blob, code))
    }
}
