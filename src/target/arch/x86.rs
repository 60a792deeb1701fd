// SPDX-License-Identifier: GPL-2.0

//! x86-64: the code that uprobes put into a process.

use crate::sys::mm::{Kind, Placement};
use crate::target::process::LiveProcess;
use crate::target::rules::Rules;
use crate::target::uprobes::Place;
use crate::walk::machine::{Address, Memory, WordSize};
use crate::walk::source::{FileOffset, Source};
use crate::walk::trace::End;

/// The size of the first slot in the uprobes page, which holds the uretprobe trampoline.
pub(crate) const URETPROBE_LEN: u64 = 128;

/// How many words the uretprobe trampoline has pushed at `offset`.
///
/// It pushes three registers, makes a system call, pops two and returns through the third's place.
/// For 32-bit processes it is a breakpoint.
fn uretprobe_pushes(offset: u64, word: WordSize) -> i64 {
    match offset {
        _ if word == WordSize::Four => 0,
        0 => 0,
        1 | 16.. => 1,
        2 | 15 => 2,
        _ => 3,
    }
}

/// How many words the trampoline of optimised uprobes has pushed at `offset`.
///
/// It pushes three registers, makes a system call, pops them and returns.
fn trampoline_pushes(offset: u64) -> i64 {
    match offset {
        0 | 17.. => 0,
        1..=2 | 16 => 1,
        3 | 14..=15 => 2,
        _ => 3,
    }
}

/// What an optimised uprobe does before it enters the trampoline.
struct Detour {
    /// The length of its code, which ends with the call.
    len: i64,
    /// How far that code lowers the stack pointer, beside the call.
    skipped: i64,
}

impl Detour {
    /// The length of the call, and of the step over the red zone that may come before it.
    const STEP: i64 = 5;
    const OVER_RED_ZONE: Self = Self {
        len: 2 * Self::STEP,
        skipped: 128,
    };

    /// The detour that `code` ends with, unless the probe has gone. Older kernels only call.
    fn ending(code: [u8; 10]) -> Option<Self> {
        match code {
            // The first byte is a breakpoint while the rest is being changed.
            [0x48 | 0xcc, 0x8d, 0x64, 0x24, 0x80, 0xe8, ..] => Some(Self::OVER_RED_ZONE),
            [.., 0xe8, _, _, _, _] => Some(Self {
                len: Self::STEP,
                skipped: 0,
            }),
            _ => None,
        }
    }

    /// If `code` steps over the red zone and calls, the distance from its end to the target.
    fn target(code: [u8; 10]) -> Option<i64> {
        match code {
            [0x48, 0x8d, 0x64, 0x24, 0x80, 0xe8, to @ ..] => Some(i32::from_le_bytes(to).into()),
            _ => None,
        }
    }
}

impl<R: Rules<ATOMIC>, const ATOMIC: bool> LiveProcess<'_, R, ATOMIC> {
    /// The ten bytes of the process's code from `address` on, which hold any detour.
    fn detour_at(&mut self, address: Address) -> Result<[u8; 10], End> {
        let (placement, mut code) = (
            self.mapping(address)?.ok_or(End::NoRule)?.placement,
            [0; 10],
        );
        let offset = FileOffset(address.0.wrapping_sub(placement.start));

        (self.known.memory.code(&placement, &mut self.known.budget)).read(offset, &mut code)?;
        Ok(code)
    }

    /// From the code of an optimised uprobe, if `ip` is in that, to the probed instruction.
    pub(in crate::target) fn leave_optimised(
        &mut self,
        mapping: &Placement,
        ip: Address,
        sp: Address,
    ) -> Result<Option<Place>, End> {
        let offset = ip.0.wrapping_sub(mapping.start);

        match mapping.kind {
            Kind::UprobeTrampoline => self.leave_trampoline(offset, sp).map(Some),
            Kind::File => Ok(self.leave_detour(ip, sp)),
            Kind::UprobeSlots | Kind::Generated => Ok(None),
        }
    }

    /// From the uretprobe trampoline, or a return address that points to it, to the real one.
    pub(in crate::target) fn leave_uretprobe(
        &mut self,
        offset: u64,
        sp: Address,
    ) -> Result<Place, End> {
        let word = self.known.word as i64;
        let pushed = uretprobe_pushes(offset, self.known.word);
        let sp = sp.offset(pushed.wrapping_mul(word));
        let slot = sp.offset(word.wrapping_neg());

        match self.start.thread.hijacked_return(slot) {
            Some(ip) => Ok((ip, sp)),
            // The system call is over, and has put the address back.
            None if pushed != 0 => Ok((Address(self.read(slot, self.known.word)?), sp)),
            None => Err(End::NoRule),
        }
    }

    /// From the trampoline of optimised uprobes to the probed instruction.
    fn leave_trampoline(&mut self, offset: u64, sp: Address) -> Result<Place, End> {
        let slot = sp.offset(trampoline_pushes(offset).wrapping_mul(8));
        let after = Address(self.read(slot, WordSize::Eight)?);
        // The trampoline itself is mapped as a device's memory, which no walk reads.
        let code = self.detour_at(after.offset(-Detour::OVER_RED_ZONE.len))?;
        let Detour { len, skipped } = Detour::ending(code).ok_or(End::NoRule)?;

        Ok((
            after.offset(len.wrapping_neg()),
            slot.offset(8).offset(skipped),
        ))
    }

    /// From between the two instructions of an optimised uprobe to the first.
    fn leave_detour(&mut self, ip: Address, sp: Address) -> Option<Place> {
        // Every uprobe's stack comes here, and a look in place is far cheaper than a read.
        let placement = self.mapping(ip).ok()??.placement;
        let around = self.known.memory.code_around(&placement, ip);
        if around.is_some_and(|it| !it.from(0).starts_with(&[0xe8])) {
            return None;
        }
        let probed = ip.offset(-Detour::STEP);
        let code = self.detour_at(probed).ok()?;
        let target = ip.offset(Detour::STEP).offset(Detour::target(code)?);

        (self.mapping(target).ok()??.placement.kind == Kind::UprobeTrampoline)
            .then_some((probed, sp.offset(Detour::OVER_RED_ZONE.skipped)))
    }
}
