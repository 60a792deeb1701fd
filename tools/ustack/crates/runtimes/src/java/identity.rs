// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whether the method or the blob at a frame's address is still the one that the sample saw.
//!
//! HotSpot reuses the memory of an unloaded class at once, often for a class that looks alike.

use std::ops::Range;

use super::Layout;
use crate::generated::Generated;
use crate::memory::u64_at;
use crate::Memory;

/// As in the recorder's `ring.h`.
fn mix(hash: u64, word: u64) -> u64 {
    let hash = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);

    hash ^ (hash >> 32)
}

fn mix_symbol(memory: &Memory, hash: u64, symbol: u64) -> Option<u64> {
    let head = memory.word(symbol, 0)?;
    let tail = match u64::from((head >> 32) as u16) {
        ..4 => 0,
        length => memory.word(symbol, length - 2)?,
    };

    Some([symbol, head >> 16, tail].into_iter().fold(hash, mix))
}

/// The hash of a `Method`. `identity.h` computes the same, and explains it.
pub fn of_method(memory: &Memory, layout: &Layout, method: u64) -> Option<u32> {
    let constant = memory.word(method, layout.method_const)?;
    let short = |offset| Some(u64::from(memory.u32(constant, offset)? as u16));
    let pool = memory.word(constant, layout.const_pool)?;
    let start = layout.const_size + short(layout.const_code_size)?;
    let end = u64::from(memory.u32(constant, layout.const_words)?) * 8;

    let size = end.checked_sub(start)?.min(16);
    let mut table = memory.bytes(constant.checked_add(start)?, size as usize)?;
    table.resize(16, 0);
    let words = [start, u64_at(&table, 0)?, u64_at(&table, 8)?];
    let hash = words.into_iter().fold(constant, mix);

    let class = memory.word(memory.word(pool, layout.pool_holder)?, layout.class_name)?;
    let name = memory.word(pool, layout.pool_size + 8 * short(layout.const_name)?)?;
    Some(mix_symbol(memory, mix_symbol(memory, hash, class)?, name)? as u32 | 1)
}

/// A stub is known by the address of its name.
pub fn of_stub(memory: &Memory, layout: &Layout, blob: u64) -> Option<u32> {
    memory.u32(blob, layout.blob_name)
}

/// Whether the `nmethod` of `code` is still in use. While it is, so is each method in it.
///
/// A freed one keeps its bytes, so its `compile_id` alone proves nothing.
pub fn is_nmethod_alive(memory: &Memory, layout: &Layout, code: &Generated) -> bool {
    let (blob, block) = (code.object, code.object.wrapping_sub(layout.block_size));

    (memory.u32(block, layout.block_used)).is_some_and(|used| used as u8 != 0)
        && memory.u32(blob, layout.blob_header_size).map(u64::from) == Some(layout.nmethod_size)
        && memory.u32(blob, layout.nmethod_id) == Some(code.identity)
}

/// The addresses of the class data sharing archive, whose methods are never freed.
pub fn archive(memory: &Memory, layout: &Layout, bias: u64) -> Option<Range<u64>> {
    let variable = |address: u64| memory.word(address.wrapping_add(bias), 0);

    Some(variable(layout.archive_start)?..variable(layout.archive_end)?)
}
