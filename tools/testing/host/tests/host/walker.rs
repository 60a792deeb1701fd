// SPDX-License-Identifier: GPL-2.0

//! The walk loop, against a shadow stack.

use ustack_host::walk::arch::{Register, CALLEE_SAVED, FP, IP, RESULT, SP};
use ustack_host::walk::machine::{Position, WordSize};
use ustack_host::walk::packed::PackedRule;
use ustack_host::walk::rule::{Action, Cfa, Row, Rule, Saved};
use ustack_host::walk::trace::{End, Method};
use ustack_host::walks::{check_walk, checked_trace, Trace};

use crate::simulator::Described::{EhFrame, Expression, Nowhere, SFrame};
use crate::simulator::Shape::{Based, Fixed, Spilled};
use crate::simulator::Simulator;

const SEEDS: u64 = 1000;

/// A thread that is three calls deep.
fn thread() -> Simulator {
    let mut thread = Simulator::new(1, WordSize::Eight);

    for _ in 0..3 {
        thread.call(Fixed, EhFrame);
    }
    thread
}

#[track_caller]
fn assert_whole(thread: &Simulator, trace: &Trace) {
    assert_eq!(trace.frames, thread.shadow);
    assert_eq!(trace.end, End::Outermost);
}

#[track_caller]
fn walks_whole(thread: &mut Simulator) {
    let trace = thread.walk();

    assert_whole(thread, &trace);
}

/// The walk must keep so many frames, all true, and say why it found no more.
#[track_caller]
fn walk_ends(thread: &mut Simulator, frames: usize, end: End) {
    let trace = thread.walk();

    assert_eq!(trace.frames, thread.shadow[..frames]);
    assert_eq!(trace.end, end);
}

/// A thread with frames of every kind. A guess loses the registers that `bases` are among.
fn random_thread(seed: u64, bases: &[Register], guesses: bool) -> Simulator {
    let mut thread = Simulator::new(seed, WordSize::Eight);
    let mut random = thread.random.fork();

    for number in 0..random.u64(..40) {
        let described = random
            .choice([EhFrame, EhFrame, SFrame, Expression])
            .unwrap();
        match random.u8(..16) {
            0 => thread.signal(thread.get(SP) - 128),
            1 => thread.signal((random.u64(1..256) << 24) | (number << 18)),
            2 => thread.call(Spilled, described),
            3..6 => thread.call(Based(*random.choice(bases).unwrap()), described),
            6..9 if guesses => thread.call(Based(FP), Nowhere),
            _ => thread.call(Fixed, described),
        };
    }
    thread
}

#[test]
fn any_mix_of_tables_and_signals_is_whole() {
    let bases = [&CALLEE_SAVED[..], &[FP]].concat();

    for seed in 0..SEEDS {
        walks_whole(&mut random_thread(seed, &bases, false));
    }
}

#[test]
fn any_mix_of_tables_and_frame_pointers_is_whole() {
    for seed in 0..SEEDS {
        walks_whole(&mut random_thread(seed, &[FP], true));
    }
}

#[test]
fn lost_register_or_word_cuts_a_stack_and_invents_nothing() {
    let mut cut = 0;

    for seed in 0..SEEDS {
        let mut thread = random_thread(seed, &CALLEE_SAVED, seed % 2 == 0);
        if let Some(&lost) = thread
            .random
            .choice(thread.memory.keys().collect::<Vec<_>>())
        {
            thread.memory.remove(&lost);
        }
        let trace = thread.walk();

        assert!(thread.shadow.starts_with(&trace.frames), "seed {seed}");
        assert_eq!(trace.end == End::Outermost, trace.frames == thread.shadow);
        cut += u64::from(trace.end != End::Outermost);
    }
    assert!(cut > SEEDS / 10);
}

#[test]
fn any_bytes_make_a_bounded_walk() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut methods, mut ends) = (Vec::new(), Vec::new());

    for _ in 0..20 * SEEDS {
        let mut input = [0; 700];
        random.fill(&mut input);
        // Start at code, with the stack pointer near the stack's start.
        input[1] = 255;
        input[2 + 2 * usize::from(SP.0)..][..2].copy_from_slice(&[0, 0xa0]);
        input[3 + 2 * usize::from(IP.0)] %= 0xa0;

        let trace = check_walk(&input).unwrap();
        methods.extend(trace.frames.iter().map(|frame| frame.1));
        ends.push(trace.end);
    }
    for method in [
        Method::SFrame,
        Method::EhFrame,
        Method::Signal,
        Method::FramePointer,
    ] {
        assert!(methods.contains(&method), "{method:?}");
    }
    for end in [End::Outermost, End::NoRule, End::Unreadable, End::BadTable] {
        assert!(ends.contains(&end), "{end:?}");
    }
}

/// The fuzzer's input has 13 frames of 16 bytes at one address. The frame pointer is data, but
/// happens to point where the fifth would have its frame record.
#[test]
fn recursion_in_generated_code_keeps_its_rule_past_a_stray_frame_pointer() {
    let trace = check_walk(include_bytes!("../../fixtures/generated-recursion.bin")).unwrap();

    assert_eq!(trace.frames[1..13], [(0x44_0127, Method::Guess); 12]);
    assert!(trace
        .stack_pointers
        .windows(2)
        .all(|it| it[1] - it[0] == 16));
}

/// Two inputs of the fuzzer, in which a warm walk stops before a frame that a cold one guesses.
#[test]
fn what_a_walk_remembers_may_cut_a_stack_of_generated_code() {
    let addresses = |input: &[u8]| {
        let trace = check_walk(input).unwrap();

        assert_eq!(trace.end, End::NoRule);
        Vec::from_iter(trace.frames.iter().map(|frame| frame.0))
    };

    let twice = include_bytes!("../../fixtures/generated-twice.bin");
    assert_eq!(addresses(twice), [0x42_0e13, 0x44_008c]);
    let false_table = include_bytes!("../../fixtures/generated-false-table.bin");
    assert_eq!(addresses(false_table), [0x44_0000]);
}

#[test]
fn stack_that_just_fits_is_whole() {
    let mut thread = thread();
    thread.first = thread.halt(Position::AfterSyscall);

    for room in 0..4 {
        let trace = checked_trace(&mut thread, WordSize::Eight, room);
        assert_eq!(
            (&*trace.frames, trace.end),
            (&thread.shadow[..room], End::Depth)
        );
    }
    let trace = checked_trace(&mut thread, WordSize::Eight, 4);
    assert_whole(&thread, &trace);
}

#[test]
fn failed_lookup_keeps_its_frame_and_gives_its_reason() {
    for end in [
        End::WouldWait,
        End::BadTable,
        End::NoMemory,
        End::Budget,
        End::Unreadable,
    ] {
        let mut thread = thread();
        thread.describe(Err(end));
        walk_ends(thread.call(Fixed, SFrame).call(Fixed, EhFrame), 3, end);
    }
}

#[test]
fn register_is_found_many_frames_after_it_was_saved() {
    for base in CALLEE_SAVED {
        let mut thread = thread();
        thread.call(Based(base), EhFrame);
        for _ in 0..50 {
            thread.call(Fixed, SFrame).call(Fixed, EhFrame);
        }
        walks_whole(&mut thread);
    }
}

#[test]
fn register_that_a_guess_lost_is_no_rule() {
    let mut thread = thread();

    thread.call(Based(CALLEE_SAVED[0]), EhFrame);
    walk_ends(thread.call(Based(FP), Nowhere), 2, End::NoRule);
}

#[test]
fn alternate_stack_may_lie_above_or_below() {
    for top in [0x1000_0000, 0xf000_0000] {
        let mut thread = thread();
        thread.signal(top).call(Fixed, SFrame);
        walks_whole(thread.signal(top - 0x1000));
    }
}

#[test]
fn signal_frame_that_leads_to_itself_ends_at_the_depth() {
    let mut thread = thread();
    thread.describe(Ok(Rule::without_row(Method::EhFrame, Action::Signal)));
    let first = thread.halt(Position::Exact);
    let (sp, ip) = (thread.get(SP), thread.get(IP));

    thread.memory.extend((5..20).map(|slot| (sp + 8 * slot, 0)));
    thread.memory.extend([(sp + 160, sp), (sp + 168, ip)]);
    assert_eq!(thread.walk_from(&first).end, End::Depth);
}

#[test]
fn thirty_two_bit_chain_is_whole() {
    let mut thread = Simulator::new(1, WordSize::Four);

    for _ in 0..20 {
        thread.call(Based(FP), Nowhere);
    }
    walks_whole(&mut thread);
}

/// A thread whose outermost function has no table, and so many frame pointers above it.
fn chain(calls: usize) -> Simulator {
    let mut thread = Simulator::new(1, WordSize::Eight);

    thread.describe(Ok(Rule::frame_pointer(WordSize::Eight)));
    thread.set(FP, 0);
    for _ in 0..calls {
        thread.call(Based(FP), Nowhere);
    }
    thread
}

#[test]
fn null_frame_pointer_is_no_evidence_of_the_outermost_frame() {
    walk_ends(&mut chain(5), 6, End::NoRule);
    walk_ends(chain(0).call(Fixed, EhFrame), 2, End::NoRule);
}

#[test]
fn entry_code_is_known_by_its_stack_pointer() {
    let mut thread = chain(0);

    thread.first_frame = Some(thread.get(SP));
    walks_whole(thread.call(Based(FP), Nowhere).call(Fixed, EhFrame));
}

#[test]
fn entry_code_that_sets_up_a_frame_pointer_is_outermost() {
    let mut thread = Simulator::new(1, WordSize::Eight);
    let top = thread.get(SP);

    thread.first_frame = Some(top);
    // The argument count lies where a return address would.
    thread.memory.extend([(top, 1), (top - 8, 0)]);
    thread.describe(Ok(Rule::frame_pointer(WordSize::Eight)));
    thread.set(SP, top - 8);
    thread.set(FP, top - 8);
    walks_whole(thread.call(Fixed, EhFrame));
}

#[test]
fn frame_pointer_that_is_data_is_no_rule() {
    let to_data = thread().get(SP) - 0x10_0000;

    for fp in [0, 7, 0x9000_0000, u64::MAX - 8, to_data] {
        let mut thread = thread();
        thread.set(SP, to_data - 64);
        thread.memory.extend([(to_data, 1), (to_data + 8, 2)]);
        thread.describe(Ok(Rule::frame_pointer(WordSize::Eight)));
        thread.set(FP, fp);
        walk_ends(thread.call(Fixed, EhFrame), 2, End::NoRule);
    }
}

#[test]
fn looping_chain_ends_without_going_round() {
    for length in 1..5 {
        let mut thread = chain(1);
        let outer = thread.get(FP);
        for _ in 1..length {
            thread.call(Based(FP), Nowhere);
        }
        thread.memory.insert(outer, thread.get(FP));
        walk_ends(&mut thread, length + 1, End::NoRule);
    }
}

#[test]
fn chain_may_move_to_a_lower_stack() {
    let mut thread = chain(3);

    thread.set(SP, 0x9000_0000);
    thread.call(Based(FP), Nowhere).call(Based(FP), Nowhere);
    walk_ends(&mut thread, 6, End::NoRule);
}

#[test]
fn chain_may_not_come_back_from_a_lower_stack() {
    let mut thread = chain(1);
    let outer = thread.get(FP);

    thread.set(SP, 0x9000_0000);
    thread.call(Based(FP), Nowhere);
    thread.memory.insert(outer, thread.get(FP));
    walk_ends(&mut thread, 3, End::NoRule);
}

/// As when Go calls C that calls back, three times over. C has tables, and Go has frame pointers.
#[test]
fn chain_may_go_to_and_fro_between_two_stacks() {
    for other in [0x4000_0000, 0x9000_0000] {
        let (mut thread, mut other) = (thread(), other);

        for number in 0..6 {
            // The function that switches has its frame on the one, and calls from the other.
            let own = thread.call(Based(FP), Nowhere).get(SP);

            thread.set(SP, std::mem::replace(&mut other, own - 64));
            thread.call(Based(FP), [EhFrame, Nowhere][number % 2]);
        }
        walks_whole(&mut thread);
    }
}

#[test]
fn guessed_return_address_must_follow_a_call() {
    let mut thread = thread();

    thread.call(Based(FP), Nowhere);
    thread.after_no_call.push(thread.shadow.last().unwrap().0);
    thread.call(Based(FP), Nowhere).call(Fixed, EhFrame);
    walk_ends(&mut thread, 3, End::NoRule);
}

#[test]
fn planted_return_address_need_not_follow_a_call() {
    let mut thread = Simulator::new(1, WordSize::Eight);

    thread.call(Based(FP), Nowhere);
    thread.after_no_call.push(thread.shadow[0].0);
    walks_whole(&mut thread);
}

#[test]
fn table_that_leads_nowhere_is_bad() {
    let mut standing = thread();
    let row = Row {
        cfa: Cfa::at(SP, 0),
        ..Row::function_entry(WordSize::Eight)
    };
    standing.describe(Ok(Rule::new(Method::SFrame, &row, WordSize::Eight)));
    walk_ends(standing.call(Fixed, EhFrame), 2, End::BadTable);

    let mut astray = thread();
    let slot = astray.get(SP) - 8;
    astray.call(Fixed, EhFrame).memory.insert(slot, 0xdead);
    walk_ends(&mut astray, 1, End::BadTable);
}

#[test]
fn null_return_address_is_outermost() {
    let mut thread = Simulator::new(1, WordSize::Eight);
    let slot = thread.get(SP) - 8;

    thread.call(Fixed, EhFrame).call(Fixed, EhFrame);
    thread.memory.insert(slot, 0);
    walk_ends(&mut thread, 2, End::Outermost);
}

/// As in LuaJIT's exit handler, whose row is that of the interpreter.
#[test]
fn null_return_address_below_a_real_one_is_a_wrong_row() {
    let mut thread = thread();

    thread.call(Fixed, EhFrame);
    let slot = thread.get(SP) - 8;

    thread.call(Fixed, EhFrame).call(Fixed, EhFrame);
    thread.memory.insert(slot, 0);
    walk_ends(&mut thread, 2, End::BadTable);
}

#[test]
fn null_return_address_beyond_a_guess_is_no_evidence() {
    let mut thread = thread();
    let slot = thread.get(SP) - 8;

    thread.call(Fixed, EhFrame).call(Based(FP), Nowhere);
    thread.memory.insert(slot, 0);
    walk_ends(&mut thread, 2, End::NoRule);
}

#[test]
fn small_frame_under_the_entry_code_is_not_taken_for_it() {
    let mut thread = Simulator::new(1, WordSize::Eight);
    let top = thread.get(SP);

    thread.first_frame = Some(top);
    thread.call(Fixed, Nowhere).set(SP, top - 8);
    thread.set(FP, 0);
    walk_ends(thread.call(Fixed, EhFrame), 2, End::NoRule);
}

/// A thread at a function's first instruction, and the address that it returns to.
fn at_entry() -> (Simulator, u64) {
    let mut thread = thread();
    let mut registers = thread.registers;

    registers.set(SP, Some(thread.get(SP) - 8));
    thread.call(Fixed, EhFrame).registers = registers;
    let return_address = thread.memory[&thread.get(SP)];
    (thread, return_address)
}

#[test]
fn call_through_a_bad_pointer_keeps_its_caller() {
    let (mut thread, _) = at_entry();
    let mut first = thread.halt(Position::Exact);

    first.registers.set(IP, Some(0));
    thread.shadow[0].0 = 0;
    thread.shadow[1].1 = Method::Guess;
    let trace = thread.walk_from(&first);
    assert_whole(&thread, &trace);
}

#[test]
fn return_address_may_be_in_a_register() {
    let (mut thread, return_address) = at_entry();
    let row = Row {
        cfa: Cfa::at(SP, 0),
        return_address: Saved::InRegister(Register(5)),
        ..Row::function_entry(WordSize::Eight)
    };

    thread.memory.remove(&thread.get(SP));
    thread.set(SP, thread.get(SP) + 8);
    thread.set(Register(5), return_address);
    thread.describe(Ok(Rule::new(Method::EhFrame, &row, WordSize::Eight)));
    walks_whole(&mut thread);
}

#[test]
fn after_clone_only_the_parent_has_a_caller() {
    let (mut parent, _) = at_entry();
    parent.describe(Ok(Rule::without_row(Method::EhFrame, Action::AfterClone)));
    let mut child = parent.clone();

    parent.set(RESULT, 1234);
    walks_whole(&mut parent);
    child.set(RESULT, 0);
    child.shadow.clear();
    walks_whole(&mut child);
}

#[test]
fn frame_pointer_rule_has_one_packed_form() {
    for word in [WordSize::Four, WordSize::Eight] {
        assert_eq!(
            PackedRule::new(&Rule::frame_pointer(word), word),
            Some(PackedRule::frame_pointer(word))
        );
    }
}
