// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A `Method`: its class, its name, its file and its lines.

use super::{Layout, JAVA};
use crate::{Memory, ScriptFunction};
use ustack_profile::text;

const HAS_LINES: u32 = 1;
/// More than the line table of the longest method takes.
const MAX_TABLE: u64 = 1 << 18;

/// HotSpot's compressed numbers: up to five bytes, none zero, of which all but the last are high.
pub fn number(bytes: &mut &[u8]) -> Option<u32> {
    let mut sum = 0u32;

    for index in 0..5 {
        let (&byte, rest) = bytes.split_first()?;
        *bytes = rest;
        sum = sum.wrapping_add(u32::from(byte.checked_sub(1)?) << (6 * index));
        if byte < 192 {
            break;
        }
    }
    Some(sum)
}

/// Each line and the bytecode at which it begins.
fn lines(mut table: &[u8]) -> Option<Vec<(u32, u32)>> {
    let signed = |table: &mut &[u8]| number(table).map(|it| (it >> 1) ^ (it & 1).wrapping_neg());
    let (mut position, mut line) = (0u32, 0u32);
    let mut lines = Vec::new();

    loop {
        let (&byte, rest) = table.split_first()?;
        table = rest;
        let (further, lower) = match byte {
            0 => break,
            0xff => (signed(&mut table)?, signed(&mut table)?),
            _ => (u32::from(byte >> 3), u32::from(byte & 7)),
        };
        (position, line) = (position.wrapping_add(further), line.wrapping_add(lower));
        lines.push((position, line));
    }
    lines.sort_by_key(|&(position, _)| position);
    Some(lines)
}

/// Java's UTF-8 has two characters of three bytes for what needs four.
fn printable(mut bytes: &[u8]) -> String {
    let mut utf8 = Vec::new();

    while let Some((&first, rest)) = bytes.split_first() {
        if let [0xed, a @ 0xa0..=0xaf, b, 0xed, c @ 0xb0..=0xbf, d, rest @ ..] = bytes {
            let half = |high: u8, low: u8| (u32::from(high & 15) << 6) | u32::from(low & 63);
            let c = char::from_u32(0x10000 + (half(*a, *b) << 10) + half(*c, *d));
            utf8.extend(c.unwrap_or_default().encode_utf8(&mut [0; 4]).bytes());
            bytes = rest;
        } else {
            utf8.push(first);
            bytes = rest;
        }
    }
    text::printable(&utf8)
}

fn symbol(memory: &Memory, layout: &Layout, address: u64) -> Option<String> {
    let length = memory.u32(address, layout.symbol_length)? as u16;
    let bytes = memory.bytes(address.checked_add(layout.symbol_body)?, length.into())?;

    (length > 0).then(|| printable(&bytes))
}

/// The method at `address`, and each of its lines with the bytecode at which that begins.
pub fn read(
    memory: &Memory,
    layout: &Layout,
    address: u64,
) -> Option<(ScriptFunction, Vec<(u32, u32)>)> {
    let constant = memory.word(address, layout.method_const)?;
    let pool = memory.word(constant, layout.const_pool)?;
    let short = |base, offset| Some(u64::from(memory.u32(base, offset)? as u16));
    let in_pool = |index| {
        symbol(
            memory,
            layout,
            memory.word(pool, layout.pool_size + 8 * index)?,
        )
    };

    let holder = memory.word(pool, layout.pool_holder)?;
    let class = symbol(memory, layout, memory.word(holder, layout.class_name)?)?;
    let class = class.replace('/', ".").replace("+0x", "/0x");
    let function = ScriptFunction {
        language: &JAVA,
        name: format!("{class}.{}", in_pool(short(constant, layout.const_name)?)?),
        file: match short(pool, layout.pool_file)? {
            0 => String::new(),
            index => in_pool(index)?,
        },
    };
    if memory.u32(constant, layout.const_flags)? & HAS_LINES == 0 {
        return Some((function, Vec::new()));
    }

    // The table follows the bytecode.
    let start = layout.const_size + short(constant, layout.const_code_size)?;
    let end = u64::from(memory.u32(constant, layout.const_words)?) * 8;
    let size = end.checked_sub(start)?.min(MAX_TABLE);
    let table = memory.bytes(constant.checked_add(start)?, size as usize)?;
    Some((function, lines(&table)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_end_at_a_low_byte_or_the_fifth() {
        let read = |mut bytes: &[u8]| Some((number(&mut bytes)?, bytes.len()));

        assert_eq!(read(&[191, 9]), Some((190, 1)));
        assert_eq!(read(&[192, 1, 9]), Some((191, 1)));
        assert_eq!(read(&[255, 2]), Some((254 + 64, 0)));
        assert_eq!(read(&[255; 7]).map(|(_, left)| left), Some(2));
        assert_eq!([read(&[0]), read(&[200])], [None, None]);
    }

    #[test]
    fn a_pair_of_surrogates_is_one_character() {
        assert_eq!(printable(b"a\xed\xa1\x80\xed\xb0\x80\xc3\xa9"), "a𠀀é");
        assert_eq!(printable(b"\xed\xa1\x80"), r"\xed\xa1\x80");
    }
}
