// SPDX-License-Identifier: GPL-2.0

//! What must hold for any walk at all. Property tests and a fuzzer both check it.

use std::rc::Rc;

use crate::process::Closures;
use crate::process::{walk, Mapping, Space, Stack, Thread};
use crate::properties::{wrap, Table};
use crate::walk::arch::{Features, IP, REGISTER_COUNT};
use crate::walk::code::{follows_call, Around, Glance};
use crate::walk::fast_path::Ready;
use crate::walk::machine::{Address, Frame, Memory, Position, Registers, WordSize};
use crate::walk::output::Output;
use crate::walk::packed::PackedRule;
use crate::walk::process::{Code, Process};
use crate::walk::recent::Recent;
use crate::walk::rule::Rule;
use crate::walk::trace::{End, Method};
use crate::Image;

/// All that a walk yields.
#[derive(Debug, PartialEq, Eq)]
pub struct Trace {
    /// Each frame's address, and how it was found.
    pub frames: Vec<(u64, Method)>,
    /// Why there are no more.
    pub end: End,
    /// Each frame's stack pointer.
    pub stack_pointers: Vec<u64>,
}

/// Walks with room for so many frames.
pub fn trace(process: &mut impl Process, word: WordSize, room: usize) -> Trace {
    let (mut addresses, mut methods) = (vec![0; room], vec![Method::Guess; room]);
    let mut stack_pointers = vec![0; room];
    let outcome = walk(
        process,
        word,
        Output::new(&mut addresses, &mut methods, &mut stack_pointers),
    );
    let frames =
        (0..outcome.len).map(|index| (addresses[index], outcome.method(index, &methods).unwrap()));

    Trace {
        frames: frames.collect(),
        end: outcome.end,
        stack_pointers: stack_pointers[..outcome.len].to_vec(),
    }
}

/// A process that gives the fast path no word and no row, and answers only so many questions.
struct Cold<'a, P> {
    process: &'a mut P,
    has_recent_rules: bool,
    answers_left: usize,
}

impl<'a, P> Cold<'a, P> {
    /// A guess and its checks, and a signal frame's registers, in each of three passes.
    const ANSWERS_A_FRAME: usize = 3 * (16 + REGISTER_COUNT);

    fn new(process: &'a mut P, room: usize, has_recent_rules: bool) -> Self {
        Self {
            process,
            has_recent_rules,
            answers_left: room * Self::ANSWERS_A_FRAME,
        }
    }

    fn ask(&mut self) -> &mut P {
        self.answers_left = self.answers_left.checked_sub(1).expect("bounded work");
        self.process
    }
}

impl<P: Process> Memory for Cold<'_, P> {
    fn read(&mut self, address: Address, size: WordSize) -> Result<u64, End> {
        self.ask().read(address, size)
    }
}

impl<P: Process> Process for Cold<'_, P> {
    fn first_frame(&self) -> Frame {
        self.process.first_frame()
    }

    fn fast_path(&mut self) -> Option<(Recent<'_>, impl Ready)> {
        let (recent, _) = (self.process.fast_path()).filter(|_| self.has_recent_rules)?;

        Some((recent, Closures(|_| None, |_, _| None)))
    }

    fn look_up(&mut self, ip: Address, position: Position, _: bool) -> Result<Code, End> {
        self.ask().look_up(ip, position, false)
    }

    fn unpack(&mut self, packed: PackedRule, rule: &mut Rule) -> Result<(), End> {
        self.process.unpack(packed, rule)
    }

    fn evaluate(&mut self, ip: Address, registers: &mut Registers) -> Result<bool, End> {
        self.ask().evaluate(ip, registers)
    }

    fn is_code(&mut self, address: Address, is_thorough: bool) -> bool {
        self.ask().is_code(address, is_thorough)
    }

    fn is_generated(&mut self, address: Address) -> bool {
        self.process.is_generated(address)
    }

    fn code_around(&mut self, ip: Address, position: Position, _: bool) -> Option<Around> {
        self.ask().code_around(ip, position, true)
    }

    fn glance(
        &mut self,
        ip: Address,
        position: Position,
        glance: &mut Glance,
    ) -> Option<PackedRule> {
        self.ask().glance(ip, position, glance)
    }

    fn analyse(&mut self, ip: Address, position: Position) -> Result<PackedRule, End> {
        self.ask().analyse(ip, position)
    }

    fn initial_sp(&self) -> Option<Address> {
        self.process.initial_sp()
    }
}

/// Walks without the fast path, and checks that the work is bounded.
fn cold_trace<P: Process>(process: &mut P, word: WordSize, room: usize) -> Trace {
    trace(&mut Cold::new(process, room, false), word, room)
}

/// Walks as if each frame lay in two pages of another task, so that the fast path stops at all.
pub fn halting_trace<P: Process>(process: &mut P, word: WordSize, room: usize) -> Trace {
    trace(&mut Cold::new(process, room, true), word, room)
}

/// Walks, and checks that neither the fast path nor the room for frames changes the result.
pub fn checked_trace<P: Process>(process: &mut P, word: WordSize, room: usize) -> Trace {
    let whole = cold_trace(process, word, room);
    let warm = trace(process, word, room);

    // A rule that one frame of generated code has shown serves the later frames at its address. A
    // cold walk judges each of those by its own registers. So it may find another caller, or differ
    // on whether the frame itself is one.
    let same = warm.frames.iter().zip(&whole.frames);
    let same = same.take_while(|(warm, cold)| warm == cold).count();
    let mut is_repeated = |frames: Option<&[(u64, Method)]>| {
        matches!(frames, Some([earlier @ .., (last, _)])
            if earlier.iter().any(|frame| frame.0 == *last)
                && process.is_generated(Address(*last).offset(-1)))
    };
    let is_dropped = same == warm.frames.len() && is_repeated(whole.frames.get(..=same));
    if warm != whole && (is_dropped || is_repeated(whole.frames.get(..same))) {
        return warm;
    }

    // A return address that a table has led to is not checked when a guess leads there again. If it
    // follows no call, which takes a false table, that can change the choice among guesses.
    let follows_no_call = |&(address, method): &(u64, Method)| {
        let around = process.code_around(Address(address), Position::AfterCall, true);

        !method.is_exact() && !method.is_guess() && around.is_some_and(|it| !follows_call(&it))
    };
    if warm != whole && whole.frames.iter().any(follows_no_call) {
        let last = whole.frames[..same].last();

        if last.is_some_and(|it| process.is_generated(Address(it.0).offset(-i64::from(same > 1)))) {
            return warm;
        }
    }
    let is_known = |next: &(u64, Method)| whole.frames.iter().any(|frame| frame.0 == next.0);
    match warm.frames.get(whole.frames.len()) {
        Some(next) if next.1.is_guess() && is_known(next) => {
            assert!(warm.frames.starts_with(&whole.frames));
        }
        _ if whole.frames.len() == room && whole.end == End::NoRule => {
            assert_eq!(warm.frames, whole.frames);
        }
        _ => assert_eq!(warm, whole, "warm and cold"),
    }
    assert!(whole.end != End::Depth || whole.frames.len() == room);
    if let [innermost, rest @ ..] = &whole.frames[..] {
        let ip = process.first_frame().registers.get(IP).unwrap();
        assert_eq!(*innermost, (ip, Method::Registers));
        assert!(rest.iter().all(|frame| frame.1 != Method::Registers));

        let half = whole.frames.len() / 2;
        let short = trace(process, word, half);
        assert_eq!(short.frames, whole.frames[..half]);
        assert_eq!(short.end, End::Depth);
    }
    whole
}

/// Where [`check_walk`] puts things. Its words fit four bytes.
const STACK: u64 = 0x7000_0000;
const CODE: u64 = 0x40_0000;
const CODE_SPACING: u64 = 0x1_0000;

thread_local! {
    /// Files with both tables, with flexible rows, and with an index.
    static FIXTURES: [Rc<Image>; 3] = [
        &include_bytes!("../fixtures/2.40.elf")[..],
        include_bytes!("../fixtures/2.46.1.elf"),
        include_bytes!("../fixtures/mold.elf"),
    ]
    .map(|bytes| Rc::new(Image::new(bytes.to_vec()).unwrap()));
}

/// Makes a word of two bytes, so that most words point into the stack or at code.
fn expand(short: u16, code: &[Mapping]) -> u64 {
    let low = u64::from(short & 0xfff);

    match usize::from(short >> 12) {
        kind @ 0..10 => {
            let addresses = &code[kind % code.len()].addresses;
            addresses.start + low % (addresses.end - addresses.start + 2)
        }
        10..13 => STACK + low % 256 * 8,
        13 => STACK + low,
        14 => low >> 6,
        _ => !low,
    }
}

/// Makes a process of any bytes, and walks it.
///
/// They are a byte of settings, a byte that counts the words of the stack, the registers, those
/// words, and a rest that is mapped both as a table and as code without one.
pub fn check_walk(input: &[u8]) -> Option<Trace> {
    FIXTURES.with(|files| check_walk_among(files, input))
}

/// As [`check_walk`], in a process that has these `files` too.
pub fn check_walk_among(files: &[Rc<Image>], input: &[u8]) -> Option<Trace> {
    let (&[settings, words], input) = input.split_first_chunk()?;
    let (registers, input) = input.split_first_chunk::<{ 2 * REGISTER_COUNT }>()?;
    let (words, rest) = input.split_at_checked(2 * usize::from(words))?;
    let word = match settings & 7 {
        7 => WordSize::Four,
        _ => WordSize::Eight,
    };
    let table = [Table::EhFrame, Table::SFrame][usize::from(settings >> 3) % 2];
    let position = [Position::Exact, Position::AfterSyscall][usize::from(settings >> 4) % 2];

    let own = [wrap(table, rest), rest.to_vec()].map(|bytes| Image::new(bytes).unwrap());
    let last = files.len() as u64 + 1;
    let files = files.iter().cloned().chain(own.map(Rc::new));
    let mappings = Vec::from_iter(files.zip(0..).map(|(file, number)| {
        let code = file.binary.tables.code().next();
        let code = code.map_or(0..file.bytes.len() as u64, |code| code.start.0..code.end.0);
        let start = CODE + number * CODE_SPACING;

        Mapping {
            addresses: start + code.start..start + code.end,
            offset: code.start,
            file,
            is_generated: number == last && settings & 0x20 != 0,
        }
    }));

    let value = |pair: &[u8]| expand(u16::from_le_bytes([pair[0], pair[1]]), &mappings);
    let bytes = |pair| value(pair).to_le_bytes().into_iter().take(word as usize);
    let bytes = Vec::from_iter(words.chunks(2).flat_map(bytes));
    let first = Frame {
        registers: Registers::new(std::array::from_fn(|n| value(&registers[2 * n..]))),
        position,
        features: Features::default(),
    };
    let mut thread = Thread {
        space: &mut Space::new(mappings),
        stack: Stack {
            start: STACK,
            bytes: &bytes,
        },
        word,
        first: &first,
    };

    // Where a hostile table's entries overlap, compiling one can change another's rule.
    for _ in 0..8 {
        let before = thread.space.compiled_bytes();

        cold_trace(&mut thread, word, 48);
        if thread.space.compiled_bytes() == before {
            break;
        }
    }
    let trace = checked_trace(&mut thread, word, 48);
    for &(address, _) in trace.frames.iter().filter(|frame| !frame.1.is_exact()) {
        let is_code = thread
            .space
            .has_code_at(Address(address), Position::AfterCall);
        assert!(is_code, "{address:#x} is no return address");
    }
    Some(trace)
}
