// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Unpacking the compressed sections of an ELF file, within limits.

use std::borrow::Cow;
use std::io::Read;

use flate2::bufread::ZlibDecoder;
use lzma_rust2::XzReader;
use object::{CompressionFormat, Object, ObjectSection};
use ruzstd::decoding::StreamingDecoder;

use super::elf::Elf;

const MAX_SECTION: u64 = 2 << 30;
const MAX_SYMBOLS: u64 = 256 << 20;
/// Real debug information shrinks to no less than a twentieth or so.
const MAX_RATIO: u64 = 1000;

fn limit(packed: &[u8], most: u64) -> u64 {
    (packed.len() as u64).saturating_mul(MAX_RATIO).min(most)
}

/// Appends what `reader` has, unless `all` would then be longer than `limit`.
fn append(all: &mut Vec<u8>, reader: impl Read, limit: u64) -> Option<()> {
    let room = limit - all.len() as u64;

    reader.take(room + 1).read_to_end(all).ok()?;
    (all.len() as u64 <= limit).then_some(())
}

/// The contents of a section such as `.debug_info`.
pub fn section<'a>(elf: &Elf<'a>, name: &str) -> Option<Cow<'a, [u8]>> {
    let old_name = || elf.0.section_by_name(&name.replacen('.', ".z", 1));
    let section = elf.0.section_by_name(name).or_else(old_name)?;
    let packed = section.compressed_data().ok()?;
    let (mut data, size) = (packed.data, packed.uncompressed_size);
    let mut all = Vec::new();

    match packed.format {
        CompressionFormat::None => return Some(data.into()),
        _ if size > limit(data, MAX_SECTION) => return None,
        CompressionFormat::Zlib => append(&mut all, ZlibDecoder::new(data), size)?,
        // A linker that compresses in parallel writes a frame for each piece.
        CompressionFormat::Zstandard => {
            while (all.len() as u64) < size {
                append(&mut all, StreamingDecoder::new(&mut data).ok()?, size)?;
            }
        }
        _ => return None,
    }
    Some(all.into())
}

/// The ELF file of symbols that a stripped file may keep in `.gnu_debugdata`.
pub fn mini_debug_info(elf: &Elf) -> Option<Vec<u8>> {
    let packed = elf.0.section_by_name(".gnu_debugdata")?.data().ok()?;
    let reader = XzReader::new_mem_limit(packed, false, (MAX_SYMBOLS >> 10) as u32);
    let mut all = Vec::new();

    append(&mut all, reader, limit(packed, MAX_SYMBOLS)).map(|()| all)
}
