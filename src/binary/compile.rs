// SPDX-License-Identifier: GPL-2.0

//! Compiles what a binary's table lacks, and keeps it there. This is the slow side: it may sleep.

use core::ops::Range;

use crate::binary::cache::Cache;
use crate::binary::failures::Job;
use crate::binary::load::{check_obstacle, is_settled, note_failure, OpenFile};
use crate::binary::object::{Binary, WriteGuard};
use crate::binary::part::{Full, Part};
use crate::binary::quota::Charge;
use crate::binary::table::{Table, PAGE};
use crate::sys::alloc::{self, Arc, PAGE_SIZE};
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::module;
use crate::sys::sync::{rcu_read_lock, RcuBox};
use crate::walk::long::LongRule;
use crate::walk::machine::{Position, WordSize};
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::rows::Rows;
use crate::walk::source::FileOffset;
use crate::walk::tables::{Compiled, Compiler, Guessing, Scratch};
use crate::walk::trace::End;

/// A walk keeps a function's rows up to this far from the frame's address.
const REACH: u64 = 1 << 18;
/// A part grows fourfold up to this size, and then doubles.
const TINY_PART: usize = 32 << 10;
/// From this size on it grows by half. A walk has no time to copy a larger one.
const LARGE_PART: usize = 256 << 10;
/// For how many functions and gaps a walk compiles a crowded page at most.
const MAX_CROWDED: usize = 256;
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
    /// Buffers for the compiler.
    pub scratch: &'a mut Scratch,
}

/// The offsets that `rows` cover.
fn offsets(rows: &Rows) -> Range<u64> {
    let Range { start, end } = rows.code();

    start.wrapping_add(rows.to_offset)..end.wrapping_add(rows.to_offset)
}

/// How much to guess for a frame that the file's own tables do not cover.
#[inline(never)]
fn guessing(
    binary: &Binary,
    (has_time, is_worker): (bool, bool),
    (offset, at): (FileOffset, Position),
    word: WordSize,
) -> Guessing {
    match binary.table.get(&rcu_read_lock()) {
        _ if !has_time || binary.slot.load(Relaxed) == Binary::NOT_CACHED => Guessing::Point,
        // Only rows tell where a runtime starts, and serve atomic walks that stop somewhere new.
        Some(it) if it.look_up(offset, at, word, None) == PackedRule::FRAMED => {
            match is_worker || at == Position::AfterCall {
                true => Guessing::FinerRows,
                false => Guessing::FinerPoint,
            }
        }
        Some(it) if it.covers(offset.0.wrapping_sub(at.lookback())) => Guessing::Point,
        // There a sweep costs as much as thirty points, since it analyses each block by itself.
        _ if cfg!(CONFIG_ARM64) && !is_worker => Guessing::Point,
        _ => Guessing::Rows,
    }
}

impl<F: OpenFile> Compilation<'_, F> {
    /// Compiles the rule for the frame whose address is at `offset`. A long rule is copied to `long`.
    ///
    /// The rule is returned even if the table has no room for it. So is the frame's page, if that is
    /// now worth a [`Compilation::crowded_page`].
    #[inline(always)]
    pub fn frame(
        &mut self,
        offset: FileOffset,
        position: Position,
        word: WordSize,
        long: &mut LongRule,
    ) -> Result<(PackedRule, Option<u64>), End> {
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

    /// Compiles all of a page in which lookups have become slow, as far as that goes.
    pub fn crowded_page(&mut self, page: u64) -> Result<(), End> {
        for segment in self.binary.tables.code() {
            let code = page.max(segment.start.0)..page.saturating_add(PAGE).min(segment.end.0);

            self.stretch::<false>(code.clone(), code.end)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn compile_frame(
        &mut self,
        offset: FileOffset,
        position: Position,
        word: WordSize,
        long: &mut LongRule,
    ) -> Result<(PackedRule, Option<u64>), End> {
        let binary = self.binary;
        let has_time = self.file.reads_left() >= READS_TO_SPARE;
        let is_worker = self.file.user().is_some();
        let guessing = move || guessing(binary, (has_time, is_worker), (offset, position), word);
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
        let writer = Writer::new(self.cache, self.binary, self.file);
        let keep = |it: Writer<'_>| it.keep(self.file, &compiled, (offset, position), word);

        Ok((rule, writer.and_then(keep)))
    }

    /// Compiles the functions in `code`, which lies in one page, in order. That makes one piece.
    ///
    /// The last function's rows are kept as far as `end`. Only the worker, which compiles `AHEAD`,
    /// has time to guess rows. Returns where the rows end, or `None` if not all could be kept.
    #[inline(always)]
    pub(super) fn stretch<const AHEAD: bool>(
        &mut self,
        code: Range<u64>,
        end: u64,
    ) -> Result<Option<u64>, End> {
        let Some(writer) = Writer::new(self.cache, self.binary, self.file) else {
            return Ok(None);
        };
        let (tables, index) = (&self.binary.tables, self.binary.index()?);
        let rounds = if AHEAD { PAGE as usize } else { MAX_CROWDED };
        let mut at = code.start;

        // Rows cover the byte that they were compiled for, so each round gets further.
        for _ in 0..rounds {
            if at >= code.end {
                break;
            }
            let mut compiler = Compiler {
                tables,
                index,
                source: self.file,
            };
            let rows = match AHEAD {
                false => compiler.rows(self.scratch, FileOffset(at))?,
                true => compiler.rows_or_guesses(self.scratch, FileOffset(at))?,
            };
            let Some(rows) = rows else {
                break;
            };
            let new = at..offsets(rows).end.min(end);
            let add = |part: &Part| part.add_rows(rows, &new);

            if !self.file.is_unchanged() || writer.add(self.file, at, add).is_none() {
                return Ok(None);
            }
            at = new.end;
        }
        Ok(Some(at))
    }
}

/// The one walk that is adding to a binary's table.
pub(super) struct Writer<'a> {
    cache: &'a Cache,
    binary: &'a Binary,
    _guard: WriteGuard<'a>,
}

impl<'a> Writer<'a> {
    /// Fails if what was read of `file` must not be kept, or another walk is adding.
    pub(super) fn new(cache: &'a Cache, binary: &'a Binary, file: &impl OpenFile) -> Option<Self> {
        if binary.slot.load(Relaxed) == Binary::NOT_CACHED || !is_settled(file) {
            return None;
        }
        (binary.try_write()).map(|_guard| Self {
            cache,
            binary,
            _guard,
        })
    }

    /// Adds what was `compiled` for a frame. Returns its page, if its rows have made that crowded.
    #[inline(never)]
    fn keep(
        &self,
        file: &mut impl OpenFile,
        compiled: &Compiled<'_>,
        (offset, position): (FileOffset, Position),
        word: WordSize,
    ) -> Option<u64> {
        let (at, rule) = (offset.0.wrapping_sub(position.lookback()), compiled.rule);

        let is_crowded = self.add(file, at, |part| {
            if let Some(rows) = compiled.rows {
                let Range { start, end } = offsets(rows);
                let near = start.max(at.saturating_sub(REACH))..end.min(at.saturating_add(REACH));

                part.add_rows(rows, &near)?;
            }
            if compiled.is_point {
                part.add_point(offset, position, word, (rule, compiled.long))?;
            }
            Ok(!compiled.is_point && part.is_crowded(at) && !rule.method().is_guess())
        })?;

        (is_crowded && file.reads_left() >= READS_TO_SPARE).then_some(at & !(PAGE - 1))
    }

    /// Runs `add` on the part that holds `at`, and again on a larger one for as long as it is full.
    #[inline(always)]
    fn add<T>(
        &self,
        file: &mut impl OpenFile,
        at: u64,
        add: impl Fn(&Part) -> Result<T, Full>,
    ) -> Option<T> {
        let mut has_restarted = false;

        // The part grows to its limit, and then starts again at most once.
        loop {
            let added =
                (self.binary.table.get(&rcu_read_lock())).and_then(|it| add(it.part(at)?).ok());

            if added.is_some() || has_restarted {
                return added;
            }
            has_restarted = self.make_room(file, at)? != Keep::All;
        }
    }

    /// The part that holds `at`, and the bytes that the rest of the table takes.
    fn part(&self, at: u64) -> (Option<Arc<Part>>, usize) {
        let rcu = rcu_read_lock();
        let table = self.binary.table.get(&rcu);
        let part = table.and_then(|table| table.part(at)).cloned();
        let own = part.as_ref().map_or(0, |part| part.bytes());

        (part, table.map_or(0, Table::bytes).wrapping_sub(own))
    }

    /// Replaces the part that holds `at`, which is full or missing, with a larger one.
    ///
    /// A table that cannot grow starts again empty. The functions in use are then compiled once more,
    /// so a cache that is too small costs no more than one that is empty.
    #[cold]
    #[inline(never)]
    fn make_room(&self, file: &mut impl OpenFile, at: u64) -> Option<Keep> {
        // Some room stays for the libraries beside a large program.
        let most =
            ((module::cache_limit() / 8).wrapping_mul(7)).saturating_sub(self.binary.own_bytes());
        let (part, others) = self.part(at);
        let (old, can_grow) = part.map_or((0, true), |it| (it.bytes(), it.can_grow()));
        let larger = match old {
            ..TINY_PART => old.wrapping_mul(4).max(Part::MIN_BYTES),
            TINY_PART..LARGE_PART => old.wrapping_mul(2),
            _ => old.saturating_add(old / 2).next_multiple_of(PAGE_SIZE),
        };
        let larger = larger.min(most.saturating_sub(others) & !(PAGE_SIZE - 1));
        // The background worker, which alone names a user, has time to copy any part.
        let has_time = old <= LARGE_PART || file.user().is_some();

        let (bytes, keep) = match (can_grow && has_time, larger > old) {
            (true, true) => (larger, Keep::All),
            _ if file.is_speculative() || most < Part::MIN_BYTES => return None,
            // A table that was compiled ahead is worth more than one more rule.
            _ if !has_time && (1..u64::MAX).contains(&self.binary.compiled_to.load(Relaxed)) => {
                return None
            }
            (true, false) => (old.max(Part::MIN_BYTES), Keep::Nothing),
            (false, _) => (old.min(LARGE_PART), Keep::OtherParts),
        };
        self.replace(file, at, bytes, keep).map(|()| keep)
    }

    /// Frees the spare room of the part that holds `at`, to which no more is expected to be added.
    pub(super) fn shrink_to_fit(&self, file: &mut impl OpenFile, at: u64) {
        if let (Some(part), _) = self.part(at) {
            let needed = part.used_bytes().next_multiple_of(PAGE_SIZE);

            if needed < part.bytes() {
                self.replace(file, at, needed, Keep::All);
            }
        }
    }

    /// Publishes a new table, in which the part that holds `at` has `bytes`.
    #[inline(never)]
    fn replace(&self, file: &mut impl OpenFile, at: u64, bytes: usize, keep: Keep) -> Option<()> {
        let (binary, code, may_sleep) = (self.binary, self.binary.code(), file.may_sleep());
        let (start, gfp) = (Table::part_of(&code, at)?.start, alloc::gfp(may_sleep));
        let charge = |bytes| Charge::new(&self.cache.quota, file.user(), bytes).ok();
        let words = charge(bytes)?;
        let mut part = Part::new(start, binary.tables.word(), bytes, may_sleep).ok()?;
        let mut table = Table::new(&code, may_sleep).ok()?;

        part.charge = Some(words);
        if let (Some(old), false) = (binary.table.get(&rcu_read_lock()), keep == Keep::Nothing) {
            table.share(old);
        }
        match (keep, table.part(at)) {
            (Keep::All, Some(old)) => part.copy_from(old),
            (Keep::All, None) => {}
            // Compiling all of the file again would only crowd out the rules in use.
            _ => binary.compiled_to.store(u64::MAX, Relaxed),
        }
        table.set_part(at, Arc::new(part, gfp).ok()?);
        table.charge = Some(charge(table.own_bytes())?);

        let (bytes, table) = (table.bytes(), RcuBox::new(table, gfp).ok()?);
        let fits = (self.cache).set_table(binary, table, bytes, file.is_speculative());

        fits.then_some(())
    }
}

/// What a new table takes over from the one that it replaces.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Keep {
    All,
    OtherParts,
    Nothing,
}
