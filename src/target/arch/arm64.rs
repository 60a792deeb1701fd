// SPDX-License-Identifier: GPL-2.0

//! arm64: the code that uprobes put into a process.

use crate::sys::mm::Placement;
use crate::target::process::LiveProcess;
use crate::target::rules::Rules;
use crate::target::uprobes::Place;
use crate::walk::machine::Address;
use crate::walk::trace::End;

/// The size of the first slot in the uprobes page. It holds the uretprobe trampoline, a breakpoint.
pub(crate) const URETPROBE_LEN: u64 = 4;

impl<R: Rules<ATOMIC>, const ATOMIC: bool> LiveProcess<'_, R, ATOMIC> {
    /// From the uretprobe trampoline, or a return address that points to it, to the real one.
    pub(in crate::target) fn leave_uretprobe(&mut self, _: u64, sp: Address) -> Result<Place, End> {
        Ok((
            self.start.thread.hijacked_return(sp).ok_or(End::NoRule)?,
            sp,
        ))
    }

    /// No uprobe is optimised here.
    pub(in crate::target) fn leave_optimised(
        &mut self,
        _: &Placement,
        _: Address,
        _: Address,
    ) -> Result<Option<Place>, End> {
        Ok(None)
    }
}
