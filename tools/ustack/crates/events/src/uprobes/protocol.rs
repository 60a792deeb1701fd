// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the tool and its guard process tell each other.
//!
//! The guard's standard input is a socket. A request is one packet of 64-bit words: a [`Verb`],
//! the number of a file, and the verb's arguments. The answer is an `i32`, which is a negative
//! errno if the request failed. On its standard output, the guard writes the number of each file
//! that someone is about to write to.

/// The guard's `argv[0]`. It does not have "ustack" in it, so that `pkill ustack` spares it.
pub const GUARD_NAME: &str = "uprobe-guard";
/// The most arguments that a request has.
pub const MAX_ARGUMENTS: usize = 4096;

#[derive(Clone, Copy)]
pub enum Verb {
    /// `[the handler's ID, that of count_users, event mark, children inherit]`, once and first.
    SetUp,
    /// `[the tool's descriptor]`: opens the file, and asks to be told before anyone writes to it.
    Lease,
    /// `[offset...]`: puts the program on uprobes, which no process has yet.
    Define,
    /// `[slot, thread...]`: opens events for threads, and answers how many refused.
    Follow,
    /// `[]`: writes the breakpoints into the processes of those threads.
    Plant,
    /// `[]`: writes them into all processes.
    PlantEverywhere,
    /// `[slot]`: closes the events in a slot, and with them those that were inherited.
    Close,
    /// `[]`: undoes all of the above.
    Remove,
    /// `[count]`: how many processes are followed now.
    Count,
}

impl Verb {
    pub fn from_word(word: u64) -> Option<Self> {
        use Verb::*;
        let all = [
            SetUp,
            Lease,
            Define,
            Follow,
            Plant,
            PlantEverywhere,
            Close,
            Remove,
            Count,
        ];

        all.into_iter().find(|&verb| verb as u64 == word)
    }
}
