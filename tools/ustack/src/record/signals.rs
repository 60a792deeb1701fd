// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Turning each signal that would kill the tool into a request to finish.

use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};

static CAUGHT: AtomicI32 = AtomicI32::new(0);
static FROM_TERMINAL: AtomicBool = AtomicBool::new(false);
static ENDS_PERIOD: AtomicBool = AtomicBool::new(false);

/// These ask a program to end, so a command gets them too.
const REQUESTS_TO_END: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
/// The others that kill by default and are not faults, apart from the real-time ones.
const OTHERS: [i32; 9] = [
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGVTALRM,
    libc::SIGPROF,
    libc::SIGIO,
    libc::SIGPWR,
    libc::SIGSTKFLT,
    libc::SIGXCPU,
];

#[derive(Clone, Copy)]
pub struct Signal {
    pub number: i32,
    /// A terminal signals the whole foreground group, so the command has had it too.
    pub from_terminal: bool,
}

impl Signal {
    /// Any other signal may mean something of its own to a command.
    pub fn asks_to_end(&self) -> bool {
        REQUESTS_TO_END.contains(&self.number)
    }
}

type Handler = extern "C" fn(i32, *mut libc::siginfo_t, *mut libc::c_void);

extern "C" fn note(number: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: The kernel passes a valid `siginfo_t` to a handler with `SA_SIGINFO`.
    FROM_TERMINAL.store(unsafe { (*info).si_code } == libc::SI_KERNEL, SeqCst);
    CAUGHT.store(number, SeqCst);
    ustack_symbols::debuginfod::interrupt();
    crate::streams::note_signal();
}

extern "C" fn end_period(_: i32, _: *mut libc::siginfo_t, _: *mut libc::c_void) {
    ENDS_PERIOD.store(true, SeqCst);
}

/// Unlike `SIG_IGN`, this is not passed on to a command.
extern "C" fn do_nothing(_: i32, _: *mut libc::siginfo_t, _: *mut libc::c_void) {}

fn handle(number: i32, handler: Handler) {
    // SAFETY: Zeros are a valid `sigaction`, and the handlers only store to atomics.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &mut action);
        // As nohup asks. But a script must be able to stop what it started in the background.
        if action.sa_sigaction == libc::SIG_IGN && ![libc::SIGINT, libc::SIGTERM].contains(&number)
        {
            return;
        }
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(number, &action, std::ptr::null_mut());
    }
}

/// In a recording that `has_periods`, SIGUSR2 ends only the period.
pub fn catch(has_periods: bool) {
    let real_time = libc::SIGRTMIN()..=libc::SIGRTMAX();

    for number in REQUESTS_TO_END.into_iter().chain(OTHERS).chain(real_time) {
        let ends_period = has_periods && number == libc::SIGUSR2;
        handle(number, if ends_period { end_period } else { note });
    }
    // A write past the limit on file sizes then fails, as on a full disk.
    handle(libc::SIGXFSZ, do_nothing);
}

/// Whether a signal has asked for the period to end.
pub fn ends_period() -> bool {
    ENDS_PERIOD.load(SeqCst)
}

/// The same, and it forgets that signal.
pub fn period_was_ended() -> bool {
    ENDS_PERIOD.swap(false, SeqCst)
}

pub fn caught() -> Option<Signal> {
    let number = CAUGHT.load(SeqCst);

    (number != 0).then(|| Signal {
        number,
        from_terminal: FROM_TERMINAL.load(SeqCst),
    })
}
