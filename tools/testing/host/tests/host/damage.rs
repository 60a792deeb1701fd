// SPDX-License-Identifier: GPL-2.0

//! Damaged files, and files that cannot be read.

use ustack_host::properties::{check_file, wrap, Table};
use ustack_host::walk::machine::{Position, WordSize};
use ustack_host::walk::packed::Kind;
use ustack_host::walk::source::{FileOffset, Source};
use ustack_host::walk::tables::{Compiler, Guessing, IndexEntry, Scratch, Tables};
use ustack_host::walk::trace::End;
use ustack_host::{Bytes, Image};

use crate::support::{build, with_damage, Elf, DUMPED, INDEXED};

fn table_survives_damage(kind: Table, table: &[u8]) {
    let whole = Image::new(wrap(kind, table)).unwrap();
    let covered = (0..4096).filter(|&at| whole.rule(at, Position::Exact) != Ok(None));
    assert!(covered.count() > 500);

    with_damage(table, std::slice::from_ref(&(0..table.len())), |table| {
        check_file(&wrap(kind, table));
    });
}

#[test]
fn damaged_sframe() {
    for name in ["2.40", "2.44", "2.45.1", "2.46.1"] {
        let elf = Elf::fixture(name);
        table_survives_damage(
            Table::SFrame,
            &elf.image.bytes[elf.section_bytes(".sframe")],
        );
    }
}

#[test]
fn damaged_eh_frame() {
    for name in ["2.40", "2.44", "2.46.1-ibt"] {
        let elf = Elf::fixture(name);
        let both = elf.section_bytes(".eh_frame_hdr").start..elf.section_bytes(".eh_frame").end;
        table_survives_damage(Table::EhFrame, &elf.image.bytes[both]);
    }
}

#[test]
fn damaged_headers_and_indexed_tables() {
    for name in INDEXED {
        let elf = Elf::fixture(name);
        let len = elf.image.bytes.len();
        let tables = [".sframe", ".eh_frame"].map(|name| elf.section_bytes(name));
        let places = [&[0..64, 64..700, len - 1500..len][..], &tables].concat();

        with_damage(&elf.image.bytes, &places, check_file);
    }
}

#[test]
fn truncated_files() {
    for name in ["2.46.1", "lld", "static"] {
        let bytes = Elf::fixture(name).image.bytes;
        for len in (0..bytes.len()).step_by(7) {
            check_file(&bytes[..len]);
        }
    }
}

/// A file one of whose reads would wait.
struct Flaky<'a>(Bytes<'a>, usize);

impl Source for Flaky<'_> {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read(&mut self, offset: FileOffset, buffer: &mut [u8]) -> Result<(), End> {
        self.1 = self.1.wrapping_sub(1);
        match self.1 {
            0 => Err(End::WouldWait),
            _ => self.0.read(offset, buffer),
        }
    }
}

/// An answer that is cached must never come from a read that failed.
#[test]
fn every_failing_read_is_passed_on() {
    for name in ["2.40", "2.46.1", "mold", "static"] {
        let elf = Elf::fixture(name);
        let places = ["leaf", "like_openssl", "realigned_frame", "clone_syscall"];
        let places = places.map(|symbol| FileOffset(elf.offset(elf.symbol(symbol) + 2)));
        let work = |source: &mut Flaky<'_>| {
            let tables = Tables::parse(source)?;
            let mut index =
                vec![IndexEntry::default(); tables.index_len(source, &mut Default::default())?];
            let used = tables.build_index(source, &mut Default::default(), &mut index)?;

            places.iter().try_for_each(|&at| {
                let (tables, index) = (&tables, &index[..used]);
                let (scratch, word) = (&mut Scratch::new(), WordSize::Eight);
                let compiler = Compiler {
                    tables,
                    index,
                    source,
                };
                let rule = compiler
                    .frame(scratch, at, Position::Exact, word, || Guessing::Rows)?
                    .rule;
                assert!(rule.kind() != Kind::Damaged && !rule.method().is_guess());
                Ok(())
            })
        };

        let mut counter = Flaky(Bytes(&elf.image.bytes), 0);
        assert_eq!(work(&mut counter), Ok(()));
        for failing in 1..=counter.1.wrapping_neg() {
            let result = work(&mut Flaky(Bytes(&elf.image.bytes), failing));
            assert_eq!(result, Err(End::WouldWait), "{name}: read {failing}");
        }
    }
}

#[test]
fn build_ids_are_found_and_cut() {
    for name in DUMPED.into_iter().chain(INDEXED) {
        let elf = Elf::fixture(name);
        let expected = object::Object::build_id(&elf.object()).unwrap().unwrap();
        assert_eq!(
            elf.image.binary.tables.build_id.bytes(),
            &expected[..expected.len().min(20)]
        );
    }

    let link = "gcc -fPIC -shared -nostdlib compiled.c -o $OUT -Wl,--build-id";
    let long = Elf::new(build("long-id", &format!("{link}=0x{}", "ab".repeat(32))));
    let none = Elf::new(build("no-id", &format!("{link}=none")));
    let narrow = Elf::new(build("narrow-id", &format!("{link}=0x010203 -m32")));

    assert_eq!(long.image.binary.tables.build_id.bytes(), [0xab; 20]);
    assert_eq!(none.image.binary.tables.build_id.bytes(), []);
    assert_eq!(narrow.image.binary.tables.build_id.bytes(), [1, 2, 3]);
}

/// The static fixture with empty program or section headers before its own, `total` in all.
///
/// The ELF header has their `start` and their `count` at these offsets.
fn with_headers((start, count, size): (usize, usize, usize), total: u16) -> Image {
    let mut bytes = Elf::fixture("static").image.bytes;
    let from = u64::from_le_bytes(*bytes[start..].first_chunk().unwrap()) as usize;
    let own = usize::from(bytes[count]);
    let headers = bytes[from..from + own * size].to_vec();
    let (end, added) = (bytes.len(), usize::from(total) - own);

    bytes.resize(end + added * size, 0);
    bytes.extend(headers);
    bytes[start..start + 8].copy_from_slice(&end.to_le_bytes());
    bytes[count..count + 2].copy_from_slice(&total.to_le_bytes());
    if size == 64 {
        // The number of the section that holds the names.
        let names = u16::from(bytes[62]) + added as u16;
        bytes[62..64].copy_from_slice(&names.to_le_bytes());
    }
    Image::new(bytes).unwrap()
}

#[test]
fn headers_are_limited() {
    let elf = Elf::fixture("static");
    let leaf = elf.offset(elf.symbol("leaf"));
    let has_rule = |image: Image| image.rule(leaf, Position::Exact).unwrap().is_some();
    let (segments, sections) = ((32, 56, 56), (40, 60, 64));

    assert!(has_rule(with_headers(segments, 256)));
    assert!(!has_rule(with_headers(segments, 300)));
    assert!(with_headers(sections, 1024).binary.tables.needs_index());
    assert!(!with_headers(sections, 1100).binary.tables.needs_index());
}
