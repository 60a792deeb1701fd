// SPDX-License-Identifier: GPL-2.0

//! Puts a frame back where it would be without uprobes and uretprobes.

use crate::sys::mm::Kind;
use crate::target::arch;
use crate::target::process::LiveProcess;
use crate::target::rules::Rules;
use crate::walk::arch::{IP, SP};
use crate::walk::machine::{Address, Frame, Position};
use crate::walk::trace::End;

/// An instruction pointer and a stack pointer.
pub(super) type Place = (Address, Address);

impl<R: Rules<ATOMIC>, const ATOMIC: bool> LiveProcess<'_, R, ATOMIC> {
    #[inline(never)]
    pub(super) fn undo_uprobes(&mut self, frame: &mut Frame) -> Result<(), End> {
        let (Some(ip), Some(sp)) = (frame.registers.get(IP), frame.registers.get(SP)) else {
            return Ok(());
        };
        let (ip, sp) = (Address(ip), Address(sp));
        // A failure comes up again when the rule is looked for, after the frame has been kept.
        let Ok(Some(mapping)) = self.mapping(ip).map(|it| it.map(|it| it.placement)) else {
            return Ok(());
        };
        let offset = ip.0.wrapping_sub(mapping.start);
        let returns = frame.position == Position::AfterCall;

        let place = match mapping.kind {
            Kind::UprobeSlots if offset < arch::URETPROBE_LEN => {
                Some(self.leave_uretprobe(offset, sp)?)
            }
            Kind::UprobeSlots => self.start.thread.stepped_address(ip).map(|ip| (ip, sp)),
            _ if returns => None,
            _ => self.leave_optimised(&mapping, ip, sp)?,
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
}
