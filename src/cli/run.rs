//! `nodestrap run`: the runner, with signals and the time limit around it.

use std::future::pending;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::sleep_until;

use super::output::{self, Exit};
use crate::clock::{self, Instant};
use crate::config::{Flags, Span};
use crate::graph::{End, Runner};
use crate::input::InputError;
use crate::loader::{Loaded, Loader, Update};
use crate::report::Reporter;
use crate::report::journal::{self, Kind};

/// How long Events that are under way may delay the exit, after a signal and otherwise.
const EVENT_FLUSH_AFTER_SIGNAL: Duration = Duration::from_millis(300);
const EVENT_FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// The entry with which a run ends that is not ready.
type ExitMessage = Option<(Kind, String)>;

/// What can end a run from outside.
struct Interruptions {
    terminate: Signal,
    interrupt: Signal,
    timeout: Option<(Span, Instant)>,
}

enum Interruption {
    Signal,
    Timeout(Span),
}

impl Interruptions {
    async fn next(&mut self) -> Interruption {
        let timeout = async {
            let Some((limit, at)) = self.timeout else { return pending().await };
            sleep_until(at).await;
            self.timeout = None;
            Interruption::Timeout(limit)
        };
        tokio::select! {
            timeout = timeout => return timeout,
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
        journal::note(Kind::Stopping, "stopping");
        Interruption::Signal
    }
}

impl Interruption {
    /// For a run that is not ready. To a script, exit 0 from a single run means ready.
    fn failure(&self, once: bool, headline: &str) -> ExitMessage {
        match self {
            Self::Timeout(limit) => {
                Some((Kind::NotConverged, format!("not ready after {limit}: {headline}")))
            }
            Self::Signal => once.then(|| (Kind::NotConverged, format!("stopped before ready: {headline}"))),
        }
    }
}

pub async fn run(flags: &Flags, once: bool, timeout: Option<Span>) -> Result<Exit, InputError> {
    // Before anything slow: an unhandled SIGHUP would end the process.
    let handlers =
        (signal(SignalKind::hangup()), signal(SignalKind::terminate()), signal(SignalKind::interrupt()));
    let (Ok(mut hangup), Ok(terminate), Ok(interrupt)) = handlers else {
        return Ok(output::fail("cannot handle signals"));
    };
    let mut interruptions =
        Interruptions { terminate, interrupt, timeout: timeout.map(|limit| (limit, clock::now() + limit.0)) };
    let started = clock::now();
    journal::write_in_background();
    let (mut loader, Loaded { graph, cluster, metrics }) = tokio::select! {
        biased;
        loaded = Loader::start(flags.clone()) => loaded?,
        interruption = interruptions.next() => return Ok(end(interruption.failure(once, "reading the configuration"))),
    };
    if !once {
        journal::note(Kind::Started, concat!("nodestrap ", env!("CARGO_PKG_VERSION"), " started"));
    }
    let mut reporter = Reporter::new(&cluster, !once, started);
    reporter.switch_to(&cluster, &graph, metrics);
    let mut runner = Runner::new(graph, cluster);

    let (failure, grace) = loop {
        tokio::select! {
            // The loader goes first, so that the graph which the step `site` has asked for comes before any report.
            biased;
            update = loader.next_update() => take_up(update, &mut runner, &mut reporter).await,
            _ = hangup.recv() => loader.reload(),
            interruption = interruptions.next() => {
                let progress = runner.progress();
                // A single run that is ready has only optional steps left, and does not wait for them.
                let is_ready = if once { progress.ready.is_some() } else { reporter.has_been_ready() };
                if once || !is_ready || matches!(interruption, Interruption::Signal) {
                    break (interruption.failure(once, &progress.headline()).filter(|_| !is_ready), EVENT_FLUSH_AFTER_SIGNAL);
                }
            }
            end = runner.run(&mut reporter, once) => {
                let failure = match end {
                    End::Needs(request) => {
                        loader.request(request);
                        continue;
                    }
                    End::Ready => None,
                    End::Blocked => Some((Kind::NotConverged, format!("not ready: {}", runner.progress().headline()))),
                    End::Fatal(error) => Some((Kind::Worker, error.to_string())),
                };
                break (failure, EVENT_FLUSH_TIMEOUT);
            }
        }
    };
    reporter.finish(failure.as_ref().map_or("stopped", |(_, message)| message), grace).await;
    Ok(end(failure))
}

fn end(failure: ExitMessage) -> Exit {
    failure.as_ref().inspect(|(kind, message)| journal::note(*kind, message));
    Exit::done_if(failure.is_none())
}

async fn take_up(update: Update, runner: &mut Runner, reporter: &mut Reporter) {
    let is_reload = matches!(update, Update::Reloaded(_));
    match update {
        Update::Waiting(step, reason) => runner.set_loader_reason(step, reason),
        Update::Requested(graph) => {
            reporter.keep_steps(&graph);
            runner.switch_generation(graph);
        }
        Update::Reloaded(Err(error)) => journal::note(
            Kind::BadInput,
            &format!("not reloaded, the old configuration stays in force: {error}"),
        ),
        Update::Loaded(Loaded { graph, cluster, metrics })
        | Update::Reloaded(Ok(Loaded { graph, cluster, metrics })) => {
            runner.stop(reporter).await;
            reporter.switch_to(&cluster, &graph, metrics);
            runner.switch_to(graph, cluster);
            if is_reload {
                journal::note(Kind::Reloaded, "reloaded the configuration");
            }
        }
    }
}
