//! The notify socket: readiness, the status line and the watchdog.

use std::time::Duration;

use sd_notify::NotifyState;

use crate::clock::{self, Instant};
use crate::graph::Progress;
use crate::input::text;

/// systemd drops a message of more than 4 KiB, and READY=1 with it.
const STATUS_LIMIT: usize = 2000;

pub struct Notifier {
    status: String,
    ready: bool,
    ping_interval: Option<Duration>,
    pinged: Instant,
}

impl Notifier {
    pub fn new() -> Self {
        let ping_interval = sd_notify::watchdog_enabled().map(|limit| limit / 4);
        Self { status: String::new(), ready: false, ping_interval, pinged: clock::now() }
    }

    pub fn ping_interval(&self) -> Option<Duration> {
        self.ping_interval
    }

    pub fn has_been_ready(&self) -> bool {
        self.ready
    }

    /// The runner's own loop calls this, so a ping proves that the loop turns.
    pub fn progress(&mut self, progress: &Progress) {
        let status = progress.headline();
        let first_ready = progress.ready.is_some() && !self.ready;
        if first_ready || status != self.status {
            // A READY=1 that could not be sent is tried again on the next turn.
            let sent = send(&status, first_ready.then_some(NotifyState::Ready));
            self.ready |= first_ready && sent;
            self.status = status;
        }
        if self.ping_interval.is_some_and(|interval| clock::since(self.pinged) >= interval) {
            self.pinged = clock::now();
            // If this fails the watchdog restarts us, which is the right answer.
            let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        }
    }

    pub fn stopping(&self, status: &str) {
        send(status, Some(NotifyState::Stopping));
    }
}

/// Lines separate the assignments of a message, so a raw newline in the status could forge one.
fn send(status: &str, also: Option<NotifyState<'_>>) -> bool {
    let status = text::clip(&text::one_line(status), STATUS_LIMIT);
    let states: Vec<_> = [NotifyState::Status(&status)].into_iter().chain(also).collect();
    sd_notify::notify(&states).is_ok()
}
