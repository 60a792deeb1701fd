// SPDX-License-Identifier: GPL-2.0

//! `.eh_frame` as toolchains write it, against gimli.

use ustack_host::model::{registers_at, values, Noise};
use ustack_host::walk::arch::SP;
use ustack_host::walk::caller::restore_signal_frame;
use ustack_host::walk::machine::{Address, Position, WordSize};
use ustack_host::walk::packed::PackedRule;
use ustack_host::walk::rule::{Action, Row, Rule};
use ustack_host::walk::trace::Method;

use crate::dwarf::{compare, Census, Dwarf};
use crate::support::{build, read, Elf, DUMPED, INDEXED};

pub const LIBC: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6";
const LOADER: &str = "/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2";

/// Compares every row. Only as many as `slow` lookups may need to be evaluated.
fn agrees(elf: &Elf, name: &str, slow: usize) -> Census {
    let census = compare(elf, elf, name);

    assert!(census["EhFrame"] > 2000, "{census:?}");
    assert!(census.get("Evaluate").is_none_or(|&count| count <= slow));
    census
}

fn installed_agrees(path: &str, slow: usize) -> Census {
    agrees(&Elf::new(read(path)), path, slow)
}

#[test]
fn libc_agrees_with_gimli() {
    // longjmp and setcontext give the stack pointer a rule of its own.
    let census = installed_agrees(LIBC, 24);

    assert!(census["Signal"] > 0 && census["Outermost"] > 0);
}

#[test]
fn signal_frame_has_every_register_where_libc_says() {
    let libc = Elf::new(read(LIBC));
    let (dwarf, registers) = (Dwarf::new(&libc), registers_at(0));
    let (sp, mut ours) = (Address(registers.get(SP).unwrap()), registers);
    restore_signal_frame(sp, &mut ours, WordSize::Eight, &mut Noise).unwrap();
    let mut theirs = Vec::new();

    dwarf.each_row(|row, signal| theirs.extend(signal.then(|| dwarf.caller(row, &registers))));
    assert_eq!(values(&ours), values(theirs[0].as_ref().unwrap()));
}

#[test]
fn vdso_agrees_with_gimli() {
    let maps = String::from_utf8(read("/proc/self/maps")).unwrap();
    let line = maps.lines().find(|line| line.ends_with("[vdso]")).unwrap();
    let mut bounds = line
        .split(['-', ' '])
        .map(|hex| u64::from_str_radix(hex, 16).unwrap());
    let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
    let mut image = vec![0; (end - start) as usize];
    let memory = std::fs::File::open("/proc/self/mem").unwrap();

    std::os::unix::fs::FileExt::read_exact_at(&memory, &mut image, start).unwrap();
    let vdso = Elf::new(image);
    assert!(compare(&vdso, &vdso, "the vDSO")["FromSp"] > 5);
}

#[test]
fn loader_agrees_with_gimli() {
    assert!(installed_agrees(LOADER, 4)["General"] > 0);
}

#[test]
fn libstdcxx_agrees_with_gimli() {
    installed_agrees("/usr/lib/x86_64-linux-gnu/libstdc++.so.6", 0);
}

#[test]
fn libcrypto_agrees_with_gimli() {
    assert!(installed_agrees("/usr/lib/x86_64-linux-gnu/libcrypto.so.3", 0)["General"] > 100);
}

#[test]
fn python_agrees_with_gimli() {
    installed_agrees("/usr/bin/python3", 0);
}

/// The same rows, when all of a file has been compiled ahead of need.
#[test]
fn whole_tables_agree_with_gimli_and_are_small() {
    for path in [
        LIBC,
        "/usr/bin/python3",
        "/usr/lib/x86_64-linux-gnu/libcrypto.so.3",
    ] {
        let elf = Elf::new(read(path));
        let (bytes, mut rows) = (elf.image.compile_whole(), 0);

        Dwarf::new(&elf).each_row(|row, _| {
            for address in [row.start_address(), row.end_address() - 1] {
                let found = (elf.image).look_up(
                    elf.offset(address) + 1,
                    Position::AfterCall,
                    WordSize::Eight,
                );
                assert_ne!(found, PackedRule::NONE, "{path} at {address:#x}");
            }
            rows += 1;
        });
        assert!(bytes <= 6 * rows, "{path}: {bytes} bytes for {rows} rows");
        agrees(&elf, path, 24);
    }
}

#[test]
fn static_program_is_indexed_and_agrees_with_gimli() {
    let program = "echo 'int main(void) { return 0; }' | gcc -xc -static -o $OUT -";
    let elf = Elf::new(build("static", program));

    assert!(elf.image.binary.tables.needs_index());
    agrees(&elf, "a static program", 24);
}

#[test]
fn header_without_a_table_is_indexed() {
    let loader = Elf::new(read(LOADER));
    let header = loader.section_bytes(".eh_frame_hdr").start;
    let elf = loader.changed(|bytes| bytes[header + 2..header + 4].fill(0xff));

    assert!(!loader.image.binary.tables.needs_index() && elf.image.binary.tables.needs_index());
    agrees(&elf, "the loader without its sorted table", 4);
}

#[test]
fn fixtures_agree_with_gimli() {
    for name in DUMPED.into_iter().chain(INDEXED) {
        let elf = Elf::fixture(name).without(&[".sframe"]);
        let census = compare(&elf, &elf, name);

        assert!(!census.contains_key("SFrame") && census["Repaired"] > 0);
    }
}

/// The addresses in `section` at which `pattern` starts.
fn find(elf: &Elf, section: &str, pattern: &[u8]) -> Vec<u64> {
    let addresses = elf.section(section).unwrap();
    let bytes = &elf.image.bytes[elf.section_bytes(section)];
    let places = addresses.zip(bytes.windows(pattern.len()));

    places.filter(|at| at.1 == pattern).map(|at| at.0).collect()
}

#[test]
fn gaps_after_clone_and_clone3_are_covered() {
    let libc = Elf::new(read(LIBC));
    let entry = Row::function_entry(WordSize::Eight);

    for number in [56u32, 435] {
        let pattern = [
            &[0xb8],
            &number.to_le_bytes()[..],
            &[0x0f, 0x05, 0x48, 0x85, 0xc0],
        ]
        .concat();
        let [mov] = find(&libc, ".text", &pattern)[..] else {
            panic!("system call {number} is not made once");
        };
        let call = mov + 5;
        let after_clone = Some(Rule::without_row(Method::EhFrame, Action::AfterClone));

        assert_eq!(libc.rule(call, Position::Exact).unwrap().row, entry);
        assert_eq!(libc.rule(call + 2, Position::AfterSyscall), after_clone);

        let mut decoder = iced_x86::Decoder::with_ip(64, libc.at(call + 2), call + 2, 0);
        let ret = decoder.iter().find(|instruction| {
            assert_eq!(libc.rule(instruction.ip(), Position::Exact), after_clone);
            instruction.mnemonic() == iced_x86::Mnemonic::Ret
        });
        let child = libc.rule(ret.unwrap().next_ip(), Position::Exact);
        assert_eq!(child.unwrap().action, Action::Outermost);
    }
}

#[test]
fn entry_code_without_a_table_is_outermost() {
    let program = Elf::new(read("/usr/bin/true")).without(&[".eh_frame", ".eh_frame_hdr"]);

    for elf in [Elf::new(read(LOADER)), program] {
        let entry = object::Object::entry(&elf.object());
        let mut decoder = iced_x86::Decoder::with_ip(64, elf.at(entry), entry, 0);
        let action = |address, position| elf.rule(address, position).map(|rule| rule.action);

        let last = decoder.iter().find(|at| {
            assert_eq!(action(at.ip(), Position::Exact), Some(Action::Outermost));
            assert_eq!(
                action(at.next_ip(), Position::AfterCall),
                Some(Action::Outermost)
            );
            matches!(
                at.mnemonic(),
                iced_x86::Mnemonic::Hlt | iced_x86::Mnemonic::Jmp
            )
        });
        assert_ne!(
            action(last.unwrap().next_ip(), Position::Exact),
            Some(Action::Outermost)
        );
    }
}

#[test]
fn entry_point_of_a_library_is_an_ordinary_function() {
    for function in ["leaf", "early_returns", "variable_frame", "takes_address"] {
        let bare = Elf::fixture("2.44").without(&[".sframe", ".eh_frame", ".eh_frame_hdr"]);
        let entry = bare.symbol(function);
        let elf = bare.changed(|bytes| bytes[24..32].copy_from_slice(&entry.to_le_bytes()));

        assert_eq!(elf.rule(entry, Position::Exact), None, "{function}");
    }
}
