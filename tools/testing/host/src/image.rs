// SPDX-License-Identifier: GPL-2.0

//! Files in memory, and their tables.

use std::cell::RefCell;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::binary::cache::{Cache, Handle};
use crate::binary::compile::Compilation;
use crate::binary::identity::Identity;
use crate::binary::load::{load, OpenFile};
use crate::binary::object::Binary;
use crate::sys::alloc::Arc;
use crate::walk::code;
use crate::walk::machine::{Memory, Position, Registers, WordSize};
use crate::walk::packed::{Kind, PackedRule};
use crate::walk::rule::{Action, Rule};
use crate::walk::source::{Bytes, FileOffset, Source};
use crate::walk::tables::{Evaluator, Scratch};
use crate::walk::trace::End;

/// A file as a walk has it open.
pub struct File<S> {
    /// Its bytes.
    pub source: S,
    /// What it was when it was opened.
    pub identity: Identity,
    /// Whether it has been written to since.
    pub is_changed: bool,
    /// How many reads it has had.
    pub reads: usize,
    /// Whose work it is, if the background worker has it open.
    pub user: Option<u32>,
    failure: Option<(End, FileOffset)>,
}

impl<S: Source> File<S> {
    /// A file that is no other.
    pub fn new(source: S) -> Self {
        static FILES: AtomicU64 = AtomicU64::new(1);
        let digest = FILES.fetch_add(1, Relaxed);
        let words = [1, source.size(), digest, 0, 0, 0, 0, 0, 0, 0];

        Self::with_identity(source, Identity { words, digest })
    }

    /// Opens a file again.
    pub fn with_identity(source: S, identity: Identity) -> Self {
        Self {
            source,
            identity,
            is_changed: false,
            reads: 0,
            user: None,
            failure: None,
        }
    }
}

impl<S: Source> Source for File<S> {
    fn size(&self) -> u64 {
        self.source.size()
    }

    fn serial(&self) -> Option<NonZeroU64> {
        NonZeroU64::new(self.identity.digest)
    }

    fn read(&mut self, offset: FileOffset, buffer: &mut [u8]) -> Result<(), End> {
        self.reads += 1;
        (self.source.read(offset, buffer)).inspect_err(|&end| self.failure = Some((end, offset)))
    }
}

impl<S: Source> OpenFile for File<S> {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn is_unchanged(&self) -> bool {
        !self.is_changed
    }

    fn failure(&self) -> Option<(End, FileOffset)> {
        self.failure
    }

    fn reads_left(&self) -> usize {
        usize::MAX - self.reads
    }

    fn may_sleep(&mut self) -> bool {
        true
    }

    fn user(&self) -> Option<u32> {
        self.user
    }

    fn while_indexing<T>(
        &mut self,
        job: impl FnOnce(&mut Self) -> Result<T, End>,
    ) -> Result<T, End> {
        job(self)
    }
}

/// What a CPU keeps for its walks.
struct Workspace {
    scratch: Scratch,
    evaluator: Evaluator,
}

thread_local! {
    static WORKSPACE: RefCell<Box<Workspace>> = RefCell::new(Box::new(Workspace {
        scratch: Scratch::new(),
        evaluator: Evaluator::new(),
    }));
}

/// A file with its binary, in a cache of its own.
pub struct Image {
    /// The file.
    pub bytes: Vec<u8>,
    /// What the module knows of it.
    pub binary: Arc<Binary>,
    /// The cache.
    pub cache: Cache,
    /// The user for whom the background worker compiles, unless a walk does.
    pub user: Option<u32>,
    identity: Identity,
}

/// The frame that a row leads to.
#[derive(Debug)]
pub struct Caller {
    /// Its registers.
    pub registers: Registers,
    /// Whether it was interrupted, so that its address is exact.
    pub signal: bool,
}

impl Image {
    /// Does what the module does when it first meets a file.
    pub fn new(bytes: Vec<u8>) -> Result<Self, End> {
        let cache = Cache::new().unwrap();
        let mut file = File::new(Bytes(&bytes));
        let (binary, identity) = (load(&cache, &mut file)?, file.identity);

        binary.index()?;
        Ok(Self {
            bytes,
            binary,
            cache,
            user: None,
            identity,
        })
    }

    /// The rule that has been compiled for a frame, if any.
    #[inline(always)]
    pub fn look_up(&self, offset: u64, position: Position, word: WordSize) -> PackedRule {
        Handle::of(&self.binary).map_or(PackedRule::NONE, |handle| {
            (self.cache).look_up(handle, FileOffset(offset), position, word, None)
        })
    }

    fn compile<T>(
        &self,
        scratch: &mut Scratch,
        job: impl FnOnce(&mut Compilation<'_, File<Bytes<'_>>>) -> T,
    ) -> T {
        let file = &mut File::with_identity(Bytes(&self.bytes), self.identity);

        file.user = self.user;
        job(&mut Compilation {
            cache: &self.cache,
            binary: &self.binary,
            file,
            scratch,
        })
    }

    /// Compiles all of the file, and tells how many bytes its table takes.
    pub fn compile_whole(&self) -> usize {
        let is_whole = WORKSPACE.with_borrow_mut(|workspace| {
            self.compile(&mut workspace.scratch, |it| {
                it.file.user = Some(0);
                it.whole_file(|| true)
            })
        });

        assert_eq!(is_whole, Ok(true));
        self.cache.size().1
    }

    /// What the table has for a frame of 64-bit code, unless that is long.
    pub fn row(&self, offset: FileOffset, position: Position) -> Option<PackedRule> {
        let handle = Handle::of(&self.binary)?;
        let row = (self.cache).look_up(handle, offset, position, WordSize::Eight, None);

        (!row.is_kind(Kind::Long)).then_some(row)
    }

    /// The rule for a frame, from the table or else compiled. It is not `FRAMED` if `is_fine`.
    pub fn packed_rule(
        &self,
        offset: FileOffset,
        position: Position,
        word: WordSize,
        is_fine: bool,
    ) -> Result<PackedRule, End> {
        WORKSPACE.with_borrow_mut(|workspace| {
            let Workspace { scratch, evaluator } = &mut **workspace;
            let look_up = |evaluator: &mut Evaluator| {
                let (handle, long) = (Handle::of(&self.binary)?, Some(&mut evaluator.long));
                let rule = self.cache.look_up(handle, offset, position, word, long);

                (rule != PackedRule::NONE && !(is_fine && rule == PackedRule::FRAMED))
                    .then_some(rule)
            };

            evaluator.offset = offset;
            look_up(evaluator).map_or_else(
                || {
                    let rule = self.compile(scratch, |it| {
                        let (rule, crowded) =
                            it.frame(offset, position, word, &mut evaluator.long)?;

                        let _ = crowded.map(|page| it.crowded_page(page));
                        Ok(rule)
                    })?;

                    // What the table gives is what counts, since later walks get that.
                    Ok(look_up(evaluator).unwrap_or(rule))
                },
                Ok,
            )
        })
    }

    /// The rule for a frame: a table's, or else the best guess.
    pub fn any_rule(&self, offset: u64, position: Position, word: WordSize) -> Result<Rule, End> {
        let rule = |is_fine| self.packed_rule(FileOffset(offset), position, word, is_fine);

        Self::unpack_last(match rule(false)? {
            PackedRule::FRAMED => rule(true)?,
            found => found,
        })
    }

    /// Analyses generated code, as the module does.
    pub fn analyse(
        source: &mut dyn Source,
        offset: FileOffset,
        position: Position,
        word: WordSize,
    ) -> Result<PackedRule, End> {
        WORKSPACE.with_borrow_mut(|workspace| {
            let rule = code::guess(
                source,
                &mut workspace.scratch.code,
                (offset, position),
                word,
                code::Effort::Generated,
            )?;

            rule.keep(&mut workspace.evaluator.long, word)
        })
    }

    /// Unpacks the rule that this thread has found last.
    pub fn unpack_last(rule: PackedRule) -> Result<Rule, End> {
        WORKSPACE.with_borrow_mut(|workspace| workspace.evaluator.rule(rule))
    }

    /// The rule that the file's tables have for a frame.
    pub fn rule(&self, offset: u64, position: Position) -> Result<Option<Rule>, End> {
        let rule = self.any_rule(offset, position, self.binary.tables.word())?;

        Ok(Some(rule).filter(|rule| !rule.method.is_guess()))
    }

    /// Leaves the frame at `ip`, for which this thread's last rule was [`Action::Evaluate`].
    pub fn evaluate_last(
        ip: u64,
        registers: &Registers,
        memory: &mut dyn Memory,
    ) -> Result<Caller, End> {
        let mut registers = *registers;
        let signal =
            WORKSPACE.with_borrow_mut(|it| it.evaluator.evaluate(ip, &mut registers, memory))?;

        Ok(Caller { registers, signal })
    }

    /// Leaves a frame at `ip` whose rule is [`Action::Evaluate`]. `None` if it has another.
    pub fn evaluate(
        &self,
        (offset, position): (u64, Position),
        ip: u64,
        registers: &Registers,
        memory: &mut dyn Memory,
    ) -> Result<Option<Caller>, End> {
        (self
            .rule(offset, position)?
            .filter(|rule| rule.action == Action::Evaluate))
        .map(|_| Self::evaluate_last(ip, registers, memory))
        .transpose()
    }
}
