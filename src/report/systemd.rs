//! The notify socket: readiness, the status line and the watchdog.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use sd_notify::NotifyState;

use super::journal::{self, Kind};
use crate::clock::{self, Instant};
use crate::graph::Progress;
use crate::input::text;

/// systemd drops a message of more than 4 KiB, and READY=1 with it.
const STATUS_LIMIT: usize = 2000;
/// How soon a message is tried again when the socket is full.
const RESEND_INTERVAL: Duration = Duration::from_millis(50);

pub struct Notifier {
    socket: Option<SocketAddr>,
    /// What systemd has been told.
    status: String,
    ready: bool,
    is_full: bool,
    /// The last message was not delivered, and the log says so.
    is_failing: bool,
    ping_interval: Option<Duration>,
    pinged: Instant,
}

impl Notifier {
    pub fn new() -> Self {
        let name = std::env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty());
        Self {
            socket: name.and_then(|name| address(&name).inspect_err(report).ok()),
            status: String::new(),
            ready: false,
            is_full: false,
            is_failing: false,
            ping_interval: sd_notify::watchdog_enabled().map(|limit| limit / 4),
            pinged: clock::now(),
        }
    }

    /// The longest that the runner may go without calling `progress`.
    pub fn report_interval(&self) -> Option<Duration> {
        if self.is_full { Some(RESEND_INTERVAL) } else { self.ping_interval }
    }

    /// The runner's own loop calls this, so a ping proves that the loop turns.
    pub fn progress(&mut self, progress: &Progress) {
        if self.socket.is_none() {
            return;
        }
        self.is_full = false;
        let status = progress.headline();
        let first_ready = progress.ready.is_some() && !self.ready;
        // What could not be sent is tried again on the next turn.
        if (first_ready || status != self.status)
            && self.send_status(&status, first_ready.then_some(NotifyState::Ready))
        {
            self.ready |= first_ready;
            self.status = status;
        }
        if self.ping_interval.is_some_and(|interval| clock::since(self.pinged) >= interval)
            && self.send(&[NotifyState::Watchdog])
        {
            self.pinged = clock::now();
        }
    }

    pub fn stopping(&mut self, status: &str) {
        self.send_status(status, Some(NotifyState::Stopping));
    }

    /// Lines separate the assignments of a message, so a raw newline in the status could forge one.
    fn send_status(&mut self, status: &str, also: Option<NotifyState<'_>>) -> bool {
        let status = text::clip(&text::one_line(status), STATUS_LIMIT);
        self.send(&Vec::from_iter([NotifyState::Status(&status)].into_iter().chain(also)))
    }

    /// `sd_notify::notify` would wait for room in the socket, for good if nobody reads it.
    fn send(&mut self, states: &[NotifyState<'_>]) -> bool {
        let Some(address) = &self.socket else { return true };
        // Whoever acts on the message should find the log up to date.
        journal::catch_up();
        let message: String = states.iter().map(|state| format!("{state}\n")).collect();
        let send = || -> io::Result<usize> {
            let socket = UnixDatagram::unbound()?;
            socket.set_nonblocking(true)?;
            socket.send_to_addr(message.as_bytes(), address)
        };
        let result = send();
        match &result {
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_full = true,
            Err(error) if !self.is_failing => report(error),
            _ => {}
        }
        self.is_failing = result.is_err();
        result.is_ok()
    }
}

/// A path, or `@` and a name in the abstract namespace.
fn address(name: &OsStr) -> io::Result<SocketAddr> {
    let abstract_name = name.as_bytes().strip_prefix(b"@");
    abstract_name.map_or_else(|| SocketAddr::from_pathname(name), SocketAddr::from_abstract_name)
}

fn report(error: &io::Error) {
    journal::note(Kind::Unreported, &format!("cannot report to NOTIFY_SOCKET: {error}"));
}
