// SPDX-License-Identifier: GPL-2.0

//! Real code with no frame pointers, whose tables are hidden: guesses against what those say.

use gimli::{CfaRule, RegisterRule};
use iced_x86::Mnemonic;
use ustack_host::properties::check_code;
use ustack_host::walk::arch::{FP, SP};
use ustack_host::walk::code::{glance, guess, Effort, Glance, Scratch, EMPTY};
use ustack_host::walk::machine::{Position, WordSize};
use ustack_host::walk::rule::{Cfa, Rule, Saved};
use ustack_host::walk::source::FileOffset;
use ustack_host::walk::trace::Method;
use ustack_host::Bytes;

use crate::dwarf::{Dwarf, GimliRow};
use crate::eh_frame::LIBC;
use crate::guess::{instructions, is_padding};
use crate::support::{read, with_damage, Elf};

/// Whether `rule` finds what `row` does. Unknown if only the guess counts from the stack pointer.
fn agrees(rule: &Rule, row: &GimliRow, word: WordSize) -> Option<bool> {
    let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else {
        return None;
    };
    let (sp, fp) = match word {
        WordSize::Four => (4, 5),
        WordSize::Eight => (7, 6),
    };
    let base = match register.0 {
        // Code may keep a copy of the stack pointer there.
        number if number == sp && rule.method == Method::Guess && rule.row.cfa.base == FP => {
            return None
        }
        number if number == sp => SP,
        number if number == fp && rule.row.cfa.base == FP => FP,
        _ => return None,
    };
    let finds_fp = match (row.register(gimli::Register(fp)), rule.row.fp) {
        (RegisterRule::Offset(theirs), Saved::AtCfa(ours)) => theirs == ours.into(),
        // Tables go on naming a place that has been popped.
        (RegisterRule::Offset(place), Saved::Same) => -place > offset,
        (_, ours) => ours == Saved::Same || rule.row.fp == Saved::AtCfa(-offset as i32),
    };

    Some(rule.row.cfa == Cfa::at(base, offset as i32) && finds_fp)
}

/// Judges one in `stride` instructions and return addresses.
///
/// Most that are wrong lead to a call that never returns, as when an assertion has failed.
fn share_wrong(
    path: &str,
    stride: usize,
    mut rule: impl FnMut(&Elf, u64, Position) -> Rule,
) -> f64 {
    let truth = Elf::new(read(path));
    let bare = truth.without(&[".eh_frame", ".eh_frame_hdr"]);
    let word = truth.image.binary.tables.word();
    let (mut seen, mut judged, mut wrong) = (0, 0, Vec::new());

    Dwarf::new(&truth).each_row(|row, _| {
        let all = instructions(&truth, word, row.start_address()..row.end_address());

        for at in all.iter().filter(|at| !is_padding(at)) {
            let returns = (at.mnemonic() == Mnemonic::Call).then_some((1, Position::AfterCall));

            seen += 1;
            for (calls, position) in returns.into_iter().chain([(0, Position::Exact)]) {
                if seen % stride != 0 {
                    break;
                }
                let offset = truth.offset(at.ip()) + calls * at.len() as u64;
                let found = rule(&bare, offset, position);
                let verdict = agrees(&found, row, word);

                judged += usize::from(verdict.is_some());
                wrong.extend((verdict == Some(false)).then_some(at.ip()));
            }
        }
    });
    let examples = Vec::from_iter(wrong.iter().step_by(wrong.len() / 24 + 1));

    println!(
        "{path}: {} of {judged} wrong, such as {examples:x?}",
        wrong.len()
    );
    assert!(judged * 10 > seen / stride * 8);
    wrong.len() as f64 / judged as f64
}

const ZSTD: &str = "/usr/lib/x86_64-linux-gnu/libzstd.so.1";

#[test]
fn rows_that_are_guessed_for_a_file() {
    for path in [LIBC, ZSTD] {
        let wrong = share_wrong(path, 1, |elf, offset, position| {
            (elf.image.any_rule(offset, position, WordSize::Eight)).unwrap()
        });

        assert!(wrong < 0.01, "{path}");
    }
}

/// As for text that a program has moved to anonymous memory.
#[test]
fn rules_that_are_guessed_for_one_address() {
    let mut scratch = Box::new(Scratch::new());

    for path in [LIBC, ZSTD] {
        let wrong = share_wrong(path, 61, |elf, offset, position| {
            let (code, offset) = (&mut Bytes(&elf.image.bytes), FileOffset(offset));

            guess(
                code,
                &mut scratch,
                (offset, position),
                WordSize::Eight,
                Effort::Generated,
            )
            .unwrap()
            .rule(WordSize::Eight)
        });

        assert!(wrong < 0.015, "{path}");
    }
}

/// Rows are shared, so a process that stops inside an instruction must not change them.
#[test]
fn rows_do_not_depend_on_where_a_thread_has_stopped() {
    let musl = || Elf::new(read("/usr/lib/x86_64-linux-musl/libc.so"));
    let (ahead, lazy) = (musl(), musl());
    let mut random = fastrand::Rng::with_seed(1);
    let (mut rows, mut compared) = (0, 0);

    ahead.image.compile_whole();
    for _ in 0..1000 {
        let (offset, word) = (random.u64(lazy.image.binary.code()), WordSize::Eight);
        let row = |elf: &Elf| elf.image.look_up(offset, Position::Exact, word).unpack();

        // A walk's sweep may give up sooner, and then a stop has a rule of its own.
        lazy.image
            .any_rule(offset ^ 1, Position::Exact, word)
            .unwrap();
        rows += usize::from(row(&ahead).is_some());
        compared += usize::from(row(&lazy).is_some());
        assert!(
            row(&lazy).is_none() || row(&lazy) == row(&ahead),
            "{offset:#x}"
        );
    }
    assert!(rows > 990 && compared > 900, "{rows}, {compared}");
}

#[test]
fn damaged_code() {
    let elf = Elf::fixture("2.44");
    let code = &elf.image.bytes[elf.section_bytes(".text")];

    with_damage(code, std::slice::from_ref(&(0..code.len())), check_code);
}

#[test]
fn glance_sees_through_trampolines_and_prologues() {
    // python3 -X perf: sub $8, %rsp; call *%rcx; add $8, %rsp; ret
    let trampoline = [0x48, 0x83, 0xec, 8, 0xff, 0xd1, 0x48, 0x83, 0xc4, 8, 0xc3];
    // push %rbp; mov %rsp, %rbp; call *%rcx; pop %rbp; ret
    let framed = [0x55, 0x48, 0x89, 0xe5, 0xff, 0xd1, 0x5d, 0xc3];

    for (code, at, position, cfa) in [
        (&trampoline[..], 6, Position::AfterCall, (SP, 16)),
        (&trampoline, 10, Position::Exact, (SP, 8)),
        (&framed, 0, Position::Exact, (SP, 8)),
        (&framed, 1, Position::Exact, (SP, 16)),
        (&framed, 4, Position::Exact, (SP, 16)),
        (&framed, 6, Position::AfterCall, (SP, 16)),
    ] {
        let place = (FileOffset(at), position);
        let rule = glance(
            &mut { Glance::PLAIN },
            (&mut Bytes(code), &mut { EMPTY }),
            place,
            WordSize::Eight,
        );

        assert_eq!(
            rule.unwrap().unwrap().unpack().unwrap().row.cfa,
            Cfa::at(cfa.0, cfa.1),
            "{at}"
        );
    }
}
