// SPDX-License-Identifier: GPL-2.0

//! The walk loop, on made-up stacks. Each walk is made with the fast path and without it.

use std::rc::Rc;

use ustack_host::process::{Mapping, Space, Stack, Thread};
use ustack_host::walk::arch::{Features, FP, IP, LR, REGISTER_COUNT, SP};
use ustack_host::walk::machine::{Frame, Position, Registers, WordSize};
use ustack_host::walk::trace::{End, Method};
use ustack_host::walks::{check_walk_among, checked_trace};
use ustack_host::Image;

use crate::support::{build, Elf};
use crate::{compiled, GCC};

const STACK: u64 = 0x7000_0000;
const SIGNATURE: u64 = 0x5a << 48;

/// `start` calls `tabled`, which calls `bare`, which calls `leaf`. Labels mark the return addresses.
const CHAIN: &str = "
start:  .cfi_startproc; .cfi_undefined x30; bl tabled
in_start: brk #0; .cfi_endproc
tabled: .cfi_startproc; paciasp; .cfi_negate_ra_state
        sub sp, sp, #64; .cfi_def_cfa_offset 64
        stp x29, x30, [sp, #16]; .cfi_offset x29, -48; .cfi_offset x30, -40
        add x29, sp, #16; bl bare
in_tabled: brk #0; .cfi_endproc
leaf:   .cfi_startproc; ret; .cfi_endproc
bare:   paciasp; stp x29, x30, [sp, #-48]!; mov x29, sp; sub sp, sp, x0; bl leaf
in_bare: mov sp, x1; ldp x29, x30, [x29]; autiasp; ret
sigreturn: mov x8, #139; svc #0
";

fn chain(name: &str) -> Elf {
    let command = format!("echo '{CHAIN}' | {GCC} -xassembler -shared -nostdlib -o $OUT -");

    Elf::new(build(&format!("arm64-{name}"), &command))
}

/// Walks from `leaf`, given the link register, the frame pointer and the stack's words.
fn check(elf: &Elf, (link, fp): (u64, u64), words: &[u64], expected: &[(&str, Method)]) {
    let bytes = Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes()));
    let mut registers = Registers::new([0; REGISTER_COUNT]);

    for (register, value) in [(IP, elf.symbol("leaf")), (SP, STACK), (FP, fp), (LR, link)] {
        registers.set(register, Some(value));
    }
    let first = Frame {
        registers,
        position: Position::Exact,
        features: Features {
            signature_mask: 0x7f << 48,
            vector_len: 0,
        },
    };
    let mut thread = Thread {
        space: &mut Space::new(vec![Mapping {
            addresses: 0..elf.section(".text").unwrap().end,
            offset: 0,
            file: Rc::new(Image::new(elf.image.bytes.clone()).unwrap()),
            is_generated: false,
        }]),
        stack: Stack {
            start: STACK,
            bytes: &bytes,
        },
        word: WordSize::Eight,
        first: &first,
    };
    let expected = Vec::from_iter(expected.iter().map(|it| (elf.symbol(it.0), it.1)));

    // The second time, the rules are recent ones.
    for _ in 0..2 {
        let trace = checked_trace(&mut thread, WordSize::Eight, 16);
        assert_eq!((&trace.frames, trace.end), (&expected, End::Outermost));
    }
}

/// The record of `bare` does not tell where the frame of `tabled` is.
#[test]
fn signed_addresses_in_the_link_register_a_record_and_a_table() {
    let (elf, mut words) = (chain("signed"), [0; 20]);

    words[4..6].copy_from_slice(&[STACK + 12 * 8, elf.symbol("in_tabled") | SIGNATURE]);
    words[13] = elf.symbol("in_start") | SIGNATURE;
    check(
        &elf,
        (elf.symbol("in_bare") | SIGNATURE, STACK + 4 * 8),
        &words,
        &[
            ("leaf", Method::Registers),
            ("in_bare", Method::EhFrame),
            ("in_tabled", Method::FramePointer),
            ("in_start", Method::EhFrame),
        ],
    );
}

#[test]
fn signal_frame_gives_back_the_link_register() {
    // struct rt_sigframe has 128 bytes of siginfo, 176 of ucontext and the fault's address first.
    const X0: usize = (128 + 176 + 8) / 8;
    let (elf, mut words) = (chain("signal"), [0; 100]);
    let interrupted = [elf.symbol("in_tabled"), STACK + 90 * 8, elf.symbol("leaf")];

    words[X0 + 30..X0 + 33].copy_from_slice(&interrupted);
    words[93] = elf.symbol("in_start") | SIGNATURE;
    check(
        &elf,
        (elf.symbol("sigreturn"), 0),
        &words,
        &[
            ("leaf", Method::Registers),
            ("sigreturn", Method::EhFrame),
            ("leaf", Method::Signal),
            ("in_tabled", Method::EhFrame),
            ("in_start", Method::EhFrame),
        ],
    );
}

#[test]
fn random_processes() {
    let files = [
        chain("random"),
        compiled("random-sframe", GCC, "-Wa,--gsframe"),
        compiled(
            "random-bare",
            GCC,
            "-fno-asynchronous-unwind-tables -fno-unwind-tables",
        ),
    ]
    .map(|elf| Rc::new(elf.image));
    let (mut random, mut methods) = (fastrand::Rng::with_seed(1), Vec::new());

    for _ in 0..4000 {
        let mut input = vec![0; 700];

        random.fill(&mut input);
        input[2 + 2 * usize::from(SP.0)..][..2].copy_from_slice(&[0, 0xa0]);
        input[3 + 2 * usize::from(IP.0)] %= 0xa0;
        if random.bool() {
            input[3 + 2 * usize::from(FP.0)] = 0xa0;
        }
        let trace = check_walk_among(&files, &input).unwrap();
        methods.extend(trace.frames.iter().map(|frame| frame.1));
    }
    for method in [
        Method::SFrame,
        Method::EhFrame,
        Method::FramePointer,
        Method::Guess,
    ] {
        assert!(methods.contains(&method), "{method:?}");
    }
}
