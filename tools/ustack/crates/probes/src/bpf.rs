// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reading and writing the BPF programs' variables, and running those that the tool calls.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::thread;
use std::time::Duration;

use libbpf_rs::{libbpf_sys as sys, Iter, Link, MapCore, MapFlags};

use super::wire::Plain;
use crate::sys::map_page;

/// The variable that has a section, and so a map, to itself.
pub fn get_variable<T: Plain + Default>(section: &impl MapCore) -> T {
    let value = section.lookup(&[0; 4], MapFlags::ANY);
    let value = value.ok().flatten().unwrap_or_default();

    T::split(&value).unwrap_or_default().0
}

pub fn set_variable<T: Plain>(section: &impl MapCore, value: &[T]) {
    (section.update(&[0; 4], bytemuck::cast_slice(value), MapFlags::ANY))
        .expect("nothing is allocated, and the types have the same size");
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
    let mut rest = &bytes[..];
    while let Some((record, next)) =
        u64::split(rest).and_then(|(size, rest)| rest.split_at_checked(size as usize))
    {
        take(record);
        rest = next;
    }
    Ok(())
}
