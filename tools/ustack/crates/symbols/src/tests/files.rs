// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The forms that distributions ship symbols and DWARF in.

use super::{assert_same, damage, found, Frames, Workshop};

/// Builds `whole` and a sibling for it to share DWARF with. Gives addresses, and their names.
pub fn build(shop: &Workshop) -> (Vec<u64>, Vec<Frames>) {
    shop.run("gcc -O2 -g $IN/inlined.c -o whole; gcc -O1 -g $IN/inlined.c -o sibling");
    let addresses = shop.addresses("whole", "main|hidden", 1000);
    let expected = shop.expected("whole");

    assert!(expected.iter().any(|frames| frames.len() == 3));
    (addresses, expected)
}

/// The name of each outermost function.
pub fn symbols(all: &[Frames]) -> Vec<Frames> {
    let name = |frames: &Frames| frames.last().unwrap().split(' ').next().unwrap().into();

    all.iter().map(|frames| vec![name(frames)]).collect()
}

#[test]
fn compressed_dwarf() {
    let shop = Workshop::new();
    let (addresses, expected) = build(&shop);

    for kind in ["none", "zlib-gnu", "zlib", "zstd"] {
        shop.run(&format!(
            "objcopy --compress-debug-sections={kind} whole packed"
        ));
        assert_same(&found(&shop.image("packed"), &addresses), &expected, kind);
    }
    assert!(shop.run("readelf -t packed").contains("ZSTD"));
    damage(&shop, "packed", ".debug_info", &addresses);
    damage(&shop, "whole", ".debug_info", &addresses);
}

#[test]
fn dwarf_that_dwz_has_shared() {
    let shop = Workshop::new();
    let (addresses, expected) = build(&shop);

    // As Debian does it, in a container; as Fedora does; and in DWARF 5's way.
    for (options, place) in [
        ("-M /usr/lib/debug/.dwz/common", "root/usr/lib/debug/.dwz"),
        ("-M ../.dwz/common", "real/.dwz"),
        ("--dwarf-5 -M $PWD/elsewhere/common", "elsewhere"),
    ] {
        shop.run(&format!(
            "rm -rf root real elsewhere; mkdir -p real/bin {place}
             cp whole program; cp sibling other
             dwz -m {place}/common {options} program other
             objcopy --only-keep-debug --compress-debug-sections=zstd program real/bin/debug
             ln -sf real/bin/debug program.debug
             objcopy --strip-all --add-gnu-debuglink=program.debug program"
        ));
        let named = || found(&shop.image("program"), &addresses);
        assert_same(&named(), &expected, options);

        // Another file in its place costs the inlined calls, and gives no wrong name.
        shop.run(&format!("cp sibling {place}/common"));
        assert!(named().iter().all(|frames| frames.len() == 1));
        assert_same(&symbols(&named()), &symbols(&expected), options);
    }
}

#[test]
fn symbols_in_gnu_debugdata() {
    let shop = Workshop::new();
    let (addresses, expected) = build(&shop);

    shop.run("strip whole -o stripped; objcopy --only-keep-debug whole mini; strip -g mini");
    assert!((found(&shop.image("stripped"), &addresses).iter()).all(Vec::is_empty));
    shop.run("xz mini; objcopy --add-section .gnu_debugdata=mini.xz stripped program");
    let named = found(&shop.image("program"), &addresses);

    assert_same(&named, &symbols(&expected), ".gnu_debugdata");
    damage(&shop, "program", ".gnu_debugdata", &addresses);

    shop.run(
        "(xzcat mini.xz; head -c 20M /dev/zero) | xz -0 > bomb.xz
         objcopy --add-section .gnu_debugdata=bomb.xz stripped bomb",
    );
    assert!((found(&shop.image("bomb"), &addresses).iter()).all(Vec::is_empty));
}
