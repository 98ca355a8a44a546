//! `nodestrap wait`. It reads the service's status file, so it needs neither root nor the API.

use std::time::Duration;

use super::args::WaitCommand;
use super::output::{self, Exit};
use crate::api::{Error, machine};
use crate::clock;
use crate::config::{Flags, Texts};
use crate::graph::State;
use crate::input::text;
use crate::report::journal::{self, Kind};
use crate::report::status::{self, Status, StepRow};
use crate::site::{COMPANION_PREFIX, companion_of};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub async fn run(flags: &Flags, command: &WaitCommand) -> Exit {
    let WaitCommand { steps, timeout, settle, allow_worker } = command;
    let kubeconfig = Texts::read(flags).early_kubeconfig(flags);
    let started = clock::now();
    let mut met_since = None;
    loop {
        let status = status::read();
        let now = clock::now();
        let unknown = steps.iter().find(|step| status.ready && find(&status, step).is_none());
        if let Some(step) = unknown {
            let known = text::join(status.steps.iter().map(|step| &step.name), ", ");
            journal::note(
                Kind::BadInput,
                &format!("error: the service has no step {step:?}; its steps are {known}"),
            );
            return Exit::BadInput;
        }
        let shortfall = shortfall(&status, steps);
        met_since = shortfall.is_none().then(|| met_since.unwrap_or(now));
        if met_since.is_some_and(|since| now >= since + settle.0) {
            return Exit::Done;
        }
        if !status.running && machine::is_worker(kubeconfig.as_deref()) {
            journal::note(Kind::Worker, &Error::Worker.to_string());
            return Exit::done_if(*allow_worker);
        }
        if let Some(limit) = timeout.filter(|limit| now >= started + limit.0) {
            let cause = shortfall.unwrap_or_else(|| format!("it has been so for less than {settle}"));
            return output::fail(&format!("not done after {limit}: {cause}"));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// A companion that checks nothing is not listed, and holds when its step does.
fn find<'a>(status: &'a Status, name: &str) -> Option<&'a StepRow> {
    let named = |name: &str| status.steps.iter().find(|step| step.name == name);
    named(name)
        .or_else(|| named(name.strip_prefix(COMPANION_PREFIX).filter(|step| companion_of(step).is_some())?))
}

/// Why the wait goes on, if it does.
fn shortfall(status: &Status, steps: &[String]) -> Option<String> {
    if steps.is_empty() {
        return (!status.ready).then(|| status.summary.clone());
    }
    steps.iter().find_map(|name| match find(status, name) {
        Some(step) if step.state == State::Satisfied => None,
        Some(step) if step.state != State::Pending => {
            Some(format!("{name} {}: {}", step.state.word(), step.reason))
        }
        _ => Some(format!("{name} has not started: {}", status.summary)),
    })
}
