// SPDX-License-Identifier: GPL-2.0

//! The three walkers, each used in its fastest way.

use std::ffi::c_int;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, Module, Unwinder};
use libc::{ucontext_t, REG_RBP, REG_RIP, REG_RSP};
use object::{Object, ObjectSection, ObjectSegment};
use ustack_host::process::{walk, Mapping, Space, Stack, Thread};
use ustack_host::walk::machine::{Frame, Position, Registers, WordSize};
use ustack_host::walk::output::Output;
use ustack_host::walk::trace::Method;

pub const DEPTH: usize = 1024;

pub trait Walker {
    /// Writes the frames' addresses, and counts them.
    fn walk(&mut self, context: &ucontext_t, stack: Stack<'_>, out: &mut [u64; DEPTH]) -> usize;
}

fn register(context: &ucontext_t, index: c_int) -> u64 {
    context.uc_mcontext.gregs[index as usize] as u64
}

pub struct Ustack(Space, [Method; DEPTH]);

impl Ustack {
    pub fn new(mappings: Vec<Mapping>) -> Self {
        Self(Space::new(mappings), [Method::Guess; DEPTH])
    }
}

impl Walker for Ustack {
    fn walk(&mut self, context: &ucontext_t, stack: Stack<'_>, out: &mut [u64; DEPTH]) -> usize {
        /// Where `gregs` has each register, in DWARF's order.
        const ORDER: [c_int; 17] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16];

        let word = WordSize::Eight;
        let first = &Frame {
            registers: Registers::new(std::array::from_fn(|n| register(context, ORDER[n]))),
            position: Position::Exact,
            features: Default::default(),
        };
        let space = &mut self.0;

        walk(
            &mut Thread {
                space,
                stack,
                word,
                first,
            },
            word,
            Output::new(out, &mut self.1, &mut []),
        )
        .len
    }
}

pub struct Framehop(UnwinderX86_64<Vec<u8>>, CacheX86_64);

impl Framehop {
    pub fn new(mappings: &[Mapping]) -> Self {
        let mut unwinder = UnwinderX86_64::new();

        for mapping in mappings {
            unwinder.add_module(module(mapping));
        }
        Self(unwinder, CacheX86_64::new())
    }
}

fn module(mapping: &Mapping) -> Module<Vec<u8>> {
    let file = object::File::parse(&*mapping.file.bytes).unwrap();
    let section = |name| file.section_by_name(name);
    let range = |name| section(name).map(|it| it.address()..it.address() + it.size());
    let data = |name| section(name).map(|it| it.data().unwrap().to_vec());
    let code = file
        .segments()
        .find(|it| it.file_range().0 >= mapping.offset);
    let code = code.unwrap();
    let base = mapping.addresses.start + (code.file_range().0 - mapping.offset) - code.address();

    let sections = ExplicitModuleSectionInfo {
        text_svma: range(".text"),
        eh_frame_svma: range(".eh_frame"),
        eh_frame: data(".eh_frame"),
        eh_frame_hdr_svma: range(".eh_frame_hdr"),
        eh_frame_hdr: data(".eh_frame_hdr"),
        ..Default::default()
    };
    Module::new(String::new(), mapping.addresses.clone(), base, sections)
}

impl Walker for Framehop {
    fn walk(&mut self, context: &ucontext_t, stack: Stack<'_>, out: &mut [u64; DEPTH]) -> usize {
        let [ip, sp, bp] = [REG_RIP, REG_RSP, REG_RBP].map(|index| register(context, index));
        let registers = UnwindRegsX86_64::new(ip, sp, bp);
        let mut read = |address| stack.get(address).map(u64::from_le_bytes).ok_or(());
        let mut frames = self.0.iter_frames(ip, registers, &mut self.1, &mut read);

        for (len, place) in out.iter_mut().enumerate() {
            match frames.next() {
                Ok(Some(frame)) => *place = frame.address(),
                _ => return len,
            }
        }
        DEPTH
    }
}

#[link(name = "unwind")]
extern "C" {
    fn unw_backtrace2(out: *mut u64, room: c_int, from: &ucontext_t, flags: c_int) -> c_int;
}

pub struct Libunwind;

impl Walker for Libunwind {
    fn walk(&mut self, context: &ucontext_t, _: Stack<'_>, out: &mut [u64; DEPTH]) -> usize {
        const UNW_INIT_SIGNAL_FRAME: c_int = 1;

        // SAFETY: The room is there, and the stack is in place.
        unsafe { unw_backtrace2(out.as_mut_ptr(), DEPTH as _, context, UNW_INIT_SIGNAL_FRAME) as _ }
    }
}

/// Does nothing, to show what timing a walk costs.
pub struct Idle;

impl Walker for Idle {
    fn walk(&mut self, _: &ucontext_t, _: Stack<'_>, _: &mut [u64; DEPTH]) -> usize {
        0
    }
}
