//! The one place where time is read. It is tokio's time, so a test can pause it and skip ahead.

#![expect(clippy::disallowed_methods, reason = "everything else reads the time through this file")]

use std::time::{Duration, SystemTime};

pub use tokio::time::Instant;

pub fn now() -> Instant {
    Instant::now()
}

pub fn since(earlier: Instant) -> Duration {
    now().saturating_duration_since(earlier)
}

/// The date and time, for stamps that others read. It can jump, so never measure with it.
pub fn wall() -> SystemTime {
    #[cfg(test)]
    if let Some(start) = SIMULATION_START.get() {
        return SystemTime::UNIX_EPOCH + since(start);
    }
    SystemTime::now()
}

/// When this machine booted, by today's setting of its clock.
pub fn boot() -> SystemTime {
    let uptime = nix::time::clock_gettime(nix::time::ClockId::CLOCK_BOOTTIME).ok();
    uptime.and_then(|uptime| wall().checked_sub(uptime.into())).unwrap_or(SystemTime::UNIX_EPOCH)
}

#[cfg(test)]
thread_local! {
    /// While this is set, the date on this thread follows tokio's time from 1970.
    pub static SIMULATION_START: std::cell::Cell<Option<Instant>> = const { std::cell::Cell::new(None) };
}
