// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Embedding BPF objects, sharing variables with their programs, and running those on demand.

use std::fs::File;
use std::io::{self, Read};
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{fence, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use bytemuck::Pod;
use libbpf_rs::{libbpf_sys as sys, Iter, Link};
use memmap2::{MmapOptions, MmapRaw};

use crate::sys::map_page;

/// The bytes of a BPF object, aligned as libbpf needs them.
#[repr(C, align(8))]
pub struct Compiled<T: ?Sized = [u8]>(pub T);

/// The `&'static Compiled` that the crate `ustack-build` has compiled under this name.
#[macro_export]
macro_rules! compiled {
    ($($name:literal),*) => {
        const {
            &$crate::bpf::Compiled(*include_bytes!(concat!(env!("OUT_DIR"), "/", $($name,)* ".o")))
        }
    };
}

/// A C structure without padding, which may lie at any alignment.
pub trait Plain: Pod {
    /// One from the front of `bytes`, and the rest.
    fn split(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (front, rest) = bytes.split_at_checked(size_of::<Self>())?;

        Some((bytemuck::pod_read_unaligned(front), rest))
    }

    fn array(bytes: &[u8]) -> Vec<Self> {
        bytemuck::pod_collect_to_vec(&bytes[..bytes.len() - bytes.len() % size_of::<Self>()])
    }

    fn as_bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }
}

impl<T: Pod> Plain for T {}

/// A global variable of the BPF programs that has a section, and so a map, to itself.
///
/// It is mapped, since the kernel skips kprobes on a CPU that is in a system call on a map.
pub struct Variable<T>(MmapRaw, PhantomData<T>);

impl<T: Pod> Variable<T> {
    pub fn map(section: impl AsFd) -> io::Result<Self> {
        let mut options = MmapOptions::new();
        let memory = options.len(size_of::<T>()).map_raw(&section.as_fd())?;

        Ok(Self(memory, PhantomData))
    }

    pub fn get(&self) -> T {
        // SAFETY: The mapping is aligned and as large as a `T`, for which any bytes are valid.
        unsafe { self.0.as_ptr().cast::<T>().read_volatile() }
    }

    /// The programs see the new value before the caller's next reads happen.
    pub fn set(&mut self, value: T) {
        fence(SeqCst);
        // SAFETY: The mapping is aligned, writable and as large as a `T`.
        unsafe { self.0.as_mut_ptr().cast::<T>().write_volatile(value) };
        fence(SeqCst);
    }
}

/// Runs a `syscall` program, which may change its `argument`, and gives what it returns.
pub fn run(program: impl AsFd, argument: &mut [u8]) -> io::Result<i32> {
    let mut run = sys::bpf_test_run_opts {
        sz: size_of::<sys::bpf_test_run_opts>() as u64,
        ctx_in: argument.as_mut_ptr().cast(),
        ctx_size_in: argument.len() as u32,
        ..Default::default()
    };

    // SAFETY: `run` states its own size, and that of its one buffer, which is writable.
    match unsafe { sys::bpf_prog_test_run_opts(program.as_fd().as_raw_fd(), &mut run) } {
        0 => Ok(run.retval as i32),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}

/// Maps `file`, and runs a program that looks at the mapping whose address begins its `argument`.
pub fn run_on_mapping(program: impl AsFd, file: &File, argument: &mut [u8]) -> Option<usize> {
    /// The program cannot wait for our `mmap_lock`, which the kernel's own threads take too.
    const TRIES: usize = 1000;

    let page = map_page(file)?;
    *argument.first_chunk_mut()? = (page.as_ptr().addr() as u64).to_ne_bytes();
    for _ in 0..TRIES {
        match run(&program, argument).ok()? {
            error if error == -libc::EBUSY => thread::sleep(Duration::from_millis(1)),
            result => return result.try_into().ok(),
        }
    }
    None
}

/// Runs an iterator program on each task, and passes on the records that it prints.
pub fn iterate(link: &Link, mut take: impl FnMut(&[u8])) -> io::Result<()> {
    let mut bytes = Vec::new();
    let mut tasks = Iter::new(link).map_err(io::Error::other)?;

    // The kernel pauses with EAGAIN after very many tasks without output.
    while let Err(error) = tasks.read_to_end(&mut bytes) {
        if error.kind() != io::ErrorKind::WouldBlock {
            return Err(error);
        }
    }
    let aligned = u64::array(&bytes);
    let mut rest = bytemuck::cast_slice(&aligned);
    while let Some((record, next)) =
        u64::split(rest).and_then(|(size, rest)| rest.split_at_checked(size as usize))
    {
        take(record);
        rest = next;
    }
    Ok(())
}
