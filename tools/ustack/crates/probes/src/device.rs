// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Loading the modules, and walking threads through `/dev/ustack`.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;

use anyhow::{bail, Context, Result};
use rustc_hash::FxHashSet;

use crate::{Cut, End, Frame, UserStack};

const DEVICE: &str = "/dev/ustack";
const USTACK_IOC_WALK: libc::Ioctl = 0xb980;
const USTACK_NO_WAIT: u32 = 1 << 0;
const USTACK_STACK_POINTERS: u32 = 1 << 2;
const TIMEOUT_MS: u32 = 2000;

/// A frame to walk on from: a return address, and the two pointers once that call has returned.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
}

/// `struct ustack_walk_from`.
#[derive(Default)]
#[repr(C)]
struct Walk {
    size: u32,
    flags: u32,
    mem_fd: i32,
    tid: u32,
    max_stack: u32,
    stack_skip: u32,
    timeout_ms: u32,
    frame_size: u32,
    frames: u64,
    nr: u32,
    end: u32,
    from: Registers,
}

/// All of `struct ustack_frame`.
#[repr(C)]
struct WholeFrame {
    basic: Frame,
    file: [u64; 4],
    stack_pointer: u64,
}

/// Loads a module unless it is in the kernel.
pub fn load_module(name: &str) -> Result<()> {
    if Path::new("/sys/module").join(name).exists() {
        return Ok(());
    }
    // SAFETY: `geteuid` has no preconditions.
    if unsafe { libc::geteuid() } != 0 {
        bail!("the {name} module is not loaded; run \"modprobe {name}\" as root");
    }

    let run = |program| Command::new(program).arg(name).output();
    let output = run("modprobe")
        .or_else(|_| run("/sbin/modprobe"))
        .with_context(|| format!("the {name} module is not loaded, and modprobe cannot be run"))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        if said.contains("not found") {
            bail!("the {name} module is not installed for this kernel; install ustack-dkms");
        }
        let last = said.lines().last().unwrap_or("modprobe failed");
        bail!("cannot load the {name} module: {last}");
    }
    Ok(())
}

/// Walks other processes' threads.
pub struct Device {
    file: File,
    cut: Cut,
    /// Processes that have used up one deadline, and do not get another for each thread.
    stuck: FxHashSet<u32>,
}

impl Device {
    pub fn open(cut: Cut) -> Result<Self> {
        if !Path::new(DEVICE).exists() {
            load_module("ustack")?;
        }
        Ok(Self {
            file: File::open(DEVICE).with_context(|| format!("cannot open {DEVICE}"))?,
            cut,
            stuck: FxHashSet::default(),
        })
    }

    /// Gives each process a new deadline.
    pub fn forget_stuck(&mut self) {
        self.stuck.clear();
    }

    /// The stack of thread `tid` of process `pid`, now.
    pub fn walk(&mut self, pid: u32, tid: u32) -> io::Result<UserStack> {
        let (frames, end) = self.frames(pid, tid, self.cut, 0, None)?;

        Ok(UserStack::native(frames, end))
    }

    /// The same with nothing cut off, and each frame's stack pointer.
    pub fn walk_with_pointers(&mut self, pid: u32, tid: u32) -> io::Result<(UserStack, Vec<u64>)> {
        let (frames, end) = self.frames(pid, tid, Cut::NONE, USTACK_STACK_POINTERS, None)?;
        let split = |frame: &WholeFrame| (frame.basic, frame.stack_pointer);
        let (frames, pointers) = frames.iter().map(split).unzip();

        Ok((UserStack::native(frames, end), pointers))
    }

    /// The rest of that stack, `from` one of its frames on.
    pub fn walk_from(&mut self, pid: u32, tid: u32, from: Registers) -> io::Result<UserStack> {
        let (frames, end) = self.frames(pid, tid, Cut::NONE, 0, Some(from))?;

        Ok(UserStack::native(frames, end))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self {
            file: self.file.try_clone()?,
            cut: self.cut,
            stuck: self.stuck.clone(),
        })
    }

    /// `F` is `struct ustack_frame` or its beginning.
    fn frames<F>(
        &mut self,
        pid: u32,
        tid: u32,
        cut: Cut,
        flags: u32,
        from: Option<Registers>,
    ) -> io::Result<(Vec<F>, End)> {
        let mut frames = Vec::with_capacity(cut.max_stack as usize);
        // The thread's own file still opens when the main thread has exited.
        let memory = File::open(format!("/proc/{pid}/task/{tid}/mem"))?;
        let mut walk = Walk {
            size: size_of::<Walk>() as u32,
            flags: flags | (u32::from(self.stuck.contains(&pid)) * USTACK_NO_WAIT),
            mem_fd: memory.as_raw_fd(),
            tid,
            max_stack: cut.max_stack,
            stack_skip: cut.stack_skip,
            timeout_ms: TIMEOUT_MS,
            frame_size: size_of::<F>() as u32,
            frames: frames.as_mut_ptr() as u64,
            from: from.unwrap_or_default(),
            ..Walk::default()
        };

        // SAFETY: `walk` is a `struct ustack_walk` whose buffer has room for `max_stack` frames.
        if unsafe { libc::ioctl(self.file.as_raw_fd(), USTACK_IOC_WALK, &mut walk) } < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: The kernel wrote `nr` frames, which is at most `max_stack`.
        unsafe { frames.set_len(walk.nr as usize) };

        let end = End(walk.end);
        if end == End::WOULD_WAIT {
            self.stuck.insert(pid);
        }
        frames.shrink_to_fit();
        Ok((frames, end))
    }
}
