// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Reading structures from another process, and from copies of them.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use crate::Unread;

const TIMEOUT: Duration = Duration::from_secs(2);

/// Something that reads a process's memory. A read can block for good, so it works on a thread.
pub enum Lent<T> {
    Here(T),
    /// It did not come back in time. Until it does, nobody waits for it again.
    Away(Receiver<T>),
}

impl<T: Send + 'static> Lent<T> {
    pub fn get(&mut self) -> Option<&mut T> {
        if let Self::Away(receiver) = self {
            *self = Self::Here(receiver.try_recv().ok()?);
        }
        match self {
            Self::Here(it) => Some(it),
            Self::Away(_) => None,
        }
    }

    pub fn call<R: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut T) -> R + Send + 'static,
    ) -> Result<R, Unread> {
        self.get().ok_or(Unread::NoAnswer)?;
        let ((give_back, away), (answer, answered)) = (mpsc::channel(), mpsc::channel());

        if let Self::Here(mut it) = std::mem::replace(self, Self::Away(away)) {
            let _ = thread::Builder::new().spawn(move || {
                let result = work(&mut it);
                let _ = (give_back.send(it), answer.send(result));
            });
        }
        answered.recv_timeout(TIMEOUT).or(Err(Unread::NoAnswer))
    }
}

/// An open `/proc/PID/mem`, to be read by something [`Lent`].
pub struct Memory(File);

impl Memory {
    /// That of a process, or of a thread's.
    pub fn of(id: u32) -> io::Result<Self> {
        File::open(format!("/proc/{}/mem", ustack_process::live_thread(id))).map(Self)
    }

    /// Whether the process has exited or executed another program. A read then gives no error.
    pub fn is_gone(&self) -> bool {
        matches!(self.0.read_at(&mut [0], 0), Ok(0))
    }

    pub fn u32(&self, address: u64, offset: u64) -> Option<u32> {
        u32_at(&self.bytes(address.checked_add(offset)?, 4)?, 0)
    }

    pub fn bytes(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; size];

        self.0.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    /// The word at `offset` in the structure at `address`.
    pub fn word(&self, address: u64, offset: u64) -> Option<u64> {
        u64_at(&self.bytes(address.checked_add(offset)?, 8)?, 0)
    }
}

pub fn u64_at(bytes: &[u8], offset: u64) -> Option<u64> {
    let rest = bytes.get(usize::try_from(offset).ok()?..)?;

    Some(u64::from_ne_bytes(*rest.first_chunk()?))
}

pub fn u32_at(bytes: &[u8], offset: u64) -> Option<u32> {
    let rest = bytes.get(usize::try_from(offset).ok()?..)?;

    Some(u32::from_ne_bytes(*rest.first_chunk()?))
}
