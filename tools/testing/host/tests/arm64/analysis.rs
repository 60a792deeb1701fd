// SPDX-License-Identifier: GPL-2.0

//! Real code whose tables are hidden: guesses against what those say.

use std::ops::Range;

use gimli::{AArch64, CfaRule, RegisterRule};
use ustack_host::walk::arch::{Register, LR, SP};
use ustack_host::walk::code::{guess, planted, Around, Effort, Glance, Scratch, EMPTY};
use ustack_host::walk::machine::{Position, WordSize};
use ustack_host::walk::rule::{Action, Cfa, Rule, Saved};
use ustack_host::walk::source::FileOffset;
use ustack_host::walk::trace::Method;
use ustack_host::Bytes;

use crate::dwarf::{each_row, each_row_in, GimliRow};
use crate::support::{build, read, Elf};
use crate::{compiled, rust_library, GCC, LIBC};

const NOP: u32 = 0xd503_201f;
const MOV_SP_X0: u32 = 0x9100_001f;
const MOV_X3_X30: u32 = 0xaa1e_03e3;

fn word(elf: &Elf, address: u64) -> u32 {
    u32::from_le_bytes(*elf.at(address).first_chunk().unwrap())
}

fn is_call(word: u32) -> bool {
    word >> 26 == 0b10_0101 || word & 0xffff_fc1f == 0xd63f_0000
}

fn any_rule(elf: &Elf, address: u64, position: Position) -> Rule {
    let offset = elf.offset(address - position.lookback()) + position.lookback();

    (elf.image.any_rule(offset, position, WordSize::Eight)).unwrap()
}

/// What a table's row says.
#[derive(Clone, Debug)]
struct Truth {
    code: Range<u64>,
    cfa: Cfa,
    fp: Saved,
    link: Saved,
}

impl Truth {
    fn of(code: Range<u64>, row: Option<&GimliRow>) -> Option<Self> {
        let CfaRule::RegisterAndOffset { register, offset } = *row?.cfa() else {
            return None;
        };
        let saved = |register| match row?.register(register) {
            RegisterRule::Offset(place) => Some(Saved::AtCfa(place as i32)),
            _ => None,
        };

        Some(Self {
            code,
            cfa: Cfa::at(Register(register.0 as u8), offset as i32),
            fp: saved(AArch64::X29).unwrap_or(Saved::Same),
            link: saved(AArch64::X30).unwrap_or(Saved::InRegister(LR)),
        })
    }

    /// Whether `rule` finds the frame and the return address. `next` is the row that follows.
    ///
    /// Where only one of the two counts from the frame pointer, the frame's size is not compared.
    fn agrees(&self, next: &Self, rule: &Rule, position: Position) -> bool {
        if rule.method == Method::FramePointer {
            return matches!(self.fp, Saved::AtCfa(it) if self.link == Saved::AtCfa(it + 8));
        }
        // Tables tell late that the link register has been saved, and that it has been loaded.
        let finds_link = match (self.link, rule.row.return_address) {
            (theirs, ours) if theirs == ours => true,
            _ if position != Position::Exact => false,
            (Saved::InRegister(LR), ours) => ours == next.link,
            (_, ours) => ours == Saved::InRegister(LR),
        };

        finds_link && (rule.row.cfa == self.cfa || rule.row.cfa.base != self.cfa.base)
    }
}

fn truths(elf: &Elf) -> Vec<Truth> {
    let mut rows = Vec::new();

    each_row(elf, |code, row| rows.extend(Truth::of(code, row)));
    rows
}

/// Judges one in `stride` instructions, and the return addresses of those that are calls.
fn share_wrong(
    (name, elf): (&str, &Elf),
    rows: &[Truth],
    stride: usize,
    mut rule: impl FnMut(u64, Position) -> Rule,
) -> f64 {
    let (mut judged, mut wrong) = (0, Vec::new());
    let instructions = (rows.iter().zip(&rows[1..]))
        .flat_map(|pair| pair.0.code.clone().step_by(4).map(move |at| (at, pair)))
        .filter(|it| ![NOP, 0].contains(&word(elf, it.0)));

    for (at, (row, next)) in instructions.step_by(stride) {
        let returns = is_call(word(elf, at)).then_some((at + 4, Position::AfterCall));

        for (address, position) in returns.into_iter().chain([(at, Position::Exact)]) {
            let rule = rule(address, position);

            judged += 1;
            if !row.agrees(next, &rule, position) {
                wrong.push((address, position, rule, row));
            }
        }
    }
    println!("{name}: {} of {judged} wrong, such as", wrong.len());
    for (at, position, rule, row) in wrong.iter().step_by(wrong.len() / 24 + 1) {
        let show = |cfa: Cfa, link| format!("x{}+{} {link:?}", cfa.base.0, cfa.offset);
        let ours = show(rule.row.cfa, rule.row.return_address);

        println!(
            "  {at:#x} {position:?}: {ours}, not {}",
            show(row.cfa, row.link)
        );
    }
    assert!(judged * stride > 50_000);
    wrong.len() as f64 / judged as f64
}

#[test]
fn rows_that_are_guessed_for_a_file() {
    for (name, truth) in [
        (LIBC, Elf::new(read(LIBC))),
        ("Rust's library", rust_library("rust-code")),
    ] {
        // A walk guesses points, and the worker rows.
        for (user, stride) in [(None, 5), (Some(0), 1)] {
            let mut bare = truth.without(&[".eh_frame", ".eh_frame_hdr"]);
            bare.image.user = user;
            let guessed = |at, position| any_rule(&bare, at, position);

            assert!(share_wrong((name, &truth), &truths(&truth), stride, guessed) < 0.005);
        }
    }
}

/// As for text that a program has moved to anonymous memory.
#[test]
fn rules_that_are_guessed_for_one_address() {
    let (libc, mut scratch) = (Elf::new(read(LIBC)), Box::new(Scratch::new()));
    let guessed = |at, position| {
        let (code, offset) = (&mut Bytes(&libc.image.bytes), FileOffset(libc.offset(at)));

        guess(
            code,
            &mut scratch,
            (offset, position),
            WordSize::Eight,
            Effort::Generated,
        )
        .unwrap()
        .rule(WordSize::Eight)
    };

    assert!(share_wrong((LIBC, &libc), &truths(&libc), 61, guessed) < 0.005);
}

#[test]
fn guesses_in_go() {
    let go = "GOARCH=arm64 GOCACHE=$OUT.cache go build -ldflags=-compressdwarf=false -o $OUT";
    let elf = Elf::new(build("arm64-go", &format!("{go} runtime.go")));
    let mut swept = Elf::new(elf.image.bytes.clone());
    let bytes = &elf.image.bytes[elf.section_bytes(".debug_frame")];
    let table = gimli::DebugFrame::new(bytes, gimli::LittleEndian);
    let mut rows = Vec::new();
    let guessed = |elf: &Elf, at, position| {
        let mut rule = any_rule(elf, at, position);

        // The table misses that `morestack` gets the return address in another register.
        if rule.row.return_address == Saved::InRegister(Register(3))
            && word(elf, at - 8) == MOV_X3_X30
        {
            rule.row.return_address = Saved::InRegister(LR);
        }
        rule
    };

    each_row_in(&table, &Default::default(), |code, row| {
        rows.extend(Truth::of(code, row))
    });
    swept.image.user = Some(0);
    for each in [&elf, &swept] {
        let guessed = |at, position| guessed(each, at, position);

        assert!(share_wrong(("Go", each), &rows, 1, guessed) < 0.005);
    }

    let planted = any_rule(
        &elf,
        elf.symbol("runtime.goexit.abi0") + 4,
        Position::AfterCall,
    );
    assert_eq!(planted.action, Action::Outermost);

    // Each function's first call after it has set the stack pointer.
    for (name, action) in [
        ("runtime.systemstack.abi0", Action::ToGoroutine),
        ("runtime.asmcgocall.abi0", Action::ToGoroutine),
        ("runtime.mcall", Action::Outermost),
        ("runtime.morestack.abi0", Action::Outermost),
    ] {
        let code = (elf.symbol(name)..).step_by(4);
        let mut switched = code.skip_while(|&at| word(&elf, at) & !0x3e0 != MOV_SP_X0);
        let call = switched.find(|&at| is_call(word(&elf, at))).unwrap();
        let rule = any_rule(&elf, call + 4, Position::AfterCall);

        assert_eq!(rule.action, action, "{name}");
    }
}

/// The head pushes two words for the lazy resolver. The stubs push nothing.
#[test]
fn guesses_in_plts() {
    for (number, flags) in ["", "-Wl,-z,force-bti,-z,pac-plt"].into_iter().enumerate() {
        let elf = compiled(
            &format!("plt{number}"),
            GCC,
            &format!("-Wl,-z,lazy {flags}"),
        );
        let mut pushed = 0;

        for at in elf.section(".plt").unwrap().step_by(4) {
            let (word, row) = (word(&elf, at), any_rule(&elf, at, Position::Exact).row);

            if word != NOP {
                assert_eq!(row.cfa, Cfa::at(SP, pushed), "{flags}: {at:#x}");
                assert_eq!(
                    (row.return_address, row.fp),
                    (Saved::InRegister(LR), Saved::Same)
                );
            }
            match word {
                // stp x16, x30, [sp, #-16]!
                0xa9bf_7bf0 => pushed = 16,
                // br x17
                0xd61f_0220 => pushed = 0,
                _ => {}
            }
        }
    }
}

/// Rows are shared, so where a process has stopped must not change them.
#[test]
fn rows_do_not_depend_on_where_a_thread_has_stopped() {
    let loader = || Elf::new(read(crate::LOADER)).without(&[".eh_frame", ".eh_frame_hdr"]);
    let (ahead, mut lazy) = (loader(), loader());
    let (mut random, mut rows, mut compared) = (fastrand::Rng::with_seed(1), 0, 0);

    ahead.image.compile_whole();
    lazy.image.user = Some(0);
    for _ in 0..1000 {
        let at = random.u64(lazy.section(".text").unwrap()) & !3;
        let row = |elf: &Elf| (elf.image.look_up(at, Position::Exact, WordSize::Eight)).unpack();

        // The sweep for a miss may give up sooner, and then a stop has a rule of its own.
        any_rule(&lazy, at ^ 1, Position::Exact);
        rows += usize::from(row(&ahead).is_some());
        compared += usize::from(row(&lazy).is_some());
        assert!(row(&lazy).is_none() || row(&lazy) == row(&ahead), "{at:#x}");
    }
    assert!(rows > 950 && compared > 850, "{rows}, {compared}");
}

/// V8's builtins: `ldp x29, x30, [x29]; add sp, sp, #64; br x17`.
#[test]
fn a_record_that_is_read_through_the_frame_pointer() {
    let code = [0xa940_7bbd_u32, 0x9101_03ff, 0xd61f_0220].map(u32::to_le_bytes);
    let bytes = [&[0; 32], code.as_flattened()].concat();
    let rule = guess(
        &mut Bytes(&bytes),
        &mut Box::new(Scratch::new()),
        (FileOffset(32), Position::Exact),
        WordSize::Eight,
        Effort::File,
    );

    assert_eq!(
        rule.map(|it| it.rule(WordSize::Eight)),
        Ok(Rule::frame_pointer(WordSize::Eight))
    );
}

#[test]
fn glance_sees_through_leaves_and_trampolines() {
    let glance = |code: &[u32], position| {
        let bytes = Vec::from_iter(code.iter().flat_map(|it| it.to_le_bytes()));

        let (source, start, word) = (&mut Bytes(&bytes), FileOffset(0), WordSize::Eight);
        let hints = &mut Glance {
            is_last_resort: true,
            ..Glance::PLAIN
        };

        planted(&Around::read(source, start).unwrap(), 0, position, word)
            .map(|it| it.rule(word))
            .or(ustack_host::walk::code::glance(
                hints,
                (source, &mut { EMPTY }),
                (start, position),
                word,
            )
            .unwrap()
            .and_then(|it| it.unpack()))
            .unwrap_or(Rule::frame_pointer(word))
    };
    // python3 -X perf: stp x29, x30, [sp, #-16]!; mov x29, sp; blr x3; ldp x29, x30, [sp], #16; ret
    let framed = [
        0xa9bf_7bfd,
        0x9100_03fd,
        0xd63f_0060,
        0xa8c1_7bfd,
        0xd65f_03c0,
    ];
    // mov x8, #139; svc #0
    let sigreturn = [0xd280_1168, 0xd400_0001];

    for at in [0, 1, 4] {
        let row = glance(&framed[at..], Position::Exact).row;
        assert_eq!(row.return_address, Saved::InRegister(LR), "{at}");
    }
    assert_eq!(
        glance(&framed[3..], Position::AfterCall).row.cfa,
        Cfa::at(SP, 16)
    );
    assert_eq!(
        glance(&sigreturn, Position::AfterCall).action,
        Action::Signal
    );
}
