// SPDX-License-Identifier: GPL-2.0

//! Remembers which files keep no frame pointers, for longer than their tables last.
//!
//! In such code the frame pointer's register still points to the frame of some outer function, or
//! holds data. An atomic walk that followed it for want of a table would skip callers.

use crate::binary::object::Binary;
use crate::binary::table::{Table, PAGE};
use crate::sys::atomic::{AtomicU32, Ordering::Relaxed};
use crate::sys::sync::rcu_read_lock;
use crate::walk::trace::Method;

/// A file is judged by at most so many pages, spread evenly over its code.
const SAMPLED_PAGES: u64 = 16;

const SETS: usize = 1024;
const WAYS: usize = 4;

impl Binary {
    /// Decides from the rows compiled so far whether most of the code keeps no frame pointer.
    pub(super) fn judge_frame_pointers(&self) {
        let rcu = rcu_read_lock();
        let Some(table) = self.table.get(&rcu) else {
            return;
        };
        let code = self.code();
        let end = code.end.min(self.compiled_to.load(Relaxed));
        let step = (end.saturating_sub(code.start) / SAMPLED_PAGES).max(PAGE);
        let pages = (code.start & !(PAGE - 1)..end).step_by(step as usize);
        let balance = pages.fold(0i64, |sum, page| sum.wrapping_add(balance(table, page)));

        self.omits_frame_pointers.store(balance < 0, Relaxed);
    }
}

/// The bytes of code in a page that have a frame pointer, less those that have none.
fn balance(table: &Table, page: u64) -> i64 {
    let mut balance = 0i64;

    table.for_each_row(page, |rule, len| {
        // Guesses are no evidence, and Go's `.debug_frame` hides the frame pointer that it keeps.
        let keeps = (rule.keeps_frame_pointer())
            .filter(|_| matches!(rule.method(), Method::SFrame | Method::EhFrame));

        balance = match keeps {
            Some(true) => balance.wrapping_add(len.into()),
            Some(false) => balance.wrapping_sub(len.into()),
            None => balance,
        };
    });
    balance
}

/// A set of files, of a fixed size. A new file may take the place of an old one.
///
/// A file is named by a number that stays the same when its change time moves. Any context may read
/// the set.
pub struct FramelessFiles([[AtomicU32; WAYS]; SETS]);

/// The files that are known to keep no frame pointers.
pub static FRAMELESS: FramelessFiles =
    FramelessFiles([const { [const { AtomicU32::new(0) }; WAYS] }; SETS]);

impl FramelessFiles {
    /// The entries that `file` can be in, and its tag, which is not zero.
    fn place(&self, file: u64) -> (&[AtomicU32], u32) {
        let hash = file.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let set = self.0.get((hash >> 52) as usize % SETS);

        (set.map_or(&[], |set| set), (hash >> 20) as u32 | 1)
    }

    /// Whether `file` is in the set.
    pub fn contains(&self, file: u64) -> bool {
        let (set, tag) = self.place(file);

        set.iter().any(|entry| entry.load(Relaxed) == tag)
    }

    /// Adds `file`, if `binary` has shown that it keeps no frame pointers.
    pub fn learn(&self, file: u64, binary: &Binary) {
        let (set, mut tag) = self.place(file);

        if binary.omits_frame_pointers.load(Relaxed) && !self.contains(file) {
            // Each entry moves down by one, and the oldest drops out.
            set.iter().for_each(|entry| tag = entry.swap(tag, Relaxed));
        }
    }
}
