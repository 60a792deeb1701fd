// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Loading a runtime's program into its slot, which `bpf/stacks/runtimes.h` explains.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::ptr::NonNull;

use anyhow::{Context, Result};
use libbpf_rs::{libbpf_sys as sys, AsRawLibbpf, Link, MapCore, MapHandle};

use crate::bpf::{Compiled, Plain, Variable};
use crate::kernel_types;
use crate::recorder::REFUSED;
use crate::wire::{Config, RuntimeCounts};

/// The slots of a recording.
pub struct Slots {
    /// The programs that have them.
    pub(crate) senders: Vec<OwnedFd>,
    pub(crate) ring: MapHandle,
    pub(crate) config: Config,
    pub counts: Variable<RuntimeCounts>,
}

/// A runtime's program, which stays in its slot until this is dropped.
pub struct Filled {
    _links: Vec<Link>,
    /// Its map `runtime_files`.
    pub files: MapHandle,
}

impl Slots {
    /// Loads the one program of `object` into a slot.
    pub fn fill(&self, slot: usize, object: &Compiled) -> Result<Filled> {
        let function = format!("runtime_{slot}");
        let object = kernel_types::load(object, |object| {
            for mut map in object.maps_mut() {
                match map.name().to_str().unwrap_or_default() {
                    "ring" => map.reuse_fd(self.ring.as_fd())?,
                    ".rodata.config" => map.set_initial_value(self.config.as_bytes())?,
                    _ => {}
                }
            }
            for mut program in object.progs_mut() {
                program.set_attach_target(self.senders[0].as_raw_fd(), Some(function.clone()))?;
            }
            Ok(())
        })?;
        let program = object.progs().next().context("it has no program")?;
        let files = object.maps().find(|it| it.name() == "runtime_files");

        let function = CString::new(function)?;
        let attach = |sender: &OwnedFd| {
            let (program, sender) = (program.as_libbpf_object().as_ptr(), sender.as_raw_fd());
            // SAFETY: The program is loaded, and the name is a C string.
            let link =
                unsafe { sys::bpf_program__attach_freplace(program, sender, function.as_ptr()) };
            let link = NonNull::new(link).ok_or_else(io::Error::last_os_error)?;
            // SAFETY: The link is new, and so ours.
            Ok(unsafe { Link::from_ptr(link) })
        };
        let links = self.senders.iter().map(attach).collect::<io::Result<_>>();

        Ok(Filled {
            _links: links.context(REFUSED)?,
            files: (&files.context("it has no map of files")?).try_into()?,
        })
    }
}
