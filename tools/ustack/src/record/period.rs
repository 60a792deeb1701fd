// SPDX-License-Identifier: GPL-2.0 OR MIT

//! When each profile of a recording begins and ends.

use std::mem;
use std::time::{Duration, SystemTime};

/// A larger difference between the two clocks means that the time of day was set.
const CLOCK_JITTER: Duration = Duration::from_millis(100);

/// The clock of the samples.
fn monotonic() -> Duration {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };

    // SAFETY: The pointer is to a `timespec`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

/// The time that one profile covers.
pub struct Period {
    pub start: SystemTime,
    /// The start on the monotonic clock.
    pub clock: Duration,
    pub duration: Duration,
    pub is_last: bool,
}

pub struct Schedule {
    every: Option<Duration>,
    limit: Option<Duration>,
    /// When the recording began, on the monotonic clock.
    origin: Duration,
    /// When the current period began.
    start: SystemTime,
    clock: Duration,
}

impl Schedule {
    pub fn start(every: Option<Duration>, limit: Option<Duration>) -> Self {
        let clock = monotonic();

        Self {
            every,
            limit,
            origin: clock,
            start: SystemTime::now(),
            clock,
        }
    }

    /// How long until the recording ends.
    pub fn left_in_all(&self) -> Duration {
        let limit = self.limit.unwrap_or(Duration::MAX);

        limit.saturating_sub(monotonic() - self.origin)
    }

    /// How long until the next multiple of `--every`. Periods that end early or late shift nothing.
    pub fn left_in_period(&self) -> Duration {
        let Some(every) = self.every else {
            return Duration::MAX;
        };
        let late = (self.clock - self.origin).as_nanos() % every.as_nanos();
        let length = every - Duration::from_nanos(late as u64);

        length.saturating_sub(monotonic() - self.clock)
    }

    /// Ends the current period, and begins the next at the same instant.
    pub fn end_period(&mut self, is_last: bool) -> Period {
        let (clock, now) = (monotonic(), SystemTime::now());
        let duration = clock - self.clock;
        let end = self.start + duration;
        let jump = now.duration_since(end).unwrap_or_else(|it| it.duration());

        Period {
            start: mem::replace(&mut self.start, if jump > CLOCK_JITTER { now } else { end }),
            clock: mem::replace(&mut self.clock, clock),
            duration,
            is_last,
        }
    }
}
