// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Loading the modules, and walking threads through `/dev/ustack`.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;

use anyhow::{bail, Context, Result};
use bytemuck::Pod;
use rustc_hash::FxHashSet;

use crate::uapi::{UstackFrame, UstackWalk, UstackWalkFrom, USTACK_NO_WAIT, USTACK_STACK_POINTERS};
use crate::{End, Frame, UserStack, MAX_DEPTH};

const DEVICE: &str = "/dev/ustack";
const USTACK_IOC_WALK: libc::Ioctl = 0xb980;
const TIMEOUT_MS: u32 = 2000;

/// A frame to walk on from: a return address, and the two pointers once that call has returned.
#[derive(Clone, Copy, Default)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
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
    /// Processes that have used up one deadline, and do not get another for each thread.
    stuck: FxHashSet<u32>,
    /// For the deepest stack. Only the pages that a stack reaches take memory.
    room: Vec<UstackFrame>,
}

impl Device {
    pub fn open() -> Result<Self> {
        if !Path::new(DEVICE).exists() {
            load_module("ustack")?;
        }
        Ok(Self {
            file: File::open(DEVICE).with_context(|| format!("cannot open {DEVICE}"))?,
            stuck: FxHashSet::default(),
            room: Vec::new(),
        })
    }

    /// Gives each process a new deadline.
    pub fn forget_stuck(&mut self) {
        self.stuck.clear();
    }

    /// The stack of thread `tid` of process `pid`, now.
    pub fn walk(&mut self, pid: u32, tid: u32) -> io::Result<UserStack> {
        let (frames, end) = self.frames(pid, tid, 0, Registers::default())?;

        Ok(UserStack { frames, end })
    }

    /// The same, with each frame's stack pointer.
    pub fn walk_with_pointers(&mut self, pid: u32, tid: u32) -> io::Result<(UserStack, Vec<u64>)> {
        let (frames, end) = self.frames(pid, tid, USTACK_STACK_POINTERS, Registers::default())?;
        let split = |frame: &UstackFrame| {
            let UstackFrame {
                address,
                method,
                flags,
                ..
            } = *frame;
            (
                Frame {
                    address,
                    method,
                    flags,
                },
                frame.stack_pointer,
            )
        };
        let (frames, pointers) = frames.iter().map(split).unzip();

        Ok((UserStack { frames, end }, pointers))
    }

    /// The rest of that stack, `from` one of its frames on.
    pub fn walk_from(&mut self, pid: u32, tid: u32, from: Registers) -> io::Result<UserStack> {
        let (frames, end) = self.frames(pid, tid, 0, from)?;

        Ok(UserStack { frames, end })
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self {
            file: self.file.try_clone()?,
            stuck: self.stuck.clone(),
            room: Vec::new(),
        })
    }

    /// `F` is `struct ustack_frame` or its beginning.
    fn frames<F: Pod>(
        &mut self,
        pid: u32,
        tid: u32,
        flags: u32,
        Registers { ip, sp, fp }: Registers,
    ) -> io::Result<(Vec<F>, End)> {
        const { assert!(size_of::<F>() <= size_of::<UstackFrame>()) };
        self.room.reserve(MAX_DEPTH as usize);
        let room = self.room.as_mut_ptr().cast::<F>();
        // The thread's own file still opens when the main thread has exited.
        let memory = File::open(format!("/proc/{pid}/task/{tid}/mem"))?;
        let walk = UstackWalk {
            size: size_of::<UstackWalkFrom>() as u32,
            flags: flags | (u32::from(self.stuck.contains(&pid)) * USTACK_NO_WAIT),
            mem_fd: memory.as_raw_fd(),
            tid: tid as i32,
            max_stack: MAX_DEPTH,
            timeout_ms: TIMEOUT_MS,
            frame_size: size_of::<F>() as u32,
            frames: room as u64,
            ..UstackWalk::default()
        };
        let mut request = UstackWalkFrom { walk, ip, sp, fp };

        // SAFETY: The request's buffer has room for `max_stack` frames.
        if unsafe { libc::ioctl(self.file.as_raw_fd(), USTACK_IOC_WALK, &mut request) } < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: The kernel wrote `nr` frames, which is at most `max_stack`.
        let frames = unsafe { std::slice::from_raw_parts(room, request.walk.nr as usize) }.to_vec();

        let end = End(request.walk.end);
        if end == End::WOULD_WAIT {
            self.stuck.insert(pid);
        }
        Ok((frames, end))
    }
}
