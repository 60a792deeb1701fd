// SPDX-License-Identifier: GPL-2.0 OR MIT

//! From what a table keeps to a rule, or to the caller's registers. Reads no file.

use crate::walk::long::LongRule;
use crate::walk::machine::{Memory, Registers};
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::rule::{Action, Rule};
use crate::walk::source::FileOffset;
#[cfg(CONFIG_USTACK_EH_FRAME)]
use crate::walk::tables::eh_frame;
use crate::walk::trace::End;

/// Room for the long rule of the frame that is being left, and for running it.
pub struct Evaluator {
    /// Whoever looks up a rule that is long copies it here.
    pub long: LongRule,
    /// Where in its file the address of that rule's frame is.
    pub offset: FileOffset,
    #[cfg(CONFIG_USTACK_EH_FRAME)]
    eh_frame: eh_frame::Evaluator,
}

impl Evaluator {
    /// Makes room for one frame at a time.
    pub const fn new() -> Self {
        Self {
            long: LongRule::new(),
            offset: FileOffset(0),
            #[cfg(CONFIG_USTACK_EH_FRAME)]
            eh_frame: eh_frame::Evaluator::new(),
        }
    }

    /// Lets expressions run for so many more operations in all. Past that they are [`End::Budget`].
    #[cfg_attr(not(CONFIG_USTACK_EH_FRAME), expect(unused_variables))]
    pub fn limit_steps(&mut self, steps: usize) {
        #[cfg(CONFIG_USTACK_EH_FRAME)]
        self.eh_frame.limit_steps(steps);
    }

    /// Whether `packed`, which has just been looked up, is made of DWARF expressions.
    pub fn has_expressions(&self, packed: PackedRule) -> bool {
        packed.kind() == Kind::Long && self.long.bytes().first() == Some(&(Action::Evaluate as u8))
    }

    /// What `packed` stands for.
    pub fn rule(&mut self, packed: PackedRule) -> Result<Rule, End> {
        match (packed.kind(), self.has_expressions(packed)) {
            // The row of a PLT comes to one rule or another, by the address.
            #[cfg(CONFIG_USTACK_EH_FRAME)]
            (_, true) => self.eh_frame.rule(&self.long, self.offset),
            (Kind::Long, false) => Ok(self.long.get()),
            _ => packed.unpack().ok_or(End::BadTable),
        }
    }

    /// Leaves the frame at `ip`, for which [`Evaluator::rule`] has just given [`Action::Evaluate`].
    ///
    /// Tells whether the caller was interrupted. A register that is needed and unknown is [`End::NoRule`].
    #[cfg_attr(not(CONFIG_USTACK_EH_FRAME), expect(unused_variables))]
    pub fn evaluate(
        &mut self,
        ip: u64,
        registers: &mut Registers,
        memory: &mut dyn Memory,
    ) -> Result<bool, End> {
        #[cfg(CONFIG_USTACK_EH_FRAME)]
        return (self.eh_frame).evaluate(&self.long, (ip, self.offset), registers, memory);
        #[cfg(not(CONFIG_USTACK_EH_FRAME))]
        Err(End::BadTable)
    }
}

impl Default for Evaluator {
    fn default() -> Self {
        Self::new()
    }
}
