// SPDX-License-Identifier: GPL-2.0

//! Walks through a file that keeps frame pointers and has no table.

use std::rc::Rc;

use ustack_host::process::{Mapping, Space, Stack, Thread};
use ustack_host::properties::{wrap, Table, WRAPPED_CODE};
use ustack_host::walk::arch::{Features, FP, IP, REGISTER_COUNT, SP};
use ustack_host::walk::machine::{Frame, Position, Registers, WordSize};
use ustack_host::walk::trace::End;
use ustack_host::walks::{halting_trace, trace};
use ustack_host::Image;

const CODE: u64 = 0x40_0000;
const STACK: u64 = 0x7000_0000;

/// `push %rbp; mov %rsp, %rbp; call *%rax; pop %rbp; ret`
const FRAMED: [u8; 8] = [0x55, 0x48, 0x89, 0xe5, 0xff, 0xd0, 0x5d, 0xc3];

/// Go 1.24 calls `duffzero` so: it points the frame pointer below the stack for the call.
const CALLER: [&[u8]; 7] = [
    &[0x55, 0x48, 0x89, 0xe5],             // push %rbp; mov %rsp, %rbp
    &[0x48, 0x83, 0xec, 0x20],             // sub $32, %rsp
    &[0x48, 0x89, 0x6c, 0x24, 0xf0],       // mov %rbp, -16(%rsp)
    &[0x48, 0x8d, 0x6c, 0x24, 0xf0],       // lea -16(%rsp), %rbp
    &[0xff, 0xd0],                         // call *%rax
    &[0x48, 0x8b, 0x6d, 0x00],             // mov (%rbp), %rbp
    &[0x48, 0x83, 0xc4, 0x20, 0x5d, 0xc3], // add $32, %rsp; pop %rbp; ret
];

/// An ELF file with no table, that has `code` at [`WRAPPED_CODE`].
fn file(code: &[u8]) -> Vec<u8> {
    let mut file = [&wrap(Table::EhFrame, &[]), code].concat();
    let sizes = [(file.len() as u64).to_le_bytes(); 2].concat();

    // `p_filesz` and `p_memsz` of the first segment.
    file[96..112].copy_from_slice(&sizes);
    file
}

#[test]
fn caller_with_a_misplaced_frame_pointer_is_passed_without_the_fast_path_too() {
    let framed = FRAMED.repeat(2048);
    let bytes = file(&[&framed[..], &CALLER.concat(), &[0xc3], &framed].concat());
    let start = CODE + WRAPPED_CODE as u64;
    let caller = start + framed.len() as u64;
    let expected = [
        caller + CALLER.concat().len() as u64,
        caller + CALLER[..5].concat().len() as u64,
        start + 6,
    ];
    let words = [STACK + 48, expected[1], 1, 1, 1, 1, 0, expected[2]];
    let mut registers = Registers::new([0; REGISTER_COUNT]);

    for (register, value) in [(IP, expected[0]), (SP, STACK + 8), (FP, STACK)] {
        registers.set(register, Some(value));
    }
    for is_halting in [false, true] {
        let mut thread = Thread {
            space: &mut Space::new(vec![Mapping {
                addresses: CODE..CODE + bytes.len() as u64,
                offset: 0,
                file: Rc::new(Image::new(bytes.clone()).unwrap()),
                is_generated: false,
            }]),
            stack: Stack {
                start: STACK,
                bytes: &words.map(u64::to_le_bytes).concat(),
            },
            word: WordSize::Eight,
            first: &Frame {
                registers,
                position: Position::Exact,
                features: Features::default(),
            },
        };
        let walk = if is_halting { halting_trace } else { trace };
        let trace = walk(&mut thread, WordSize::Eight, 8);

        assert_eq!(Vec::from_iter(trace.frames.iter().map(|it| it.0)), expected);
        assert_eq!(trace.end, End::Outermost);
    }
}
