//! `nodestrap push` and `nodestrap rollback`.

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::json;

use super::args::WaitFlags;
use super::output::{self, Exit, tell};
use super::plan::Options;
use crate::cache::Cluster;
use crate::clock;
use crate::config::{Draft, Flags, Texts};
use crate::graph::State;
use crate::graph::plan::{PlannedStep, plan};
use crate::input::{InputError, Place, text};
use crate::loader::{self, Access, Blueprint, Sources};
use crate::program::Program;
use crate::push::{Activated, ClusterSite, PushError, await_agents};
use crate::site::store::head_address;
use crate::site::{LoaderRequest, Site};
use crate::steps;

/// The cluster of the flags and the configuration, for a command that reads no manifest.
pub fn cluster_of(flags: &Flags) -> Result<Rc<Cluster>, InputError> {
    let draft = Draft::load(&Texts::read(flags), flags)?;
    Ok(Access::of(&draft.settings, draft.origins()).cluster_of_reader())
}

/// Reads and checks all the files, before anything is written. The inner error says why the facts cannot be read.
async fn load(flags: &Flags) -> Result<Result<(Blueprint, Rc<Cluster>), String>, InputError> {
    let (sources, content) = Sources::load(flags.clone()).await?;
    let cluster = sources.access().cluster_of_reader();
    let content = match loader::with_cluster_facts(&sources, content, &cluster).await? {
        Ok(content) => content,
        Err(cause) => return Ok(Err(cause)),
    };
    let facts = content.facts.clone();
    let blueprint = Blueprint::new(&sources, content);
    blueprint.graph()?;
    if blueprint.files.site.is_empty() {
        let cause = "it has none of the tables apply, helm, patch, absent, tolerate and wait, so there is nothing to push";
        return Err(Place::named("the configuration").error(cause));
    }
    // A machine that only pushes needs no Helm.
    if Program::find("helm").is_ok() {
        loader::check_charts(&sources, &blueprint.files.site, facts.as_ref()).await?;
    }
    Ok(Ok((blueprint, cluster)))
}

pub async fn push(flags: &Flags, allow_downgrade: bool, wait: &WaitFlags) -> Result<Exit, InputError> {
    Ok(match load(flags).await? {
        Ok((blueprint, cluster)) => {
            activate(&cluster, wait, async |site| site.push(&blueprint.files, allow_downgrade).await).await
        }
        Err(cause) => report(None, Err(("api-error", cause)), wait.json),
    })
}

pub async fn rollback(flags: &Flags, to: Option<u64>, wait: &WaitFlags) -> Result<Exit, InputError> {
    Ok(activate(&*cluster_of(flags)?, wait, async |site| site.rollback(to).await).await)
}

async fn activate(
    cluster: &Cluster,
    wait: &WaitFlags,
    make: impl AsyncFnOnce(&ClusterSite<'_>) -> Result<Activated, PushError>,
) -> Exit {
    let mut activated = None;
    let last_cause = RefCell::new("the cluster has not answered".to_owned());
    let on_wait = |cause: String| {
        if last_cause.replace(cause.clone()) != cause {
            tell(&format!("waiting: {cause}"));
        }
    };
    let work = async {
        let site = ClusterSite::read(cluster).await?;
        let Activated { generation, is_new } = &*activated.insert(make(&site).await?);
        tell(&format!("{} is {}active", generation.title(), if *is_new { "now " } else { "already " }));
        await_agents(&site, generation, on_wait).await
    };
    let result = tokio::time::timeout_at(clock::now() + wait.timeout.0, work).await;
    let timed_out =
        |_| Err(PushError::TimedOut(format!("not ready after {}: {}", wait.timeout, last_cause.borrow())));
    let result = result.unwrap_or_else(timed_out).map_err(|error| (error.code(), error.to_string()));
    report(activated.as_ref(), result, wait.json)
}

/// `result` has the nodes that are ready, or else a code and the cause.
fn report(activated: Option<&Activated>, result: Result<Vec<String>, (&str, String)>, json: bool) -> Exit {
    let generation = activated.map(|activated| &activated.generation);
    if json {
        let fields = json!({
            "ready": result.is_ok(),
            "changed": activated.is_some_and(|activated| activated.is_new),
            "generation": generation.map(|generation| generation.number),
            "version": generation.map(|generation| &generation.version),
            "nodes": result.as_deref().unwrap_or_default(),
            "code": result.as_ref().err().map(|(code, _)| code),
            "cause": result.as_ref().err().map(|(_, cause)| cause),
        });
        return output::print_json(&fields, Exit::done_if(result.is_ok()));
    }
    let title = generation.map(|generation| generation.title()).unwrap_or_default();
    match result {
        Ok(nodes) => {
            output::print([format!("Ready on {title}: {}.", text::some_of(nodes, ", "))], Exit::Done)
        }
        Err((_, cause)) => output::fail(&cause),
    }
}

/// Whether `plan` has a site's folder, and no node to plan for. It is then the dry run of a push.
pub fn is_from_afar(flags: &Flags) -> Result<bool, InputError> {
    if flags.site.is_none() {
        return Ok(false);
    }
    if let Some(missing) = flags.kubeconfig().filter(|path| !path.exists()) {
        return Err(Place::file(&missing)
            .error("it does not exist; put the site's kubeconfig there, or give --kubeconfig"));
    }
    Ok(Draft::load(&Texts::read(flags), flags)?.settings.node_name.is_none())
}

/// Waits and tolerations depend on the agent's node, so they are not planned from afar.
pub async fn dry_run(flags: &Flags, allow_downgrade: bool, options: Options) -> Result<Exit, InputError> {
    let Options { json, exit_code, show_secrets } = options;
    let (blueprint, cluster) = match load(flags).await? {
        Ok(loaded) => loaded,
        Err(cause) => return Ok(report(None, Err(("api-error", cause)), json)),
    };
    let foreseen = async {
        let site = ClusterSite::read(&cluster).await?;
        let (active, is_new) = site.foresee(&blueprint.files, allow_downgrade).await?;
        let mut changes = Vec::new();
        if let Some(earlier) = site.head.active().filter(|_| is_new) {
            changes.extend(
                site.content(&earlier.parts)
                    .await
                    .iter()
                    .flat_map(|earlier| active.site.changes_from(earlier)),
            );
        }
        Ok::<_, PushError>((active, is_new, changes))
    };
    let (active, is_new, changes) = match foreseen.await {
        Ok(foreseen) => foreseen,
        Err(error) => return Ok(report(None, Err((error.code(), error.to_string())), json)),
    };
    let changes =
        text::non_empty(text::join(changes.iter().map(|(sign, step)| format!("{sign} {step}")), ", "));
    let verb = if is_new { "would become active" } else { "is already active" };
    let text = text::join([format!("{} {verb}", active.generation.title())].into_iter().chain(changes), ": ");
    let state = if is_new { State::Changing } else { State::Satisfied };
    let mut planned = vec![PlannedStep { name: steps::SITE.into(), state, text, ..PlannedStep::default() }];
    let fields = json!({ "changed": is_new, "generation": active.generation.number, "version": active.generation.version });

    let graph = match blueprint.fulfil(LoaderRequest::Run(Some(active.into()))).await {
        Ok((_, graph)) => graph,
        Err(reason) => return Ok(report(None, Err(("blocked", reason.text())), json)),
    };
    cluster.start_plan();
    cluster.plan_write(&head_address(), None);
    let is_local = |step: &str| step.starts_with("wait.") || step.starts_with("tolerate.");
    let is_planned = |step: &str| (Site::is_its_step(step) && !is_local(step)) || step == steps::ORPHANS;
    planned.extend(plan(&graph, &cluster, show_secrets, is_planned).await);
    Ok(super::plan::print(&planned, json.then_some(fields), exit_code))
}
