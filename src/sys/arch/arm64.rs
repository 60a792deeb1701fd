// SPDX-License-Identifier: GPL-2.0

//! arm64: the saved user registers, and loads from user memory.

use kernel::bindings;

use crate::sys::c;
use crate::sys::task::Thread;
use crate::walk::arch::{Features, FP, IP, LR, REGISTER_COUNT, SP, SYSCALL_LEN, VG};
use crate::walk::machine::{Address, Frame, Position, Registers, WordSize};

/// In `pstate`: the exception level, and whether the code is 32-bit.
const LEVEL: u64 = 0xf;
const AARCH32: u64 = 0x10;
/// In `syscallno`: the task is in no system call.
const NO_SYSCALL: i32 = -1;
/// The register that holds a system call's number.
const NUMBER: usize = 8;
const LINK: usize = LR.0 as usize;
/// The same two in 32-bit code.
const NUMBER_32: usize = 7;
const LINK_32: usize = 14;
/// As constants, which the compiler checks against an array's length.
const FP_INDEX: usize = FP.0 as usize;
const SP_INDEX: usize = SP.0 as usize;
const IP_INDEX: usize = IP.0 as usize;
/// The number of that system call.
const SIGRETURN: i32 = 139;

/// The registers with which a task entered the kernel.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct UserRegisters(bindings::pt_regs);

impl UserRegisters {
    fn user(&self) -> &bindings::user_pt_regs {
        // SAFETY: Every member of the union is plain bits.
        unsafe { &self.0.__bindgen_anon_1.user_regs }
    }

    /// Whether the task has ever been in user space.
    pub(crate) fn are_user(&self) -> bool {
        self.user().pstate & LEVEL == 0
    }

    pub(crate) fn word_size(&self) -> WordSize {
        match self.user().pstate & AARCH32 {
            0 => WordSize::Eight,
            _ => WordSize::Four,
        }
    }

    pub(crate) fn ip(&self) -> Address {
        Address(self.user().pc)
    }

    pub(crate) fn sp(&self) -> Address {
        Address(self.user().sp)
    }

    /// The instruction and stack pointers, and the low halves of the frame pointer and the link
    /// register. A program that has not run yet is at no place.
    pub(crate) fn place(&self) -> [u64; 3] {
        let user = self.user();
        let callers = (user.regs[FP_INDEX] << 32) | u64::from(user.regs[LINK] as u32);

        match self.are_fresh() {
            true => [0; 3],
            false => [user.pc, user.sp, callers],
        }
    }

    /// These registers, at a place that differs in the instruction alone.
    pub(crate) fn moved_to(mut self, [ip, ..]: [u64; 3]) -> Self {
        self.0.__bindgen_anon_1.user_regs.pc = ip;
        self
    }

    /// Whether these are at `place`, but set back to make its system call again.
    pub(crate) fn restarts(&self, [ip, sp, callers]: [u64; 3]) -> bool {
        self.place() == [ip.wrapping_sub(SYSCALL_LEN), sp, callers]
    }

    /// Whether a uprobe can have moved these from `place`. It may change the link register, but no
    /// instruction that the kernel does in the program's stead touches the stack.
    pub(crate) fn may_be_probed_at(&self, [_, sp, callers]: [u64; 3]) -> bool {
        let [_, own_sp, own_callers] = self.place();

        (own_sp, own_callers >> 32) == (sp, callers >> 32)
    }

    /// Nothing tells what `sigreturn` has loaded from what an interrupt has saved.
    pub(crate) fn look_restored(&self) -> bool {
        false
    }

    /// Whether these have entered the kernel for `sigreturn`, which replaces them one by one.
    pub(crate) fn are_in_sigreturn(&self) -> bool {
        self.0.syscallno == SIGRETURN
    }

    /// Whether `execve` has cleared these for a new program.
    pub(crate) fn are_fresh(&self) -> bool {
        let regs = &self.user().regs;

        // No program makes a system call with neither its number nor a return address.
        self.0.syscallno != NO_SYSCALL
            && regs[NUMBER] | regs[LINK] | regs[NUMBER_32] | regs[LINK_32] == 0
    }

    /// Whether these may have entered it for a uprobe, whose handling moves them.
    pub(crate) fn may_be_in_uprobe(&self) -> bool {
        self.0.syscallno == NO_SYSCALL
    }

    /// The innermost frame of `thread`, whose registers these are.
    #[inline(always)]
    pub(crate) fn frame(&self, thread: &Thread<'_>) -> Frame {
        let (user, number) = (self.user(), self.0.syscallno);
        let mut values = [0; REGISTER_COUNT];

        values[..SP_INDEX].copy_from_slice(&user.regs);
        (values[SP_INDEX], values[IP_INDEX]) = (user.sp, user.pc);
        let mut registers = Registers::new(values);
        registers.set(VG, None);

        Frame {
            registers,
            position: match number != NO_SYSCALL && user.regs[NUMBER] as i32 == number {
                true => Position::AfterSyscall,
                false => Position::Exact,
            },
            // SAFETY: The task is alive, and the mask is written only as the module is loaded.
            features: unsafe {
                Features {
                    signature_mask: c::ustack_signature_mask,
                    vector_len: c::ustack_glue_vector_len(thread.as_ptr()),
                }
            },
        }
    }
}

/// What [`load`] takes for a failure. A word that happens to be this is read another way.
pub(crate) const NOT_LOADED: u64 = -0x5b3c_91e7_i64 as u64;

/// The word at `base + offset`, unless `offset` is above `last` or its page is not mapped in.
///
/// # Safety
///
/// The bytes from `base` to `base + last + 8` are the kernel's and can be read, or else are user
/// addresses and page faults are off.
#[inline(always)]
pub(crate) unsafe fn load(base: *const u8, offset: u64, last: u64) -> Option<u64> {
    // SAFETY: By the caller's guarantee.
    let value = unsafe { c::ustack_glue_load(base, offset, last, NOT_LOADED) };

    (value != NOT_LOADED).then_some(value)
}
