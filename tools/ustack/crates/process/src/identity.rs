// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Telling files apart, and versions of one file.
//!
//! A name, an inode number, a size and a time do not do that: read-only images and btrfs
//! subvolumes have many files that agree in all four, and device numbers are used again.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};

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
    let mut sum = crc32fast::Hasher::new();

    for start in [0, size - length] {
        file.read_exact_at(&mut bytes, start).ok()?;
        sum.update(&bytes);
    }
    Some(sum.finalize())
}
