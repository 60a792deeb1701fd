// SPDX-License-Identifier: GPL-2.0

//! The length decoder against iced, and guesses against the tables that the code really has.

use std::ops::Range;

use gimli::{CfaRule, LittleEndian};
use iced_x86::{Decoder, Instruction, Mnemonic};
use object::Object;
use ustack_host::walk::arch::{FP, SP};
use ustack_host::walk::code::{guess, instruction_len, Effort, Scratch};
use ustack_host::walk::machine::{Position, WordSize};
use ustack_host::walk::rule::{Action, Cfa, Rule, Saved};
use ustack_host::walk::source::FileOffset;
use ustack_host::walk::trace::Method;
use ustack_host::Bytes;

use crate::dwarf::{each_row, GimliRow};
use crate::eh_frame::LIBC;
use crate::support::{build, read, Elf};

fn word_of(elf: &Elf) -> WordSize {
    match elf.object().is_64() {
        true => WordSize::Eight,
        false => WordSize::Four,
    }
}

pub fn instructions(elf: &Elf, word: WordSize, code: Range<u64>) -> Vec<Instruction> {
    Decoder::with_ip(8 * word as u32, elf.at(code.start), code.start, 0)
        .into_iter()
        .take_while(|at| at.ip() < code.end)
        .collect()
}

/// Padding never runs. In 32-bit code some of it is `lea 0(%esi), %esi`.
pub fn is_padding(at: &Instruction) -> bool {
    match at.mnemonic() {
        Mnemonic::Lea => {
            at.op0_register() == at.memory_base()
                && at.memory_index() == iced_x86::Register::None
                && at.memory_displacement64() == 0
        }
        other => matches!(other, Mnemonic::Int3 | Mnemonic::Nop),
    }
}

fn assert_same_len(bytes: &[u8], word: WordSize, theirs: &Instruction) {
    let bytes = &bytes[..bytes.len().min(16)];

    assert_eq!(
        instruction_len(bytes, word),
        Some(theirs.len()),
        "{bytes:02x?}"
    );
    assert_eq!(
        instruction_len(&bytes[..theirs.len() - 1], word),
        None,
        "{bytes:02x?}"
    );
}

#[test]
fn lengths_in_libraries_agree_with_iced() {
    for path in [
        LIBC,
        "/usr/lib/x86_64-linux-gnu/libcrypto.so.3",
        "/usr/lib32/libc.so.6",
    ] {
        let elf = Elf::new(read(path));
        let word = word_of(&elf);
        let all = instructions(&elf, word, elf.section(".text").unwrap());

        assert!(all.len() > 100_000);
        for instruction in all.iter().filter(|at| !at.is_invalid()) {
            assert_same_len(elf.at(instruction.ip()), word, instruction);
        }
    }
}

#[test]
fn lengths_of_random_instructions_agree_with_iced() {
    let mut random = fastrand::Rng::with_seed(1);
    let starts = [
        0x0f, 0x0f, 0x38, 0x3a, 0x48, 0x62, 0x66, 0x67, 0x8f, 0xc4, 0xc5, 0xf2, 0xf3,
    ];

    for word in [WordSize::Four, WordSize::Eight] {
        for _ in 0..500_000 {
            let mut bytes = random.u128(..).to_le_bytes();
            bytes[..random.usize(..4)].fill_with(|| random.choice(starts).unwrap());
            let theirs = Decoder::new(8 * word as u32, &bytes, 0).decode();

            // The decoder leaves out what only kernels run, and AMD's SSE4a.
            let is_special = |r: iced_x86::Register| {
                r >= iced_x86::Register::CR0 && r <= iced_x86::Register::DR15
            };
            let is_left_out = (0..2).any(|n| is_special(theirs.op_register(n)))
                || matches!(theirs.mnemonic(), Mnemonic::Extrq | Mnemonic::Insertq);

            if theirs.is_invalid() || is_left_out {
                assert!(instruction_len(&bytes, word).is_none_or(|len| len <= 15));
            } else {
                assert_same_len(&bytes, word, &theirs);
            }
        }
    }
}

fn guess_at(code: &[u8], offset: u64, position: Position, word: WordSize) -> Rule {
    let scratch = &mut Scratch::new();

    guess(
        &mut Bytes(code),
        scratch,
        (FileOffset(offset), position),
        word,
        Effort::File,
    )
    .unwrap()
    .rule(word)
}

/// How guesses fared, at each instruction that a table covers.
#[derive(Default)]
struct Score {
    instructions: usize,
    /// Those at which following the frame pointer would be wrong.
    frameless: usize,
    /// The addresses of wrong guesses.
    wrong: Vec<u64>,
    /// The end of the latest instruction. Go starts a row inside a function's last one.
    judged: u64,
}

impl Score {
    /// Judges the guesses for `bare` in a row, given whether the frame pointer is set up at an instruction.
    fn add(
        &mut self,
        (elf, bare): (&Elf, &Elf),
        word: WordSize,
        row: &GimliRow,
        framed: impl Fn(&Instruction) -> bool,
    ) {
        let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else {
            return;
        };
        let sp = if word == WordSize::Eight { 7 } else { 4 };
        let truth = (register.0 == sp).then_some(Cfa::at(SP, offset as i32));

        let start = row.start_address();
        let inside = (start..start + 15).contains(&self.judged);
        let start = if inside { self.judged } else { start };

        for at in instructions(elf, word, start..row.end_address()) {
            self.judged = at.next_ip();
            if is_padding(&at) {
                continue;
            }
            let holds = |address, position| {
                let rule = bare
                    .image
                    .any_rule(elf.offset(address), position, word)
                    .unwrap();
                match rule.action {
                    _ if rule.row.cfa.base == FP => framed(&at),
                    Action::FromSp | Action::Interrupted => Some(rule.row.cfa) == truth,
                    _ => false,
                }
            };
            let calls = at.mnemonic() == Mnemonic::Call;
            let right = holds(at.ip(), Position::Exact)
                && (!calls || holds(at.next_ip(), Position::AfterCall));

            self.instructions += 1;
            self.frameless += usize::from(!framed(&at));
            self.wrong.extend((!right).then_some(at.ip()));
        }
    }
}

fn guesses_hold_in_c(name: &str, compiler: &str) {
    let flags = "-fno-omit-frame-pointer -fPIC -shared -nostdlib";
    let elf = Elf::new(build(
        name,
        &format!("{compiler} {flags} compiled.c -o $OUT"),
    ));
    let word = word_of(&elf);
    let mut section = gimli::EhFrame::new(
        &elf.image.bytes[elf.section_bytes(".eh_frame")],
        LittleEndian,
    );
    let bases =
        gimli::BaseAddresses::default().set_eh_frame(elf.section(".eh_frame").unwrap().start);
    let fp = if word == WordSize::Eight { 6 } else { 5 };
    let text = elf.section(".text").unwrap();
    let (bare, mut score) = (
        elf.without(&[".eh_frame", ".eh_frame_hdr"]),
        Score::default(),
    );

    section.set_address_size(word as u8);
    each_row(&section, &bases, |row, _| match row.cfa() {
        CfaRule::RegisterAndOffset { register, .. }
            if [fp, fp + 1, fp - 1].contains(&register.0)
                && text.contains(&row.start_address()) =>
        {
            score.add((&elf, &bare), word, row, |_| register.0 == fp);
        }
        _ => {}
    });
    assert!(score.frameless > 15);
    // gcc realigns the stack first, which hides how far away the return address is.
    score
        .wrong
        .retain(|&at| at != elf.symbol("realigned_frame"));
    assert!(score.wrong.is_empty(), "{compiler}: {:x?}", score.wrong);
}

#[test]
fn guesses_in_code_with_frame_pointers() {
    for (number, compiler) in ["gcc", "clang", "gcc -m32", "clang -m32"]
        .iter()
        .enumerate()
    {
        for level in ["-O0", "-O2"] {
            guesses_hold_in_c(
                &format!("framed{number}{level}"),
                &format!("{compiler} {level}"),
            );
        }
    }
}

#[test]
fn guesses_in_go() {
    let go = "GOCACHE=$OUT.cache go build -ldflags=-compressdwarf=false -o $OUT runtime.go";
    let elf = Elf::new(build("go", go));
    let bytes = &elf.image.bytes[elf.section_bytes(".debug_frame")];
    let mut score = Score::default();

    // Go's rows are all from the stack pointer. A function that has a frame has a frame pointer,
    // but for the one instruction that sets it.
    each_row(
        &gimli::DebugFrame::new(bytes, LittleEndian),
        &Default::default(),
        |row, _| {
            let has_frame = !matches!(row.cfa(), CfaRule::RegisterAndOffset { offset: 8, .. });
            score.add((&elf, &elf), WordSize::Eight, row, |at| {
                has_frame && !elf.at(at.ip()).starts_with(&[0x48, 0x89, 0xe5])
            });
        },
    );
    assert!(score.instructions > 100_000);
    let (all, wrong) = (score.instructions, score.wrong.len());
    println!(
        "Go: {wrong} of {all} wrong; {} have no frame",
        score.frameless
    );
    assert!(wrong < all / 500);

    let start = elf.symbol("runtime.rt0_go.abi0");
    let calls = instructions(&elf, WordSize::Eight, start..start + 256).into_iter();
    for call in calls.filter(|it| it.mnemonic() == Mnemonic::Call) {
        let rule = elf.rule(call.next_ip(), Position::AfterCall);
        assert_eq!(rule.unwrap().action, Action::Outermost);
    }
}

/// The distance of the guessed frame address from the stack pointer, at each instruction.
fn depths(elf: &Elf, code: Range<u64>) -> Vec<Option<i32>> {
    let word = word_of(elf);
    let all = instructions(elf, word, code).into_iter();
    let run = all.filter(|at| !is_padding(at));

    run.map(|at| {
        let rule = guess_at(&elf.image.bytes, elf.offset(at.ip()), Position::Exact, word);
        (rule.method == Method::Guess).then(|| {
            let pushed = Saved::AtCfa(-rule.row.cfa.offset);

            assert!(rule.action == Action::FromSp && [Saved::Same, pushed].contains(&rule.row.fp));
            rule.row.cfa.offset
        })
    })
    .collect()
}

#[test]
fn guesses_in_stubs() {
    let link = |name: &str, flags: &str| {
        let command = format!("gcc -O2 -fPIC -shared compiled.c -o $OUT -Wl,-z,lazy {flags}");
        Elf::new(build(name, &command))
    };
    // The head, and then the first stub.
    let cases: [(_, &[i32]); 6] = [
        ("-fuse-ld=lld", &[16, 24, 8, 8, 16]),
        ("-fuse-ld=lld -Wl,-z,force-ibt", &[16, 24, 8, 8, 16]),
        ("-fuse-ld=mold", &[8, 8, 16, 24, 8, 8]),
        ("-Wl,-z,ibtplt", &[16, 24, 8, 8, 16]),
        ("-m32", &[8, 12, 0, 0, 4, 4, 8]),
        ("-m32 -fuse-ld=lld", &[8, 12, 4, 4, 8]),
    ];

    for (number, (flags, expected)) in cases.into_iter().enumerate() {
        let elf = link(&format!("stubs{number}"), flags);
        let found = depths(&elf, elf.section(".plt").unwrap());

        // Zero stands for padding that looks like an instruction.
        for (found, &expected) in found.iter().zip(expected).filter(|pair| *pair.1 != 0) {
            assert_eq!(*found, Some(expected), "{flags}");
        }
    }
}

#[test]
fn guesses_in_the_stubs_of_a_static_program() {
    let program = "echo 'int main(void) { return 0; }' | gcc -xc -static -o $OUT -";
    let elf = Elf::new(build("static-stubs", program));
    let plt = elf.section(".plt").unwrap();
    let found = depths(&elf, plt.clone());

    assert_eq!(elf.rule(plt.start, Position::Exact), None);
    assert!(found.len() > 10 && found.iter().all(|&depth| depth == Some(8)));
}

#[test]
fn guesses_in_start_files() {
    let elf = Elf::new(build("start", "gcc -O2 -fPIC -shared compiled.c -o $OUT"));
    let between = |from, to| depths(&elf, elf.symbol(from)..elf.symbol(to));
    let some = |depths: &[i32]| Vec::from_iter(depths.iter().copied().map(Some));

    assert_eq!(
        depths(&elf, elf.section(".init").unwrap()),
        some(&[8, 16, 16, 16, 16, 16, 8])
    );
    assert_eq!(
        depths(&elf, elf.section(".fini").unwrap()),
        some(&[8, 16, 8])
    );
    assert_eq!(between("frame_dummy", "leaf"), some(&[8, 8]));

    let clones = between("deregister_tm_clones", "__do_global_dtors_aux");
    assert!(clones.len() > 20 && clones.iter().all(|&depth| depth == Some(8)));

    // endbr64, cmp, jne, push, cmp and mov come before the frame, and two returns after it.
    let destructors = between("__do_global_dtors_aux", "frame_dummy");
    let (before, rest) = destructors.split_at(6);
    assert_eq!(before, some(&[8, 8, 8, 8, 16, 16]));
    assert_eq!(rest.iter().flatten().collect::<Vec<_>>(), [&8, &8]);
    assert!(rest.ends_with(&[None, Some(8), Some(8)]));
}

#[test]
fn guesses_in_the_32_bit_vdso() {
    // Three pushes; mov %esp, %ebp; sysenter; int $0x80; three pops; ret.
    let code = [
        0x51, 0x52, 0x55, 0x89, 0xe5, 0x0f, 0x34, 0xcd, 0x80, 0x5d, 0x5a, 0x59, 0xc3,
    ];
    let saved = Saved::AtCfa(-16);
    let rows = [
        (0, 4),
        (1, 8),
        (2, 12),
        (3, 16),
        (5, 16),
        (7, 16),
        (9, 16),
        (10, 12),
        (12, 4),
    ];

    for (offset, depth) in rows {
        let row = guess_at(&code, offset, Position::Exact, WordSize::Four).row;
        assert_eq!(row.cfa, Cfa::at(SP, depth));
        assert_eq!(row.fp, if depth == 16 { saved } else { Saved::Same });
    }
}

#[test]
fn signal_trampolines_are_recognised() {
    let long = &[0x90, 0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05, 0xcc][..];
    let short = &[0x90, 0xb8, 15, 0, 0, 0, 0x0f, 0x05, 0xcc][..];

    for code in [long, short] {
        let end = code.len() as u64 - 1;
        let is_signal =
            |at, position| guess_at(code, at, position, WordSize::Eight).action == Action::Signal;

        assert!(is_signal(1, Position::AfterCall) && is_signal(1, Position::Exact));
        assert!(is_signal(end - 2, Position::Exact) && is_signal(end, Position::AfterSyscall));
        assert!(!is_signal(0, Position::AfterCall) && !is_signal(end, Position::AfterCall));
    }
}

#[test]
fn signal_trampolines_of_32_bit_code_are_recognised() {
    // The distances are those of `sigframe_ia32` and `rt_sigframe_ia32`, past the return address.
    let plain = &[0x90, 0x58, 0xb8, 119, 0, 0, 0, 0xcd, 0x80, 0x0f, 0x0b][..];
    let with_info = &[0x90, 0xb8, 173, 0, 0, 0, 0xcd, 0x80, 0x0f, 0x0b][..];
    let stops = [
        (plain, 1, Position::AfterCall, 4),
        (plain, 1, Position::Exact, 4),
        (plain, 2, Position::Exact, 0),
        (plain, 7, Position::Exact, 0),
        (plain, 9, Position::Exact, 0),
        (with_info, 1, Position::AfterCall, 160),
        (with_info, 6, Position::Exact, 160),
        (with_info, 8, Position::Exact, 160),
    ];

    for (code, at, position, distance) in stops {
        let rule = guess_at(code, at, position, WordSize::Four);
        assert_eq!(
            (rule.action, rule.row.cfa.offset),
            (Action::Signal, distance),
            "{at}"
        );
        assert_ne!(
            guess_at(code, at, position, WordSize::Eight).action,
            Action::Signal
        );
    }
}

#[test]
fn call_that_may_not_return_tells_nothing() {
    // A call, and then another function: a prologue, or padding and a leaf or a tail call.
    for next in [
        &[0x55, 0x48, 0x89, 0xe5, 0xc9, 0xc3][..],
        &[0x90, 0x31, 0xc0, 0xc3],
        &[0x90, 0xeb, 0, 0xc3],
    ] {
        let code = [&[0xe8, 1, 1, 0, 0], next].concat();
        let rule = guess_at(&code, 0, Position::Exact, WordSize::Eight);
        assert_eq!(rule, Rule::frame_pointer(WordSize::Eight));
    }
}

#[test]
fn callers_without_a_frame_pointer() {
    let call = [0xe8, 1, 1, 0, 0];
    let after = |before: &[u8], next: &[u8]| {
        let code = [before, next].concat();
        guess_at(&code, 5, Position::AfterCall, WordSize::Eight)
    };
    let (prologue, epilogue) = ([0x55, 0x48, 0x89, 0xe5], [0x48, 0x83, 0xc4, 8, 0xc3]);
    let go_thread_end = b"\xbf\x6f\0\0\0\xb8\x3c\0\0\0\x0f\x05";

    // libcrypto's _init; Go's mstart and clone.
    assert_eq!(after(&call, &epilogue).row.cfa, Cfa::at(SP, 16));
    assert_eq!(after(&call, &[0xc3]).row.cfa, Cfa::at(SP, 8));
    assert_eq!(after(&call, go_thread_end).action, Action::Outermost);
    let go_mcall_end = [0x90, 0x58, 0xe9, 0x6b, 0x44, 0, 0];
    assert_eq!(after(&call, &go_mcall_end).action, Action::Outermost);
    let before_its_call = [&call[..], go_thread_end].concat();
    let rule = guess_at(&before_its_call, 0, Position::Exact, WordSize::Eight);
    assert_eq!(rule.action, Action::Outermost);
    // A call that does not return, and the next function.
    assert_eq!(after(&call, &prologue).action, Action::FromFp);
}

/// The actions of the guesses for the return addresses in `code`.
fn actions_after_calls(elf: &Elf, code: Range<u64>) -> Vec<Action> {
    let word = word_of(elf);
    let calls = instructions(elf, word, code).into_iter();

    (calls.filter(|it| it.mnemonic() == Mnemonic::Call))
        .map(|call| elf.offset(call.next_ip()))
        .map(|at| guess_at(&elf.image.bytes, at, Position::AfterCall, word).action)
        .collect()
}

#[test]
fn start_of_a_thread_is_known_by_its_code() {
    let program =
        r"printf '#include <sched.h>\nint main(int n, char **v) { return clone(0, v, n, 0); }'";

    for (name, compiler) in [("64", "gcc"), ("32", "gcc -m32"), ("musl", "musl-gcc")] {
        let command = format!("{program} | {compiler} -D_GNU_SOURCE -xc -static -o $OUT -");
        let elf = Elf::new(build(&format!("clone-{name}"), &command));
        let start = elf.symbol("__clone");
        let actions = actions_after_calls(&elf, start..start + 128);

        assert_eq!(actions.first(), Some(&Action::Outermost), "{name}");
    }
}

#[test]
fn start_of_a_coroutine_is_known_by_its_code() {
    let program = r"printf '#include <ucontext.h>\nint main(void) { makecontext(0, 0, 0); }'";

    for (name, label) in [("64", "__start_context"), ("32", "__makecontext")] {
        let command = format!("{program} | gcc -m{name} -xc -static -o $OUT -");
        let elf = Elf::new(build(&format!("context{name}"), &command));
        let (word, start) = (word_of(&elf), elf.symbol(label));
        // In 32-bit code it has no name, and follows the return of `makecontext` and some padding.
        let mut all = instructions(&elf, word, start..start + 256).into_iter();
        let start = match word {
            WordSize::Eight => start,
            WordSize::Four => {
                all.find(|it| it.mnemonic() == Mnemonic::Ret);
                all.find(|it| !is_padding(it)).unwrap().ip()
            }
        };
        let rule = elf
            .image
            .any_rule(elf.offset(start), Position::AfterCall, word);

        assert_eq!(rule.unwrap().action, Action::Outermost, "{name}");
    }
}

#[test]
fn start_of_a_coroutine_may_abut_a_function() {
    let source = r"
        .globl _start; .p2align 4; _start: .cfi_startproc; .nops 15; last: ret; .cfi_endproc
        context: .cfi_startproc; mov %rbx, %rsp; mov (%rsp), %rdi; test %rdi, %rdi; .cfi_endproc";
    let command = format!("echo '{source}' | gcc -xassembler -static -nostdlib -o $OUT -");
    let elf = Elf::new(build("abutting", &command));
    let rule = |name, position| {
        (elf.image
            .any_rule(elf.offset(elf.symbol(name)), position, WordSize::Eight))
        .unwrap()
    };

    assert_eq!(rule("_start", Position::Exact).method, Method::EhFrame);
    assert_eq!(
        rule("context", Position::AfterCall).action,
        Action::Outermost
    );
    assert_eq!(rule("last", Position::Exact).row.cfa, Cfa::at(SP, 8));
}

#[test]
fn frame_that_go_has_preempted_is_exact() {
    // push %rbp; mov %rsp, %rbp; pushf; call; popf; pop %rbp; ret
    let code = [
        0x55, 0x48, 0x89, 0xe5, 0x9c, 0xe8, 1, 1, 0, 0, 0x9d, 0x5d, 0xc3,
    ];
    let rule = guess_at(&code, 10, Position::AfterCall, WordSize::Eight);

    assert_eq!(
        (rule.action, rule.row.cfa),
        (Action::Interrupted, Cfa::at(SP, 24))
    );
}

#[test]
fn entry_code_of_the_32_bit_loader_is_outermost() {
    let elf = Elf::new(read("/usr/lib32/ld-linux.so.2"));
    let entry = elf.object().entry();
    let all = instructions(&elf, WordSize::Four, entry..entry + 32);
    let call = all
        .iter()
        .find(|it| it.mnemonic() == Mnemonic::Call)
        .unwrap();

    assert_eq!(
        elf.rule(call.next_ip(), Position::AfterCall)
            .unwrap()
            .action,
        Action::Outermost
    );
}
