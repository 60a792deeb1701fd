// SPDX-License-Identifier: GPL-2.0

//! Puts a frame back where it would be without uprobes and uretprobes.

use crate::sys::mm::Kind;
use crate::sys::task::Thread;
use crate::target::arch::{self, Detour};
use crate::target::code::Code;
use crate::target::stack::StackMemory;
use crate::walk::arch::{IP, SP};
use crate::walk::machine::{Address, Position, WordSize};
use crate::walk::trace::End;
use crate::walk::walker::Frame;

/// An instruction pointer and a stack pointer.
type Place = (Address, Address);

/// A thread that uprobes may have changed.
pub(super) struct Uprobes<'a, 'b> {
    pub(super) thread: Thread<'b>,
    pub(super) memory: &'a mut StackMemory<'b>,
    pub(super) code: &'a mut Code<'b>,
}

impl Uprobes<'_, '_> {
    fn read(&mut self, address: Address, size: WordSize) -> Result<u64, End> {
        self.memory.word(address, size, &mut self.code.budget)
    }

    #[cold]
    #[inline(never)]
    pub(super) fn undo(&mut self, frame: &mut Frame) -> Result<(), End> {
        let (Some(ip), Some(sp)) = (frame.registers.get(IP), frame.registers.get(SP)) else {
            return Ok(());
        };
        let (ip, sp) = (Address(ip), Address(sp));
        // A failure comes up again when the rule is looked for, after the frame has been kept.
        let Ok(Some(mapping)) = self.code.mapping(ip).map(|it| it.map(|it| it.placement)) else {
            return Ok(());
        };
        let offset = ip.0.wrapping_sub(mapping.start);
        let returns = frame.position == Position::AfterCall;

        let place = match mapping.kind {
            Kind::UprobeSlots if offset < arch::URETPROBE_LEN => {
                Some(self.leave_uretprobe(offset, sp)?)
            }
            Kind::UprobeSlots => self.thread.stepped_address(ip).map(|ip| (ip, sp)),
            _ if returns => None,
            Kind::UprobeTrampoline => {
                Some(self.leave_trampoline(Address(mapping.start), offset, sp)?)
            }
            Kind::File => self.leave_detour(ip, sp),
            Kind::Generated => None,
        };

        if let Some((ip, sp)) = place {
            frame.registers.set(IP, Some(ip.0));
            frame.registers.set(SP, Some(sp.0));
            if !returns {
                frame.position = Position::Exact;
            }
        }
        Ok(())
    }

    /// From the uretprobe trampoline, or a return address that points to it, to the real one.
    fn leave_uretprobe(&mut self, offset: u64, sp: Address) -> Result<Place, End> {
        let word = self.code.word as i64;
        let pushed = arch::uretprobe_pushes(offset, self.code.word);
        let sp = sp.offset(pushed.wrapping_mul(word));
        let slot = sp.offset(word.wrapping_neg());

        match self.thread.hijacked_return(slot) {
            Some(ip) => Ok((ip, sp)),
            // The system call is over, and has put the address back.
            None if pushed != 0 => Ok((Address(self.read(slot, self.code.word)?), sp)),
            None => Err(End::NoRule),
        }
    }

    /// From the trampoline of optimised uprobes to the probed instruction.
    fn leave_trampoline(&mut self, start: Address, offset: u64, sp: Address) -> Result<Place, End> {
        let slot = sp.offset(arch::trampoline_pushes(offset).wrapping_mul(8));
        let after = Address(self.read(slot, WordSize::Eight)?);
        let opcode = self.read(start.offset(arch::TRAMPOLINE_RETURN), WordSize::Four)?;
        let Detour { len, skipped } = Detour::ending_in(opcode as u8);

        Ok((
            after.offset(len.wrapping_neg()),
            slot.offset(8).offset(skipped),
        ))
    }

    /// From between the two instructions of an optimised uprobe to the first.
    fn leave_detour(&mut self, ip: Address, sp: Address) -> Option<Place> {
        let probed = ip.offset(-Detour::STEP);
        let mut code = [0; 10];

        self.memory
            .pages
            .read(probed, &mut code, &mut self.code.budget)
            .ok()?;
        let target = ip.offset(Detour::STEP).offset(Detour::target(code)?);

        (self.code.mapping(target).ok()??.placement.kind == Kind::UprobeTrampoline)
            .then_some((probed, sp.offset(Detour::OVER_RED_ZONE.skipped)))
    }
}
