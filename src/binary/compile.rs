// SPDX-License-Identifier: GPL-2.0

//! Compiles what a binary's table lacks, and keeps it there. This is the slow side: it may sleep.

use core::ops::Range;

use crate::binary::cache::Cache;
use crate::binary::failures::Job;
use crate::binary::load::{check_obstacle, is_settled, note_failure, OpenFile};
use crate::binary::object::{Binary, WriteGuard};
use crate::binary::quota::Charge;
use crate::binary::table::{Full, Table, PAGE};
use crate::sys::alloc::{self, PAGE_SIZE};
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::module;
use crate::sys::sync::{rcu_read_lock, RcuBox};
use crate::walk::long::LongRule;
use crate::walk::machine::{Position, WordSize};
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::rows::Rows;
use crate::walk::source::FileOffset;
use crate::walk::tables::{Compiler, Guessing, Scratch};
use crate::walk::trace::End;

/// Of a function's rows, those are kept that lie this near the byte that was asked for.
const REACH: u64 = 1 << 18;
/// A table doubles up to this size, and then grows by half.
const SMALL_TABLE: usize = 1 << 20;
/// A walk with fewer reads left, such as one that cannot sleep, compiles only what it needs.
const READS_TO_SPARE: usize = 1 << 15;

/// One binary, and all that it takes to add to its table.
pub struct Compilation<'a, F> {
    /// The cache that counts the table's memory.
    pub cache: &'a Cache,
    /// The binary.
    pub binary: &'a Binary,
    /// Its file.
    pub file: &'a mut F,
    /// Room to work in.
    pub scratch: &'a mut Scratch,
}

/// The offsets that `rows` cover.
fn offsets(rows: &Rows) -> Range<u64> {
    let Range { start, end } = rows.code();

    start.wrapping_add(rows.to_offset)..end.wrapping_add(rows.to_offset)
}

impl<F: OpenFile> Compilation<'_, F> {
    /// The rule for the frame whose address is at `offset`. One that is long is copied to `long`.
    ///
    /// It is right even where it cannot be kept.
    pub fn frame(
        &mut self,
        offset: FileOffset,
        position: Position,
        word: WordSize,
        long: &mut LongRule,
    ) -> Result<PackedRule, End> {
        let (job, reads) = (Job::Compile(offset), self.file.reads_left());

        if self.binary.has_failed.load(Relaxed) {
            check_obstacle(self.cache, self.file, job)?;
        }
        self.compile_frame(offset, position, word, long)
            .inspect_err(|&end| {
                if note_failure(self.cache, self.file, job, reads, end) {
                    self.binary.has_failed.store(true, Relaxed);
                }
            })
    }

    #[inline(always)]
    fn compile_frame(
        &mut self,
        offset: FileOffset,
        position: Position,
        word: WordSize,
        long: &mut LongRule,
    ) -> Result<PackedRule, End> {
        let (binary, at) = (self.binary, offset.0.wrapping_sub(position.lookback()));
        let has_time = self.file.reads_left() >= READS_TO_SPARE;
        let guessing = || match binary.table.get(&rcu_read_lock()) {
            _ if !has_time || binary.slot.load(Relaxed) == Binary::NOT_CACHED => Guessing::Point,
            Some(it) if it.look_up(offset, position, word, None) == PackedRule::FRAMED => {
                Guessing::FinerRows
            }
            Some(it) if it.covers(at) => Guessing::Point,
            _ => Guessing::Rows,
        };
        let compiler = Compiler {
            tables: &self.binary.tables,
            index: if word == self.binary.tables.word() {
                self.binary.index()?
            } else {
                &[]
            },
            source: self.file,
        };
        let compiled = compiler.frame(self.scratch, offset, position, word, guessing)?;
        let rule = compiled.rule;

        if let Some((end, _)) = self.file.failure() {
            return Err(end);
        }
        if rule.kind() == Kind::Long {
            long.copy_from(compiled.long);
        }
        let Some(writer) = Writer::new(self.cache, self.binary, self.file) else {
            return Ok(rule);
        };

        let mut is_crowded = false;
        if let Some(rows) = compiled.rows {
            let Range { start, end } = offsets(rows);
            let near = start.max(at.saturating_sub(REACH))..end.min(at.saturating_add(REACH));

            writer.add(self.file, |table| {
                table.add_rows(rows, &near)?;
                is_crowded = table.is_crowded(at) && !rule.method().is_guess();
                Ok(())
            });
        }
        if compiled.is_point {
            writer.add(self.file, |table| {
                table.add_point(offset, position, word, (rule, compiled.long))
            });
        }
        drop(writer);
        if is_crowded && self.file.reads_left() >= READS_TO_SPARE {
            // The frame has its rule, whatever comes of this.
            let _ = self.page(at);
        }
        Ok(rule)
    }

    /// Compiles all of the page that holds `offset`, in place of what the table has of it.
    ///
    /// Tells whether all of that could be kept.
    #[inline(never)]
    pub fn page(&mut self, offset: u64) -> Result<bool, End> {
        let Some(writer) = Writer::new(self.cache, self.binary, self.file) else {
            return Ok(false);
        };
        let page = offset & !(PAGE - 1)..(offset | (PAGE - 1)).saturating_add(1);
        let mut kept = writer.add(self.file, |table| {
            table.forget_page(offset);
            Ok(())
        });

        for segment in self.binary.tables.code() {
            let mut left = page.start.max(segment.start.0)..page.end.min(segment.end.0);

            // Rows cover the byte that they were compiled for, so each round gets further.
            while kept && !left.is_empty() {
                let mut compiler = Compiler {
                    tables: &self.binary.tables,
                    index: self.binary.index()?,
                    source: self.file,
                };
                let Some(rows) = compiler.rows_or_guesses(self.scratch, FileOffset(left.start))?
                else {
                    break;
                };
                let code = left.start..offsets(rows).end.min(left.end);

                kept = self.file.is_unchanged()
                    && writer.add(self.file, |table| table.add_rows(rows, &code));
                left.start = code.end;
            }
        }
        Ok(kept)
    }

    /// Gives back the room that the table has to spare, once no more is expected to be added.
    pub fn shrink_to_fit(&mut self) {
        let Some(writer) = Writer::new(self.cache, self.binary, self.file) else {
            return;
        };
        let needed = self.binary.used_bytes().next_multiple_of(PAGE_SIZE);

        if (1..self.binary.table_bytes.load(Relaxed)).contains(&needed) {
            writer.replace(needed, true, self.file.may_sleep());
        }
    }
}

/// The one walk that is adding to a binary's table.
struct Writer<'a> {
    cache: &'a Cache,
    binary: &'a Binary,
    is_speculative: bool,
    user: Option<u32>,
    _guard: WriteGuard<'a>,
}

impl<'a> Writer<'a> {
    /// Fails if what was read of `file` must not be kept, or another walk is adding.
    #[inline]
    fn new(cache: &'a Cache, binary: &'a Binary, file: &impl OpenFile) -> Option<Self> {
        if binary.slot.load(Relaxed) == Binary::NOT_CACHED || !is_settled(file) {
            return None;
        }
        binary.try_write().map(|_guard| Self {
            cache,
            binary,
            is_speculative: file.is_speculative(),
            user: file.user(),
            _guard,
        })
    }

    /// Runs `add` on the table, and again on a larger one for as long as that is what it takes.
    #[inline(always)]
    fn add(
        &self,
        file: &mut impl OpenFile,
        mut add: impl FnMut(&Table) -> Result<(), Full>,
    ) -> bool {
        let mut has_restarted = false;

        // The table grows to its limit, and then starts again at most once.
        while (self.binary.table.get(&rcu_read_lock())).is_none_or(|table| add(table).is_err()) {
            if has_restarted || !self.make_room(file.may_sleep(), &mut has_restarted) {
                return false;
            }
        }
        true
    }

    /// Puts a larger table in the place of the one that is full.
    ///
    /// One that cannot grow starts again empty. The functions in use are then compiled once more,
    /// so a cache that is too small costs no more than one that is empty.
    #[cold]
    #[inline(never)]
    fn make_room(&self, may_sleep: bool, has_restarted: &mut bool) -> bool {
        // Some room stays for the libraries beside a large program.
        let most = (module::cache_limit() / 8)
            .wrapping_mul(7)
            .saturating_sub(self.binary.own_bytes());
        let most = most & !(PAGE_SIZE - 1);
        let old = (self.binary.table.get(&rcu_read_lock()))
            .map(|table| (table.bytes(), table.can_grow()));
        let least = Table::min_bytes(&self.binary.code()).next_power_of_two();
        let larger = |bytes: usize| match bytes {
            ..SMALL_TABLE => bytes.wrapping_mul(2),
            _ => bytes.saturating_add(bytes / 2).next_multiple_of(PAGE_SIZE),
        };

        match old {
            None => least <= most && self.replace(least, false, may_sleep),
            Some((bytes, true)) if bytes < most => {
                self.replace(larger(bytes).min(most), true, may_sleep)
            }
            Some(_) if self.is_speculative => false,
            Some((bytes, can_grow)) => {
                // Compiling all of it again would only crowd out the rules in use.
                self.binary.compiled_to.store(u64::MAX, Relaxed);
                *has_restarted = true;
                self.replace(if can_grow { bytes } else { least }, false, may_sleep)
            }
        }
    }

    /// Puts a table of `bytes` in the place of the present one, whose rules it takes over if `keep`.
    fn replace(&self, bytes: usize, keep: bool, may_sleep: bool) -> bool {
        let Ok(charge) = Charge::new(&self.cache.quota, self.user, bytes) else {
            return false;
        };
        let Ok(mut new) = Table::new(
            &self.binary.code(),
            self.binary.tables.word(),
            bytes,
            may_sleep,
        ) else {
            return false;
        };

        new.charge = Some(charge);
        if let Some(old) = self.binary.table.get(&rcu_read_lock()).filter(|_| keep) {
            new.copy_from(old);
        }
        RcuBox::new(new, alloc::gfp(may_sleep)).is_ok_and(|new| {
            self.cache
                .set_table(self.binary, new, bytes, self.is_speculative)
        })
    }
}
