// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Starting the guard process, and talking to it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use super::protocol::{Verb, GUARD_NAME, MAX_ARGUMENTS};
use ustack_probes::sys::poll;

/// How long the tool waits at its end for the uprobes to be gone. The guard goes on regardless.
const CLEAN_UP_TIME: Duration = Duration::from_secs(10);

/// Packets arrive whole, so a tool that is stopped cannot leave the guard in mid-request.
fn packet_sockets() -> io::Result<[OwnedFd; 2]> {
    let (kind, mut fds) = (libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC, [0; 2]);

    // SAFETY: `fds` has room for two descriptors, which are new and so ours.
    unsafe {
        match libc::socketpair(libc::AF_UNIX, kind, 0, fds.as_mut_ptr()) {
            0 => Ok(fds.map(|fd| OwnedFd::from_raw_fd(fd))),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

pub struct Client {
    process: Child,
    socket: File,
    news: ChildStdout,
}

/// What the guard has to say unasked.
pub enum News {
    /// It has removed the uprobes of the file with this number, to let a writer in.
    Written(u64),
    /// It was killed, and all uprobes have gone with it.
    Gone,
}

impl Client {
    pub fn start() -> io::Result<Self> {
        let [ours, theirs] = packet_sockets()?;
        let mut process = Command::new("/proc/self/exe")
            .arg0(GUARD_NAME)
            .current_dir("/")
            .stdin(theirs)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;

        Ok(Self {
            news: process.stdout.take().expect("it is piped"),
            socket: ours.into(),
            process,
        })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn ask(&mut self, verb: Verb, file: u64, arguments: &[u64]) -> io::Result<u64> {
        if arguments.len() > MAX_ARGUMENTS {
            return Err(io::Error::from_raw_os_error(libc::E2BIG));
        }
        let request = [&[verb as u64, file], arguments].concat();
        let mut answer = [0; size_of::<i32>()];

        self.socket.write_all(bytemuck::cast_slice(&request))?;
        self.socket.read_exact(&mut answer)?;
        match i32::from_ne_bytes(answer) {
            answer @ 0.. => Ok(answer as u64),
            error => Err(io::Error::from_raw_os_error(-error)),
        }
    }

    /// The next piece of news, if some comes within `timeout`.
    pub fn news(&mut self, timeout: Duration) -> Option<News> {
        let mut number = [0; size_of::<u64>()];
        let [has_news] = poll([self.news.as_raw_fd()], timeout);

        has_news.then(|| match self.news.read_exact(&mut number) {
            Ok(()) => News::Written(u64::from_ne_bytes(number)),
            Err(_) => News::Gone,
        })
    }

    /// Makes the guard remove all uprobes and exit.
    pub fn dismiss(&self) {
        // SAFETY: The call takes no pointers.
        unsafe { libc::shutdown(self.socket.as_raw_fd(), libc::SHUT_WR) };
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.dismiss();
        while let Some(news) = self.news(CLEAN_UP_TIME) {
            if let News::Gone = news {
                let _ = self.process.wait();
                break;
            }
        }
    }
}
