// SPDX-License-Identifier: GPL-2.0

//! x86-64: the saved user registers, and loads from user memory.

use kernel::bindings;

use crate::sys::task::Thread;
use crate::walk::arch::{Features, REGISTER_COUNT, SYSCALL_LEN};
use crate::walk::machine::{Address, Frame, Position, Registers, WordSize};

/// The code segment of 32-bit processes.
const USER32_CS: u16 = 0x23;
/// In `orig_ax`: there is no system call to restart.
const NO_SYSCALL: usize = usize::MAX;
/// The numbers of system calls that replace registers.
const SIGRETURN: usize = 15;
const SIGRETURN_32: [usize; 2] = [119, 173];
const UPROBE_CALLS: [usize; 2] = [335, 336];

/// The registers with which a task entered the kernel.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct UserRegisters(bindings::pt_regs);

impl UserRegisters {
    fn code_segment(&self) -> u16 {
        // SAFETY: Every member of the union is plain bits.
        unsafe { self.0.__bindgen_anon_1.cs }
    }

    /// Whether the task has ever been in user space.
    pub(crate) fn are_user(&self) -> bool {
        self.code_segment() & 3 != 0
    }

    pub(crate) fn word_size(&self) -> WordSize {
        match self.code_segment() {
            USER32_CS => WordSize::Four,
            _ => WordSize::Eight,
        }
    }

    pub(crate) fn ip(&self) -> Address {
        Address(self.0.ip as u64)
    }

    pub(crate) fn sp(&self) -> Address {
        Address(self.0.sp as u64)
    }

    /// The instruction, stack and frame pointers.
    pub(crate) fn place(&self) -> [u64; 3] {
        [self.0.ip, self.0.sp, self.0.bp].map(|value| value as u64)
    }

    /// These registers, at another place.
    pub(crate) fn moved_to(mut self, place: [u64; 3]) -> Self {
        [self.0.ip, self.0.sp, self.0.bp] = place.map(|value| value as usize);
        self
    }

    /// Whether these are at `place`, but set back to make its system call again.
    pub(crate) fn restarts(&self, [ip, sp, fp]: [u64; 3]) -> bool {
        self.place() == [ip.wrapping_sub(SYSCALL_LEN), sp, fp]
    }

    /// Whether a uprobe can have moved these from a place. It does calls and pushes itself.
    pub(crate) fn may_be_probed_at(&self, _: [u64; 3]) -> bool {
        true
    }

    /// Whether `sigreturn` may have loaded these. After a system call, it is likely.
    pub(crate) fn look_restored(&self) -> bool {
        self.0.orig_ax == NO_SYSCALL && self.0.ax.wrapping_neg() != bindings::ENOSYS as usize
    }

    /// Whether these have entered the kernel for `sigreturn`, which replaces them one by one.
    pub(crate) fn are_in_sigreturn(&self) -> bool {
        match self.word_size() {
            WordSize::Eight => self.0.orig_ax == SIGRETURN,
            WordSize::Four => SIGRETURN_32.contains(&self.0.orig_ax),
        }
    }

    /// Whether these may have entered it for a uprobe, whose handling moves them.
    pub(crate) fn may_be_in_uprobe(&self) -> bool {
        self.0.orig_ax == NO_SYSCALL || UPROBE_CALLS.contains(&self.0.orig_ax)
    }

    /// The innermost frame of a thread that has these registers.
    #[inline(always)]
    pub(crate) fn frame(&self, _: &Thread<'_>) -> Frame {
        let r = &self.0;

        // The `syscall` instruction leaves its return address in `rcx`.
        let (mask, after_syscall) = match self.word_size() {
            WordSize::Four => (u64::from(u32::MAX), false),
            WordSize::Eight => (u64::MAX, r.orig_ax != NO_SYSCALL && r.cx == r.ip),
        };

        Frame {
            registers: Registers::new(self.values(mask)),
            position: if after_syscall {
                Position::AfterSyscall
            } else {
                Position::Exact
            },
            features: Features {},
        }
    }

    /// The registers, in DWARF's order, cut to `mask`.
    #[inline(always)]
    fn values(&self, mask: u64) -> [u64; REGISTER_COUNT] {
        let r = &self.0;

        [
            r.ax, r.dx, r.cx, r.bx, r.si, r.di, r.bp, r.sp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13,
            r.r14, r.r15, r.ip,
        ]
        .map(|value| value as u64 & mask)
    }
}

/// What [`load`] takes for a failure. A word that happens to be this is read another way.
pub(crate) const NOT_LOADED: u64 = -0x5b3c_91e7_i64 as u64;

/// The word at `base + offset`, unless `offset` is above `last`, its page is not mapped in, or
/// reading it raises a machine check.
///
/// The offset is clamped too, so that no other memory is read in speculation.
///
/// # Safety
///
/// The bytes from `base` to `base + last + 8` are the kernel's and can be read, or else are user
/// addresses and page faults are off.
#[inline(always)]
pub(crate) unsafe fn load(base: *const u8, offset: u64, last: u64) -> Option<u64> {
    let mut value = NOT_LOADED;

    // SAFETY: By the caller's guarantee. A fault skips the load, and leaves `value` as it was.
    unsafe {
        core::arch::asm!(
            "cmpq {last}, {offset}",
            "cmovaq {last}, {offset}",
            "ja 4f",
            include!(env!("USTACK_LOAD")),
            "4:",
            base = in(reg) base,
            last = in(reg) last,
            offset = inout(reg) offset => _,
            value = inout(reg) value,
            options(att_syntax, nostack, readonly),
        );
    }
    (value != NOT_LOADED).then_some(value)
}
