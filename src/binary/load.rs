// SPDX-License-Identifier: GPL-2.0

//! From an open file to its [`Binary`]: out of the cache, or by reading its headers.

use crate::binary::cache::Cache;
use crate::binary::failures::{Job, Obstacle};
use crate::binary::identity::Identity;
use crate::binary::object::{Binary, Entries};
use crate::sys::alloc::{self, Arc, UniqueArc};
use crate::sys::module;
use crate::sys::sync::rcu_read_lock;
use crate::walk::source::{FileOffset, Source};
use crate::walk::tables::{Buffer, Tables};
use crate::walk::trace::End;

/// Work that fails after fewer reads than these is cheap enough to do again.
const EXPENSIVE_READS: usize = 32;

/// A file that a walk has open.
pub trait OpenFile: Source {
    /// What the file was when it was opened.
    fn identity(&self) -> &Identity;

    /// Whether the file still has that identity.
    fn is_unchanged(&self) -> bool;

    /// Why a read of bytes that the file has failed, and a byte of the page that it lacked.
    ///
    /// What was made of the file since it was opened must then not be kept.
    fn failure(&self) -> Option<(End, FileOffset)>;

    /// How many more reads the walk may make.
    fn reads_left(&self) -> usize;

    /// Whether the walk may sleep. If it may, this pins the module until the walk ends.
    fn may_sleep(&mut self) -> bool;

    /// The user whom the table is charged to, if the background worker has the file open.
    fn user(&self) -> Option<u32> {
        None
    }

    /// Whether no walk needs the file yet. It then evicts no binary that a process maps.
    fn is_speculative(&self) -> bool {
        false
    }

    /// Runs `job` with as many reads as indexing may take, or says why it must not start.
    fn while_indexing<T>(
        &mut self,
        job: impl FnOnce(&mut Self) -> Result<T, End>,
    ) -> Result<T, End>;
}

/// The binary of `file`. It is in the cache afterwards, if it may be and there is room.
#[inline(always)]
pub fn load(cache: &Cache, file: &mut impl OpenFile) -> Result<Arc<Binary>, End> {
    let known = cache.peek(file.identity(), &rcu_read_lock()).cloned();

    (known.map_or_else(|| parse(cache, file), Ok)).inspect(|binary| {
        if !file.is_speculative() {
            cache.mark_used(binary);
        }
    })
}

#[cold]
#[inline(never)]
fn parse(cache: &Cache, file: &mut impl OpenFile) -> Result<Arc<Binary>, End> {
    let may_sleep = file.may_sleep();
    let (mut binary, mut buffer) = allocate(file.identity(), may_sleep)?;

    binary.tables.parse_in_place(file, &mut buffer)?;
    if binary.tables.needs_index() {
        file.while_indexing(|file| index(cache, file, &mut binary, &mut buffer))?;
    }
    let binary = Arc::from(binary);

    match file.failure().is_none() && is_settled(file) {
        true => Ok(cache.add(binary, may_sleep, file.is_speculative())),
        false => Ok(binary),
    }
}

/// A binary with no tables yet, and its buffer. They take a large frame, which must be gone before any read.
#[inline(never)]
fn allocate(
    file: &Identity,
    may_sleep: bool,
) -> Result<(UniqueArc<Binary>, UniqueArc<Buffer>), End> {
    let binary = Binary::new(file, &Tables::default(), Ok(Entries::default()));
    let buffer = UniqueArc::new(Buffer::default(), alloc::gfp(may_sleep));

    (UniqueArc::new(binary, alloc::gfp(may_sleep))
        .ok()
        .zip(buffer.ok()))
    .ok_or(End::NoMemory)
}

/// Whether the file's identity names the bytes that were read, and no others.
pub(super) fn is_settled(file: &impl OpenFile) -> bool {
    file.identity().is_settled() && file.is_unchanged()
}

/// Builds the index of `binary`. Fails only if another try could do better: a fault of the file's
/// own is kept in the place of its index.
#[inline(never)]
fn index(
    cache: &Cache,
    file: &mut impl OpenFile,
    binary: &mut Binary,
    buffer: &mut Buffer,
) -> Result<(), End> {
    if let Some(Obstacle::Contents(end)) = cache.failures.find(file.identity(), Job::Index) {
        binary.index = Err(end);
        return Ok(());
    }
    check_obstacle(cache, file, Job::Index)?;

    let reads = file.reads_left();
    let scanned = match binary.tables.index_len(file, buffer) {
        Ok(len) => {
            let (mut room, mut index) = index_room(cache, file, len)?;

            (binary.tables.build_index(file, buffer, &mut room.array)).map(|used| {
                index.array.truncate(used);
                (index.array.iter_mut().zip(room.array.iter())).for_each(|(to, from)| *to = *from);
                binary.index = Ok(index);
            })
        }
        Err(end) => Err(end),
    };

    if let Err(end) = scanned {
        note_failure(cache, file, Job::Index, reads, end);
        binary.index = Err(end);
    }
    file.failure().map_or(Ok(()), |(end, _)| Err(end))
}

/// Allocates `len` entries to sort an index in, and half as many for the result.
#[inline(never)]
fn index_room(
    cache: &Cache,
    file: &mut impl OpenFile,
    len: usize,
) -> Result<(Entries, Entries), End> {
    let may_sleep = file.may_sleep();
    let entries = |len| Entries::new(&cache.quota, file.user(), len, may_sleep);
    let room = match Binary::bytes_with(len / 2) <= module::cache_limit() / 2 {
        true => entries(len).and_then(|room| Ok((room, entries(len / 2)?))),
        false => Err(End::Budget),
    };

    if room.is_err() {
        (cache.failures).remember(
            file.identity(),
            is_settled(file),
            Job::Index,
            Obstacle::Room(len),
        );
    }
    room
}

/// Fails if what stopped `job` before would stop it now.
#[cold]
#[inline(never)]
pub(super) fn check_obstacle(cache: &Cache, file: &mut impl OpenFile, job: Job) -> Result<(), End> {
    match cache.failures.find(file.identity(), job) {
        Some(Obstacle::Contents(end)) => Err(end),
        Some(Obstacle::Budget(reads)) if file.reads_left() <= reads => Err(End::Budget),
        Some(Obstacle::Page(offset)) => file.read(offset, &mut [0]),
        Some(Obstacle::Room(len)) => index_room(cache, file, len).map(drop),
        _ => Ok(()),
    }
}

/// Remembers that `job`, which began with so many `reads` left, has failed, if it was expensive.
/// Returns whether it was.
#[cold]
#[inline(never)]
pub(super) fn note_failure(
    cache: &Cache,
    file: &impl OpenFile,
    job: Job,
    reads: usize,
    end: End,
) -> bool {
    let is_expensive = reads.saturating_sub(file.reads_left()) >= EXPENSIVE_READS;
    let obstacle = match file.failure() {
        None => Obstacle::Contents(end),
        // Walks arrive with slightly different budgets, which is no reason to try again.
        Some((End::Budget, _)) => Obstacle::Budget(reads.saturating_add(reads / 8)),
        Some((_, offset)) => Obstacle::Page(offset),
    };

    if is_expensive {
        cache
            .failures
            .remember(file.identity(), is_settled(file), job, obstacle);
    }
    is_expensive
}
