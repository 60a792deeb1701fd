// SPDX-License-Identifier: GPL-2.0

//! For each file that is named, prints its rows by gimli and the bytes of its whole compiled table.

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindContext, UnwindSection};
use object::{Object, ObjectSection};
use ustack_host::sys::module::CACHE_LIMIT;
use ustack_host::Image;

fn rows(bytes: &[u8]) -> usize {
    let file = object::File::parse(bytes).unwrap();
    let section = file.section_by_name(".eh_frame").unwrap();
    let eh_frame = EhFrame::new(section.data().unwrap(), LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let (mut entries, mut context) = (eh_frame.entries(&bases), UnwindContext::new());
    let mut rows = 0;

    while let Some(entry) = entries.next().unwrap() {
        if let CieOrFde::Fde(partial) = entry {
            let fde = partial.parse(EhFrame::cie_from_offset).unwrap();
            let mut table = fde.rows(&eh_frame, &bases, &mut context).unwrap();

            while let Some(row) = table.next_row().unwrap() {
                rows += usize::from(row.start_address() < row.end_address());
            }
        }
    }
    rows
}

fn main() {
    CACHE_LIMIT.set(1 << 30);
    for path in std::env::args().skip(1) {
        let image = Image::new(std::fs::read(path).unwrap()).unwrap();

        println!("{} {}", rows(&image.bytes), image.compile_whole());
    }
}
