// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Code objects: a function's qualified name, its file and its lines.

use std::sync::Arc;

use super::wire::*;
use super::{Layout, PYTHON};
use crate::memory::{u32_at, u64_at, Memory};
use crate::{Routine, ScriptFunction};
use ustack_probes::bpf::Plain;
use ustack_profile::text;

/// A string whose characters are `width` bytes each.
fn string(bytes: &[u8], width: u32) -> Option<String> {
    let dots = if bytes.len() == MAX_STRING as usize {
        "..."
    } else {
        ""
    };
    if width == 1 && bytes.is_ascii() {
        return Some(text::printable(bytes) + dots);
    }
    let mut utf8 = Vec::new();

    for unit in bytes.chunks_exact([1, 2, 4].into_iter().find(|&it| it == width as usize)?) {
        let point = unit.iter().rfold(0, |sum, &it| (sum << 8) | u32::from(it));
        match (point, char::from_u32(point)) {
            // How Python keeps a byte of a path that is not UTF-8.
            (0xdc80..=0xdcff, _) => utf8.push(point as u8),
            (_, c) => {
                let c = c.unwrap_or(char::REPLACEMENT_CHARACTER);
                utf8.extend(c.encode_utf8(&mut [0; 4]).bytes());
            }
        }
    }
    Some(text::printable(&utf8) + dots)
}

/// Six bits to a byte, lowest first, and the sign in the lowest of all.
fn signed_number(bytes: &[u8]) -> Option<i64> {
    let size = bytes.iter().take(6).position(|byte| byte & 0x40 == 0)? + 1;
    let digits = bytes[..size].iter();
    let number = digits.rfold(0, |sum, byte| (sum << 6) | i64::from(byte & 0x3f));

    Some((number >> 1) * if number & 1 == 0 { 1 } else { -1 })
}

/// Reads `co_linetable`. Only the first byte of an entry has its top bit set.
fn lines(table: &[u8], first_line: u32) -> Box<[(u32, u32)]> {
    const NO_LINE: u8 = 15;

    let mut lines: Vec<(u32, u32)> = Vec::with_capacity(table.len() / 8 + 2);
    let (mut position, mut line) = (0, i64::from(first_line));
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let (form, length) = ((entry[0] >> 3) & 15, u32::from(entry[0] & 7) + 1);
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => match signed_number(&entry[1..]) {
                Some(change) => change,
                None => break,
            },
            _ => 0,
        };

        let shown = u32::try_from(line).ok().filter(|_| form != NO_LINE);
        if lines.last().map(|&(_, last)| last) != Some(shown.unwrap_or(0)) {
            lines.push((position, shown.unwrap_or(0)));
        }
        position += length;
    }
    lines.push((position, 0));
    lines.into()
}

fn routine(name: String, file: String, table: &[u8], first_line: u32) -> Routine {
    // From 3.13 such a frame lies under a constructor, to check what that returns.
    let is_shim = name == "__init__" && file == name;
    let function = ScriptFunction {
        language: &PYTHON,
        name,
        file,
    };

    Routine {
        function: (!is_shim).then(|| Arc::new(function)),
        lines: lines(table, first_line),
    }
}

/// From the record that the BPF program sends of a new code object.
pub fn decode(record: &[u8]) -> Option<Routine> {
    let (texts, rest) = PythonTexts::split(record)?;
    let (name, rest) = rest.split_at_checked(texts.name.size as usize)?;
    let (file, table) = rest.split_at_checked(texts.file.size as usize)?;
    let (name, file) = (
        string(name, texts.name.width)?,
        string(file, texts.file.width)?,
    );

    Some(routine(name, file, table, texts.first_line as u32))
}

fn read_string(memory: &Memory, layout: &Layout, object: u64) -> Option<String> {
    const COMPACT: u64 = 1 << 5;
    const ASCII: u64 = 1 << 6;

    let state = memory.word(object, STRING_STATE.into())?;
    let width = (state >> 2) & 7;
    let size = memory
        .word(object, OBJECT_SIZE.into())?
        .saturating_mul(width);
    let data = match (state & COMPACT, state & ASCII) {
        (0, _) => memory.word(object, layout.compact_data)?,
        (_, 0) => object.checked_add(layout.compact_data)?,
        _ => object.checked_add(layout.ascii_data)?,
    };
    let bytes = memory.bytes(data, size.min(MAX_STRING.into()) as usize)?;

    string(&bytes, width as u32)
}

/// The code object at `address`, if it is one, and how many instructions it has.
pub fn read(memory: &Memory, layout: &Layout, address: u64) -> Option<(Routine, u64)> {
    let object = memory.bytes(address, CODE_BYTES as usize)?;
    let field = |offset| u64_at(&object, offset);
    let sizes =
        [0, 8].map(|at| memory.word(field(OBJECT_TYPE.into())?, u64::from(TYPE_SIZES) + at));
    if sizes != [Some(layout.code_bytecode), Some(2)] {
        return None;
    }

    let name = read_string(memory, layout, field(layout.code_name)?)?;
    let file = read_string(memory, layout, field(layout.code_file)?)?;
    let table = field(layout.code_lines)?;
    let size = memory
        .word(table, OBJECT_SIZE.into())?
        .min(MAX_LINE_TABLE.into());
    let table = memory.bytes(table.checked_add(BYTES_DATA.into())?, size as usize)?;
    let first_line = u32_at(&object, layout.code_first_line)?;

    Some((
        routine(name, file, &table, first_line),
        field(OBJECT_SIZE.into())?,
    ))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::Step;

    /// For each code object of a large module: its first line, its table, and each instruction's line.
    const ORACLE: &str = "
import argparse
def show(code):
    lines = [line or 0 for line, *_ in code.co_positions()]
    print(code.co_firstlineno, '|', *code.co_linetable, '|', *lines)
    for inner in code.co_consts:
        if isinstance(inner, type(code)):
            show(inner)
show(compile(open(argparse.__file__).read(), 'argparse', 'exec'))
";

    #[test]
    fn lines_are_those_that_python_gives() {
        let python = Command::new("python3").args(["-c", ORACLE]).output();
        let printed = String::from_utf8(python.unwrap().stdout).unwrap();
        assert!(printed.lines().count() > 100);

        for code in printed.lines() {
            let numbers = |part: &str| Vec::from_iter(part.split_whitespace().flat_map(str::parse));
            let parts: Vec<Vec<u32>> = code.split('|').map(numbers).collect();
            let table: Vec<_> = parts[1].iter().map(|&byte| byte as u8).collect();
            let whole = routine("f".into(), "f.py".into(), &table, parts[0][0]);
            let cut = routine(
                "f".into(),
                "f.py".into(),
                &table[..table.len() / 2],
                parts[0][0],
            );
            let line = |routine: &Routine, position| match routine.call(position) {
                Some(Step::Call { line, .. }) => line,
                _ => panic!("it is a call"),
            };

            for (position, &expected) in (0..).zip(&parts[2]) {
                assert_eq!(line(&whole, position), expected);
                assert!([expected, 0].contains(&line(&cut, position)));
            }
        }
    }

    #[test]
    fn strings_of_each_width_become_printable() {
        assert_eq!(string(b"caf\xe9\n", 1).unwrap(), r"café\x0a");
        assert_eq!(string(b"\x3d\x4e\xff\xdc", 2).unwrap(), r"丽\xff");
        assert_eq!(string(b"\0\0\x02\0\0\0\0\x01", 4).unwrap(), "𠀀\u{fffd}");
        assert_eq!(string(b"abc", 0), None);
    }

    #[test]
    fn any_bytes_are_some_line_table() {
        let mut state = 1u32;
        let mut byte = || {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (state >> 24) as u8
        };

        for _ in 0..2000 {
            let table: Vec<_> = (0..64).map(|_| byte()).collect();
            assert!(lines(&table, u32::MAX).is_sorted_by_key(|&(position, _)| position));
        }
    }
}
