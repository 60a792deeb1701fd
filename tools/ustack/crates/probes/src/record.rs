// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Decoding the records of the BPF programs.

use std::ffi::OsStr;
use std::hash::{BuildHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustc_hash::FxBuildHasher;

use crate::bpf::Plain;
use crate::wire::*;
use crate::{End, Frame};

impl Identity {
    /// Whether both are the same inode with the same data. Its links or its mode may differ.
    pub fn is_same_inode(self, other: Self) -> bool {
        let changed = other.changed;

        Self { changed, ..self } == other
    }

    /// Whether all is the same but the place in memory, from which an unused inode may be evicted.
    pub fn is_same_but_for_address(self, other: Self) -> bool {
        let address = other.address;

        Self { address, ..self } == other
    }
}

impl Losses {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            samples: self.samples - earlier.samples,
            stacks: self.stacks - earlier.stacks,
            notes: self.notes - earlier.notes,
            frees: self.frees - earlier.frees,
            returns: self.returns - earlier.returns,
            holds: self.holds - earlier.holds,
        }
    }
}

impl Sample {
    pub fn has(&self, flag: SampleFlag) -> bool {
        self.flags & flag != 0
    }
}

/// A user stack as a record has it.
#[derive(Debug, PartialEq, Eq)]
pub struct SentStack {
    /// Of `words`. A stack that repeats is hashed once.
    hash: u64,
    pub end: End,
    /// The slot of the runtime that has added to it.
    runtime: Option<u8>,
    nr_frames: usize,
    /// The frames. With a runtime, their stack pointers and the runtime's bytes follow.
    words: Box<[u64]>,
}

impl Hash for SentStack {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl SentStack {
    const FRAME_WORDS: usize = size_of::<Frame>() / size_of::<u64>();

    /// `words` is what follows the kernel's addresses in the record of `sample`.
    pub fn new(sample: &Sample, words: &[u64]) -> Option<Self> {
        let runtime = sample.has(SAMPLE_HAS_SCRIPT).then_some(sample.runtime);
        let nr_frames = sample.nr_frames as usize;
        let needed = nr_frames * (Self::FRAME_WORDS + usize::from(runtime.is_some()));

        (words.len() >= needed).then(|| Self {
            hash: FxBuildHasher.hash_one(words),
            end: End(sample.end.into()),
            runtime,
            nr_frames,
            words: words.into(),
        })
    }

    pub fn frames(&self) -> &[Frame] {
        bytemuck::cast_slice(&self.words[..self.nr_frames * Self::FRAME_WORDS])
    }

    /// The runtime's slot, each frame's stack pointer, and the runtime's own bytes.
    pub fn script(&self) -> Option<(usize, &[u64], &[u8])> {
        let slot = self.runtime?.into();
        let rest = &self.words[self.nr_frames * Self::FRAME_WORDS..];
        let (pointers, script) = rest.split_at(self.nr_frames);

        Some((slot, pointers, bytemuck::cast_slice(script)))
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.words)
    }
}

/// A record that is not a sample. `enum kind` of `bpf/wire.h` explains each.
pub enum Note {
    /// With the file's path within its filesystem.
    Mapping(Box<Mapping>, PathBuf),
    Process(Header),
    Fork(Fork),
    ThreadGone(Header),
    ProcessGone(Header),
    Cgroup(CgroupPath, PathBuf),
    Release(Release),
    /// With the runtime's own description.
    Routine(Routine, Vec<u8>),
    Attention,
}

pub enum Record<'a> {
    /// A sample, or a wait that is still open, as its header says.
    Sample {
        sample: &'a Sample,
        kernel: &'a [u64],
        /// For [`SentStack::new`].
        user: &'a [u64],
    },
    Note(Note),
}

/// From names that run towards the root, each ended by a zero.
pub fn path(names: &[u8]) -> PathBuf {
    let mut path = PathBuf::with_capacity(names.len() + 1);
    let names = names.rsplit(|&byte| byte == 0).map(OsStr::from_bytes);

    path.push("/");
    path.extend(names.filter(|name| !name.is_empty()));
    path
}

impl<'a> Record<'a> {
    /// `bytes` is aligned to 8 bytes, as in the ring.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header: &Header = bytemuck::try_from_bytes(bytes.get(..size_of::<Header>())?).ok()?;

        if !matches!(header.kind, KIND_SAMPLE | KIND_OPEN_WAIT) {
            return Note::parse(*header, bytes).map(Self::Note);
        }
        let (sample, rest) = bytes.split_at_checked(size_of::<Sample>())?;
        let sample: &Sample = bytemuck::try_from_bytes(sample).ok()?;
        let words: &[u64] = bytemuck::try_cast_slice(rest).ok()?;
        let (kernel, user) = words.split_at_checked(sample.nr_kernel.into())?;

        Some(Self::Sample {
            sample,
            kernel,
            user,
        })
    }
}

impl Note {
    fn parse(header: Header, bytes: &[u8]) -> Option<Self> {
        Some(match header.kind {
            KIND_MAPPING => {
                Mapping::split(bytes).map(|(it, names)| Note::Mapping(it.into(), path(names)))?
            }
            KIND_PROCESS => Note::Process(header),
            KIND_FORK => Note::Fork(Fork::split(bytes)?.0),
            KIND_THREAD_GONE => Note::ThreadGone(header),
            KIND_PROCESS_GONE => Note::ProcessGone(header),
            KIND_CGROUP => {
                CgroupPath::split(bytes).map(|(it, names)| Note::Cgroup(it, path(names)))?
            }
            KIND_RELEASE => Note::Release(Release::split(bytes)?.0),
            KIND_ROUTINE => {
                Routine::split(bytes).map(|(it, rest)| Note::Routine(it, rest.into()))?
            }
            KIND_ATTENTION => Note::Attention,
            _ => return None,
        })
    }
}
