// SPDX-License-Identifier: GPL-2.0

//! Puts a frame back where it would be without uprobes and uretprobes.

use crate::sys::arch::{self, Detour};
use crate::target::area::Kind;
use crate::target::process::LiveProcess;
use crate::walk::arch::{IP, SP};
use crate::walk::machine::{Address, Memory, Position, WordSize};
use crate::walk::trace::End;
use crate::walk::walker::Frame;

/// An instruction pointer and a stack pointer.
type Place = (Address, Address);

impl LiveProcess<'_> {
    #[cold]
    #[inline(never)]
    pub(crate) fn undo_uprobes(&mut self, frame: &mut Frame) -> Result<(), End> {
        let (Some(ip), Some(sp)) = (frame.registers.get(IP), frame.registers.get(SP)) else {
            return Ok(());
        };
        let (ip, sp) = (Address(ip), Address(sp));
        // A failure comes up again when the rule is looked for, after the frame has been kept.
        let Ok(Some(mapping)) = self.mapping(ip) else {
            return Ok(());
        };
        let offset = ip.0.wrapping_sub(mapping.start().0);
        let returns = frame.position == Position::AfterCall;

        let place = match mapping.kind {
            Kind::UprobeSlots if offset < arch::URETPROBE_LEN => {
                Some(self.leave_uretprobe(offset, sp)?)
            }
            Kind::UprobeSlots => self.thread.stepped_address(ip).map(|ip| (ip, sp)),
            _ if returns => None,
            Kind::UprobeTrampoline => Some(self.leave_trampoline(mapping.start(), offset, sp)?),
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
        let word = self.word as i64;
        let pushed = arch::uretprobe_pushes(offset, self.word);
        let sp = sp.offset(pushed.wrapping_mul(word));
        let slot = sp.offset(word.wrapping_neg());

        match self.thread.hijacked_return(slot) {
            Some(ip) => Ok((ip, sp)),
            // The system call is over, and has put the address back.
            None if pushed != 0 => Ok((Address(self.read(slot, self.word)?), sp)),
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
            .elsewhere()
            .read(probed, &mut code, &mut self.budget)
            .ok()?;
        let target = ip.offset(Detour::STEP).offset(Detour::target(code)?);

        (self.mapping(target).ok()??.kind == Kind::UprobeTrampoline)
            .then_some((probed, sp.offset(Detour::OVER_RED_ZONE.skipped)))
    }
}
