//! `nodestrap run`: the runner, with signals and the time limit around it.

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::output::{self, Exit};
use super::setup;
use crate::config::{Flags, Span};
use crate::graph::{End, Runner};
use crate::input::InputError;
use crate::report::Reporter;
use crate::report::journal::{self, Kind};

/// How long Events that are under way may delay the exit, after a signal and otherwise.
const HASTY: Duration = Duration::from_millis(300);
const CALM: Duration = Duration::from_secs(3);

pub async fn run(flags: &Flags, once: bool, timeout: Option<Span>) -> Result<Exit, InputError> {
    // Before anything slow: an unhandled SIGHUP would end the process.
    let handlers =
        (signal(SignalKind::hangup()), signal(SignalKind::terminate()), signal(SignalKind::interrupt()));
    let (Ok(mut hangup), Ok(mut terminate), Ok(mut interrupt)) = handlers else {
        return Ok(output::fail("cannot handle signals"));
    };
    let (config, graph) = setup::load(flags)?;
    let cluster = setup::cluster(&config);
    if !once {
        journal::note(Kind::Started, concat!("nodestrap ", env!("CARGO_PKG_VERSION"), " started"));
    }
    let mut reporter = Reporter::new(&cluster, !once);
    let mut runner = Runner::new(graph, cluster);
    let deadline = tokio::time::sleep(timeout.map_or(Duration::ZERO, |span| span.0));
    let mut timeout = timeout;
    tokio::pin!(deadline);

    let (failure, grace) = loop {
        tokio::select! {
            end = runner.run(&mut reporter, once) => break (match end {
                End::Ready => None,
                End::Blocked => Some((Kind::NotConverged, format!("not ready: {}", runner.progress().headline()))),
                End::Fatal(error) => Some((Kind::Worker, error.to_string())),
            }, CALM),
            () = &mut deadline, if timeout.is_some() => {
                // A single run that is ready has only optional steps left, and does not wait for them.
                let ready = if once { runner.progress().ready.is_some() } else { reporter.has_been_ready() };
                let late = timeout.take().filter(|_| !ready);
                if once || late.is_some() {
                    let headline = runner.progress().headline();
                    break (late.map(|limit| (Kind::NotConverged, format!("not ready after {limit}: {headline}"))), HASTY);
                }
            }
            _ = hangup.recv() => reload(flags, &mut runner, &mut reporter),
            _ = async { tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} } } => {
                journal::note(Kind::Stopping, "stopping");
                // To a script, exit 0 from a single run means ready.
                let unready = once && runner.progress().ready.is_none();
                break (unready.then(|| (Kind::NotConverged, format!("stopped before ready: {}", runner.progress().headline()))), HASTY);
            }
        }
    };
    reporter.finish(failure.as_ref().map_or("stopped", |(_, message)| message), grace).await;
    failure.as_ref().inspect(|(kind, message)| journal::note(*kind, message));
    Ok(Exit::done_if(failure.is_none()))
}

fn reload(flags: &Flags, runner: &mut Runner, reporter: &mut Reporter) {
    match setup::load(flags) {
        Ok((config, graph)) => {
            let cluster = setup::cluster(&config);
            reporter.switch_to(&cluster);
            *runner = Runner::new(graph, cluster);
            journal::note(Kind::Reloaded, "reloaded the configuration");
        }
        Err(error) => journal::note(
            Kind::BadInput,
            &format!("not reloaded, the old configuration stays in force: {error}"),
        ),
    }
}
