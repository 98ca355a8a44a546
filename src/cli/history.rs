//! `nodestrap history`.

use std::time::SystemTime;

use serde::Serialize;
use serde_json::json;

use super::output::{self, Exit};
use crate::config::Flags;
use crate::input::{InputError, text};
use crate::push::{Agents, ClusterSite};
use crate::site::Generation;

/// It has no digest, as that covers Secrets' data.
#[derive(Serialize)]
struct Row {
    generation: u64,
    version: Option<String>,
    origin: String,
    time: String,
    active: bool,
    outcome: &'static str,
    /// If it has failed its trial: the step, and that step's reason then.
    step: Option<String>,
    cause: Option<String>,
}

pub async fn run(flags: &Flags, json: bool) -> Result<Exit, InputError> {
    let cluster = super::push::cluster_of(flags)?;
    let site = match ClusterSite::read(&cluster).await {
        Ok(site) => site,
        Err(error) => return Ok(output::fail(&error.to_string())),
    };
    let now = cluster.client().server_time();
    let rows = Vec::from_iter(site.head.generations.iter().map(|generation| row(generation, &site, now)));
    if json {
        return Ok(output::print_json(&json!({ "generations": rows }), Exit::Done));
    }
    if rows.is_empty() {
        return Ok(output::print(["The cluster has no site."], Exit::Done));
    }
    let failure = |row: &Row| {
        Some(format!(
            "Generation {} failed at {}: {}",
            row.generation,
            row.step.as_ref()?,
            row.cause.as_ref()?
        ))
    };
    let failures = Vec::from_iter(rows.iter().filter_map(failure));
    let cells = |Row { generation, version, origin, time, active, outcome, .. }: Row| {
        let outcome = if active { format!("{outcome} (active)") } else { outcome.into() };
        [
            generation.to_string(),
            version.unwrap_or_else(|| "-".into()),
            origin,
            text::one_line(&time),
            outcome,
        ]
    };
    let heading = ["GENERATION", "VERSION", "ORIGIN", "TIME", "OUTCOME"].map(String::from);
    let mut lines = output::table([heading].into_iter().chain(rows.into_iter().map(cells)));
    lines.extend((!failures.is_empty()).then(String::new).into_iter().chain(failures));
    Ok(output::print(lines, Exit::Done))
}

fn row(generation: &Generation, site: &ClusterSite, now: SystemTime) -> Row {
    let active = generation.number == site.head.latest_number();
    let outcome = match active.then(|| Agents::on(generation.number, &site.nodes, now)) {
        _ if generation.failure().is_some() => "failed",
        _ if generation.is_on_trial() => "on-trial",
        Some(Agents::Ready(_)) => "ready",
        Some(Agents::Blocked(_)) => "blocked",
        Some(Agents::Waiting(_)) => "waiting",
        None if generation.was_ready => "ready",
        None => "not-ready",
    };
    Row {
        generation: generation.number,
        version: generation.version.as_ref().map(ToString::to_string),
        origin: generation.origin.to_string(),
        time: generation.time.clone(),
        active,
        outcome,
        step: generation.health.failure.as_ref().map(|failure| failure.step.clone()),
        cause: generation.health.failure.as_ref().map(|failure| failure.cause.clone()),
    }
}
