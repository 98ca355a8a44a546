//! Log entries: native ones under systemd, plain lines on standard error elsewhere.

use std::fmt::Debug;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tracing::Level;
use tracing::field::Field;
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::fmt::time::uptime;
use tracing_subscriber::prelude::*;

use super::backlog::Backlog;
use crate::input::text;

/// The kinds of entry. Their ids are public, and `systemd/nodestrap.catalog` explains each.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Started,
    Waiting,
    StillWaiting,
    Blocked,
    Satisfied,
    Changed,
    Ready,
    NoLongerReady,
    Reloaded,
    BadInput,
    NotConverged,
    Worker,
    Unreported,
    Stopping,
    CredentialsExpiring,
    Outdated,
    WentBack,
    GenerationFailed,
    Debug,
}

impl Kind {
    fn describe(self) -> (&'static str, Level) {
        match self {
            Self::Started => ("c9eef0ded2ca4d209af8c8a0e699f276", Level::DEBUG),
            Self::Waiting => ("04a7c3b81d5b4bdab8fda00a50db4529", Level::DEBUG),
            Self::StillWaiting => ("43974b2fbbe84d2db7f17036f4bfb7f5", Level::WARN),
            Self::Blocked => ("e2d7c61a3a694cf685c36a9dac6217c5", Level::ERROR),
            Self::Satisfied => ("a5b927f198c64a1f940059c5d0f3a6f5", Level::DEBUG),
            Self::Changed => ("5201329f48004f97bfff6474aa509724", Level::INFO),
            Self::Ready => ("ef70205feab54b06b2ee3c7d3f648be4", Level::INFO),
            Self::NoLongerReady => ("12b33a35e288453c89bb97583a65c943", Level::WARN),
            Self::Reloaded => ("a628f16192c84aca9b50b4a0b0867f06", Level::INFO),
            Self::BadInput => ("d0e7336d4db745949bde2989de9b6a5e", Level::ERROR),
            Self::NotConverged => ("d8e4a2dcbbc84089bb8422d3c10407d6", Level::ERROR),
            Self::Worker => ("e74afe5a9e1e439582087c57081df6ac", Level::INFO),
            Self::Unreported => ("fa00b580b8f3438da0baf3ae4a265266", Level::WARN),
            Self::Stopping => ("3814713eeef04a0bb5a0af5b6c0c6658", Level::DEBUG),
            Self::CredentialsExpiring => ("6b1f0c7de2a94f5c8d3e71a09b42c5e8", Level::WARN),
            Self::Outdated => ("8e3f6a1c40d94b7fa2c5d9e07b61f4a3", Level::WARN),
            Self::WentBack => ("27b9d4e5c8a04f13b6e0a7f2953c1d68", Level::WARN),
            Self::GenerationFailed => ("b3f58c0a7d2e4961a8c47e15d09f62ab", Level::ERROR),
            Self::Debug => ("5d0c3e8a91b74f26a7e4c1f08b6d2e93", Level::TRACE),
        }
    }
}

/// The fields STEP, NODE and REASON. One that is empty is left out.
#[derive(Default, Clone, Copy)]
pub struct Fields<'a> {
    pub step: &'a str,
    pub node: &'a str,
    pub reason: &'a str,
}

struct LogEntry {
    kind: Kind,
    step: Option<String>,
    node: Option<String>,
    reason: Option<String>,
    message: String,
}

impl LogEntry {
    fn new(kind: Kind, Fields { step, node, reason }: Fields<'_>, message: &str) -> Self {
        let [step, node, reason] = [step, node, reason].map(|field| text::non_empty(text::one_line(field)));
        Self { kind, step, node, reason, message: text::one_line(message) }
    }
}

static BACKLOG: Backlog<LogEntry> = Backlog::new();
static HAS_WRITER: AtomicBool = AtomicBool::new(false);

pub fn record(kind: Kind, fields: Fields<'_>, message: &str) {
    let entry = LogEntry::new(kind, fields, message);
    if HAS_WRITER.load(Relaxed) { BACKLOG.push(entry) } else { write(entry) }
}

/// From now on a thread writes the entries. [`finish`] must come before the exit.
pub fn write_in_background() {
    if HAS_WRITER.load(Relaxed) {
        return;
    }
    let writer = std::thread::Builder::new().spawn(|| {
        loop {
            let (entry, dropped) = BACKLOG.next();
            if dropped > 0 {
                let message =
                    format!("{dropped} log entries were dropped, because the log was not being read");
                let fields = Fields { reason: &message, ..Fields::default() };
                write(LogEntry::new(Kind::Unreported, fields, &message));
            }
            write(entry);
        }
    });
    HAS_WRITER.store(writer.is_ok(), Relaxed);
}

/// Gives the writer a moment, unless it is known to be stuck.
pub fn catch_up() {
    BACKLOG.flush(Duration::from_millis(100), false);
}

pub fn finish() {
    BACKLOG.flush(Duration::from_millis(500), true);
}

fn write(LogEntry { kind, step, node, reason, message }: LogEntry) {
    let (message_id, level) = kind.describe();
    macro_rules! emit {
        ($level:expr) => {
            tracing::event!($level, message_id, step, node, reason, "{message}")
        };
    }
    match level {
        Level::ERROR => emit!(Level::ERROR),
        Level::WARN => emit!(Level::WARN),
        Level::INFO => emit!(Level::INFO),
        Level::DEBUG => emit!(Level::DEBUG),
        _ => emit!(Level::TRACE),
    }
}

/// An entry that concerns no one step.
pub fn note(kind: Kind, message: &str) {
    record(kind, Fields { reason: message, ..Fields::default() }, message);
}

/// Takes the lines of the debug log. They become entries, so that they too cannot hold up the runner.
struct DebugLines;

impl io::Write for DebugLines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        record(Kind::Debug, Fields::default(), String::from_utf8_lossy(line).trim());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The debug log has the events that the rest of the crate sends to `tracing`, up to `debug_level`.
pub fn init(debug_level: LevelFilter) {
    // tracing has no notice, so its INFO stands for that and its DEBUG for the journal's info.
    let priorities = PriorityMappings {
        info: Priority::Notice,
        debug: Priority::Informational,
        ..PriorityMappings::new()
    };
    let journal = if stderr_is_journal() { tracing_journald::layer().ok() } else { None };
    let journal = journal.map(|layer| layer.with_field_prefix(None).with_priority_mappings(priorities));
    let message_only =
        debug_fn(|out: &mut Writer<'_>, field: &Field, value: &dyn Debug| match field.name() {
            "message" => write!(out, "{value:?}"),
            _ => Ok(()),
        });
    let plain = journal.is_none().then(|| {
        let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
        layer.without_time().with_level(false).with_target(false).fmt_fields(message_only)
    });
    let entries =
        Layer::and_then(journal, plain).with_filter(Targets::new().with_target(module_path!(), Level::TRACE));
    // Libraries stay silent: kube logs every failed request, and might quote credentials.
    let ours = Targets::new()
        .with_target(env!("CARGO_CRATE_NAME"), debug_level)
        .with_target(module_path!(), LevelFilter::OFF);
    let debug =
        tracing_subscriber::fmt::layer().with_writer(|| DebugLines).with_timer(uptime()).with_target(false);
    tracing_subscriber::registry().with(entries).with(debug.with_filter(ours)).init();
    // tracing cannot take an event while it is handling another, so those entries must go through the thread.
    if debug_level > LevelFilter::INFO {
        write_in_background();
    }
}

/// `JOURNAL_STREAM` is inherited, so it counts only if it still describes our standard error.
fn stderr_is_journal() -> bool {
    let stream = nix::sys::stat::fstat(std::io::stderr().as_fd())
        .map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}
