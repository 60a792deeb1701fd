// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Finding the file that a uprobe really belongs to.
//!
//! On an overlay that is the file in a layer. It can be written to by its own path, which a lease
//! on the overlay's file would not notice.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::Result;
use ustack_probes::bpf::{self, Plain, Variable};
use ustack_probes::wire::{Mapping, MAX_NAME, MAX_PATH};
use ustack_probes::Recorder;
use ustack_process::{candidates, open_regular, Identity};

const LOCATED_BYTES: usize = size_of::<Mapping>() + (MAX_PATH + MAX_NAME) as usize;

/// The program and the variable of these names in `uprobes.h`.
pub struct Layers {
    locate_mapping: OwnedFd,
    located: Variable<[u8; LOCATED_BYTES]>,
}

impl Layers {
    pub fn new(recorder: &Recorder) -> Result<Self> {
        Ok(Self {
            locate_mapping: recorder.program_fd("locate_mapping")?,
            located: recorder.variable(".data.located")?,
        })
    }

    /// The file that a mapping of `file` is of, and its path within its filesystem.
    fn locate(&self, file: &File) -> Option<(Identity, PathBuf)> {
        let size = bpf::run_on_mapping(&self.locate_mapping, file, &mut [0; size_of::<u64>()])?;
        let bytes = self.located.get();
        let (mapping, names) = Mapping::split(&bytes)?;

        Some((mapping.file, ustack_probes::path(names.get(..size)?)))
    }

    /// The address of the inode that uprobes on `file` belong to.
    pub fn inode(&self, file: &File) -> Option<u64> {
        Some(self.locate(file)?.0.address)
    }

    /// The file in a layer that `file` stands for, if it is an overlay's and that is within reach.
    pub fn below(&self, file: &File) -> Option<File> {
        let (wanted, path) = self.locate(file)?;
        // The kernel's own encoding, not that of `stat`.
        let device = libc::makedev(wanted.device >> 20, wanted.device & 0xf_ffff);
        if file.metadata().ok()?.dev() == device {
            return None;
        }
        let mut files = candidates(wanted.device, &path).filter_map(|it| open_regular(&it, 0));

        files.find(|it| self.inode(it) == Some(wanted.address))
    }
}
