// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Telling files apart, and versions of one file.
//!
//! A name, an inode number, a size and a time do not do that: read-only images and btrfs
//! subvolumes have many files that agree in all four, and device numbers are used again.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};

use bytemuck::{Pod, Zeroable};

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

/// Asks the kernel for the [`Identity`] that a mapping of a file has.
pub type Identify = Box<dyn Fn(&File) -> Option<Identity>>;

/// What `stat` says of a file. On overlays and btrfs that is not what a mapping says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    device: u64,
    number: u64,
    pub size: u64,
    pub modified: (i64, i64),
    pub changed: (i64, i64),
}

impl Version {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            number: metadata.ino(),
            size: metadata.size(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

/// A checksum of both ends of a binary, where its build ID and its symbols are.
pub fn checksum(file: &File, size: u64) -> Option<u32> {
    const END: u64 = 16 << 10;

    let length = size.min(END);
    let mut bytes = vec![0; length as usize];
    let mut sum = flate2::Crc::new();

    for start in [0, size - length] {
        file.read_exact_at(&mut bytes, start).ok()?;
        sum.update(&bytes);
    }
    Some(sum.sum())
}
