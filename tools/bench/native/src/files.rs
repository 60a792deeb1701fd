// SPDX-License-Identifier: GPL-2.0

//! The files that this process runs.

use std::rc::Rc;

use ustack_host::process::Mapping;
use ustack_host::Image;

/// The executable mappings of files, and the vDSO.
pub fn mappings() -> Vec<Mapping> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();

    maps.lines().filter_map(mapping).collect()
}

fn mapping(line: &str) -> Option<Mapping> {
    let hex = |text| u64::from_str_radix(text, 16).unwrap();
    let fields = Vec::from_iter(line.splitn(6, ' ').map(str::trim));
    let [range, "r-xp", offset, _, _, path] = fields[..] else {
        return None;
    };
    let (start, end) = range.split_once('-').map(|(a, b)| (hex(a), hex(b)))?;
    let bytes = match path {
        // SAFETY: The vDSO is readable and never changes.
        "[vdso]" => unsafe { std::slice::from_raw_parts(start as _, (end - start) as _) }.to_vec(),
        _ => std::fs::read(path).unwrap(),
    };

    Some(Mapping {
        is_generated: false,
        addresses: start..end,
        offset: hex(offset),
        file: Rc::new(Image::new(bytes).unwrap()),
    })
}
