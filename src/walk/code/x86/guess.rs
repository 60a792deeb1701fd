// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Guesses a rule for code that has no table.
//!
//! A function is taken to have set up a frame pointer, but it may be in its prologue or epilogue,
//! or be a stub without a frame. The code that it is about to run tells: follow it, tracking the
//! stack pointer, until it returns or sets up a frame.

use crate::walk::arch::{CALLEE_SAVED, SP};
use crate::walk::code::window::CodeWindow;
use crate::walk::code::x86::decode::decode;
use crate::walk::code::x86::effect::Effect;
use crate::walk::code::x86::signal;
use crate::walk::machine::{Position, WordSize};
use crate::walk::rule::{Action, Cfa, Row, Rule, Saved};
use crate::walk::source::{FileOffset, Source};
use crate::walk::trace::{End, Method};

/// How many instructions are followed, on all paths together.
const MAX_STEPS: usize = 384;
/// How many paths wait to be followed.
const MAX_PENDING: usize = 6;
/// How many jumps' targets are remembered, to notice loops.
const MAX_SEEN: usize = 24;

/// `exit(111)`, which follows the first call of a thread in Go. The frame pointer there is still
/// that of the thread's creator.
const GO_THREAD_END: [u8; 12] = [0xbf, 111, 0, 0, 0, 0xb8, 60, 0, 0, 0, 0x0f, 0x05];
/// What follows the call in Go's `mcall`. The frame pointer there leads to a goroutine that has
/// been put aside, and may be running elsewhere.
const GO_MCALL_END: [u8; 3] = [0x90, 0x58, 0xe9];

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
/// What the first function of a thread or a coroutine returns to.
const ROOTS_64: &[&[u8]] = &[
    // `clone` in musl and in glibc: the result goes straight to the `exit` system call.
    &[0x89, 0xc7, 0x31, 0xc0, 0xb0, 60, 0x0f, 0x05],
    &[0x48, 0x89, 0xc7, 0xb8, 60, 0, 0, 0, 0x0f, 0x05],
    // glibc's `__start_context`: `mov %rbx, %rsp; mov (%rsp), %rdi; test %rdi, %rdi`.
    &[0x48, 0x89, 0xdc, 0x48, 0x8b, 0x3c, 0x24, 0x48, 0x85, 0xff],
];
/// The same for `clone` in 32-bit code, where glibc may enter the kernel through the vDSO.
const ROOTS_32: &[&[u8]] = &[
    &[0x89, 0xc3, 0x31, 0xc0, 0x40, 0xcd, 0x80],
    &[0x89, 0xc3, 0xb8, 1, 0, 0, 0, 0xcd, 0x80],
    &[0x89, 0xc3, 0xb8, 1, 0, 0, 0, 0x65, 0xff, 0x15],
];

/// A rule for the frame whose address is at `offset` of `code`.
///
/// Where the code cannot be read or does not tell, it is [`Rule::frame_pointer`].
pub fn guess(
    code: &mut dyn Source,
    offset: FileOffset,
    position: Position,
    word: WordSize,
) -> Rule {
    let found = read_rule(code, offset.0, position, word);

    found.ok().flatten().unwrap_or(Rule::frame_pointer(word))
}

#[inline(never)]
fn read_rule(
    source: &mut dyn Source,
    origin: u64,
    position: Position,
    word: WordSize,
) -> Result<Option<Rule>, End> {
    let mut search = Search {
        code: CodeWindow::new(source),
        origin,
        word,
        pending: [None; MAX_PENDING],
        seen: [0; MAX_SEEN],
        jumps: 0,
    };

    if let Some(rule) = signal::trampoline(&mut search.code, origin, position, word)? {
        return Ok(Some(rule));
    }
    let mut start = Path::default();
    if position == Position::AfterCall {
        if is_thread_root(&mut search.code, origin, word)? {
            return Ok(Some(Rule::without_row(Method::Guess, Action::Outermost)));
        }
        let returns_at_once = matches!(search.code.at(origin)?, [0xc3, ..]);
        start.doubtful = match word {
            _ if returns_at_once => false,
            WordSize::Four => !search.follows_thunk_call(0)?,
            // Go preempts by faking a call, at any instruction. That one always returns.
            WordSize::Eight => search.follows_call()?,
        };
    }
    let rule = search
        .run(start)?
        .map(|row| Rule::new(Method::Guess, &row, word));

    Ok(rule.filter(|rule| matches!(rule.action, Action::FromSp | Action::Outermost)))
}

/// Whether the return address `origin` is one that a thread or a coroutine is started with.
fn is_thread_root(code: &mut CodeWindow<'_>, origin: u64, word: WordSize) -> Result<bool, End> {
    let Some(before) = origin.checked_sub(1) else {
        return Ok(false);
    };
    // Go's `morestack`, which loads the scheduler's stack and frame pointers and then calls.
    if let Some(loads) = origin.checked_sub(13) {
        if let [0x48, 0x8b, 0x63, _, 0x48, 0x8b, 0x6b, _, 0xe8, _, _, _, _, 0xe8, _, _, _, _, 0xc3, ..] =
            code.at(loads)?
        {
            return Ok(true);
        }
    }
    let bytes = code.at(before)?;

    // Go's `runtime.goexit`, which every goroutine returns into: `nop; call; nop`.
    if before % 16 == 0 && matches!(bytes, [0x90, 0xe8, _, _, _, _, 0x90, 0xcc, ..]) {
        return Ok(true);
    }
    let after = bytes.get(1..).unwrap_or_default();
    let after = after.strip_prefix(&ENDBR64).unwrap_or(after);
    let roots = match word {
        WordSize::Four => ROOTS_32,
        WordSize::Eight => ROOTS_64,
    };

    Ok(roots.iter().any(|root| after.starts_with(root)))
}

/// One way through the code. Places on the stack count from the frame's own stack pointer.
#[derive(Clone, Copy, Default)]
struct Path {
    /// The next instruction, from the frame's own.
    at: i32,
    sp: i32,
    /// Where the path has stored the frame pointer.
    stored: Option<i32>,
    /// Where it has loaded one from that was stored before the path began.
    loaded: Option<i32>,
    /// Whether a call on it may not return, so that what follows is another function.
    doubtful: bool,
}

enum Step {
    Next,
    /// The path tells nothing.
    Abandon,
    /// The frame pointer is set up.
    Framed,
    /// The return address is at this place.
    ReturnAt(i32),
    /// There is no caller.
    Outermost,
}

struct Search<'a> {
    code: CodeWindow<'a>,
    origin: u64,
    word: WordSize,
    pending: [Option<Path>; MAX_PENDING],
    /// The latest targets of jumps. Zero, the origin, fills it at first.
    seen: [i32; MAX_SEEN],
    jumps: usize,
}

impl Search<'_> {
    /// The frame's row, unless it is that of a frame pointer.
    fn run(&mut self, mut path: Path) -> Result<Option<Row>, End> {
        let word = self.word as i32;

        for _ in 0..MAX_STEPS {
            match self.step(&mut path)? {
                Step::Next => continue,
                Step::Framed => break,
                Step::Outermost => {
                    return Ok(Some(Row {
                        return_address: Saved::Unknown,
                        ..Row::function_entry(self.word)
                    }));
                }
                Step::ReturnAt(place) if path.loaded == Some(place.wrapping_sub(word)) => break,
                Step::ReturnAt(place @ 0..) => {
                    let cfa = place.saturating_add(word);

                    return Ok(Some(Row {
                        cfa: Cfa::at(SP, cfa),
                        fp: path
                            .loaded
                            .map_or(Saved::Same, |at| Saved::AtCfa(at.wrapping_sub(cfa))),
                        callee_saved: [Saved::Unknown; CALLEE_SAVED.len()],
                        ..Row::function_entry(self.word)
                    }));
                }
                Step::ReturnAt(_) | Step::Abandon => {}
            }
            match self.pending.iter_mut().rev().find_map(Option::take) {
                Some(other) => path = other,
                None => break,
            }
        }
        Ok(None)
    }

    /// Whether the bytes before the origin can be read as a call.
    fn follows_call(&mut self) -> Result<bool, End> {
        // The commonest length first. Prefixes need no look: what follows them is a call too.
        for len in [5, 2, 3, 4, 6, 7] {
            let Some(start) = self.origin.checked_sub(len.into()) else {
                continue;
            };
            let before = decode(self.code.at(start)?, self.word);
            if before.is_some_and(|it| it.len == len && it.effect(self.word) == Effect::Call) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether `at` follows a call of a thunk that tells 32-bit code its own address. Such a call
    /// may come before the frame is set up, and always returns.
    fn follows_thunk_call(&mut self, at: i32) -> Result<bool, End> {
        let end = self.origin.wrapping_add_signed(at.into());
        let (Some(call), WordSize::Four) = (end.checked_sub(5), self.word) else {
            return Ok(false);
        };
        let &[0xe8, a, b, c, d, ..] = self.code.at(call)? else {
            return Ok(false);
        };
        let thunk = end.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());

        // `mov (%esp), %REGISTER; ret`
        Ok(matches!(self.code.at(thunk)?, [0x8b, operands, 0x24, 0xc3, ..] if operands & 0xc7 == 4))
    }

    /// Whether no path is known to have jumped to `target` before.
    fn first_visit(&mut self, target: i32) -> bool {
        if self.seen.contains(&target) {
            return false;
        }
        if let Some(place) = self.seen.get_mut(self.jumps % MAX_SEEN) {
            *place = target;
        }
        self.jumps = self.jumps.wrapping_add(1);
        true
    }

    fn step(&mut self, path: &mut Path) -> Result<Step, End> {
        let word = self.word as i32;
        let offset = self.origin.wrapping_add_signed(path.at.into());
        let bytes = self.code.at(offset)?;
        if bytes.starts_with(&GO_THREAD_END) || (path.doubtful && bytes.starts_with(&GO_MCALL_END))
        {
            return Ok(Step::Outermost);
        }
        let Some(instruction) = decode(bytes, self.word) else {
            return Ok(Step::Abandon);
        };
        // The 32-bit vDSO passes the stack pointer to `sysenter` in the frame pointer.
        let enters_kernel = matches!(bytes, [_, _, 0x0f, 0x34, ..]);
        let first = path.at == 0;

        path.at = path.at.wrapping_add(instruction.len.into());
        match instruction.effect(self.word) {
            Effect::LoseSp | Effect::Trap => return Ok(Step::Abandon),
            Effect::Leave => return Ok(Step::Framed),
            Effect::None => {}
            Effect::Call => path.doubtful |= !self.follows_thunk_call(path.at)?,

            // No function starts by giving back stack.
            Effect::MoveSp(distance @ 1..) => {
                path.sp = path.sp.wrapping_add(distance);
                path.doubtful = false;
            }
            Effect::PopFp => {
                path.load_fp(0);
                path.sp = path.sp.wrapping_add(word);
                path.doubtful = false;
            }
            Effect::LoadFp(place) => path.load_fp(place),
            Effect::Jump(distance) if distance < 0 || !path.doubtful => {
                path.at = path.at.wrapping_add(distance);
                path.doubtful = false;
                if !self.first_visit(path.at) {
                    return Ok(Step::Abandon);
                }
            }
            _ if path.doubtful => return Ok(Step::Abandon),

            Effect::Padding | Effect::Jump(_) => {}
            Effect::MoveSp(distance) => path.sp = path.sp.wrapping_add(distance),
            Effect::PushFp => {
                path.sp = path.sp.wrapping_sub(word);
                path.stored = Some(path.sp);
            }
            Effect::StoreFp(place) => path.stored = Some(path.sp.wrapping_add(place)),
            Effect::SetFp(_) if enters_kernel => {}
            Effect::SetFp(place) => {
                let frame = path.sp.wrapping_add(place);

                if path.stored.map_or(place == 0 || first, |at| at == frame) {
                    return Ok(Step::ReturnAt(frame.wrapping_add(word)));
                }
            }
            Effect::Branch(distance) => {
                let at = path.at.wrapping_add(distance);

                if let Some(free) = self.pending.iter().position(Option::is_none) {
                    if let (true, Some(place)) = (self.first_visit(at), self.pending.get_mut(free))
                    {
                        *place = Some(Path { at, ..*path });
                    }
                }
            }
            Effect::Return => return Ok(Step::ReturnAt(path.sp)),
            Effect::JumpThroughSlot => {
                let pushed = if self.ends_plt_head(offset)? { 2 } else { 0 };
                return Ok(Step::ReturnAt(
                    path.sp.wrapping_add(word.wrapping_mul(pushed)),
                ));
            }
            Effect::JumpAnywhere if path.loaded.is_some() => return Ok(Step::ReturnAt(path.sp)),
            Effect::JumpAnywhere => return Ok(Step::Abandon),
        }
        Ok(Step::Next)
    }

    /// Whether the jump at `offset` is the PLT's to the lazy resolver, which gets two words on top
    /// of the return address. The last of them has just been pushed from a slot.
    fn ends_plt_head(&mut self, offset: u64) -> Result<bool, End> {
        let Some(push) = offset.checked_sub(6) else {
            return Ok(false);
        };

        Ok(matches!(self.code.at(push)?, [0xff, 0x35 | 0xb3, ..]))
    }
}

impl Path {
    fn load_fp(&mut self, place: i32) {
        let place = self.sp.wrapping_add(place);

        if self.stored == Some(place) {
            self.stored = None;
        } else {
            self.loaded = Some(place);
        }
    }
}
