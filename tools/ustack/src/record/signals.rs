// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Turning Ctrl-C and its like into a request to finish.

use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};

static CAUGHT: AtomicI32 = AtomicI32::new(0);
static FROM_TERMINAL: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub struct Signal {
    pub number: i32,
    /// A terminal signals the whole foreground group, so the command has had it too.
    pub from_terminal: bool,
}

extern "C" fn note(number: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: The kernel passes a valid `siginfo_t` to a handler with `SA_SIGINFO`.
    FROM_TERMINAL.store(unsafe { (*info).si_code } == libc::SI_KERNEL, SeqCst);
    CAUGHT.store(number, SeqCst);
}

pub fn catch() {
    for number in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: Zeros are a valid `sigaction`, and the handler only stores to atomics.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(number, std::ptr::null(), &mut action);
            // nohup asked for that.
            if number == libc::SIGHUP && action.sa_sigaction == libc::SIG_IGN {
                continue;
            }
            action.sa_sigaction = note as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(number, &action, std::ptr::null_mut());
        }
    }
}

pub fn caught() -> Option<Signal> {
    let number = CAUGHT.load(SeqCst);

    (number != 0).then(|| Signal {
        number,
        from_terminal: FROM_TERMINAL.load(SeqCst),
    })
}
