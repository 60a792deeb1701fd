// SPDX-License-Identifier: GPL-2.0

//! Copies the registers and the stack on a timer.

use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::{mem, ptr, slice};

const PERIOD: libc::timespec = libc::timespec {
    tv_sec: 0,
    tv_nsec: 500_000,
};
const MAX_SAMPLES: usize = 2000;
const MAX_BYTES: usize = 1 << 28;
const RED_ZONE: usize = 128;

extern "C" {
    /// The stack pointer that the process started with.
    static __libc_stack_end: usize;
}

pub struct Sample {
    pub registers: [libc::greg_t; 23],
    /// Where `bytes` were.
    pub start: usize,
    pub bytes: &'static [u8],
}

/// Has all its memory from the start, since a signal handler cannot allocate.
struct Recording {
    samples: Vec<Sample>,
    room: &'static mut [u8],
}

static RECORDING: Mutex<Option<Recording>> = Mutex::new(None);

extern "C" fn on_timer(_: c_int, _: &libc::siginfo_t, context: &libc::ucontext_t) {
    let mut guard = RECORDING.try_lock();
    let Ok(Some(recording)) = guard.as_deref_mut() else {
        return;
    };
    let registers = context.uc_mcontext.gregs;
    let start = registers[libc::REG_RSP as usize] as usize - RED_ZONE;
    // SAFETY: The loader has set it, and nothing changes it.
    let len = unsafe { __libc_stack_end }.wrapping_sub(start);

    if recording.samples.len() < MAX_SAMPLES && len <= recording.room.len() {
        let (bytes, rest) = mem::take(&mut recording.room).split_at_mut(len);
        // SAFETY: That is this thread's stack, above the signal frame.
        bytes.copy_from_slice(unsafe { slice::from_raw_parts(start as *const u8, len) });
        recording.room = rest;
        recording.samples.push(Sample {
            registers,
            start,
            bytes,
        });
    }
}

pub fn start() {
    *RECORDING.lock().unwrap() = Some(Recording {
        samples: Vec::with_capacity(MAX_SAMPLES),
        room: vec![0; MAX_BYTES].leak(),
    });
    let times = libc::itimerspec {
        it_interval: PERIOD,
        it_value: PERIOD,
    };

    // SAFETY: Zero is valid for both structures, and the handler takes what `SA_SIGINFO` gives.
    unsafe {
        let (mut action, mut event): (libc::sigaction, libc::sigevent) = mem::zeroed();
        let mut timer = ptr::null_mut();

        action.sa_sigaction = on_timer as *const c_void as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGPROF);
        assert_eq!(libc::sigaction(libc::SIGPROF, &action, ptr::null_mut()), 0);
        assert_eq!(
            libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer),
            0
        );
        assert_eq!(libc::timer_settime(timer, 0, &times, ptr::null_mut()), 0);
    }
}

pub fn stop() -> Vec<Sample> {
    // SAFETY: Zero is the empty set. A timer whose signal is pending does not fire again.
    unsafe {
        let mut signals = mem::zeroed();

        libc::sigaddset(&mut signals, libc::SIGPROF);
        libc::sigprocmask(libc::SIG_BLOCK, &signals, ptr::null_mut());
    }
    RECORDING.lock().unwrap().take().unwrap().samples
}
