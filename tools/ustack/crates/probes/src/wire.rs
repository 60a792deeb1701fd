// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the BPF programs and the tool tell each other. It mirrors `bpf/wire.h`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bytemuck::{Pod, Zeroable};

use crate::{End, Frame, UserStack};

/// A C structure without padding, which may lie at any alignment.
pub trait Plain: Pod {
    /// One from the front of `bytes`, and the rest.
    fn split(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (front, rest) = bytes.split_at_checked(size_of::<Self>())?;

        Some((bytemuck::pod_read_unaligned(front), rest))
    }

    fn array(bytes: &[u8]) -> Vec<Self> {
        let each = bytes.chunks_exact(size_of::<Self>());

        each.map(bytemuck::pod_read_unaligned).collect()
    }

    fn as_bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }
}

impl<T: Pod> Plain for T {}

macro_rules! plain {
    ($(pub struct $name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type,)* }
    )*};
}

plain! {
    pub struct Config {
        target: u64,
        wake_at: u64,
        event_mark: u64,
        scope: u32,
        padding: u32,
        pid_namespace: u32,
        max_stack: u32,
        stack_skip: u32,
        waits: u32,
        locks: u32,
        threads_only: u32,
        leaks: u32,
        page_size: u32,
    }

    pub struct Period {
        number: u32,
        goes_on: u32,
    }

    pub struct Losses {
        samples: u64,
        stacks: u64,
        notes: u64,
        frees: u64,
        returns: u64,
        holds: u64,
    }

    pub struct Header {
        kind: u16,
        in_kernel_only: u16,
        exec_id: u32,
        thread: u64,
        process: u64,
        pid: u32,
        tid: u32,
        own_pid: u32,
        epoch: u32,
    }

    pub struct Membership {
        arrivals: u64,
        departures: u64,
    }

    pub struct Sample {
        cookie: u64,
        weight: u64,
        since: u64,
        for_lock: u64,
        time: u64,
        cgroup: u64,
        block: u64,
        allocator: u64,
        comm: [u8; 16],
    }

    pub struct Mapping {
        start: u64,
        end: u64,
        offset: u64,
        file: Identity,
        is_program: u32,
        elder: u32,
    }
}

/// The kernel's view of a mapped file: `struct identity` of `bpf/wire.h`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Identity {
    /// Of the `struct inode`. It is the file's alone for as long as the file is held or mapped.
    pub address: u64,
    pub number: u64,
    pub size: u64,
    /// Seconds and nanoseconds.
    pub modified: [i64; 2],
    pub changed: [i64; 2],
    /// These two differ between filesystems that have had the same device number in turn.
    pub disk_sequence: u64,
    pub backing_device: u64,
    pub device: u32,
    pub generation: u32,
}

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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Command,
    Process,
    Cgroup,
    All,
}

pub const TARGET_PROCESS: u32 = 1;
pub const TARGET_THREAD: u32 = 2;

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

/// What happened to a block of memory.
#[derive(Clone, Copy)]
pub enum Release {
    Freed,
    /// A `realloc` has begun. The block is gone, unless that fails.
    Resizing,
    Undone,
}

/// What follows a [`Header`].
pub enum Record {
    /// With its kernel stack.
    Sample(Sample, Vec<u64>),
    StillAsleep(Sample, Vec<u64>),
    Stack(u64, UserStack),
    /// What could be had at once. A [`Self::Stack`] with the same cookie follows.
    FirstStack(u64, UserStack),
    /// With its path within its filesystem.
    Mapping(Mapping, PathBuf),
    /// With the address of a block.
    Release(u64, Release),
    Process,
    /// With the parent's key and epoch.
    Fork(u64, u32),
    /// A task waits for its uprobes.
    Unprobed,
    ThreadGone,
    ProcessGone,
    /// For the crate of runtimes to read.
    Runtime(Vec<u8>),
    Cgroup {
        id: u64,
        path: PathBuf,
        is_whole: bool,
    },
}

/// From names that run towards the root, each ended by a zero.
pub fn path(names: &[u8]) -> PathBuf {
    let names = names.rsplit(|&byte| byte == 0).map(OsStr::from_bytes);
    let mut path = PathBuf::from("/");

    path.extend(names.filter(|name| !name.is_empty()));
    path
}

pub fn parse(bytes: &[u8]) -> Option<(Header, Record)> {
    let (header, body) = Header::split(bytes)?;
    let sample = || Sample::split(body).map(|(sample, kernel)| (sample, u64::array(kernel)));
    let stack = || {
        let ([cookie, end], frames) = <[u64; 2]>::split(body)?;

        Some((
            cookie,
            UserStack::native(Frame::array(frames), End(end as u32)),
        ))
    };

    let record = match header.kind {
        0 | 1 => sample().map(|(sample, kernel)| Record::Sample(sample, kernel))?,
        2 => sample().map(|(sample, kernel)| Record::StillAsleep(sample, kernel))?,
        3 => stack().map(|(cookie, stack)| Record::Stack(cookie, stack))?,
        4 => {
            let (mapping, names) = Mapping::split(body)?;
            Record::Mapping(mapping, path(names))
        }
        5 => Record::Process,
        6 => {
            let ([parent, epoch], _) = <[u64; 2]>::split(body)?;
            Record::Fork(parent, epoch as u32)
        }
        7 => Record::ThreadGone,
        8 => Record::ProcessGone,
        10 => {
            let ([id, is_whole], names) = <[u64; 2]>::split(body)?;
            let (path, is_whole) = (path(names), is_whole != 0);
            Record::Cgroup { id, path, is_whole }
        }
        11 => stack().map(|(cookie, stack)| Record::FirstStack(cookie, stack))?,
        12 => Record::Unprobed,
        32 => {
            let ([block, how], _) = <[u64; 2]>::split(body)?;
            let kinds = [Release::Freed, Release::Resizing, Release::Undone];
            Record::Release(block, *kinds.get(how as usize)?)
        }
        64 => Record::Runtime(body.into()),
        _ => return None,
    };
    Some((header, record))
}
